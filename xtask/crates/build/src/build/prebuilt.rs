//! A setup.py that downloads a finished wheel in place of building one. Its wheel would pass for ours.

use anyhow::{Result, anyhow};
use hipwheel_compile::Summary;
use hipwheel_formats::python::setup_py::force_build_variable;
use hipwheel_support::error::Hint;
use hipwheel_support::files;

use super::backend::{self, Answer};
use super::target::Build;
use crate::artifact::collect::Found;

/// Fails if the wheel has native files that the backend neither compiled nor found in the source.
pub fn refuse(build: &Build, answer: &Answer, summary: &Summary, natives: &[Found]) -> Result<()> {
    let is_downloaded = match cfg!(target_os = "linux") {
        true => summary.units.is_empty() && (answer.fetched || !answer.packed),
        // No launcher counts the compiles.
        false => answer.fetched && !answer.packed,
    };
    let is_of_source =
        |file: &Found| files::sha256_file(&file.path).is_ok_and(|hash| build.snapshot.holds(&hash));
    if !is_downloaded
        || answer.packed && natives.iter().all(is_of_source)
        || !answer.fetched && natives.is_empty()
    {
        return Ok(());
    }
    let hint = match unset_switch(build) {
        Some(name) => format!("make it build with `env: {{{name}: \"TRUE\"}}` under `project`"),
        None => "set the variable that makes it build, often named like *_FORCE_BUILD, under `project.env`"
            .to_owned(),
    };
    Err(anyhow!(
        "{} compiled nothing: it downloaded or copied a prebuilt wheel in place of building one",
        backend::STEP
    )
    .hint(hint))
}

/// Adds the likely cause to a failure of the backend, which may have been a failed download.
pub fn explain_failure(build: &Build, error: anyhow::Error) -> anyhow::Error {
    if let Some(name) = unset_switch(build) {
        hipwheel_support::ui::warn(format_args!(
            "setup.py may have tried to download a prebuilt wheel; `env: {{{name}: \"TRUE\"}}` under `project` makes it build"
        ));
    }
    error
}

/// The variable with which setup.py can be made to build, if the matrix does not set it.
fn unset_switch(build: &Build) -> Option<String> {
    let (project, target) = (build.plan.project(), build.target);
    let script = build.snapshot.read(&project.wheel.source, "setup.py").ok()?;
    let name = force_build_variable(&String::from_utf8_lossy(&script))?.to_owned();
    let is_set = target.env.contains_key(&name)
        || target.wheel.env.contains_key(&name)
        || project.pass_env.contains(&name);
    (!is_set).then_some(name)
}
