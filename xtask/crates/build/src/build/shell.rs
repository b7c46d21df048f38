//! A shell in a target's build environment.
//!
//! It has a source copy and a build tree of its own, so nothing done by hand can reach a wheel.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context as _, Result};
use hipwheel_compile::Session;
use hipwheel_plan::matrix::Variables;
use hipwheel_plan::plan::{BuildPlan, Plan, Variant};
use hipwheel_support::error::explain;
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::{files, interrupt, ui};
use hipwheel_toolchain::engine::{Downloads, Environment, Job, Mount};
use hipwheel_toolchain::toolchain::{self, Entered};

use super::cmake::CMake;
use super::context::Context;
use super::workspace::{State, Workspace};
use super::{Build, Options};
use crate::source::Snapshot;

/// Runs `command`, or with none an interactive shell.
pub fn shell(plan: &Plan, planned: &BuildPlan, options: &Options, command: &[String]) -> Result<ExitStatus> {
    // No target's name holds a plus.
    let (target, name) = (&planned.target, format!("{}+shell", planned.id));
    let _lock = files::lock(&plan.places.target_lock(&name), &format!("the shell of {}", planned.id))?;
    // Getting it may take minutes, for which the checkout need not be locked.
    let ready = toolchain::prepare(target, &plan.places, &options.toolchain)?;
    let session = &Session::start(&options.compile, options.toolchain.offline)?;
    let checkout = plan.places.lock()?;
    let snapshot = &Snapshot::take(plan)?;
    let ready = &super::portable::with_sysroot(ready, plan, target, options)?;
    let workspace = Workspace::new(&plan.places, &name, snapshot)?;
    let build =
        Build { plan, id: &planned.id, target, snapshot, options, session, shard: None, ready, workspace };
    // What was done by hand stays until an input changes.
    let key = build.known_inputs(&planned.driver);
    if build.workspace.state(Some(&key)).is_none() {
        build.workspace.reset(snapshot)?;
        build.workspace.save(Some(key), State::default())?;
    }
    let call = planned.variant().map(|variant| build.call(variant, &target.wheel, true)).transpose()?;
    let scripts = files::fresh_folder(build.workspace.folder.join("bin"))?;
    let downloads = Downloads::of_caller();
    let mut mounts = call.as_ref().map_or_else(|| downloads.mounts(), |call| call.backend.mounts());
    mounts.push(Mount::read_only(&scripts, "bin"));
    let entered = build.enter_anyway(&mounts)?;
    let environment = &entered.environment;

    let run = |like: &Job| attend(environment.command(&build.job(like, environment, &scripts, command)));
    let serve = |run: &dyn Fn(usize) -> Result<ExitStatus>| {
        session.run(&plan.project().package, target, &build.workspace.build, None, run).0
    };
    let Some(call) = &call else {
        let cmake = CMake::new(&build, &entered)?;
        let like = downloads.allow(environment, cmake.0.job([""; 0]));
        drop(checkout);
        return serve(&|jobs| {
            run(&like.clone().with(&build.write_scripts(&scripts, &cmake, environment, jobs)?))
        });
    };
    let like = match build.prepare_backend(call, &entered, &mut Log::create(plan.places.log(&name))?) {
        Ok((prepared, _)) => {
            let text = line(&prepared.job.arguments);
            match cfg!(windows) {
                true => write_script(&scripts.join("build.cmd"), "@%HIPWHEEL_BUILD_LINE%\r\n")?,
                false => write_script(&scripts.join("build"), &format!("#!/bin/sh\nexec {text}\n"))?,
            }
            prepared
                .job
                .with(&Variables::from_iter(cfg!(windows).then(|| ("HIPWHEEL_BUILD_LINE".into(), text))))
        }
        Err(fault) => {
            warn_of(&fault)?;
            downloads.allow(
                environment,
                Context::new(&build, &entered, &Variant::default(), call.backend.roots())?.job([""; 0]),
            )
        }
    };
    drop(checkout);
    serve(&|_| run(&like))
}

/// A toolchain that cannot build is the one that most needs looking into.
fn warn_of(fault: &anyhow::Error) -> Result<()> {
    interrupt::check()?;
    ui::warn(format_args!("a build would stop here: {}", explain(fault)));
    Ok(())
}

fn write_script(path: &Path, text: &str) -> Result<()> {
    files::write(path, text)?;
    #[cfg(unix)]
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}

impl Build<'_> {
    fn enter_anyway(&self, mounts: &[Mount]) -> Result<Entered> {
        match self.enter(mounts) {
            Ok(entered) => {
                self.check(&entered, "Entering").or_else(|fault| warn_of(&fault)).map(|()| entered)
            }
            Err(fault) => {
                let entered = toolchain::enter_without_sdk(self.ready, self.target, self.access(mounts)?)?;
                warn_of(&fault).map(|()| entered)
            }
        }
    }

    /// `like` gives the variables.
    fn job(&self, like: &Job, environment: &Environment, scripts: &Path, command: &[String]) -> Job {
        let [source, build] =
            [&self.workspace.source, &self.workspace.build].map(|path| environment.path(path));
        let job = Job { arguments: Vec::new(), interactive: true, ..like.clone() }.within(&build);
        let mut job = match command {
            [] => {
                let scripts = match self.plan.project().driver {
                    hipwheel_plan::matrix::Driver::CMake => {
                        "`configure` and `build` run the target's own commands"
                    }
                    hipwheel_plan::matrix::Driver::Pep517 => "`build` runs the project's wheel backend",
                };
                ui::note(format_args!("{scripts}. {source} is a copy of the source."));
                job.args(interactive_shell(environment)).passing(["TERM"]).within(&source)
            }
            // Only cmd finds the scripts by their bare names.
            _ if cfg!(windows) => job.args(["cmd", "/D", "/C"]).args(command),
            // So that a missing program gives 127 under every engine.
            _ => job.args(["/bin/sh", "-c", r#"exec "$@""#, "hipwheel"]).args(command),
        };
        environment.prepend_for(&mut job, "PATH", environment.path(scripts));
        let own = [
            ("PS1", format!("({}) $PWD \\$ ", self.target.name)),
            ("HIPWHEEL_TARGET", self.target.name.clone()),
            ("HIPWHEEL_SOURCE", source),
            ("HIPWHEEL_BUILD", build),
        ];
        job.variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
        job
    }

    /// `configure` adds its arguments to CMake's. Those of `build` go to Ninja in place of the matrix's targets.
    /// Gives the variables that they need.
    fn write_scripts(
        &self,
        folder: &Path,
        cmake: &CMake,
        environment: &Environment,
        jobs: usize,
    ) -> Result<Variables> {
        let configure = line(&cmake.configure().arguments);
        let build = line(&cmake.compile(jobs, &self.plan.project().cmake_targets).arguments);
        let tree = line(&[environment.path(&self.workspace.build)]);
        let mut variables = Variables::new();
        let scripts = if cfg!(windows) {
            // cmd reads a script in the console's code page, so whatever may not be ASCII comes in a variable.
            variables.extend([
                ("HIPWHEEL_CONFIGURE_LINE".into(), configure),
                ("HIPWHEEL_BUILD_LINE".into(), build),
            ]);
            let steps = format!(
                "@echo off\nsetlocal\ncd /d \"%HIPWHEEL_BUILD%\"\nif exist build.ninja goto configured\n\
                 %HIPWHEEL_CONFIGURE_LINE%\nif errorlevel 1 exit /b 1\n:configured\n\
                 if \"%~1\"==\"\" goto usual\nninja -j {jobs} %*\nexit /b %errorlevel%\n:usual\n%HIPWHEEL_BUILD_LINE%\n"
            );
            [
                ("configure.cmd", "@%HIPWHEEL_CONFIGURE_LINE% %*\r\n".into()),
                ("build.cmd", steps.replace('\n', "\r\n")),
            ]
        } else {
            let steps = format!(
                "#!/bin/sh -e\ncd {tree}\n[ -f build.ninja ] || {configure}\n\
                 [ $# = 0 ] || exec ninja -j {jobs} \"$@\"\nexec {build}\n"
            );
            [("configure", format!("#!/bin/sh\nexec {configure} \"$@\"\n")), ("build", steps)]
        };
        scripts.iter().try_for_each(|(name, text)| write_script(&folder.join(name), text))?;
        Ok(variables)
    }
}

/// Without start-up files, which would change the environment.
fn interactive_shell(environment: &Environment) -> &'static [&'static str] {
    match cfg!(windows) {
        true => &["cmd", "/D"],
        false if environment.find_program("bash").is_some() => &["bash", "--norc"],
        false => &["sh"],
    }
}

/// Arguments as a line of one of this system's scripts.
fn line(arguments: &[String]) -> String {
    if cfg!(windows) {
        return join(arguments.iter().map(|it| format!("\"{}\"", it.replace('"', "\"\""))), " ");
    }
    shell_words::join(arguments)
}

/// Runs `command` on the user's own terminal, and so in hipwheel's process group.
fn attend(mut command: Command) -> Result<ExitStatus> {
    let _cleanup = interrupt::Cleanup::pending();
    let mut child =
        command.spawn().with_context(|| format!("cannot run `{}`", command.get_program().display()))?;
    loop {
        if interrupt::requested() {
            child.kill()?;
            return Ok(child.wait()?);
        }
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}
