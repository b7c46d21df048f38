//! The base wheel: the project's own PEP 517 backend, run on a copy of the source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use zip::ZipArchive;

use super::{Options, backend};
use crate::binary::is_native_name;
use crate::engine::{Access, Downloads, Job, Mount};
use crate::matrix::Subfolder;
use crate::plan::Plan;
use crate::python::WheelName;
use crate::source::{GIT_LOCATING, Manifest, Snapshot};
use crate::support::error::Hint;
use crate::support::files::{self, fingerprint};
use crate::support::process::Log;
use crate::support::ui;
use crate::toolchain::{self, python};

const COMPILED: [&str; 10] = [".hip", ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inl"];
const BUILD_SCRIPTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const BACKEND: &str = "the project's wheel backend";
const RUNS_CMAKE: &str = "it runs CMake itself; turn that off in `project.wheel.env` or `config-settings` \
                          (for scikit-build-core, `wheel.cmake: false`), or give it `project.wheel.toolchain`";

/// Makes the base wheel, or finds the one that the same sources gave before.
pub fn base_wheel(
    plan: &Plan,
    snapshot: &Snapshot,
    options: &Options,
    toolchain: &toolchain::Options,
) -> Result<PathBuf> {
    let settings = &plan.project().wheel;
    snapshot.require(plan, "project/wheel/source", &settings.source, &BUILD_SCRIPTS)?;
    let maker = settings.toolchain.as_ref().and_then(|name| plan.listed_target(name));
    let how = (
        (&settings.env, &settings.config_settings, options.no_isolation),
        (&settings.source, snapshot.git_identity(), maker.is_none().then(pretended_versions)),
        maker.map(|target| &target.toolchain),
        maker.is_none().then(|| python::on_host().ok()),
        plan.project().pass_env.iter().map(|name| std::env::var(name).ok()).collect::<Vec<_>>(),
    );
    let folder = plan.places.state().join("base");
    let (every_file, python_files) = (snapshot.manifest(), python_sources(snapshot, &settings.source));
    let [exact, loose] = [("all", &every_file), ("python", &python_files)]
        .map(|files| folder.join(fingerprint(&(&how, files))));
    if let Some((wheel, _)) = [&exact, &loose].into_iter().find_map(|folder| WheelName::all_in(folder).pop())
    {
        ui::status("Reusing", "the base wheel");
        return Ok(wheel);
    }
    if toolchain.offline && !options.no_isolation {
        bail!(
            anyhow!("the base wheel's build requirements cannot be installed offline")
                .hint("add --no-isolation, or run once online")
        );
    }

    let work = files::fresh_folder(plan.places.staging().join("base"))?;
    snapshot.copy_to(&work.join("src"), &Manifest::new())?;
    let project = settings.source.under(&snapshot.within(&work.join("src")));
    ui::status("Packaging", "the base wheel");
    let mut log = Log::create(plan.places.log("base.wheel"))?;
    let out = "../".repeat(project.strip_prefix(&work)?.components().count()) + "out";
    let arguments = match options.no_isolation {
        true => backend::direct(&project, &out, &settings.config_settings)?,
        false => backend::isolated(&out, &settings.config_settings),
    };
    let ran = match maker {
        None => {
            let python = if options.no_isolation { python::on_host() } else { python::with_pip(toolchain) };
            let mut command = Command::new(python?);
            // The copy lies inside the user's checkout, whose repository is not the copy's.
            command
                .args(arguments)
                .current_dir(&project)
                .env("GIT_CEILING_DIRECTORIES", &work)
                .envs(&settings.env);
            for name in GIT_LOCATING {
                command.env_remove(name);
            }
            log.run(BACKEND, command)?
        }
        Some(target) => {
            let downloads = Downloads::of_caller();
            let mounts = downloads.mounts().into_iter().chain([Mount::writable(&work, "wheel")]).collect();
            let ready = toolchain::prepare(target, &plan.places, toolchain)?;
            let mut environment = ready.open(Access { mounts, ..Access::default() })?;
            toolchain::Sdk::enter(&mut environment, &ready, target.backend)?;
            let python = match options.no_isolation {
                true => python::find(&environment)?,
                false => python::create_venv(&environment, &work.join("venv"))?.python,
            };
            let job = Job::new([python]).args(arguments).within(environment.path(&project));
            let job = job.with(&[("GIT_CEILING_DIRECTORIES".to_owned(), environment.path(&work))].into());
            let job = downloads
                .allow(&environment, job.passing(plan.project().pass_env.iter()).with(&settings.env));
            log.run(BACKEND, environment.command(&job))?
        }
    };
    let runs_cmake = ran.text.contains("CMake Error");
    ran.success(BACKEND).map_err(|error| {
        let error = anyhow!("{error}\nfull log: {}", log.path().display());
        if runs_cmake { error.hint(RUNS_CMAKE) } else { error }
    })?;

    let (made, name) =
        WheelName::all_in(&work.join("out")).pop().context("the project's wheel backend made no wheel")?;
    let kept = if depends_on_compiled_sources(&made)? { exact } else { loose };
    files::remove(&folder)?;
    fs_err::create_dir_all(&folder)?;
    fs_err::rename(work.join("out"), &kept)?;
    Ok(kept.join(name.to_string()))
}

/// A backend on the host sees the caller's variables, and these replace the version.
fn pretended_versions() -> BTreeMap<String, String> {
    let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let marks = ["_PRETEND_VERSION", "_SCM_VERSION", "_VERSIONING_BYPASS"];
    variables.filter(|(name, _)| marks.iter().any(|mark| name.contains(mark))).collect()
}

/// Every file but the compiled sources; one of those counts if a build script names it, as for a version.
fn python_sources(snapshot: &Snapshot, project: &Subfolder) -> Manifest {
    let scripts: String = BUILD_SCRIPTS
        .iter()
        .filter_map(|name| std::fs::read_to_string(project.under(snapshot.folder()).join(name)).ok())
        .collect();
    let mut files = snapshot.manifest();
    for (name, hash) in &mut files {
        if is_compiled(name) && !scripts.contains(&files::file_name(Path::new(name))) {
            hash.clear();
        }
    }
    files
}

fn is_compiled(name: &str) -> bool {
    COMPILED.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether the backend compiled something, or packed such sources as data.
fn depends_on_compiled_sources(wheel: &Path) -> Result<bool> {
    let archive = ZipArchive::new(fs_err::File::open(wheel)?)?;
    let names = super::assemble::member_names(&archive)?;
    Ok(WheelName::of(wheel)?.platform != "any"
        || names.iter().any(|name| is_compiled(name) || is_native_name(name)))
}
