//! The keys of a target that decide which builds, wheels and jobs it has. No build reads them.

use std::collections::BTreeSet;

use hipwheel_formats::python::{PythonVersion, TorchVersion};
use hipwheel_formats::rocm::Backend;

use super::resolve::name_of;
use super::{Device, Target, Torch, Values};
use crate::matrix::{Driver, Families, Matrix, Per, Runner, WheelSettings};

const TORCH_INDEXES: &str = "https://download.pytorch.org/whl";

#[derive(Debug, Clone)]
pub struct Listing<'a> {
    /// The oldest comes first.
    pub python: Vec<PythonVersion>,
    pub torch: Vec<Torch>,
    /// The project's settings, with the target's own on top.
    pub wheel: WheelSettings,
    pub runs_on: Option<&'a Runner>,
    /// This is 1 where the target is not sharded.
    pub shards: usize,
}

impl Matrix {
    /// A target that the matrix does not list gets the project's keys.
    pub fn listing(&self, target: &Target) -> Listing<'_> {
        let (project, entry) = (&self.project, self.targets.iter().find(|it| name_of(it) == target.name));
        let mut wheel = entry.map_or_else(|| project.wheel.clone(), |it| project.wheel.with(&it.wheel));
        if project.driver == Driver::Pep517 {
            wheel.per = Some(Per::Target);
        }
        let named = entry.and_then(|it| it.torch_index.as_ref()).or(project.torch_index.as_ref());
        let release = Values::new([("rocm", target.rocm().map(|rocm| rocm.to_string()))]);
        let index = named.and_then(|url| release.fill(url)).or(match target.device {
            Device::Hip { release, .. } => Some(format!("{TORCH_INDEXES}/rocm{}", release.series())),
            Device::Cpu => Some(format!("{TORCH_INDEXES}/cpu")),
            Device::Cuda { .. } => None,
        });
        let versions: Vec<TorchVersion> =
            sorted(entry.and_then(|it| it.torch.as_ref()).unwrap_or(&project.torch));
        Listing {
            python: sorted(entry.and_then(|it| it.python.as_ref()).unwrap_or(&project.python)),
            torch: versions.into_iter().map(|version| Torch { version, index: index.clone() }).collect(),
            wheel,
            runs_on: entry.and_then(|it| it.runs_on.as_ref()),
            shards: entry.and_then(|it| it.shards).map_or(1, std::num::NonZeroUsize::get),
        }
    }

    /// Gives the families that divide the target's GPUs. Most targets have none.
    pub fn families(&self, target: &Target) -> Families {
        self.listing(target).wheel.families.filter(|_| target.backend() == Backend::Hip).unwrap_or_default()
    }
}

fn sorted<T: Ord + Clone>(values: &[T]) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(values.iter().cloned()))
}
