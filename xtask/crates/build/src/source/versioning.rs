//! Decides whether a project's version comes from git, and gives the repository that then goes with the snapshot.

use std::path::Path;

use anyhow::Result;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::ui;

use super::git::{self, Repository};

/// Gives `project.git`, or else what pyproject.toml asks for. A file that cannot be read is reported when the wheel is
/// made.
pub fn uses_git(plan: &Plan, pyproject: Option<&Pyproject>) -> bool {
    plan.project().git.unwrap_or_else(|| pyproject.is_some_and(Pyproject::takes_version_from_git))
}

/// A source archive has no repository, and holds its version in a file; so only `git: true` insists on one.
pub fn repository(plan: &Plan, folder: &Path, reads_git: bool) -> Result<Option<Repository>> {
    let has_own_version = plan.project().git.is_none() && git::is_sdist(folder);
    let repository = match reads_git.then(|| Repository::read(folder)).transpose() {
        Ok(repository) => repository,
        Err(_) if has_own_version => None,
        Err(error) => {
            let why = Fault::new(format!(
                "the project reads git, and {} is no checkout: {error:#}",
                folder.display()
            ));
            if plan.project().git.is_some() {
                return Err(plan
                    .file
                    .error_at("project/git", why.hint("build in a clone, or remove the key")));
            }
            ui::advise(&why.hint("build in a clone, or set `project.git: false`"));
            None
        }
    };
    if repository.as_ref().is_some_and(|repository| repository.is_cut_from_tags(folder)) {
        let fix = "run `git fetch --unshallow --tags`; in GitHub Actions, check out with `fetch-depth: 0`";
        if plan.project().git.is_some() {
            ui::advise(&Fault::new("this shallow clone reaches no tag, so git cannot describe it").hint(fix));
        } else if !version_is_given(plan) {
            let why = Fault::new("this shallow clone reaches no tag, so the version from git would be wrong");
            return Err(why.hint(format!("{fix}; or set `project.git: true` to take it as it is")).into());
        }
    }
    Ok(repository)
}

/// Tells whether the backend gets one of the variables that its plug-in takes in place of git's answer.
fn version_is_given(plan: &Plan) -> bool {
    let project = plan.project();
    let on_host = project.driver == hipwheel_plan::matrix::Driver::CMake && project.wheel.toolchain.is_none();
    let of_caller = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let mut names = of_caller
        .filter(|name| on_host || project.pass_env.contains(name))
        .chain(project.wheel.env.keys().cloned());
    let marks = ["_PRETEND_VERSION", "_SCM_VERSION", "_VERSIONING_BYPASS"];
    names.any(|name| marks.iter().any(|mark| name.contains(mark)))
}
