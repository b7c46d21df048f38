//! A test on one GPU: finding that GPU, real or emulated, and judging what a pass has shown.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::error::Hint;
use hipwheel_support::process::{Log, TimedOut};
use hipwheel_support::text::join;
use hipwheel_support::{interrupt, ui};
use hipwheel_toolchain::engine::{Job, gpu_devices};
use hipwheel_toolchain::toolchain::OpenToolchain;

use super::Verdict;
use super::emulator::{self, Emulator};
use super::installed::Installed;
use super::runtime::{self, Launches, Seen};

/// How long the HIP runtime may take to start and answer, unless `test.timeout` is shorter.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);

/// A way to run on the GPU, which the HIP runtime has confirmed.
struct Route {
    /// It has the variables, and no command.
    job: Job,
    verdict: Verdict,
}

impl Installed<'_> {
    pub fn test_on(&mut self, gpu: &GpuTarget, log: &mut Log) -> Result<Verdict> {
        let entered = self.enter()?;
        let Route { job, verdict } = self.route_to(gpu, &entered, log)?;
        let (environment, logs) = (entered.environment, self.fresh_folder("launches")?);
        let Job { arguments, verbatim, .. } = self.command(&environment)?;
        let mut job = runtime::log_launches(&environment, Job { arguments, verbatim, ..job }, &logs);
        let is_emulated = u8::from(verdict == Verdict::Emulated);
        job.variables.insert("HIPWHEEL_GPU".to_owned(), gpu.processor().to_owned());
        job.variables.insert("HIPWHEEL_GPU_EMULATED".to_owned(), is_emulated.to_string());
        self.run(environment, &job, log)?;

        let launches = Launches::logged_in(&logs)?;
        if launches.others > 0 {
            let plural = if launches.others == 1 { "" } else { "es" };
            ui::status(
                "Passed",
                format_args!("{gpu}: {verdict}, with {} kernel launch{plural}", launches.others),
            );
            return Ok(verdict);
        }
        let is_logged = launches.built_in + Launches::logged_in(&self.folder("asked"))?.built_in > 0;
        let hint = match self.tester.plan.project().test.run {
            Some(_) => "make it fail, not skip, when it cannot use the GPU that HIPWHEEL_GPU names",
            None => "the default test only loads the libraries; name one that runs a kernel in `test.run`",
        };
        ensure!(!is_logged, anyhow!("the test passed without launching a kernel").hint(hint));
        ui::warn(format_args!(
            "{gpu}: the test passed, but this HIP runtime logs no kernel launches, so it counts as {}",
            Verdict::OnlyLoaded
        ));
        Ok(Verdict::OnlyLoaded)
    }

    /// The machine's own GPU, or else the first emulator under which the runtime sees it.
    fn route_to(&self, gpu: &GpuTarget, entered: &OpenToolchain, log: &mut Log) -> Result<Route> {
        let environment = &entered.environment;
        let plain = self.like_a_test(environment, Job::default())?;
        let mut reasons = Vec::new();
        match self.on_hardware(gpu, entered, &plain, log) {
            Ok(job) => return Ok(Route { job, verdict: Verdict::Hardware }),
            Err(why) => reasons.push(format!("{why:#}")),
        }
        let sdk = entered.sdk.hip.as_ref().map(|hip| hip.root.as_str());
        let emulators = Emulator::all(environment, sdk, self.tester.gpus.emulator.as_ref());
        for emulator in &emulators {
            interrupt::check()?;
            let mut job = plain.clone();
            let tried =
                emulator.config_for(environment, gpu).map_err(|why| anyhow!(why)).and_then(|config| {
                    emulator.hand_over(environment, &config, &self.fresh_folder("emulator")?, &mut job)?;
                    self.confirm(gpu, entered, &job, log)
                        .map_err(|why| why.context(format!("under {}", emulator.origin)))
                });
            match tried {
                Ok(()) => return Ok(Route { job, verdict: Verdict::Emulated }),
                Err(why) => reasons.push(format!("{why:#}")),
            }
        }
        if emulators.is_empty() {
            reasons.push(format!("the SDK of {} has no emulator", self.trial.target.name));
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
        entered: &OpenToolchain,
        plain: &Job,
        log: &mut Log,
    ) -> Result<Job> {
        // Windows has no device files to look for.
        ensure!(cfg!(windows) || !gpu_devices().is_empty(), "this machine has no AMD GPU");
        let seen = self.ask(entered, plain, false, log)?;
        let Some(variables) = seen.narrowed_to(gpu) else {
            bail!("on this machine the HIP runtime sees {seen}")
        };
        let job = plain.clone().with(&variables);
        self.confirm(gpu, entered, &job, log).map(|()| job)
    }

    fn confirm(&self, gpu: &GpuTarget, entered: &OpenToolchain, like: &Job, log: &mut Log) -> Result<()> {
        let seen = self.ask(entered, like, true, log)?;
        ensure!(seen.is_only(gpu), "the HIP runtime sees {seen}");
        Ok(())
    }

    /// With `launch`, the runtime also runs a kernel of its own, which shows whether it logs launches.
    fn ask(&self, entered: &OpenToolchain, like: &Job, launch: bool, log: &mut Log) -> Result<Seen> {
        let OpenToolchain { environment, sdk } = entered;
        let question =
            runtime::question(sdk.hip.as_ref().map(|hip| hip.version), self.trial.torch.is_some(), launch);
        let job = like.clone().args([self.venv.python(environment)]).args(question);
        let job = runtime::log_launches(environment, job, &self.fresh_folder("asked")?);
        let limit = self
            .tester
            .plan
            .project()
            .test
            .timeout
            .map_or(ANSWER_LIMIT, |it| it.duration().min(ANSWER_LIMIT));
        match log.require_within("asking the HIP runtime", environment.command(&job), Some(limit), false) {
            Err(error) if error.is::<TimedOut>() => bail!("the HIP runtime did not answer within {limit:?}"),
            printed => Seen::parse(&printed?),
        }
    }
}
