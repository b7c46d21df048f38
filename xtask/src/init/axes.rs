//! The Python and the PyTorch versions that a first matrix names.

use hipwheel_formats::python::PythonVersion;
use hipwheel_formats::python::pyproject::package_of;
use pep440_rs::{Version, VersionSpecifiers};

use super::python::PythonProject;

/// Minor versions, from the one that most users have.
const PYTHONS: [u8; 7] = [13, 12, 14, 10, 11, 15, 9];
/// The minor versions of PyTorch 2 in PyTorch's index for each ROCm release, newest first.
const TORCHES: [(&str, &[u64]); 4] =
    [("6.4.4", &[9, 8]), ("7.0.2", &[10]), ("7.1.1", &[11, 10]), ("7.2.4", &[13, 12, 11])];

/// One that the project admits. One is enough for a first build.
pub fn python(project: &PythonProject) -> Option<PythonVersion> {
    let wanted =
        project.pyproject.text("project.requires-python").or(project.setup.text_after("python_requires"));
    let versions = PYTHONS.map(|minor| PythonVersion { minor, free_threaded: false });
    versions.into_iter().find(|python| wanted.is_none_or(|wanted| python.meets(wanted)))
}

/// Each ROCm release that has a PyTorch which meets `wanted`, with the newest such PyTorch.
pub fn torches(wanted: &[VersionSpecifiers]) -> Vec<(&'static str, String)> {
    let version = |minor: &u64| {
        let admits = |patch: &u64| wanted.iter().all(|it| it.contains(&Version::new([2, *minor, *patch])));
        let exact = || (0..3).rfind(admits).map(|patch| format!("2.{minor}.{patch}"));
        admits(&99).then(|| format!("2.{minor}")).or_else(exact)
    };
    TORCHES.iter().filter_map(|(rocm, minors)| Some((*rocm, minors.iter().find_map(version)?))).collect()
}

/// What pyproject.toml asks of PyTorch. A requirement with a marker may be for another platform.
pub fn torch_requirements(project: &PythonProject) -> Vec<VersionSpecifiers> {
    let all =
        [project.pyproject.build_requirements(), project.pyproject.texts("project.dependencies")].concat();
    let specifiers =
        |text: &str| text[text.find(['<', '>', '=', '~', '!'])?..].split(['+', ')']).next()?.parse().ok();
    all.into_iter()
        .filter(|it| package_of(it) == "torch" && !it.contains(';'))
        .filter_map(specifiers)
        .collect()
}
