//! The Python and the PyTorch versions that a first matrix names.

use hipwheel_formats::python::pyproject::package_of;
use hipwheel_formats::python::{PythonVersion, TorchVersion};
use hipwheel_plan::matrix::{RELEASES, Release};
use pep440_rs::{Version, VersionSpecifiers};

use super::python::PythonProject;

/// These are minor versions, starting with the one that most users have.
const PYTHONS: [u8; 7] = [13, 12, 14, 10, 11, 15, 9];

/// Chooses a Python that the project admits. One is enough for a first build.
pub fn python(project: &PythonProject) -> Option<PythonVersion> {
    let wanted =
        project.pyproject.text("project.requires-python").or(project.script.values("python_requires").pop());
    let versions = PYTHONS.map(|minor| PythonVersion { minor, free_threaded: false });
    versions.into_iter().find(|python| wanted.is_none_or(|wanted| python.meets(wanted)))
}

/// Gives each ROCm release that has a PyTorch which meets `wanted`, with the newest such PyTorch.
pub fn torches(wanted: &[VersionSpecifiers]) -> Vec<(String, String)> {
    let version = |series: &TorchVersion| {
        let admits = |patch: &u8| {
            let version = format!("{series}.{patch}").parse::<Version>();
            version.is_ok_and(|version| wanted.iter().all(|it| it.contains(&version)))
        };
        let exact = || (0..3).rfind(admits).map(|patch| format!("{series}.{patch}"));
        admits(&99).then(|| series.to_string()).or_else(exact)
    };
    let newest =
        |release: &Release| Some((release.rocm.to_string(), release.torch.iter().rev().find_map(version)?));
    RELEASES.known.iter().filter_map(newest).collect()
}

/// Gives what pyproject.toml asks of PyTorch. A requirement with a marker may be for another platform.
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
