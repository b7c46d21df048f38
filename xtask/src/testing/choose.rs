//! Which wheels are tested, in which toolchain, and with which Python and PyTorch.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_audit::inventory::Inventory;
use hipwheel_build::artifact::identify::series_of;
use hipwheel_build::artifact::record::Record;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::python::{PythonVersion, TorchVersion, WheelName};
use hipwheel_formats::rocm::{Architecture, Backend, GpuTarget, Os};
use hipwheel_plan::plan::{Plan, Target, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::text::join;
use hipwheel_support::usage;
use hipwheel_toolchain::toolchain::python_environment::TorchSource;

use super::has_code_for;
use crate::doctor;

/// A wheel that is to be tested.
pub struct Candidate {
    pub path: PathBuf,
    pub name: WheelName,
    pub members: Vec<String>,
    pub records: Vec<Record>,
    pub requirements: Vec<String>,
}

/// One environment that a wheel is installed into.
pub struct TestSpec {
    pub target: Target,
    /// `None` is the toolchain's own.
    pub python: Option<PythonVersion>,
    /// This is exactly the one that the wheel was built with, unless there is a `later_torch`.
    pub torch: Option<TorchSource>,
    /// Under `torch-abi: stable`, this is the other entry of `torch` that is tried.
    pub later_torch: Option<TorchVersion>,
}

/// Gives the toolchain for a test of wheels that hold `targets`. For a GPU it is the newest ROCm that `has_the_gpu`,
/// since only new releases have the emulator.
pub fn toolchain_for<'a>(
    plan: &'a Plan,
    os: Option<Os>,
    targets: &[&'a Target],
    has_the_gpu: impl Fn(&Target) -> bool,
) -> Option<&'a Target> {
    let named = plan.project().test.toolchain.as_ref().and_then(|name| plan.listed_target(name));
    let newest = targets.iter().copied().filter(|it| has_the_gpu(it)).min_by_key(|it| Reverse(it.rocm()));
    let mut all = named.into_iter().chain(newest).chain(targets.iter().copied()).chain(&plan.targets);
    all.find(|target| os.is_none_or(|os| os == target.os))
}

impl Candidate {
    pub fn open(path: &Path) -> Result<Self> {
        let name = WheelName::from_path(path).map_err(|error| usage!("{error}"))?;
        let archive = Archive::open(path)?;
        let records = Record::all_in(&archive).with_context(|| format!("cannot read {}", path.display()))?;
        let requirements = Metadata::parse(&archive.metadata("METADATA")?).requirements();
        Ok(Self { path: path.to_owned(), name, members: archive.members, records, requirements })
    }

    /// Gives the GPUs that it has code for: by its records, or by its files if something else built them.
    pub fn gpus(&self) -> BTreeSet<GpuTarget> {
        let recorded: BTreeSet<GpuTarget> = self.records.iter().flat_map(gpus_of).cloned().collect();
        if !recorded.is_empty() {
            return recorded;
        }
        // What cannot be read is the audit's to report.
        let found = Inventory::of_wheel(&self.path).unwrap_or_default().libraries;
        found.iter().flat_map(|library| &library.architectures).filter_map(|id| id.parse().ok()).collect()
    }

    /// Tells whether its records show that no HIP target had a part in it.
    pub fn is_without_hip(&self) -> bool {
        !self.records.is_empty()
            && self.records.iter().all(|it| it.backend != Backend::Hip && it.path.is_some())
    }

    /// Gives the environments for the test on `gpu`, which is one of `gpus`. One environment may serve several.
    pub fn specs(&self, plan: &Plan, gpu: Option<&GpuTarget>, gpus: &[GpuTarget]) -> Result<Vec<TestSpec>> {
        let (name, listed) = (&self.name, &plan.listed_wheels);
        let of = |wheels| series_of(wheels, name.os(), &self.records);
        let (selected, listed) = (of(&plan.wheels), of(listed));
        let is_anothers = has_owner(&listed) && !has_owner(&selected);
        let series = if selected.is_empty() || is_anothers { &listed } else { &selected };
        let targets: Vec<&Target> = match series.iter().find_map(|wheel| wheel.owner()) {
            Some(owner) => vec![owner],
            None => selected.iter().take(1).flat_map(|wheel| &wheel.targets).collect(),
        };
        let has_the_gpu = |target: &Target| {
            let own = self.records.iter().filter(|record| record.target.as_ref() == Some(&target.name));
            gpu.is_some_and(|gpu| has_code_for(own.flat_map(gpus_of), gpu))
        };
        let target = toolchain_for(plan, name.os(), &targets, has_the_gpu).ok_or_else(|| {
            usage!("no selected target has the platform of {name}").hint("choose one with --target")
        })?;

        let source = series.iter().find_map(|wheel| wheel.variant.torch.as_ref());
        let built_with = self.records.iter().find_map(|record| record.torch_version.as_ref());
        // A test that asks for no GPU may still use those of this machine.
        let gpus = if gpus.is_empty() { doctor::gpus::find() } else { gpus.to_vec() };
        let mut torches = Vec::new();
        for listed in series.iter().take(1).flat_map(|wheel| &wheel.tested_torch) {
            let exact = built_with.filter(|version| listed.version.includes(version));
            let torch =
                TorchSource::for_test(Some(listed), exact.unwrap_or(&listed.version.pattern()), &gpus);
            torches.push((Some(torch), exact.is_none().then(|| listed.version.clone())));
        }
        if torches.is_empty() {
            torches.push((built_with.map(|version| TorchSource::for_test(source, version, &gpus)), None));
        }
        let planned =
            series.iter().filter_map(|wheel| wheel.variant.python).filter(|python| name.installs_on(*python));
        let mut pythons: Vec<Option<PythonVersion>> = planned.map(Some).collect();
        if pythons.is_empty() {
            pythons.push(name.only_python().or(self.records.iter().find_map(|record| record.python)));
        }
        let mut specs = Vec::new();
        for python in pythons {
            let spec = |(torch, later_torch)| TestSpec { target: target.clone(), python, torch, later_torch };
            specs.extend(torches.iter().cloned().map(spec));
        }
        Ok(specs)
    }
}

fn gpus_of(record: &Record) -> impl Iterator<Item = &GpuTarget> {
    record.architectures.iter().filter_map(Architecture::amd)
}

fn has_owner(series: &[&WheelPlan]) -> bool {
    series.iter().any(|wheel| wheel.owner().is_some())
}

/// Gives the file in `dist/` for each planned wheel of the first selected target's platform.
pub fn find_wheels(plan: &Plan) -> Result<Vec<PathBuf>> {
    let (dist, os) = (plan.places.dist(), plan.targets[0].os);
    let (mut present, listed) = (Vec::new(), &plan.listed_wheels);
    for (path, name) in WheelName::all_in(&dist).into_iter().filter(|(_, name)| name.os() == Some(os)) {
        // A wheel that cannot be read is reported once it is chosen.
        let records = Candidate::open(&path).map(|wheel| wheel.records).unwrap_or_default();
        let [selected, listed] = [&plan.wheels, listed].map(|wheels| series_of(wheels, Some(os), &records));
        // An unselected target's own wheel is not its platform's.
        if has_owner(&selected) || !has_owner(&listed) {
            present.push((path, name, selected));
        }
    }
    let mut found: Vec<PathBuf> = Vec::new();
    for wheel in plan.wheels.iter().filter(|wheel| wheel.os == os) {
        let is_it = |(_, name, series): &&(_, WheelName, Vec<&WheelPlan>)| {
            series.iter().any(|it| it.id == wheel.id) && wheel.is_served_by(name)
        };
        match Vec::from_iter(present.iter().filter(is_it).map(|(path, ..)| path))[..] {
            [only] if found.contains(only) => {}
            [only] => found.push(only.clone()),
            [] => {
                let which = if plan.wheels.len() > 1 || wheel.owner().is_some() {
                    format!(" for {}", wheel.id)
                } else {
                    String::new()
                };
                bail!(
                    anyhow!("{} holds no {os} wheel{which}", dist.display()).hint(
                        "run `hipwheel wheel` first, with the same --arch and --python, or name a wheel"
                    )
                )
            }
            ref several => {
                let names = join(several.iter().map(|path| file_name(path)), ", ");
                return Err(usage!("{} holds several wheels; name one of {names}", dist.display()));
            }
        }
    }
    Ok(found)
}
