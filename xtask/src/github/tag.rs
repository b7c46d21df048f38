//! A release's tag names the version of its wheels.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::pyproject::{self, Pyproject};
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::ui;
use hipwheel_support::usage;
use pep440_rs::Version;

/// Gives the version that a tag ends with: `v1.0`, `1.0`, `nibble-v1.0` and `python/1.0` all name 1.0.
fn version_in(tag: &str) -> Option<Version> {
    let rests = tag.match_indices(['-', '_', '/', '@']).map(|(at, _)| &tag[at + 1..]);
    let starts_one =
        |rest: &&str| rest.trim_start_matches(['v', 'V']).starts_with(|c: char| c.is_ascii_digit());
    std::iter::once(tag).chain(rests).find(starts_one)?.parse().ok()
}

/// Holds a wheel or an sdist to the tag. With `no_local`, it must also be one that PyPI takes.
pub fn check(tag: &str, file: &Path, no_local: bool) -> Result<()> {
    let name = file_name(file);
    let version = match name.strip_suffix(".tar.gz").and_then(|stem| stem.rsplit_once('-')) {
        Some((_, version)) => version.to_owned(),
        None => WheelName::from_path(file).map_err(|error| usage!("{error}"))?.version,
    };
    compare(tag, &version, &name)?;
    ensure!(
        !no_local || !version.contains('+'),
        anyhow!("{name} has a local version, which PyPI refuses")
            .hint("set `workflow.github-release: true`, and the workflow attaches it to the GitHub release")
    );
    Ok(())
}

/// Checks the tag before any build. A version that pyproject.toml leaves to the backend, or that the matrix changes,
/// has to wait for the wheel.
pub fn check_source(tag: &str, plan: &Plan) -> Result<()> {
    if plan.released_wheels.iter().any(|wheel| wheel.settings.version.is_some()) {
        ui::status("Skipped", "the tag's check: `wheel.version` gives the version");
        return Ok(());
    }
    let folder = plan.project().wheel.source.under(&plan.source());
    let file = folder.join(pyproject::FILE_NAME);
    match Pyproject::of_folder(&folder)?.text("project.version") {
        Some(version) => compare(tag, version, &file.display()),
        None => {
            ui::status("Skipped", format_args!("the tag's check: {} states no version", file.display()));
            Ok(())
        }
    }
}

/// Versions compare as an index compares them, so `v1.0.0-rc.1` matches `1.0rc1`.
fn compare(tag: &str, version: &str, holder: &dyn Display) -> Result<()> {
    let built: Version = version.parse().with_context(|| format!("{holder} has no valid version"))?;
    let tagged = version_in(tag)
        .with_context(|| format!("the tag `{tag}` names no version"))
        .hint(format!("tag this release as v{built}"))?;
    ensure!(
        // One tag releases all of a version's wheels, whatever their local versions.
        tagged == built || tagged == built.clone().without_local(),
        anyhow!("the tag `{tag}` names version {tagged}, and {holder} has version {built}")
            .hint(format!("change the project's version and tag that commit, or tag this one as v{built}"))
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(tag: &str, version: &str) -> bool {
        check(tag, format!("x-{version}-py3-none-any.whl").as_ref(), false).is_ok()
    }

    #[test]
    fn a_tag_matches_its_version_in_any_spelling() {
        for tag in
            ["v1.0rc1", "1.0rc1", "V1.0.0-RC.1", "refs/tags/v1.0c1", "rocm7-kernels-v1.0rc1", "x@1.0rc1"]
        {
            assert!(matches(tag, "1.0rc1"), "{tag}");
        }
    }

    #[test]
    fn a_local_version_counts_only_if_the_tag_has_one() {
        assert!(matches("v1.0", "1.0+rocm7.2") && matches("v1.0+rocm7.2", "1.0+rocm7.2"));
        assert!(!matches("v1.0+rocm6.4", "1.0+rocm7.2") && !matches("v1.1", "1.0+rocm7.2"));
    }

    #[test]
    fn any_other_version_is_refused() {
        for tag in
            ["v1.0rc1", "v1.0.1", "v1.00.10", "v1.0-1", "v1.0+rocm", "v2.0-final-1.0", "latest", "v", ""]
        {
            assert!(!matches(tag, "1.0"), "{tag}");
        }
    }
}
