//! Finds and reads the libraries that go into wheels, and refuses those that cannot be trusted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hipwheel_formats::rocm::{Architecture, Backend};
use hipwheel_plan::matrix::Pattern;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Hint;
use rayon::prelude::*;

use crate::artifact::collect::{self, Found};
use crate::artifact::device_code::CompiledGpus;
use crate::artifact::library::Library;
use crate::source::Snapshot;

/// Judges by the library's record, or else by the project's patterns.
pub(crate) fn is_of(library: &Library, backend: Backend, plan: &Plan) -> bool {
    match &library.record {
        Some(record) => record.backend == backend,
        None => {
            plan.project().libraries.for_backend(backend).iter().any(|pattern| pattern.matches(&library.name))
        }
    }
}

/// Gives every library, under the names that `build` would keep of its links.
pub fn under(plan: &Plan, folder: &Path) -> Result<Vec<Found>> {
    let own =
        Backend::ALL.into_iter().flat_map(|backend| plan.project().libraries.for_backend(backend)).cloned();
    let patterns: Vec<Pattern> = own.chain(["*".parse().expect("a fixed pattern")]).collect();
    let mut by_folder: BTreeMap<Option<PathBuf>, Vec<PathBuf>> = BTreeMap::new();
    for path in collect::files_under(folder)? {
        by_folder.entry(path.parent().map(Path::to_owned)).or_default().push(path);
    }
    let chosen =
        by_folder.values().map(|files| collect::choose(files, &patterns)).collect::<Result<Vec<_>>>()?;
    Ok(chosen.concat())
}

/// Holds each library that a target built to the GPUs that its record names. One that was only collected is the
/// audit's to judge.
pub(crate) fn check_device_code(plan: &Plan, snapshot: &Snapshot, libraries: &[&Library]) -> Result<()> {
    libraries.par_iter().try_for_each(|library| {
        let built =
            library.record.as_ref().filter(|it| it.source_digest.is_some() && it.backend == Backend::Hip);
        let Some(record) = built.filter(|_| !snapshot.holds(&library.sha256)) else { return Ok(()) };
        let gpus = record.architectures.iter().filter_map(Architecture::amd);
        let checked =
            CompiledGpus::read(&library.name, &library.path)?.require(gpus, &plan.file.matrix.audit);
        checked
            .with_context(|| format!("{} is not what its record says", library.path.display()))
            .hint("build it again")
    })
}

/// Gives each library once, in the order of their names.
pub(crate) fn without_repeats(found: Vec<Library>) -> Result<Vec<Library>> {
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
