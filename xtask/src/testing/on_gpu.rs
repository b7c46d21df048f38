//! A test on one GPU: finding that GPU, real or emulated, and judging what a pass has shown.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_formats::binary::demangle;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::error::Hint;
use hipwheel_support::process::{Log, TimedOut};
use hipwheel_support::text::join;
use hipwheel_support::{files, interrupt, ui};
use hipwheel_toolchain::engine::{Job, gpu_devices};
use hipwheel_toolchain::toolchain::OpenToolchain;

use super::emulator::{self, Emulator};
use super::installed::InstalledWheel;
use super::launches::{Launches, log_launches};
use super::report::{Outcome, Verdict};
use super::runtime::{self, VisibleGpus};

/// This is how long the HIP runtime may take to start and answer, unless `test.timeout` is shorter.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);

/// A way to run on the GPU, which the HIP runtime has confirmed.
struct Route {
    /// It has the variables, and no command.
    job: Job,
    verdict: Verdict,
}

impl InstalledWheel<'_> {
    /// Fills in `outcome`, which starts as a failure, whether the test passes or not.
    pub fn test_on(&mut self, gpu: &GpuTarget, outcome: &mut Outcome, log: &mut Log) -> Result<()> {
        let opened = self.enter()?;
        let kept = self.launch_log(gpu);
        files::remove(&kept)?;
        let Route { job, verdict } = self.route_to(gpu, &opened, outcome, log)?;
        let (environment, logs) = (opened.environment, self.fresh_folder("launches")?);
        let Job { arguments, verbatim, .. } = self.command(&environment)?;
        let mut job = log_launches(&environment, Job { arguments, verbatim, ..job }, &logs);
        let is_emulated = u8::from(verdict != Verdict::Hardware);
        job.variables.insert("HIPWHEEL_GPU".to_owned(), gpu.processor().to_owned());
        job.variables.insert("HIPWHEEL_GPU_EMULATED".to_owned(), is_emulated.to_string());
        let ran = self.run(environment, &job, log);
        interrupt::check()?;

        let launches =
            Launches::logged_in(&logs, &Launches::logged_in(&self.folder("asked"), &Launches::default())?)?;
        let has_doubt = self.count_kernels(gpu, &launches, outcome);
        if ran.is_err() {
            outcome.last_launch = launches.last().map(demangle);
        }
        match ran.and(has_doubt).and_then(|has_doubt| self.judge(gpu, &launches, has_doubt, outcome)) {
            Ok(is_shown) => outcome.verdict = if is_shown { verdict } else { Verdict::OnlyLoaded },
            Err(error) => {
                match keep(&logs, &kept) {
                    Ok(()) => outcome.launch_log = Some(kept.display().to_string()),
                    Err(why) => ui::warn(format_args!("the launch log is not kept: {why:#}")),
                }
                return Err(error);
            }
        }
        if let Some(kernels) = outcome.kernels.as_ref().filter(|kernels| !kernels.launched.is_empty()) {
            ui::status("Passed", format_args!("{gpu}: {verdict}, {kernels}"));
        }
        Ok(())
    }

    fn launch_log(&self, gpu: &GpuTarget) -> PathBuf {
        let python = self.spec.python.map(|python| format!(".py{python}")).unwrap_or_default();
        let torch = self.spec.later_torch.as_ref().map(|torch| format!(".torch{torch}")).unwrap_or_default();
        self.tester.plan.places.log(&format!("wheel.launches.{}{python}{torch}", gpu.processor()))
    }

    /// Tells whether the pass shows that one of the wheel's kernels ran. It is an error if it shows that none did.
    fn judge(
        &self,
        gpu: &GpuTarget,
        launches: &Launches,
        has_doubt: bool,
        outcome: &Outcome,
    ) -> Result<bool> {
        let reason = match &outcome.kernels {
            Some(kernels) if !kernels.launched.is_empty() => return Ok(true),
            _ if !launches.names_kernels => "this HIP runtime logs no kernel launches",
            Some(kernels) if !kernels.unconfirmed.is_empty() => {
                "this HIP runtime's log cannot tell a launch from a graph that was only captured"
            }
            _ if has_doubt => "hipwheel cannot tell whether the kernels that it launched are the wheel's own",
            _ => {
                let hint = match self.tester.plan.project().test.run {
                    Some(_) => "make it fail, not skip, when it cannot use the GPU that HIPWHEEL_GPU names",
                    None => {
                        "the default test only loads the libraries; name one that runs a kernel in `test.run`"
                    }
                };
                let others =
                    launches.last().map(|name| format!("; the last other one was {}", demangle(name)));
                let error = anyhow!(
                    "the test passed without launching a kernel of the wheel{}",
                    others.unwrap_or_default()
                );
                return Err(error.hint(hint));
            }
        };
        ui::warn(format_args!(
            "{gpu}: the test passed, but {reason}, so it counts as {}",
            Verdict::OnlyLoaded
        ));
        Ok(false)
    }

    /// Takes the machine's own GPU, or else the first emulator under which the runtime sees it.
    fn route_to(
        &self,
        gpu: &GpuTarget,
        opened: &OpenToolchain,
        outcome: &mut Outcome,
        log: &mut Log,
    ) -> Result<Route> {
        let environment = &opened.environment;
        let plain = self.test_job(environment, Job::default())?;
        let mut reasons = Vec::new();
        match self.on_hardware(gpu, opened, &plain, log) {
            Ok(job) => return Ok(Route { job, verdict: Verdict::Hardware }),
            Err(why) => reasons.push(format!("{why:#}")),
        }
        let sdk = opened.sdk.hip.as_ref().map(|hip| hip.root.as_str());
        let emulators = Emulator::all(environment, sdk, self.tester.gpus.emulator.as_ref());
        let mut configs = Vec::new();
        for emulator in &emulators {
            match emulator.config_for(environment, gpu) {
                Ok(config) => configs.push((emulator, config)),
                Err(why) => reasons.push(why),
            }
        }
        configs.sort_by_key(|(_, config)| config.derived_from().is_some());
        for (emulator, config) in &configs {
            interrupt::check()?;
            let mut job = plain.clone();
            emulator.hand_over(environment, config, &self.fresh_folder("emulator")?, &mut job)?;
            match self.confirm(gpu, opened, &job, log) {
                Ok(()) => {
                    outcome.derived_from = config.derived_from().map(str::to_owned);
                    let verdict =
                        if outcome.derived_from.is_some() { Verdict::Derived } else { Verdict::Emulated };
                    return Ok(Route { job, verdict });
                }
                Err(why) => reasons.push(format!("under {}: {why:#}", emulator.origin)),
            }
        }
        if emulators.is_empty() {
            reasons.push(format!("the SDK of {} has no emulator", self.spec.target.name));
        }
        // An emulator that has the GPU and does not work is a failure.
        if configs.is_empty() {
            outcome.verdict = Verdict::NoEmulator;
        }
        Err(anyhow!("there is neither this GPU nor an emulator for it:\n  {}", join(reasons, "\n  ")).hint(
            format_args!(
                "use a machine with a {gpu}, or an emulator that has it. {}",
                emulator::how_to_get()
            ),
        ))
    }

    fn on_hardware(
        &self,
        gpu: &GpuTarget,
        opened: &OpenToolchain,
        plain: &Job,
        log: &mut Log,
    ) -> Result<Job> {
        // Windows has no device files to look for.
        ensure!(cfg!(windows) || !gpu_devices().is_empty(), "this machine has no AMD GPU");
        let seen = self.ask(opened, plain, false, log)?;
        let Some(variables) = seen.narrowed_to(gpu) else {
            bail!("on this machine the HIP runtime sees {seen}")
        };
        let job = plain.clone().with(&variables);
        self.confirm(gpu, opened, &job, log).map(|()| job)
    }

    fn confirm(&self, gpu: &GpuTarget, opened: &OpenToolchain, template: &Job, log: &mut Log) -> Result<()> {
        let seen = self.ask(opened, template, true, log)?;
        ensure!(seen.is_only(gpu), "the HIP runtime sees {seen}");
        Ok(())
    }

    /// With `launch`, the runtime also runs a kernel of its own, which shows whether it logs launches.
    fn ask(
        &self,
        opened: &OpenToolchain,
        template: &Job,
        launch: bool,
        log: &mut Log,
    ) -> Result<VisibleGpus> {
        let OpenToolchain { environment, sdk } = opened;
        let question =
            runtime::question(sdk.hip.as_ref().map(|hip| hip.version), self.spec.torch.is_some(), launch);
        let job = template.clone().args([self.venv.python(environment)]).args(question);
        let job = log_launches(environment, job, &self.fresh_folder("asked")?);
        let limit = self
            .tester
            .plan
            .project()
            .test
            .timeout
            .map_or(ANSWER_LIMIT, |it| it.duration().min(ANSWER_LIMIT));
        match log.require_within("asking the HIP runtime", environment.command(&job), Some(limit), false) {
            Err(error) if error.is::<TimedOut>() => bail!("the HIP runtime did not answer within {limit:?}"),
            printed => VisibleGpus::parse(&printed?),
        }
    }
}

/// Joins the logs of all processes in one file.
fn keep(logs: &Path, kept: &Path) -> Result<()> {
    let mut whole = fs_err::File::create(kept)?;
    for file in fs_err::read_dir(logs)? {
        io::copy(&mut fs_err::File::open(file?.path())?, &mut whole)?;
    }
    Ok(())
}
