//! The test jobs: one for each toolchain's wheels, PyTorch and GPU.

use hipwheel_formats::rocm::{GpuTarget, Os};
use hipwheel_plan::plan::{Listing, Plan, Target};
use hipwheel_support::text::join;

use super::building::Part;
use super::jobs::Jobs;
use super::steps::download;
use crate::testing::{has_code_for, toolchain_for};

pub struct Test<'a> {
    name: String,
    flags: String,
    pub toolchain: &'a Target,
    pub gpu: Option<&'a GpuTarget>,
}

/// Wheels that one job can test, since they need the same toolchain.
struct Group<'a> {
    name: String,
    flags: String,
    targets: Vec<&'a Target>,
}

fn groups(plan: &Plan, os: Os) -> Vec<Group<'_>> {
    let wheels = || plan.wheels.iter().filter(move |wheel| wheel.os == os);
    let owns_one =
        |target: &&Target| wheels().any(|wheel| wheel.owner().is_some_and(|it| it.name == target.name));
    let parts = plan.targets.iter().filter(owns_one).flat_map(|target| {
        let Listing { torch, tested_torch, .. } = plan.listing(target);
        Part::all_of(target, if tested_torch.is_empty() { &torch } else { &tested_torch })
    });
    let own: Vec<_> =
        parts.map(|it| Group { name: it.name, flags: it.flags, targets: vec![it.target] }).collect();
    let shared = wheels().any(|wheel| wheel.owner().is_none()).then(|| {
        let targets = Vec::from_iter(plan.targets.iter().filter(|it| it.os == os && !owns_one(it)));
        let named = join(targets.iter().map(|target| format!("--target {}", target.name)), " ");
        let flags = if own.is_empty() { format!("--all --os {os}") } else { named };
        Group { name: os.to_string(), flags, targets }
    });
    shared.into_iter().chain(own).collect()
}

pub fn tests(plan: &Plan, os: Os) -> Vec<Test<'_>> {
    let settings = &plan.project().test;
    // There is no emulator for Windows, so only a runner that the matrix names can have a GPU.
    let may_have_gpu = os == Os::Linux || settings.runs_on.for_os(os).is_some();
    let mut tests = Vec::new();
    for Group { name, flags, targets } in groups(plan, os) {
        let builds_for = |target: &Target, gpu| has_code_for(target.gpus(), gpu);
        let toolchain = |gpu: Option<_>| {
            toolchain_for(plan, Some(os), &targets, |target| gpu.is_some_and(|gpu| builds_for(target, gpu)))
                .expect("a wheel has a target")
        };
        let mut gpus: Vec<&GpuTarget> = Vec::new();
        for gpu in settings.gpus.iter().map(|gpu| &gpu.0).filter(|_| may_have_gpu) {
            if !gpus.contains(&gpu) && targets.iter().any(|target| builds_for(target, gpu)) {
                gpus.push(gpu);
            }
        }
        tests.extend(gpus.iter().map(|gpu| Test {
            name: format!("{name} {gpu}"),
            flags: format!("{flags} --gpu {gpu}"),
            toolchain: toolchain(Some(*gpu)),
            gpu: Some(gpu),
        }));
        if gpus.is_empty() {
            let flags = if settings.gpus.is_empty() { flags } else { format!("{flags} --gpu none") };
            tests.push(Test { name, flags, toolchain: toolchain(None), gpu: None });
        }
    }
    tests
}

impl Jobs<'_> {
    /// `wheel` is the job that packs the wheels of `os`, and the name of their artifact.
    pub fn tests(&mut self, os: Os, wheel: &str) -> Vec<String> {
        let plan = self.plan;
        let job = |Test { name, flags, toolchain, .. }| {
            // The toolchain's own runner is the one that is known to have room for it, or its SDK.
            let runner = plan.project().test.runs_on.for_os(os).or(plan.listing(toolchain).runs_on);
            let job = self.job(format!("test {name}"), os, runner, vec![wheel.to_owned()]);
            let mut job = self.worker(job, os, Some(toolchain));
            job.steps.push(download("the wheel", wheel, &self.dist()));
            job.steps.push(self.work("Test", &format!("test {flags}")));
            job.steps.push(self.keep_logs(&job, ""));
            self.add(job)
        };
        tests(plan, os).into_iter().map(job).collect()
    }
}
