//! A setup.py that downloads finished binaries in place of building them. Its wheel would pass for ours.
//!
//! A build has compiled if it left the traces of that: units in the launcher's counts, lines in clang's own list of
//! its jobs, or an object file.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hipwheel_compile::Summary;
use hipwheel_formats::python::setup_py::Script;
use hipwheel_support::error::Hint;
use hipwheel_support::{files, text, ui};
use hipwheel_toolchain::engine::{Environment, Job};

use super::runner::Build;
use super::{Failure, backend};
use crate::artifact::collect::Found;
use crate::artifact::device_code::CompiledGpus;

fn clangs_list(build: &Build) -> PathBuf {
    build.workspace.build.join("hipwheel-clang-jobs.csv")
}

/// Has clang list its jobs, however the project calls it. That changes nothing in what it makes.
pub(crate) fn note_compiles(build: &Build, environment: &Environment, job: &mut Job) {
    job.variables.insert("CC_PRINT_PROC_STAT".to_owned(), "1".to_owned());
    job.variables.insert("CC_PRINT_PROC_STAT_FILE".to_owned(), environment.path(&clangs_list(build)));
}

/// Tells whether clang has packed device code, with or without the launcher.
pub(crate) fn clang_made_device_code(build: &Build) -> bool {
    std::fs::read_to_string(clangs_list(build)).is_ok_and(|jobs| jobs.contains("offload-"))
}

/// Fails if the wheel has native files that the backend neither compiled nor found in the source.
pub fn refuse(build: &Build, summary: &Summary, natives: &[Found]) -> Result<()> {
    if !summary.units.is_empty() || clangs_list(build).exists() {
        return Ok(());
    }
    let is_new =
        |path: &std::path::Path| !files::sha256_file(path).is_ok_and(|it| build.run.snapshot.holds(&it));
    let left = Vec::from_iter(build.workspace.paths());
    // Only clang makes device code. Any other compiler leaves an object, or the file itself where it linked it.
    let was_made_here = |file: &Found| {
        let name = files::file_name(file.name.as_ref());
        let is_trace = |path: &&PathBuf| {
            files::file_name(path) == name
                || path.extension().is_some_and(|it| it == "o" || it == "obj" || it == "rlib")
        };
        !CompiledGpus::read(&file.name, &file.path).is_ok_and(|code| code.exists())
            && left.iter().filter(is_trace).any(|it| is_new(it))
    };
    let Some(foreign) = natives.iter().find(|file| is_new(&file.path) && !was_made_here(file)) else {
        return Ok(());
    };
    let hint = match unset_switch(build) {
        Some(setting) => format!("make it build with {setting}"),
        None => "set the variable that makes it build, often named like *_FORCE_BUILD, under `project.env`"
            .to_owned(),
    };
    Err(anyhow!(
        "{} compiled nothing, yet its wheel holds {}: it downloaded or copied a prebuilt wheel or library",
        backend::STEP,
        foreign.name
    )
    .hint(hint))
}

/// Names a likely cause, if the backend has failed in a download.
pub(crate) fn warn_of_a_download(build: &Build, failure: &Failure) {
    let downloaded =
        failure.mentions(&["urllib", "urlopen", "urlretrieve", "requests.", "http.client", "ownload"]);
    if let Some(setting) = unset_switch(build).filter(|_| downloaded) {
        ui::warn(format_args!(
            "setup.py may have tried to download a prebuilt wheel; {setting} makes it build"
        ));
    }
}

/// Gives the setting with which setup.py can be made to build, if the matrix does not set it.
fn unset_switch(build: &Build) -> Option<String> {
    let spec = build.spec;
    let mut script = Script::default();
    script.add(&text::decode(&build.run.snapshot.read(&spec.project, "setup.py").ok()?));
    let variable = script.variables().into_iter().find(|it| it.forces_a_build())?;
    let name = variable.name.to_owned();
    let is_set = spec.target.env.contains_key(&name)
        || spec.pep517()?.env.contains_key(&name)
        || spec.pass_env.contains(&name);
    (!is_set).then(|| format!("`env: {{{name}: \"{}\"}}` under `project`", variable.on()))
}
