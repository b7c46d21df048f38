//! A shell in a target's build environment.
//!
//! It has a source copy and a build tree of its own, so nothing done by hand can reach a wheel.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context as _, Result};
use hipwheel_plan::matrix::Variables;
use hipwheel_plan::plan::{BuildSpec, Plan};
use hipwheel_support::error::explain;
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::{files, interrupt, ui};
use hipwheel_toolchain::engine::{Environment, Job, Mount};
use hipwheel_toolchain::toolchain::{self, OpenToolchain};

use super::context::Context;
use super::runner::{self, Build, Run};
use super::workspace::State;
use super::{Options, steps};
use crate::source::Snapshot;

/// What `configure` and `build` run in a shell.
pub struct Scripts {
    /// It has the build's variables. Where it has a command too, `build` runs that; otherwise it runs Ninja.
    pub template: Job,
    pub configure: Option<Vec<String>>,
    /// Ninja builds these, unless `build` is given others.
    pub goals: Vec<String>,
}

/// Runs `command`, or with none an interactive shell.
pub fn shell(plan: &Plan, spec: &BuildSpec, options: &Options, command: &[String]) -> Result<ExitStatus> {
    // No target's name holds a plus.
    let (places, name) = (&plan.places, format!("{}+shell", spec.id));
    let _lock = files::lock(&places.target_lock(&name), &format!("the shell of {}", spec.id))?;
    // Getting it may take minutes, for which the checkout need not be locked.
    let prepared = runner::prepare_toolchain(spec, places, options)?;
    let checkout = places.lock()?;
    let snapshot = Snapshot::take(plan)?;
    let run = Run::new(places, &snapshot, options, None)?;
    let build = Build::new(&run, spec, &prepared, &name)?;
    // What was done by hand stays until an input changes.
    let key = build.key();
    let is_new = build.workspace.state(key.as_deref()).is_none();
    if is_new {
        build.reset()?;
    }

    let folder = files::fresh_folder(build.workspace.folder.join("bin"))?;
    let opened = enter_anyway(&build, &[Mount::read_only(&folder, "bin")])?;
    let (environment, context) = (&opened.environment, Context::new(&build, opened)?);
    let mut log = Log::create(places.log(&name))?;
    let mut prepare = || {
        steps::install_requirements(&build, &context, &mut log)?;
        if is_new {
            steps::before_build(&build, &context, &mut log)?;
        }
        build.driver()?.scripts(&context, &mut log)
    };
    let (template, scripts) = match prepare() {
        Ok(scripts) => (scripts.template.clone(), Some(scripts)),
        Err(fault) => warn_of(&fault).map(|()| (context.job([""; 0]), None))?,
    };
    if scripts.is_some() || spec.target.before_build.is_empty() {
        build.workspace.save(key, State::default())?;
    }
    drop(checkout);
    let work = |jobs| {
        let tree = environment.path(&build.workspace.build);
        let variables = scripts.map(|it| it.write(&folder, &tree, jobs)).transpose()?.unwrap_or_default();
        let template = build.downloads.allow(environment, template).with(&variables);
        attend(environment.command(&job(&build, template, environment, &folder, command)))
    };
    build.compiling(None, work).0
}

/// A toolchain that cannot build is the one that most needs looking into.
fn warn_of(fault: &anyhow::Error) -> Result<()> {
    interrupt::check()?;
    ui::warn(format_args!("a build would stop here: {}", explain(fault)));
    Ok(())
}

pub(crate) fn write_script(path: &Path, text: &str) -> Result<()> {
    files::write(path, text)?;
    #[cfg(unix)]
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}

fn enter_anyway<'a>(build: &'a Build, mounts: &[Mount]) -> Result<&'a OpenToolchain> {
    if let Err(fault) = build.enter(mounts).and_then(|opened| build.check(opened, "Entering")) {
        warn_of(&fault)?;
    }
    build.enter_by(toolchain::enter_without_sdk, mounts)
}

/// `template` gives the variables.
fn job(build: &Build, template: Job, environment: &Environment, scripts: &Path, command: &[String]) -> Job {
    let [source, tree] = [&build.workspace.source, &build.workspace.build].map(|path| environment.path(path));
    let job = Job { arguments: Vec::new(), interactive: true, ..template }.within(&tree);
    let mut job = match command {
        [] => {
            let scripts = match build.spec.pep517() {
                None => "`configure` and `build` run the target's own commands",
                Some(_) => "`build` runs the project's wheel backend",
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
        ("PS1", format!("({}) $PWD \\$ ", build.spec.target.name)),
        ("HIPWHEEL_TARGET", build.spec.target.name.clone()),
        ("HIPWHEEL_SOURCE", source),
        ("HIPWHEEL_BUILD", tree),
    ];
    job.variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
    job
}

impl Scripts {
    /// `configure` adds its arguments to CMake's. Those of `build` go to Ninja in place of the matrix's targets.
    /// This gives the variables that the scripts need.
    fn write(&self, folder: &Path, tree: &str, jobs: usize) -> Result<Variables> {
        let mut variables = Variables::new();
        let Some(configure) = self.configure.as_deref().map(line) else {
            let build = line(&self.template.arguments);
            if cfg!(windows) {
                variables.insert("HIPWHEEL_BUILD_LINE".into(), build);
                write_script(&folder.join("build.cmd"), "@%HIPWHEEL_BUILD_LINE%\r\n")?;
            } else {
                write_script(&folder.join("build"), &format!("#!/bin/sh\nexec {build}\n"))?;
            }
            return Ok(variables);
        };
        let build = line(&Job::new(["ninja", "-j", &jobs.to_string(), "--"]).args(&self.goals).arguments);
        let tree = line(&[tree.to_owned()]);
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

/// Gives a shell that reads no start-up files, since those would change the environment.
fn interactive_shell(environment: &Environment) -> &'static [&'static str] {
    match cfg!(windows) {
        true => &["cmd", "/D"],
        false if environment.find_program("bash").is_some() => &["bash", "--norc"],
        false => &["sh"],
    }
}

/// Writes arguments as a line of one of this system's scripts.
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
