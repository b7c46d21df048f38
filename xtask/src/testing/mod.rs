//! Installs a wheel in a clean environment inside one toolchain, and runs the project's test there.

mod choose;
mod default;
mod install;

use std::path::Path;

use anyhow::{Context, Result};

pub use choose::find_wheels;
use choose::{Candidate, Trial};

use crate::build::Options;
use crate::engine::{Access, Job, Kind, Mount, gpu_devices};
use crate::plan::{Plan, expand};
use crate::source::Snapshot;
use crate::support::process::Log;
use crate::support::{files, ui};
use crate::toolchain::interpreter::{Interpreter, Wanted};
use crate::toolchain::wheelhouse::Wheelhouse;
use crate::toolchain::{self, Entered, python};

/// Tests `wheel` on each planned Python that it installs on. The caller holds the checkout's lock.
pub fn test(plan: &Plan, snapshot: &Snapshot, wheel: &Path, options: &Options) -> Result<()> {
    let wheel = Candidate::open(wheel)?;
    let mut log = Log::create(plan.places.log("wheel.test"))?;
    for trial in wheel.trials(plan)? {
        let ran = run(plan, snapshot, &wheel, &trial, options, &mut log);
        match trial.python {
            Some(python) => ran.with_context(|| format!("on Python {python}"))?,
            None => ran?,
        }
    }
    Ok(())
}

fn run(
    plan: &Plan,
    snapshot: &Snapshot,
    wheel: &Candidate,
    trial: &Trial,
    options: &Options,
    log: &mut Log,
) -> Result<()> {
    let (settings, target) = (&plan.project().test, &trial.target);
    let ready = toolchain::prepare(target, &plan.places, &options.toolchain)?;
    // A build without isolation used the toolchain's own PyTorch, which no index need have.
    let as_installed = options.backend.no_isolation && trial.torch.is_some();
    let wanted = Wanted { version: trial.python, headers: false, as_installed };
    let python =
        Interpreter::choose(&ready, wanted, plan.places.log("python.toolchain"), &options.toolchain)?;
    let house = Wheelhouse::open(&plan.places, &ready, &python, &options.toolchain)?;

    // Python refuses a virtual environment whose path holds the separator of PATH.
    let awkward =
        cfg!(unix) && ready.base.kind() == Kind::Host && plan.places.root.to_string_lossy().contains(':');
    let scratch = tempfile::tempdir_in(if awkward {
        std::env::temp_dir()
    } else {
        files::fresh_folder(plan.places.staging())?
    })?;
    let work = scratch.path();
    fs_err::copy(&wheel.path, work.join(wheel.name.to_string()))?;
    // The test runs in an empty folder, where it cannot import the sources in place of the wheel.
    fs_err::create_dir(work.join("run"))?;

    let mounts =
        [vec![Mount::writable(work, "test")], python.mounts(), house.mounts(trial.torch.as_ref())].concat();
    let Entered { mut environment, .. } =
        toolchain::enter(&ready, target, Access { mounts, gpu: true, ..Access::default() })?;
    let gpu = if gpu_devices().is_empty() { "no AMD GPU" } else { "with this machine's AMD GPU" };
    ui::status(
        "Testing",
        format_args!("{} in {} on Python {} ({gpu})", wheel.name, target.name, python.version),
    );
    let inherit = Vec::from_iter(as_installed.then_some("--system-site-packages"));
    let venv = python::create_venv(&environment, &python.program, &work.join("venv"), &inherit)?;
    environment.prepend("PATH", std::slice::from_ref(&venv.programs));
    environment.variables.insert("VIRTUAL_ENV".to_owned(), environment.path(&work.join("venv")));
    let pip =
        house.pip_run_by(&environment, Job::new([&venv.python, "-m", "pip"]).within(environment.path(work)));
    install::install(&pip, &wheel.name, settings, trial.torch.as_ref(), as_installed, log)?;

    let job = match &settings.run {
        Some(command) => {
            snapshot.copy_to(&work.join("src"))?;
            let source = environment.path(&snapshot.within(&work.join("src")));
            Job::shell(&expand(command, &[("source", quote(&source))]))
        }
        None => default::job(plan, wheel, trial, &venv.python),
    };
    let job = job
        .within(environment.path(&work.join("run")))
        .passing(plan.project().pass_env.iter())
        .with(&settings.env);
    log.require("the test", environment.command(&job)).map(drop)
}

fn quote(path: &str) -> String {
    if cfg!(windows) { format!("\"{path}\"") } else { shell_words::quote(path).into_owned() }
}
