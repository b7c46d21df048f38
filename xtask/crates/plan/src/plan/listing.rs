//! The keys of a target that decide which builds, wheels and jobs it has. No build reads them.

use std::collections::BTreeSet;

use hipwheel_formats::python::{PythonVersion, TorchVersion};
use hipwheel_formats::rocm::Backend;

use super::resolve::name_of;
use super::{Device, Target, Torch};
use crate::matrix::{Driver, Families, Matrix, Per, RELEASES, Runner, TorchAbi, WheelSettings};

#[derive(Debug, Clone)]
pub struct Listing<'a> {
    /// The oldest comes first.
    pub python: Vec<PythonVersion>,
    /// Each of these has builds and wheels of its own.
    pub torch: Vec<Torch>,
    /// Under `torch-abi: stable`, the oldest one's wheels are tested with each of these. Otherwise it is empty.
    pub tested_torch: Vec<Torch>,
    /// These are the project's settings, with the target's own on top.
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
        let named = named.and_then(|url| target.values().fill(url));
        let versions: Vec<TorchVersion> =
            sorted(entry.and_then(|it| it.torch.as_ref()).unwrap_or(&project.torch));
        let torch_of = |version: &TorchVersion| Torch::new(version.clone(), target, named.as_ref());
        let (mut torch, mut tested_torch) = (Vec::from_iter(versions.iter().map(torch_of)), Vec::new());
        if project.torch_abi == TorchAbi::Stable && !torch.is_empty() {
            tested_torch.clone_from(&torch);
            torch.truncate(1);
            wheel.requires.get_or_insert_default().0.push("torch>={torch}".to_owned());
        }
        Listing {
            python: sorted(entry.and_then(|it| it.python.as_ref()).unwrap_or(&project.python)),
            torch,
            tested_torch,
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

impl Torch {
    fn new(version: TorchVersion, target: &Target, named_index: Option<&String>) -> Self {
        let index = named_index.cloned().or_else(|| own_index(&version, target));
        let torch = Self { version, index, disk: None };
        Self { disk: torch.is_from_own_index(target).then_some(RELEASES.torch_disk), ..torch }
    }

    /// Tells whether it is a ROCm build from PyTorch's own index, of which the table of releases knows.
    fn is_from_own_index(&self, target: &Target) -> bool {
        let index = self.index.as_ref().map(|url| url.trim_end_matches('/'));
        target.backend() == Backend::Hip && index == own_index(&self.version, target).as_deref()
    }

    /// Warns of a version that the index lacks.
    pub(super) fn warning(&self, target: &Target) -> Option<String> {
        let rocm = target.rocm().filter(|_| self.is_from_own_index(target))?;
        RELEASES.doubt_torch(target.os, rocm, &self.version)
    }
}

/// Gives PyTorch's own index for `target`. Its CUDA builds are on the usual index.
fn own_index(version: &TorchVersion, target: &Target) -> Option<String> {
    let top = if version.is_nightly() { &RELEASES.torch_nightly_index } else { &RELEASES.torch_index };
    match target.device {
        Device::Hip { release, .. } => Some(format!("{top}/rocm{}", release.series())),
        Device::Cpu => Some(format!("{top}/cpu")),
        Device::Cuda { .. } => None,
    }
}

fn sorted<T: Ord + Clone>(values: &[T]) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(values.iter().cloned()))
}
