//! The builds of a plan: one for each target and GPU family and, under pep517, for each PyTorch and Python too.

use hipwheel_formats::python::{PythonVersion, TorchVersion, WheelName};
use serde::Serialize;

use super::{Device, Target};
use crate::matrix::{self, Project};

const TORCH_INDEXES: &str = "https://download.pytorch.org/whl";

#[derive(Debug, Clone)]
pub struct BuildPlan {
    /// Names its folders and its log: `linux-rocm-7.2.4`, or `linux-rocm-7.2.4+torch2.12+py3.13`.
    pub id: String,
    pub target: Target,
    pub driver: Driver,
}

impl BuildPlan {
    pub fn variant(&self) -> Option<&Variant> {
        match &self.driver {
            Driver::CMake => None,
            Driver::Pep517(variant) => Some(variant),
        }
    }

    /// Whether the two differ at most in their Python.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.target.id() == other.target.id()
            && self.variant().map(|it| &it.torch) == other.variant().map(|it| &it.torch)
    }

    /// Whether a sibling's wheel installs on this build's Python.
    pub fn is_served_by(&self, wheel: &WheelName) -> bool {
        self.variant().and_then(|variant| variant.python).is_some_and(|python| wheel.installs_on(python))
    }
}

/// Who compiles.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Driver {
    CMake,
    Pep517(Variant),
}

/// One point on the axes `python` and `torch`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Variant {
    /// `None` is the toolchain's own.
    pub python: Option<PythonVersion>,
    pub torch: Option<Torch>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Torch {
    pub version: TorchVersion,
    /// `None` is pip's usual index. It may hold a password.
    #[serde(skip)]
    pub index: Option<String>,
}

impl Variant {
    /// Every pair. For each PyTorch the oldest Python comes first, since its wheel may serve the later ones.
    pub fn all(pythons: &[PythonVersion], target: Option<&Target>) -> Vec<Self> {
        fn or_none<T>(values: Vec<T>) -> Vec<Option<T>> {
            if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
        }
        let torches = or_none(target.map(torches_of).unwrap_or_default());
        let pythons = or_none(pythons.to_vec());
        let pairs = torches.iter().flat_map(|torch| pythons.iter().map(move |python| (torch, python)));
        pairs.map(|(torch, python)| Self { python: *python, torch: torch.clone() }).collect()
    }

    /// `name`, followed by what tells this variant from the others. No target's name holds a plus.
    pub fn id(&self, name: &str) -> String {
        let torch = self.torch.as_ref().map(|torch| format!("+torch{}", torch.version));
        let python = self.python.map(|python| format!("+py{python}"));
        format!("{name}{}{}", torch.unwrap_or_default(), python.unwrap_or_default())
    }

    pub fn torch_version(&self) -> Option<&TorchVersion> {
        self.torch.as_ref().map(|torch| &torch.version)
    }
}

fn torches_of(target: &Target) -> Vec<Torch> {
    let usual = match target.device {
        Device::Hip { release, .. } => Some(format!("{TORCH_INDEXES}/rocm{}", release.series())),
        Device::Cpu => Some(format!("{TORCH_INDEXES}/cpu")),
        Device::Cuda { .. } => None,
    };
    let index = target.torch_index.clone().or(usual);
    target.torch.iter().map(|version| Torch { version: version.clone(), index: index.clone() }).collect()
}

pub fn builds(project: &Project, targets: &[Target]) -> Vec<BuildPlan> {
    let of_target = |target: &Target| match project.driver {
        matrix::Driver::CMake => {
            vec![BuildPlan { id: target.id(), target: target.clone(), driver: Driver::CMake }]
        }
        matrix::Driver::Pep517 => {
            let build = |variant: Variant| BuildPlan {
                id: variant.id(&target.id()),
                target: target.clone(),
                driver: Driver::Pep517(variant),
            };
            Variant::all(&target.python, Some(target)).into_iter().map(build).collect()
        }
    };
    targets.iter().flat_map(of_target).collect()
}
