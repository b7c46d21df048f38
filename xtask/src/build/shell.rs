//! A shell in a target's build environment.
//!
//! It has a source copy and a build tree of its own, so nothing done by hand can reach a wheel.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};

use super::cmake::CMake;
use super::workspace::{State, Workspace};
use super::{Build, Options};
use crate::compile::Session;
use crate::engine::{Environment, Job, Mount};
use crate::matrix::Variables;
use crate::plan::{Plan, Target};
use crate::source::Snapshot;
use crate::support::error::explain;
use crate::support::files::{self, fingerprint};
use crate::support::text::join;
use crate::support::{interrupt, ui};
use crate::toolchain::{self, Sdk};

/// Runs `command`, or with none an interactive shell.
pub fn shell(plan: &Plan, target: &Target, options: &Options, command: &[String]) -> Result<ExitStatus> {
    // No target's name holds a plus.
    let name = format!("{}+shell", target.name);
    let _lock = files::lock(&plan.places.target_lock(&name), &format!("the shell of {}", target.name))?;
    let snapshot = &plan.places.lock().and_then(|_lock| Snapshot::take(plan))?;
    let ready = toolchain::prepare(target, &plan.places, &options.toolchain)?;
    let session = &Session::start(&options.compile, options.toolchain.offline)?;
    let workspace = Workspace::new(&plan.places, &name, snapshot);
    let scripts = files::fresh_folder(plan.places.target(&name).join("bin"))?;
    Build { plan, target, snapshot, options, session, shard: None, ready, workspace }.enter(&scripts, command)
}

impl Build<'_> {
    fn enter(&self, scripts: &Path, command: &[String]) -> Result<ExitStatus> {
        let Self { target, workspace, .. } = self;
        let (configuration, files) = (self.configuration(), self.snapshot.manifest());
        let architectures = target.architectures.clone();
        let earlier = workspace.state().filter(|state| {
            state.can_continue(&configuration, &files) && state.architectures == architectures
        });
        workspace.synchronise(self.snapshot, earlier.as_ref())?;
        let mut environment = self.open(&[Mount::read_only(scripts, "bin")])?;
        // A toolchain that cannot build is the one that most needs looking into.
        let sdk = self.probe(&mut environment, "Entering").or_else(|fault| {
            interrupt::check()?;
            ui::warn(format_args!("a build would stop here: {}", explain(&fault)));
            let bare = Sdk { compiler: None, hip: None, variables: Variables::new() };
            anyhow::Ok(Sdk::enter(&mut environment, &self.ready, target.backend).unwrap_or(bare))
        })?;
        if earlier.is_some_and(|state| state.sdk != fingerprint(&sdk)) {
            workspace.synchronise(self.snapshot, None)?;
        }
        workspace.save(&State {
            configuration,
            sdk: fingerprint(&sdk),
            architectures,
            files,
            records: Vec::new(),
        })?;

        let cmake = self.cmake(&environment, &sdk)?;
        let run = |jobs| {
            let variables = self.write_scripts(scripts, &cmake, &environment, jobs)?;
            attend(environment.command(&self.job(&cmake, &environment, scripts, command).with(&variables)))
        };
        self.session.run(&self.plan.project().package, target, &workspace.build, None, run).0
    }

    fn job(&self, cmake: &CMake, environment: &Environment, scripts: &Path, command: &[String]) -> Job {
        let source = environment.path(&self.workspace.source);
        let mut job = match command {
            [] => {
                ui::note(format_args!(
                    "`configure` and `build` run the target's own commands. {source} is a copy of the source."
                ));
                cmake.job(interactive_shell(environment)).passing(["TERM"])
            }
            // Only cmd finds the two scripts by their bare names.
            _ if cfg!(windows) => cmake.job(["cmd", "/D", "/C"]).args(command),
            // So that a missing program gives 127 under every engine.
            _ => cmake.job(["/bin/sh", "-c", r#"exec "$@""#, "hipwheel"]).args(command),
        };
        let path = job.variables.get("PATH").cloned().or_else(|| environment.variable("PATH"));
        let path = [environment.path(scripts)].into_iter().chain(path);
        let own = [
            ("PATH", join(path, if cfg!(windows) { ";" } else { ":" })),
            ("PS1", format!("({}) $PWD \\$ ", self.target.name)),
            ("HIPWHEEL_TARGET", self.target.name.clone()),
            ("HIPWHEEL_SOURCE", source),
            ("HIPWHEEL_BUILD", environment.path(&self.workspace.build)),
        ];
        job.variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Job { interactive: true, ..job }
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
        for (name, text) in scripts {
            files::write(&folder.join(name), text)?;
            #[cfg(unix)]
            fs_err::set_permissions(folder.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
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
