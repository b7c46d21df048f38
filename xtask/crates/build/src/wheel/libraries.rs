//! Finds and reads the libraries that go into wheels, and refuses those that cannot be trusted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::rocm::{Architecture, Backend, Os};
use hipwheel_plan::matrix::Pattern;
use hipwheel_plan::plan::{Plan, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use rayon::prelude::*;

use crate::artifact::collect::{self, Found};
use crate::artifact::device_code::DeviceCode;
use crate::artifact::record::Record;
use crate::source::Snapshot;

#[derive(Clone)]
pub struct Library {
    pub name: String,
    pub path: PathBuf,
    pub sha256: String,
    pub linkage: Linkage,
    pub record: Option<Record>,
}

impl Library {
    fn read(Found { name, path }: Found) -> Result<Self> {
        let (sha256, record) = (files::sha256_file(&path)?, Record::beside(&path)?);
        if let Some(record) = &record {
            ensure!(
                (&record.library, &record.sha256) == (&name, &sha256),
                anyhow!("{} is not the file that its record describes", path.display())
                    .hint("build it again")
            );
        }
        let linkage =
            Linkage::of_file(&path).with_context(|| format!("cannot read the library {}", path.display()))?;
        if let Some(record) = record.as_ref().filter(|it| it.target.is_some() && it.os != linkage.format.os())
        {
            bail!("{} is recorded for {}, and is not a {} library", path.display(), record.os, record.os);
        }
        Ok(Self { name, path, sha256, linkage, record })
    }

    pub fn os(&self) -> Os {
        self.linkage.format.os()
    }

    /// By its record, or else by the project's patterns.
    pub fn is_of(&self, backend: Backend, plan: &Plan) -> bool {
        match &self.record {
            Some(record) => record.backend == backend,
            None => plan.project().libraries.of(backend).iter().any(|pattern| pattern.matches(&self.name)),
        }
    }

    /// Its path in the wheel: where the backend had put it, or else in the package.
    pub fn member(&self, package: &str) -> String {
        let own = self.record.as_ref().and_then(|record| record.path.clone());
        own.unwrap_or_else(|| format!("{}/{}", package.replace('.', "/"), self.name))
    }
}

pub fn read(found: Vec<Found>) -> Result<Vec<Library>> {
    found.into_par_iter().map(Library::read).collect()
}

/// Every library, under the names that `build` would keep of its links.
pub fn under(plan: &Plan, folder: &Path) -> Result<Vec<Found>> {
    let own = Backend::ALL.into_iter().flat_map(|backend| plan.project().libraries.of(backend)).cloned();
    let patterns: Vec<Pattern> = own.chain(["*".parse().expect("a fixed pattern")]).collect();
    let mut by_folder: BTreeMap<Option<PathBuf>, Vec<PathBuf>> = BTreeMap::new();
    for path in collect::files_under(folder)? {
        by_folder.entry(path.parent().map(Path::to_owned)).or_default().push(path);
    }
    let chosen =
        by_folder.values().map(|files| collect::choose(files, &patterns)).collect::<Result<Vec<_>>>()?;
    Ok(chosen.concat())
}

pub fn of_target(plan: &Plan, target: &Target) -> Result<Vec<Found>> {
    // `collect` knows only the platform's folder.
    let folder = Some(plan.output_of(target))
        .filter(|own| target.family.is_some() || !collect::records_in(own).is_empty());
    let folder = folder.unwrap_or_else(|| plan.places.output(target.os));
    let (own, others): (Vec<Record>, Vec<Record>) = collect::records_in(&folder)
        .into_iter()
        .partition(|record| record.target.as_ref() == Some(&target.name));
    let patterns = plan.project().libraries.of(target.backend());
    let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    let stand_ins = others.iter().filter(|record| own.is_empty() && matches(&record.library));
    for record in own.iter().chain(stand_ins) {
        if let Some(departure) = record.departure_from(target) {
            bail!(
                anyhow!("{} is not the library of {}: {departure}", record.library, target.name)
                    .hint(format!("build {} first, with the same selection", target.name))
            );
        }
    }
    if own.is_empty() {
        // A record that cannot be read is the likelier cause, so it speaks first.
        for path in
            collect::files_under(&folder).unwrap_or_default().iter().filter(|path| matches(&file_name(path)))
        {
            Record::beside(path)?;
        }
        bail!(
            anyhow!("{} has no library with a record in {}", target.id(), folder.display())
                .hint("run `hipwheel build` first, or name a folder with --libs")
        );
    }
    Ok(own
        .into_iter()
        .map(|record| Found { path: folder.join(&record.library), name: record.library })
        .collect())
}

/// Holds each library that a target built to the GPUs that its record names. One that was only collected is the
/// audit's to judge.
pub fn check_device_code(plan: &Plan, snapshot: &Snapshot, libraries: &[&Library]) -> Result<()> {
    libraries.par_iter().try_for_each(|library| {
        let built =
            library.record.as_ref().filter(|it| it.source_digest.is_some() && it.backend == Backend::Hip);
        let Some(record) = built.filter(|_| !snapshot.holds(&library.sha256)) else { return Ok(()) };
        let gpus = record.architectures.iter().filter_map(Architecture::amd);
        let checked = DeviceCode::of(&library.name, &library.path)?.require(gpus, &plan.file.matrix.audit);
        checked
            .with_context(|| format!("{} is not what its record says", library.path.display()))
            .hint("build it again")
    })
}

/// In the order of their names.
pub fn without_repeats(found: Vec<Library>) -> Result<Vec<Library>> {
    let mut libraries = Vec::new();
    found.into_iter().try_for_each(|library| add(&mut libraries, library))?;
    libraries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(libraries)
}

/// The same file twice is one library; letter case does not tell names apart on Windows.
fn add(libraries: &mut Vec<Library>, library: Library) -> Result<()> {
    let describe = |library: &Library| match library.record.as_ref().and_then(|record| record.target.as_ref())
    {
        Some(target) => format!("{} (target {target})", library.path.display()),
        None => library.path.display().to_string(),
    };
    match libraries.iter_mut().find(|other| other.name.eq_ignore_ascii_case(&library.name)) {
        None => libraries.push(library),
        Some(other) if other.sha256 == library.sha256 => {
            other.record = other.record.take().or(library.record)
        }
        Some(other) => bail!(
            "two different files are named {}: {} and {}",
            library.name,
            describe(other),
            describe(&library)
        ),
    }
    Ok(())
}

pub fn check_one_source<'a>(libraries: impl Iterator<Item = &'a Library>) -> Result<()> {
    let mut known = libraries.filter_map(|library| {
        Some((library.path.as_path(), library.record.as_ref()?.source_digest.as_ref()?))
    });
    let Some((first, digest)): Option<(&Path, _)> = known.next() else { return Ok(()) };
    match known.find(|(_, other)| *other != digest) {
        Some((second, _)) => bail!(
            anyhow!("{} and {} were built from different sources", first.display(), second.display()).hint(
                "build every target again from one commit, with no file added or changed in \
             between that git does not ignore"
            )
        ),
        None => Ok(()),
    }
}
