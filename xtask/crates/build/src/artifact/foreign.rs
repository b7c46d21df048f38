//! `collect --from`: libraries that something else built.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::platform::first_policy_with;
use hipwheel_formats::rocm::suffix::rocm_digits;
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::Libraries;
use hipwheel_plan::plan::Target;
use hipwheel_support::error::Hint;
use hipwheel_support::places::Places;
use hipwheel_support::usage;
use hipwheel_support::{files, ui};

use super::collect::{self, Found};
use super::library::BuiltLibrary;
use crate::artifact::record::Record;

/// Collects for each of `targets` or, where the call named none, every back end's libraries on behalf of no
/// target. At least one ROCm library must then be there. Gives the paths that it wrote.
pub fn collect_from(
    from: &Path,
    patterns: &Libraries,
    os: Os,
    targets: &[Target],
    folder_for: impl Fn(&Record) -> PathBuf,
    places: &Places,
) -> Result<Vec<PathBuf>> {
    check_one_for_each_backend(targets)?;
    let mut made = collect::files_under(&dunce::canonicalize(from).unwrap_or(from.to_owned()))?;
    // `--from .` must not find what an earlier call collected, or hipwheel's own build trees.
    let out = folder_for(&Record::bare("", String::new(), os, Backend::Hip));
    let own = [out, places.output(Os::Linux), places.output(Os::Windows), places.state()].into_iter();
    let own: Vec<PathBuf> = own.filter_map(|folder| dunce::canonicalize(folder).ok()).collect();
    let inside = |folder: &PathBuf| dunce::canonicalize(from).is_ok_and(|from| from.starts_with(folder));
    made.retain(|path| !own.iter().any(|folder| path.starts_with(folder) && !inside(folder)));

    // A copy of glibc that lies about is not the build's own, whatever needs it.
    made.retain(|path| first_policy_with(&files::file_name(path)).is_none());

    let mut libraries: Vec<(PathBuf, Record)> = Vec::new();
    for target in targets {
        let found =
            collect::require(&made, patterns.for_backend(target.backend())).context(target.name.clone())?;
        let suffixes: BTreeSet<_> = found.iter().filter_map(|library| rocm_digits(&library.name)).collect();
        if suffixes.len() > 1 {
            ui::warn(format_args!(
                "libraries of {} HIP versions are all taken for {}",
                suffixes.len(),
                target.name
            ));
        }
        for library in found {
            let record = match earlier_record(&library)? {
                Some(earlier) => match earlier.departure_from(target) {
                    Some(departure) => {
                        bail!("{} is not the library of {}: {departure}", library.name, target.name)
                    }
                    None => earlier,
                },
                None => Record::planned(&library.name, files::sha256_file(&library.path)?, target),
            };
            libraries.push((library.path, record));
        }
    }
    for backend in Backend::ALL.into_iter().filter(|_| targets.is_empty()) {
        let find = if backend == Backend::Hip { collect::require } else { collect::choose };
        for library in find(&made, patterns.for_backend(backend))? {
            if !libraries.iter().any(|(_, record)| record.library == library.name) {
                let record =
                    earlier_record(&library)?.map_or_else(|| unplanned(&library, os, backend), Ok)?;
                libraries.push((library.path, record));
            }
        }
    }
    for (path, record) in &libraries {
        match Linkage::of_file(path) {
            Ok(linkage) if linkage.format.os() == record.os => {}
            Ok(_) => ui::warn(format_args!("{} is not a {} library", record.library, record.os)),
            Err(error) => ui::warn(format_args!("{} cannot be read: {error:#}", record.library)),
        }
    }
    let store = |(path, record)| {
        let (folder, library) = (folder_for(&record), BuiltLibrary { path, record, bundle: Vec::new() });
        Ok(library.store(&folder, &places.staging())?.path)
    };
    libraries.into_iter().map(store).collect()
}

fn check_one_for_each_backend(targets: &[Target]) -> Result<()> {
    for (index, target) in targets.iter().enumerate() {
        if let Some(other) = targets[..index].iter().find(|other| other.backend() == target.backend()) {
            return Err(usage!(
                "nothing in a build folder tells the libraries of {} from those of {}",
                other.name,
                target.name
            )
            .hint("collect each target's own folder, one call for each"));
        }
    }
    Ok(())
}

/// Gives the record of the target that built this very file. Collecting it again must not give it another.
fn earlier_record(library: &Found) -> Result<Option<Record>> {
    let record =
        Record::beside(&library.path)?.filter(|it| it.target.is_some() && it.library == library.name);
    let hash = record.as_ref().map(|_| files::sha256_file(&library.path)).transpose()?;
    Ok(record.filter(|record| Some(&record.sha256) == hash.as_ref()))
}

fn unplanned(library: &Found, os: Os, backend: Backend) -> Result<Record> {
    let held = hipwheel_formats::binary::architectures_of_file(&library.path).unwrap_or_default();
    let architectures = held.iter().filter_map(|id| id.parse().ok()).collect();
    Ok(Record {
        architectures,
        ..Record::bare(&library.name, files::sha256_file(&library.path)?, os, backend)
    })
}
