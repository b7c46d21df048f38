//! Chooses the libraries among a build's files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use hipwheel_formats::binary::{Linkage, is_library_name, is_module_name};
use hipwheel_formats::rocm::suffix::rocm_digits;
use hipwheel_plan::matrix::Pattern;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::join;

use crate::artifact::record::Record;

/// A file, and the name under which it is collected.
#[derive(Debug, Clone)]
pub struct Found {
    pub name: String,
    pub path: PathBuf,
}

/// Gives every file under `folder`, at any depth and in a fixed order, but for repositories and virtual environments.
pub(crate) fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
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

/// Gives the libraries among `made` that match `patterns`. If none does, the error lists what there is instead.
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

/// Remembers which selected target made each name.
#[derive(Default)]
pub struct Claims(RefCell<BTreeMap<PathBuf, String>>);

impl Claims {
    /// `folder` is where the libraries go.
    pub fn claim<'a>(&self, records: impl IntoIterator<Item = &'a Record>, folder: &Path) -> Result<()> {
        records.into_iter().try_for_each(|record| self.claim_one(record, folder))
    }

    fn claim_one(&self, record: &Record, folder: &Path) -> Result<()> {
        let target = record.target.clone().unwrap_or_default();
        let earlier = self.0.borrow_mut().insert(folder.join(record.library.to_lowercase()), target.clone());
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
