//! Chooses the libraries among a build's files, and puts them into `output/` with their records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use hipwheel_formats::binary::{Linkage, is_library_name, is_module_name};
use hipwheel_formats::rocm::suffix::rocm_digits;
use hipwheel_plan::matrix::Pattern;
use hipwheel_plan::plan::{FAMILY_PREFIX, Plan, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::join;
use hipwheel_support::ui;

use crate::artifact::record::{self, Record};
use crate::repair::Dependency;

/// Follows a library's name, in the format that `sha256sum --check` reads.
const CHECKSUM_SUFFIX: &str = ".sha256";

/// A file, and the name under which it is collected.
#[derive(Debug, Clone)]
pub struct Found {
    pub name: String,
    pub path: PathBuf,
}

/// A library that a build has finished.
pub struct Made {
    pub path: PathBuf,
    pub record: Record,
    pub bundle: Vec<Dependency>,
}

impl Made {
    pub fn store(&self, folder: &Path, staging: &Path) -> Result<()> {
        self.bundle.iter().try_for_each(|dependency| dependency.store(folder, staging))?;
        store(&self.path, &self.record, folder, staging)
    }
}

/// Every file under `folder`, at any depth and in a fixed order, but for repositories and virtual environments.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Err(hipwheel_support::usage!("{} is not a folder", folder.display()));
    }
    let is_foreign = |entry: &walkdir::DirEntry| {
        entry.depth() > 0 && (entry.file_name() == ".git" || entry.path().join("pyvenv.cfg").exists())
    };
    let entries =
        walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|it| !is_foreign(it));
    let paths = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.is_file()).collect())
}

/// The libraries among `made` that match `patterns`. None is an error, which lists what there is instead.
pub fn require(made: &[PathBuf], patterns: &[Pattern]) -> Result<Vec<Found>> {
    let found = choose(made, patterns)?;
    if found.is_empty() {
        let is_product = |name: &String| {
            is_library_name(name) || [".a", ".lib", ".pyd", ".exe"].iter().any(|end| name.ends_with(end))
        };
        let names: Vec<String> = made.iter().map(|path| file_name(path)).collect();
        let products: Vec<&String> = names.iter().filter(|name| is_product(name)).collect();
        let shown = if products.is_empty() { names.iter().collect() } else { products };
        bail!(
            anyhow!(
                "no library matches {}; the build made {}{}",
                join(patterns, " or "),
                if shown.is_empty() { "nothing".to_owned() } else { join(shown.iter().take(20), ", ") },
                if shown.len() > 20 { ", …" } else { "" }
            )
            .hint(match names.iter().any(|name| is_module_name(name)) {
                true => "the project builds an extension module, so set `driver: pep517` under `project`",
                false => "check the options that choose the back end, or set `project.libraries` to the library's name",
            })
        );
    }
    Ok(found)
}

/// A wheel holds no links, so of a library's several names (`libx.so`, `libx.so.1`, `libx.so.1.2`) it gets
/// those that are used: the one that another library needs, and any that a pattern spells out; failing
/// both, the shortest that matches.
pub fn choose(made: &[PathBuf], patterns: &[Pattern]) -> Result<Vec<Found>> {
    let mut aliases: BTreeMap<PathBuf, Vec<String>> = BTreeMap::new();
    for path in made.iter().filter(|path| path.is_file()) {
        aliases.entry(fs_err::canonicalize(path)?).or_default().push(file_name(path));
    }
    let matches =
        |name: &&String| is_library_name(name) && patterns.iter().any(|pattern| pattern.matches(name));
    let mut wanted: Vec<&PathBuf> = aliases
        .iter()
        .filter(|(_, names)| names.iter().any(|name| matches(&name)))
        .map(|(path, _)| path)
        .collect();

    // The build's own libraries that a wanted one needs come along. What is unreadable is the audit's to say.
    let mut needed: Vec<String> = Vec::new();
    let mut next = 0;
    while let Some(path) = wanted.get(next) {
        needed.extend(Linkage::of_file(path).map(|linkage| linkage.needed).unwrap_or_default());
        let providers = aliases.iter().filter(|(_, names)| names.iter().any(|name| needed.contains(name)));
        let new: Vec<&PathBuf> =
            providers.map(|(path, _)| path).filter(|path| !wanted.contains(path)).collect();
        wanted.extend(new);
        next += 1;
    }

    let mut found: Vec<Found> = Vec::new();
    for path in wanted {
        let names = &aliases[path];
        let is_used = |name: &&String| {
            needed.contains(name)
                || patterns.iter().any(|pattern| pattern.to_string().eq_ignore_ascii_case(name))
        };
        let mut kept: Vec<&String> = names.iter().filter(is_used).collect();
        if kept.is_empty() {
            kept.extend(names.iter().filter(matches).min_by_key(|name| name.len()));
        }
        for name in kept {
            match found.iter().find(|other| other.name.eq_ignore_ascii_case(name)) {
                None => found.push(Found { name: name.clone(), path: path.clone() }),
                Some(other) if files::sha256_file(&other.path)? == files::sha256_file(path)? => {}
                Some(other) => bail!(
                    "two different files are named {name}: {} and {}",
                    other.path.display(),
                    path.display()
                ),
            }
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

/// The readable records in `folder`.
pub fn records_in(folder: &Path) -> Vec<Record> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| file_name(path).ends_with(record::SUFFIX));
    let read = |path: PathBuf| {
        let record = Record::parse(&std::fs::read(&path).ok()?).ok()?;
        (file_name(&path) == format!("{}{}", record.library, record::SUFFIX)).then_some(record)
    };
    let mut records: Vec<Record> = paths.filter_map(read).collect();
    records.sort_by(|a, b| a.library.cmp(&b.library));
    records
}

/// Takes a target's libraries out of `output/`, so that none outlives the build that made it.
pub fn withdraw(plan: &Plan, target: &Target) -> Result<()> {
    let mut folders = vec![plan.places.output(target.os), plan.output_of_build(target, &target.name)];
    // The target's other families are builds of their own.
    let is_sibling = |family: &str| {
        target.family.as_ref().is_some_and(|own| own != family)
            && target.families().is_some_and(|it| it.contains_key(family))
    };
    let entries =
        folders.clone().into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.path());
    folders.extend(
        entries.filter(|path| file_name(path).strip_prefix(FAMILY_PREFIX).is_some_and(|it| !is_sibling(it))),
    );
    for folder in folders {
        let (own, others): (Vec<Record>, Vec<Record>) =
            records_in(&folder).into_iter().partition(|record| record.target.as_ref() == Some(&target.name));
        for record in &own {
            let mut unused =
                record.bundle.iter().filter(|it| !others.iter().any(|other| other.bundle.contains(it)));
            unused.try_for_each(|need| need.withdraw(&folder))?;
            for suffix in ["", CHECKSUM_SUFFIX, record::SUFFIX] {
                files::remove(&folder.join(format!("{}{suffix}", record.library)))?;
            }
        }
    }
    Ok(())
}

/// Copies a library into `folder`. The record comes first and holds the hash, so a process that is killed
/// between the two leaves no library that passes for another.
pub fn store(path: &Path, record: &Record, folder: &Path, staging: &Path) -> Result<()> {
    let library = folder.join(&record.library);
    let earlier = Record::beside(&library).ok().flatten().and_then(|earlier| earlier.target);
    if let Some(other) = earlier.filter(|other| Some(other) != record.target.as_ref()) {
        ui::warn(format_args!("{} replaces the one that {other} built", record.library));
    }
    let write = |path: &Path, bytes: &[u8]| {
        files::publish(staging, path, |file| Ok(std::io::Write::write_all(file, bytes)?))
    };
    write(&Record::path_beside(&library), &record.to_json())?;
    files::publish_copy(staging, path, &library)?;
    let checksum = format!("{}  {}\n", record.sha256, record.library);
    write(&folder.join(format!("{}{CHECKSUM_SUFFIX}", record.library)), checksum.as_bytes())?;
    ui::status("Collected", &record.library);
    Ok(())
}

/// Whether `folder` still holds exactly this library, its record and what is to be bundled for it.
pub fn is_stored(record: &Record, folder: &Path) -> bool {
    let library = folder.join(&record.library);
    Record::beside(&library).is_ok_and(|stored| stored.as_ref() == Some(record))
        && files::sha256_file(&library).is_ok_and(|hash| hash == record.sha256)
        && record.bundle.iter().all(|need| matches!(need.stored_in(folder), Ok(Some(_))))
}

/// Remembers which selected target made each name.
#[derive(Default)]
pub struct Claims(BTreeMap<PathBuf, String>);

impl Claims {
    /// `folder` is where the library goes.
    pub fn claim(&mut self, record: &Record, folder: &Path) -> Result<()> {
        let target = record.target.clone().unwrap_or_default();
        let earlier = self.0.insert(folder.join(record.library.to_lowercase()), target.clone());
        let Some(other) = earlier.filter(|other| *other != target) else { return Ok(()) };
        let hint = match rocm_digits(&record.library).filter(|digits| !digits.is_empty()) {
            Some(_) => {
                "the name comes from the HIP version, which two releases can share; keep one of the targets"
            }
            None => {
                "the name is the same for every target, so make a wheel for each: set `wheel.per: target`, or use --target"
            }
        };
        bail!(
            anyhow!(
                "the targets {other} and {target} both make {}, and a wheel can hold only one",
                record.library
            )
            .hint(hint)
        )
    }
}
