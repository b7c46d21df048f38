//! `hipwheel run`: any build on this machine, in its own tree and with its own variables, behind the launcher.
//!
//! CMake writes the paths of compilers and launchers into its tree, so the shims stay for later runs. They find the
//! running hipwheel through a variable, and without one they run the compiler as it is.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::Variables;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files;
use hipwheel_support::{places, process, usage};
use hipwheel_toolchain::engine::{Access, Environment, INSIDE, RootFs};
use hipwheel_toolchain::toolchain::Hip;

use super::settings::{BY_CMAKE, BY_SHIM, Settings};
use super::shims::{self, Shims};
use super::wiring::{self, HipWiring};
use super::{LAUNCH, Options, Session, Summary};

/// This variable names the folder of the `hipwheel run` that a command is under.
const SESSION: &str = "HIPWHEEL_SESSION";

/// Runs `command` in this folder. `gpus` serve the compiles that name none. The summary is `None` within another run,
/// which already serves the command.
pub fn run(
    options: &Options,
    gpus: &[GpuTarget],
    mut command: Command,
) -> Result<(ExitStatus, Option<Summary>)> {
    if std::env::var_os(SESSION).is_some_and(|it| Path::new(&it).exists()) {
        ensure!(
            gpus.is_empty() && !options.plain,
            usage!("another `hipwheel run` already serves this command, so --arch and --plain belong there")
        );
        return Ok((process::run_in_foreground(command)?, None));
    }
    let (session, folder) = (Session::start(options, false)?, std::env::current_dir()?);
    let root = folder.ancestors().filter(|it| it.join(".git").exists()).last().unwrap_or(&folder);
    let temporary = tempfile::Builder::new().prefix("hipwheel-run-").tempdir()?;
    let own = std::path::absolute(temporary.path())?;
    command.envs(wire(options, gpus, root, &own)?).env(SESSION, &own);
    let name = format!("run {}", files::file_name(root));
    let (status, summary) = session.run(&name, &[], &own, None, |_| process::run_in_foreground(command));
    Ok((status?, Some(summary)))
}

/// Says why a command may have compiled no HIP file through the launcher.
pub fn advice() -> Fault {
    Fault::new("no HIP compile came through hipwheel").hint(
        "that is expected of a configure, and of a build that is up to date. Otherwise have the build call `hipcc` \
         or `clang++`, not clang's full path. Configure a CMake tree under `hipwheel run` too, with `cmake --fresh`",
    )
}

/// Writes what the launchers need into `own`. Gives the variables that lead the build to them.
fn wire(options: &Options, gpus: &[GpuTarget], root: &Path, own: &Path) -> Result<Variables> {
    let mut environment = Environment::open(&RootFs::Host, Access::default())?;
    // hipcc does not read this, so it must not choose hipcc's compiler.
    environment.variables.insert("HIPCXX".into(), String::new());
    let (clang, sdk) = Hip::probe(&mut environment).map(|it| (it.clang, it.root)).unwrap_or_default();
    let gpus = Vec::from_iter(gpus.iter().map(ToString::to_string));
    let hip = HipWiring { clang, root: sdk, gpus, flags: Vec::new() };

    let (kept, environment) = (kept_folder()?, Environment::open(&RootFs::Host, Access::default())?);
    let shims = Shims::lasting(&environment, &kept, &hip)?;
    let launcher = |by: &str| vec![format!("{}/launch", shims.inside), by.to_owned()];
    let mut variables = shims.write(&launcher(BY_SHIM), Some(&hip))?;
    shims.keep_with(
        "launch",
        &format!(
            "#!/bin/sh\n[ -x \"${SESSION}/hipwheel\" ] || {{ shift; exec \"$@\"; }}\n\
             exec \"${SESSION}/hipwheel\" {LAUNCH} \"${SESSION}/settings.json\" \"$@\"\n"
        ),
    )?;
    variables.extend(wiring::cmake_launchers(&launcher(BY_CMAKE)));
    if !hip.gpus.is_empty() {
        variables.insert("HCC_AMDGPU_TARGET".into(), "native".into());
        variables.insert("PYTORCH_ROCM_ARCH".into(), hip.gpus.join(";"));
    }
    let is_own = |name: &str| std::env::var_os(name).is_some_and(|it| !it.is_empty());
    variables.retain(|name, _| ["PATH", "HIP_CLANG_PATH"].contains(&name.as_str()) || !is_own(name));

    let text = |path: &Path| path.display().to_string();
    let settings = Settings {
        plain: options.plain,
        build: text(own),
        roots: Vec::from_iter(root.parent().map(|_| (text(root), format!("{INSIDE}/src")))),
        shims: text(&kept),
        clang_folder: shims.clang_folder().map(Into::into),
        gpu_stamp: Some(text(&stamp_gpus(&kept, &hip.gpus)?)),
        hip: Some(hip),
    };
    fs_err::write(own.join("settings.json"), serde_json::to_vec(&settings)?)?;
    fs_err::os::unix::fs::symlink(std::env::current_exe()?, own.join("hipwheel"))?;
    Ok(variables)
}

/// The folder's name has to survive `PATH` and hipcc's shell.
fn kept_folder() -> Result<PathBuf> {
    let usual = places::home()?.join("run");
    if shims::is_plain(&usual.to_string_lossy()) {
        fs_err::create_dir_all(&usual)?;
        return Ok(usual);
    }
    let user = rustix::process::getuid().as_raw();
    let other = PathBuf::from(format!("/tmp/hipwheel-shims-{user}"));
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&other);
    ensure!(
        fs_err::symlink_metadata(&other).is_ok_and(|it| it.is_dir() && it.uid() == user),
        anyhow!("{} is not this user's own folder", other.display())
            .hint("set HIPWHEEL_HOME to a path of only letters, digits and dashes")
    );
    Ok(other)
}

/// A kept tree does not see `--arch` in its commands, so its objects depend on a file that changes with the list.
/// All trees share it, since a command may build in any folder.
fn stamp_gpus(kept: &Path, gpus: &[String]) -> Result<PathBuf> {
    let (path, list) = (kept.join("gpus"), gpus.join(","));
    let before = std::fs::read_to_string(&path).ok();
    if before.as_ref() != Some(&list) {
        files::write(&path, &list)?;
        if before.is_none() && list.is_empty() {
            std::fs::File::open(&path)?
                .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1))?;
        }
    }
    Ok(path)
}
