//! Installs wheels in a clean environment inside a toolchain, and runs the project's test there, on each GPU that
//! was asked for. docs/testing.md describes it.

mod as_user;
mod choose;
mod default;
pub mod emulator;
mod gpus;
mod install;
mod installed;
mod kernels;
mod launches;
mod on_gpu;
mod report;
mod runtime;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};

use choose::{Candidate, TestSpec};
pub use choose::{find_wheels, toolchain_for};
pub use gpus::{GpuOption, Gpus, has_code_for};
use installed::InstalledWheel;
pub use report::Report;
use report::{Outcome, Verdict};

use hipwheel_build::build::{Invocation, Options};
use hipwheel_build::source::Snapshot;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::explain;
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::{interrupt, ui};
use hipwheel_toolchain::toolchain;

/// What all the tests of one call share. The caller holds the checkout's lock.
#[derive(Clone, Copy)]
pub struct Tester<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub gpus: &'a Gpus,
    pub invocation: &'a Invocation<'a>,
}

/// One run of the test. Without a GPU, it is the ordinary one.
struct TestRun<'a> {
    gpu: Option<&'a GpuTarget>,
    outcome: Outcome,
    fault: Option<anyhow::Error>,
}

impl Tester<'_> {
    /// Stops after the first wheel that fails. `report` is filled either way.
    pub fn test(&self, wheels: &[PathBuf], report: &mut Report) -> Result<()> {
        let wheels = wheels.iter().map(|path| Candidate::open(path)).collect::<Result<Vec<_>>>()?;
        let code: Vec<BTreeSet<GpuTarget>> = wheels.iter().map(Candidate::gpus).collect();
        let asked: Vec<_> =
            wheels.iter().zip(&code).map(|(wheel, code)| self.gpus_for(wheel, code)).collect();
        for ((wheel, code), asked) in wheels.iter().zip(&code).zip(&asked) {
            let own =
                code.iter().flat_map(GpuTarget::members).filter(|own| !has_code_for(asked.to_vec(), own));
            let row = own.chain(asked.iter().copied().cloned()).map(|gpu| (gpu, Verdict::NotTested.into()));
            report.wheels.push((wheel.name.to_string(), row.collect()));
        }
        let served: Vec<&GpuTarget> = code.iter().flatten().chain(asked.concat()).collect();
        let left_out = self.gpus.require_code(self.plan, &served, "the wheels have")?;
        if !left_out.is_empty() && !served.is_empty() {
            ui::warn(format_args!("no wheel has code for {}, so it is not tested", join(left_out, ", ")));
        }

        let mut log = Log::create(self.plan.places.log("wheel.test"))?;
        for ((wheel, asked), (_, row)) in wheels.iter().zip(&asked).zip(&mut report.wheels) {
            let runs = self.runs(wheel, asked, &mut log)?;
            enter_verdicts(&runs, row);
            let mut failures = runs.into_iter().filter_map(|run| run.fault);
            if let Some(first) = failures.next() {
                failures.for_each(|further| ui::error(explain(&further)));
                return Err(first);
            }
        }
        Ok(())
    }

    /// A wheel with no device code at all may compile its kernels when it runs, so it gets every GPU.
    fn gpus_for(&self, wheel: &Candidate, code: &BTreeSet<GpuTarget>) -> Vec<&GpuTarget> {
        let runs_on =
            |gpu: &&GpuTarget| has_code_for(code, gpu) || code.is_empty() && !wheel.is_without_hip();
        self.gpus.list.iter().filter(runs_on).collect()
    }

    /// Runs the test on each planned Python and PyTorch that the wheel is for. One GPU's failure does not stop the
    /// others.
    fn runs<'g>(&self, wheel: &Candidate, gpus: &[&'g GpuTarget], log: &mut Log) -> Result<Vec<TestRun<'g>>> {
        let asked = Vec::from_iter(gpus.iter().copied().cloned());
        let gpus: Vec<_> =
            if gpus.is_empty() { vec![None] } else { gpus.iter().copied().map(Some).collect() };
        let mut specs: Vec<(TestSpec, Vec<Option<&GpuTarget>>)> = Vec::new();
        for gpu in gpus {
            for spec in wheel.specs(self.plan, gpu, &asked)? {
                let place = |it: &TestSpec| (it.target.name.clone(), it.python, it.later_torch.clone());
                match specs.iter_mut().find(|(it, _)| place(it) == place(&spec)) {
                    Some((_, gpus)) => gpus.push(gpu),
                    None => specs.push((spec, vec![gpu])),
                }
            }
        }
        let mut runs = Vec::new();
        for (spec, gpus) in &specs {
            let prepared = toolchain::prepare(&spec.target, &self.plan.places, &self.options.toolchain)?;
            let placed = |mut error: anyhow::Error, gpu: Option<&GpuTarget>| {
                if let Some(torch) = &spec.later_torch {
                    error = error.context(format!("with PyTorch {torch}"));
                }
                if let Some(python) = spec.python {
                    error = error.context(format!("on Python {python}"));
                }
                error.context(self.invocation.of_test(&wheel.path, &spec.target, &prepared, gpu))
            };
            let mut installed = InstalledWheel::new(*self, wheel, spec, &prepared, log)
                .map_err(|error| placed(error, gpus[0]))?;
            for &gpu in gpus {
                let mut outcome = Outcome::from(Verdict::Failed);
                let tested = match gpu {
                    Some(gpu) => {
                        installed.test_on(gpu, &mut outcome, log).with_context(|| format!("on {gpu}"))
                    }
                    None => installed.test(log).map(|()| outcome.verdict = Verdict::OnlyLoaded),
                };
                interrupt::check()?;
                runs.push(TestRun { gpu, outcome, fault: tested.err().map(|error| placed(error, gpu)) });
            }
        }
        Ok(runs)
    }
}

fn enter_verdicts(runs: &[TestRun], row: &mut BTreeMap<GpuTarget, Outcome>) {
    for (gpu, outcome) in row {
        let own = runs.iter().filter(|run| run.gpu.is_none_or(|it| it == gpu));
        if let Some(all) = own.map(|run| run.outcome.clone()).reduce(Outcome::merge) {
            *outcome = all;
        }
    }
}
