//! A wheel in a clean environment, and one run of its test.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hipwheel_plan::plan::{Values, expand};
use hipwheel_support::error::Hint;
use hipwheel_support::process::{Log, Orphans, TimedOut};
use hipwheel_support::{files, ui};
use hipwheel_toolchain::engine::{Access, Environment, Job, Kind, Mount, gpu_devices};
use hipwheel_toolchain::toolchain::interpreter::{Interpreter, Wanted};
use hipwheel_toolchain::toolchain::python_environment::PythonEnvironment;
use hipwheel_toolchain::toolchain::{self, OpenToolchain, PreparedToolchain};
use tempfile::TempDir;

use super::choose::{Candidate, Trial};
use super::{Tester, default, install};

pub struct Installed<'a> {
    pub tester: Tester<'a>,
    pub trial: &'a Trial,
    pub wheel: &'a Candidate,
    ready: &'a PreparedToolchain,
    access: Access,
    /// The toolchain as the installation left it, until a test takes it.
    entered: Option<OpenToolchain>,
    pub venv: PythonEnvironment,
    work: TempDir,
}

impl<'a> Installed<'a> {
    pub fn new(
        tester: Tester<'a>,
        wheel: &'a Candidate,
        trial: &'a Trial,
        ready: &'a PreparedToolchain,
        log: &mut Log,
    ) -> Result<Self> {
        let (Tester { plan, options, gpus, .. }, target) = (tester, &trial.target);
        // A build without isolation used the toolchain's own PyTorch, which no index need have.
        let as_installed = options.backend.no_isolation && trial.torch.is_some();
        let wanted = Wanted { version: trial.python, headers: false, as_installed };
        let python =
            Interpreter::choose(ready, wanted, plan.places.log("python.toolchain"), &options.toolchain)?;

        // PATH cannot name a folder whose path holds a colon, and LD_PRELOAD one with a space either.
        let marks: &[char] = if gpus.list.is_empty() { &[':'] } else { &[':', ' '] };
        let awkward = cfg!(unix)
            && ready.base.kind() == Kind::Host
            && plan.places.root.to_string_lossy().contains(marks);
        let work = tempfile::tempdir_in(match awkward {
            true => std::env::temp_dir(),
            false => files::fresh_folder(plan.places.staging())?,
        })?;
        let file = work.path().join(wheel.name.to_string());
        fs_err::copy(&wheel.path, &file)?;

        let mut mounts = vec![Mount::writable(work.path(), "test")];
        let venv =
            PythonEnvironment::new(work.path().join("venv"), mounts.clone(), ready, &python, &plan.places)?;
        mounts.extend(python.mounts().into_iter().chain(PythonEnvironment::store_mount()));
        mounts.extend(gpus.emulator.iter().flat_map(|emulator| emulator.mounts()));
        let access = Access { mounts, gpu: true, ..Access::default() };
        let mut entered = toolchain::enter(ready, target, access.clone())?;
        let gpu = match (gpus.list.is_empty(), gpu_devices().is_empty()) {
            (true, true) => " (no AMD GPU)",
            (true, false) => " (with this machine's AMD GPU)",
            (false, _) => "",
        };
        ui::status(
            "Testing",
            format_args!("{} in {} on Python {}{gpu}", wheel.name, target.name, python.version),
        );
        let (environment, settings) = (&mut entered.environment, &plan.project().test);
        let wanted = install::requirements(&file, settings, trial.torch.as_ref(), as_installed)?;
        venv.install(&wanted, &Job::default().with(&environment.variables), log)?;
        activate(environment, &venv);
        if settings.run.is_some() {
            install::prefer_installed(
                &venv.site_packages,
                &wheel.members,
                &environment.path(&work.path().join("src")),
            )?;
        }
        Ok(Self { tester, trial, wheel, ready, access, entered: Some(entered), venv, work })
    }

    /// Each run has a container of its own, so that nothing of one is still running during the next.
    pub fn enter(&mut self) -> Result<OpenToolchain> {
        if let Some(entered) = self.entered.take() {
            return Ok(entered);
        }
        let mut entered = toolchain::enter(self.ready, &self.trial.target, self.access.clone())?;
        activate(&mut entered.environment, &self.venv);
        Ok(entered)
    }

    /// A folder that the toolchain can write to.
    pub fn folder(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    pub fn fresh_folder(&self, name: &str) -> Result<PathBuf> {
        files::fresh_folder(self.folder(name))
    }

    /// `job`, with the variables of a test. It runs in an empty folder, where it cannot import the sources in
    /// place of the wheel.
    pub fn like_a_test(&self, environment: &Environment, job: Job) -> Result<Job> {
        let project = self.tester.plan.project();
        let folder = environment.path(&self.fresh_folder("run")?);
        let own = Values::new([("source", Some(self.source(environment)))]).fill_all(&project.test.env);
        let mut job = job.within(folder).passing(project.pass_env.iter()).with(&own);
        // comgr 7.0's cache can answer with another library's device code, and so pass a broken one.
        job.variables.insert("AMD_COMGR_CACHE".to_owned(), "0".to_owned());
        Ok(job)
    }

    /// The project's command, or else the default test.
    pub fn command(&self, environment: &Environment) -> Result<Job> {
        let Tester { plan, snapshot, .. } = self.tester;
        let Some(command) = &plan.project().test.run else {
            let (python, folder) = (self.venv.python(environment), self.folder("default-test"));
            return default::job(plan, self.wheel, self.trial, environment, &python, &folder);
        };
        snapshot.copy_to(&self.fresh_folder("src")?)?;
        Ok(Job::shell(&expand(command, &[("source", quote(&self.source(environment)))])))
    }

    /// The copy of the source that the project's command gets.
    fn source(&self, environment: &Environment) -> String {
        environment.path(&self.tester.snapshot.within(&self.folder("src")))
    }

    /// Runs the test within `test.timeout`, and then ends whatever it has left running.
    pub fn run(&self, environment: Environment, job: &Job, log: &mut Log) -> Result<()> {
        let limit = self.tester.plan.project().test.timeout;
        let _orphans = environment.is_host().then(Orphans::adopt);
        let ran =
            log.require_within("the test", environment.command(job), limit.map(|it| it.duration()), true);
        match (ran, limit) {
            (Err(error), Some(limit)) if error.is::<TimedOut>() => {
                Err(anyhow!("the test was stopped after {limit}\nfull log: {}", log.path().display())
                    .hint("if it needs longer, raise `test.timeout`"))
            }
            (ran, _) => ran.map(drop),
        }
    }

    /// The ordinary test, which asks for no GPU.
    pub fn test(&mut self, log: &mut Log) -> Result<()> {
        let OpenToolchain { environment, .. } = self.enter()?;
        let job = self.like_a_test(&environment, self.command(&environment)?)?;
        self.run(environment, &job, log)
    }
}

fn activate(environment: &mut Environment, venv: &PythonEnvironment) {
    let mut job = Job::default();
    venv.activate(environment, &mut job);
    environment.variables.extend(job.variables);
}

fn quote(path: &str) -> String {
    if cfg!(windows) { format!("\"{path}\"") } else { shell_words::quote(path).into_owned() }
}
