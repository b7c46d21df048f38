//! Which wheels are tested, in which toolchain, and with which Python and PyTorch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::artifact::identify::series_of;
use crate::artifact::record::Record;
use crate::plan::{self, Plan, Target, WheelPlan};
use crate::python::archive::Archive;
use crate::python::{PythonVersion, WheelName};
use crate::support::error::Hint;
use crate::support::files::file_name;
use crate::support::text::join;
use crate::toolchain::wheelhouse::TorchSource;
use crate::usage;

/// A wheel that is to be tested.
pub struct Candidate {
    pub path: PathBuf,
    pub name: WheelName,
    pub members: Vec<String>,
    pub records: Vec<Record>,
}

/// One run of the test.
pub struct Trial {
    pub target: Target,
    /// `None` is the toolchain's own.
    pub python: Option<PythonVersion>,
    /// Exactly the one that the wheel was built with.
    pub torch: Option<TorchSource>,
}

impl Candidate {
    pub fn open(path: &Path) -> Result<Self> {
        let name = WheelName::of(path).map_err(|error| usage!("{error}"))?;
        let mut archive = Archive::open(path)?;
        let records =
            Record::all_in(&mut archive).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), name, members: archive.members, records })
    }

    pub fn trials(&self, plan: &Plan) -> Result<Vec<Trial>> {
        let (name, listed) = (&self.name, plan::wheels(plan.project(), &plan.listed, &[]));
        let of = |wheels| series_of(wheels, name.os(), &self.records);
        let series =
            Some(of(&plan.wheels)).filter(|series| !series.is_empty()).unwrap_or_else(|| of(&listed));
        let named = plan.project().test.toolchain.as_ref().and_then(|name| plan.listed_target(name));
        let mut targets =
            named.into_iter().chain(series.iter().filter_map(|wheel| wheel.owner())).chain(&plan.targets);
        let target = targets.find(|target| name.os().is_none_or(|os| os == target.os));
        let target = target.ok_or_else(|| {
            usage!("no selected target has the platform of {name}").hint("choose one with --target")
        })?;

        let index = series.iter().find_map(|wheel| wheel.variant.torch.as_ref()?.index.clone());
        let built_with = self.records.iter().find_map(|record| record.torch_version.as_ref());
        let torch = built_with.map(|version| TorchSource { requirement: format!("torch=={version}"), index });
        let planned =
            series.iter().filter_map(|wheel| wheel.variant.python).filter(|python| name.installs_on(*python));
        let mut pythons: Vec<Option<PythonVersion>> = planned.map(Some).collect();
        if pythons.is_empty() {
            pythons.push(name.only_python().or(self.records.iter().find_map(|record| record.python)));
        }
        Ok(pythons
            .into_iter()
            .map(|python| Trial { target: target.clone(), python, torch: torch.clone() })
            .collect())
    }
}

/// The file in `dist/` for each planned wheel of the first selected target's platform.
pub fn find_wheels(plan: &Plan) -> Result<Vec<PathBuf>> {
    let (dist, os) = (plan.places.dist(), plan.targets[0].os);
    let mut present = Vec::new();
    for (path, name) in WheelName::all_in(&dist).into_iter().filter(|(_, name)| name.os() == Some(os)) {
        // A wheel that cannot be read is reported once it is chosen.
        let records = Candidate::open(&path).map(|wheel| wheel.records).unwrap_or_default();
        present.push((path, name, series_of(&plan.wheels, Some(os), &records)));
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
                    anyhow!("{} holds no {os} wheel{which}", dist.display())
                        .hint("run `hipwheel wheel` first, or name one")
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
