//! The Debian packages that provide what a project's build looks for.

use std::collections::BTreeSet;
use std::path::Path;

use hipwheel_formats::includes;
use hipwheel_formats::rocm::debian::{self, ONLY_IN_EXPERIMENTAL, rocm_package};

use super::cmake::{Outcome, is_source};
use super::python::PythonProject;
use super::script::read_start;

/// Every project gets these, so that those which need no more share one root.
const USUAL: &str = "hipcc libhipblas-dev librocblas-dev libhipblaslt-dev";
/// PyTorch's headers and its CMake files need these. Every extension gets the same, and so the same root.
pub const FOR_PYTORCH: &str = "hipcc libhipblas-dev librocblas-dev libhipblaslt-dev libmiopen-dev librocsolver-dev \
    libhipfft-dev libhiprand-dev librocrand-dev libhipcub-dev librocprim-dev librocthrust-dev libhipsparse-dev \
    librocsparse-dev libhipsolver-dev librocm-smi-dev";
/// These CMake packages come with every root, or with `hipcc`.
const PRESENT: &str =
    "amd_comgr git hip hip-lang hipblas-common hiprtc hsa-runtime64 openmp python python3 threads";
/// The wheel needs few of the sources in these folders, or none.
const NOT_BUILT: &str = "3rdparty benchmarks build deps docs examples extern external test tests third-party \
    third_party thirdparty vendor vendored venv";
/// A file's includes are taken to be within this many bytes.
const HEAD: u64 = 16_000;

/// Gives the packages for a project that is no PyTorch extension. `project` is given if its backend compiles.
/// The files and folders in `unused` are not searched for includes.
pub fn find(
    source: &Path,
    cmake: &[&Outcome],
    project: Option<&PythonProject>,
    unused: &BTreeSet<String>,
) -> Vec<String> {
    let mut extra = included(source, unused);
    if let Some(python) = project {
        let words = python.script.texts().chain(python.meson.texts()).flat_map(str::split_whitespace);
        extra.extend(words.filter_map(rocm_package).filter(|it| it != "rocm-cmake"));
        extra.extend(python.meson.uses(&["dependency"]).then(|| "pkgconf".to_owned()));
        extra.extend(python.uses_cargo().then(|| "cargo".to_owned()));
    }
    // Only CMake's conditions are followed, so nothing else is reason enough to change the suite.
    extra.remove(ONLY_IN_EXPERIMENTAL);
    for outcome in cmake {
        extra.extend(outcome.packages.keys().chain(&outcome.linked).filter_map(|name| rocm_package(name)));
        extra.extend(required(outcome, project).filter_map(|name| debian::package(name)));
        extra.extend((project.is_none() && !outcome.extensions.is_empty()).then(|| "python3-dev".to_owned()));
    }
    extra.retain(|package| !USUAL.split(' ').any(|usual| usual == package));
    USUAL.split(' ').map(String::from).chain(extra).collect()
}

/// Gives the CMake packages that a configure requires, and that neither a root nor `project` brings.
pub fn required<'a>(
    outcome: &'a Outcome,
    project: Option<&PythonProject>,
) -> impl Iterator<Item = &'a String> {
    let is_supplied = move |name: &str| {
        PRESENT.split(' ').any(|known| known == name)
            || project.is_some_and(|it| name == "torch" || name.starts_with("python") || it.builds_with(name))
    };
    outcome
        .packages
        .iter()
        .filter(move |(name, is_required)| **is_required && !is_supplied(&name.to_lowercase()))
        .map(|it| it.0)
}

fn included(source: &Path, unused: &BTreeSet<String>) -> BTreeSet<String> {
    let walk = walkdir::WalkDir::new(source).into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        let is_aside = NOT_BUILT.split(' ').any(|it| it.eq_ignore_ascii_case(&name));
        entry.depth() == 0 || !name.starts_with('.') && !is_aside && !unused.contains(&*name)
    });
    let mut found = BTreeSet::new();
    for entry in walk.flatten().filter(|entry| is_source(&entry.file_name().to_string_lossy())) {
        found.extend(
            includes::under_hip(&read_start(entry.path(), HEAD)).into_iter().filter_map(rocm_package),
        );
    }
    found
}
