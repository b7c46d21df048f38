//! A wheel in a clean environment, and one run of its test.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hipwheel_plan::plan::Values;
use hipwheel_support::error::Hint;
use hipwheel_support::process::{Log, Orphans, TimedOut};
use hipwheel_support::{files, ui};
use hipwheel_toolchain::engine::{Access, EngineKind, Environment, Job, Mount, gpu_devices};
use hipwheel_toolchain::toolchain::interpreter::{Interpreter, Wanted};
use hipwheel_toolchain::toolchain::python_environment::PythonEnvironment;
use hipwheel_toolchain::toolchain::{self, OpenToolchain, PreparedToolchain};
use tempfile::TempDir;

use super::choose::{Candidate, TestSpec};
use super::{Tester, as_user, default, install};

pub struct InstalledWheel<'a> {
    pub tester: Tester<'a>,
    pub spec: &'a TestSpec,
    pub wheel: &'a Candidate,
    prepared: &'a PreparedToolchain,
    access: Access,
    /// This is the toolchain as the installation left it, until a test takes it.
    opened: Option<OpenToolchain>,
    /// This is the root of the HIP SDK.
    sdk: Option<String>,
    pub venv: PythonEnvironment,
    work: TempDir,
}

impl<'a> InstalledWheel<'a> {
    pub fn new(
        tester: Tester<'a>,
        wheel: &'a Candidate,
        spec: &'a TestSpec,
        prepared: &'a PreparedToolchain,
        log: &mut Log,
    ) -> Result<Self> {
        let (Tester { plan, options, gpus, .. }, target) = (tester, &spec.target);
        // A build without isolation used the toolchain's own PyTorch, which no index need have.
        let as_installed = options.pep517.no_isolation && spec.torch.is_some() && spec.later_torch.is_none();
        let wanted = Wanted { version: spec.python, headers: false, as_installed };
        let python =
            Interpreter::choose(prepared, wanted, plan.places.log("python.toolchain"), &options.toolchain)?;

        // PATH cannot name a folder whose path holds a colon, and LD_PRELOAD one with a space either.
        let marks: &[char] = if gpus.list.is_empty() { &[':'] } else { &[':', ' '] };
        let awkward = cfg!(unix)
            && prepared.rootfs.kind() == EngineKind::Host
            && plan.places.root.to_string_lossy().contains(marks);
        let work = tempfile::tempdir_in(match awkward {
            true => std::env::temp_dir(),
            false => files::fresh_folder(plan.places.staging())?,
        })?;
        let file = work.path().join(wheel.name.to_string());
        fs_err::copy(&wheel.path, &file)?;

        let mut mounts = vec![Mount::writable(work.path(), "test")];
        let venv = PythonEnvironment::new(
            work.path().join("venv"),
            mounts.clone(),
            prepared,
            &python,
            &plan.places,
        )?;
        mounts.extend(python.mounts().into_iter().chain(PythonEnvironment::store_mount()));
        mounts.extend(gpus.emulator.iter().flat_map(|emulator| emulator.mounts()));
        let access = Access { mounts, gpu: true, ..Access::default() };
        let opened = toolchain::enter(prepared, target, access.clone())?;
        let gpu = match (gpus.list.is_empty(), gpu_devices().is_empty()) {
            (true, true) => " (no AMD GPU)",
            (true, false) => " (with this machine's AMD GPU)",
            (false, _) => "",
        };
        let torch = spec.later_torch.as_ref().map(|it| format!(" with PyTorch {it}")).unwrap_or_default();
        ui::status(
            "Testing",
            format_args!("{} in {} on Python {}{torch}{gpu}", wheel.name, target.name, python.version),
        );
        let (environment, settings) = (&opened.environment, &plan.project().test);
        let wanted =
            install::requirements(&file, &wheel.requirements, settings, spec.torch.as_ref(), as_installed);
        venv.install(&wanted, &Job::default().with(&environment.variables), log)?;
        if settings.run.is_some() {
            install::prefer_installed(
                &venv.site_packages,
                &wheel.members,
                &environment.path(&work.path().join("src")),
            )?;
        }
        as_user::provide_rocm(&opened, &venv, spec)?;
        let sdk = opened.sdk.hip.as_ref().map(|hip| hip.root.clone());
        Ok(Self { tester, spec, wheel, prepared, access, opened: Some(opened), sdk, venv, work })
    }

    /// Each run has a container of its own, so that nothing of one is still running during the next.
    pub fn enter(&mut self) -> Result<OpenToolchain> {
        let mut opened = match self.opened.take() {
            Some(opened) => opened,
            None => toolchain::enter(self.prepared, &self.spec.target, self.access.clone())?,
        };
        as_user::forget_build_variables(&mut opened, self.wheel, self.spec);
        activate(&mut opened.environment, &self.venv);
        Ok(opened)
    }

    /// Gives a folder that the toolchain can write to.
    pub fn folder(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    pub fn fresh_folder(&self, name: &str) -> Result<PathBuf> {
        files::fresh_folder(self.folder(name))
    }

    /// Gives `job`, with the variables of a test. It runs in an empty folder, where it cannot import the sources in
    /// place of the wheel.
    pub fn test_job(&self, environment: &Environment, job: Job) -> Result<Job> {
        let project = self.tester.plan.project();
        let folder = environment.path(&self.fresh_folder("run")?);
        let own = self.values(environment).fill_all(&project.test.env);
        let mut job = job.within(folder).passing(project.pass_env.iter()).with(&own);
        // comgr 7.0's cache can answer with another library's device code, and so pass a broken one.
        job.variables.insert("AMD_COMGR_CACHE".to_owned(), "0".to_owned());
        Ok(job)
    }

    /// Gives the project's command, or else the default test.
    pub fn command(&self, environment: &Environment) -> Result<Job> {
        let Tester { plan, snapshot, .. } = self.tester;
        let Some(command) = &plan.project().test.run else {
            let (python, folder) = (self.venv.python(environment), self.folder("default-test"));
            return default::job(plan, self.wheel, self.spec, environment, &python, &folder);
        };
        snapshot.copy_to(&self.fresh_folder("src")?)?;
        Ok(Job::shell(&self.values(environment).expand_in_command(command)))
    }

    /// Gives the placeholders of `test.run` and `test.env`.
    fn values(&self, environment: &Environment) -> Values {
        let source = environment.path(&self.tester.snapshot.within(&self.folder("src")));
        Values::new([("source", Some(source)), ("sdk", self.sdk.clone())])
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
            (Err(error), _) if self.tester.plan.project().test.run.is_none() => {
                Err(default::explain(error, &self.tester.plan.project().test, self.wheel))
            }
            (ran, _) => ran.map(drop),
        }
    }

    /// Runs the ordinary test, which asks for no GPU.
    pub fn test(&mut self, log: &mut Log) -> Result<()> {
        let OpenToolchain { environment, .. } = self.enter()?;
        let job = self.test_job(&environment, self.command(&environment)?)?;
        self.run(environment, &job, log)
    }
}

fn activate(environment: &mut Environment, venv: &PythonEnvironment) {
    let mut job = Job::default();
    venv.activate(environment, &mut job);
    environment.variables.extend(job.variables);
}
