//! Matrix and selection in, [`Plan`] out. No I/O: everything that can be wrong with a call or a matrix is
//! found here, before any work starts.

mod builds;
mod check;
mod device;
mod families;
mod listing;
mod placeholders;
mod resolve;
mod select;
mod settings;
#[cfg(test)]
mod tests;
mod toolchains;
mod wheels;

use std::path::PathBuf;

use serde::Serialize;

pub use builds::{BaseWheel, BuildSpec, CMakeRecipe, Pep517Recipe, Recipe, Torch, Variant};
pub use device::Device;
pub use families::PREFIX as FAMILY_PREFIX;
pub use listing::Listing;
pub use placeholders::{Values, expand};
pub use select::{Given, Selection, plan};
pub use wheels::WheelPlan;

use crate::matrix::{Debian, MatrixFile, Pip, Project, Size, Variables};
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::{Architecture, Backend, GpuTarget, Os, RocmRelease};
use hipwheel_support::places::Places;

#[derive(Debug, Clone)]
pub struct Plan {
    pub file: MatrixFile,
    pub places: Places,
    /// These are the selected targets.
    pub targets: Vec<Target>,
    /// This is what the selected targets compile, in order.
    pub builds: Vec<BuildSpec>,
    /// This is what those builds are packed into.
    pub wheels: Vec<WheelPlan>,
    /// This has every target of the matrix, in its order, as listed: `--python` and `--torch` apply, `--arch` does
    /// not.
    pub listed: Vec<Target>,
    /// These are the wheels that all the listed targets would make, and those that a release makes.
    pub listed_wheels: Vec<WheelPlan>,
    pub released_wheels: Vec<WheelPlan>,
    /// This says whether the call chose the targets, rather than the matrix's defaults.
    pub explicit: bool,
    /// This says whether it chose them with `--all`.
    pub all: bool,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn project(&self) -> &Project {
        &self.file.matrix.project
    }

    /// Gives the user's source folder.
    pub fn source(&self) -> PathBuf {
        self.places.root.join(self.project().source.replace('\\', "/")).components().collect()
    }

    /// Gives a target as the call selected it, or else as it is listed.
    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets.iter().find(|it| it.name.eq_ignore_ascii_case(name)).or_else(|| self.listed_target(name))
    }

    pub fn listing(&self, target: &Target) -> Listing<'_> {
        self.file.matrix.listing(target)
    }

    /// Gives the builds as they would be without families. A shard only fills the cache, which all families share.
    pub fn undivided_builds(&self) -> Vec<BuildSpec> {
        builds::builds(&self.file.matrix, &self.targets)
    }

    /// Gives the build of any target, or of one of its families.
    pub fn build_of(&self, target: &Target, variant: &Variant) -> BuildSpec {
        BuildSpec::of_target(&self.file.matrix, target, variant)
    }

    /// Refuses a Python that the project's `requires-python` excludes.
    pub fn check_pythons(&self, pyproject: &Pyproject) -> anyhow::Result<()> {
        let mut pythons = self.wheels.iter().filter_map(|wheel| wheel.variant.python);
        pythons.try_for_each(|python| pyproject.admits(python))
    }

    /// Replaces the selected targets, and with them the builds and the wheels.
    pub fn select(&mut self, targets: Vec<Target>) {
        let matrix = &self.file.matrix;
        let parts = Vec::from_iter(targets.iter().flat_map(|target| matrix.parts(target)));
        self.builds = builds::builds(matrix, &parts);
        self.targets = targets;
        self.wheels = self.wheels_of(&self.targets, &[]);
    }

    pub fn listed_target(&self, name: &str) -> Option<&Target> {
        self.listed.iter().find(|target| target.name.eq_ignore_ascii_case(name))
    }
}

/// What one entry of `targets` builds for, where, and with which options. Its other keys are its [`Listing`].
#[derive(Debug, Clone, Serialize)]
pub struct Target {
    pub name: String,
    pub os: Os,
    #[serde(flatten)]
    pub device: Device,
    /// In a build or a wheel, this is the family whose part of the target this is. It then has only that family's
    /// GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    pub toolchain: Toolchain,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glibc: Option<crate::matrix::Glibc>,
    pub disk: Option<Size>,
    /// These are as typed, and so are `env` and `hip_flags`. [`expand`] fills the placeholders once the paths are
    /// known.
    pub cmake: Variables,
    pub env: Variables,
    pub hip_flags: Vec<String>,
    pub build_requires: Vec<String>,
    pub before_build: Vec<String>,
    pub default: bool,
    pub release: bool,
}

impl Target {
    /// Makes a target that stands for this machine with no SDK, where a backend makes a base wheel for `os`.
    fn host(os: Os, build_requires: Vec<String>) -> Self {
        Self {
            name: "host".to_owned(),
            os,
            device: Device::Cpu,
            family: None,
            toolchain: Toolchain::Host,
            glibc: None,
            disk: None,
            cmake: Variables::new(),
            env: Variables::new(),
            hip_flags: Vec::new(),
            build_requires,
            before_build: Vec::new(),
            default: false,
            release: false,
        }
    }

    pub fn backend(&self) -> Backend {
        self.device.backend()
    }

    pub fn rocm(&self) -> Option<RocmRelease> {
        self.device.release()
    }

    pub fn architectures(&self) -> &[Architecture] {
        self.device.gpus()
    }

    pub fn with_architectures(&self, list: Vec<Architecture>) -> Self {
        Self { device: self.device.with_gpus(list), ..self.clone() }
    }

    /// Gives its AMD GPUs.
    pub fn gpus(&self) -> impl Iterator<Item = &GpuTarget> {
        self.architectures().iter().filter_map(Architecture::amd)
    }

    /// Gives the placeholders, as far as the plan alone can fill them.
    pub fn values(&self) -> Values {
        let list = hipwheel_support::text::join(self.architectures(), ";");
        let known = [
            ("backend", Some(self.backend().to_string())),
            ("rocm", self.rocm().map(|rocm| rocm.to_string())),
            ("architectures", Some(list).filter(|list| !list.is_empty())),
            ("family", self.family.clone()),
        ];
        Values::new(
            known
                .into_iter()
                .chain(["hip", "sdk", "source", "prefix", "python", "torch"].map(|name| (name, None))),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Toolchain {
    Image { reference: String, setup: Vec<String> },
    Debian(Debian),
    Pip(Pip),
    Host,
}

impl Toolchain {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Image { .. } => "image",
            Self::Debian(_) => "debian",
            Self::Pip(_) => "pip",
            Self::Host => "host",
        }
    }

    /// Gives what tells it from others of its kind. It is never a URL, which may hold a password.
    pub fn name(&self) -> String {
        match self {
            Self::Image { reference, .. } => reference.clone(),
            Self::Debian(root) => root.suite.to_string(),
            Self::Pip(sdk) => {
                let files =
                    sdk.files.iter().filter_map(|url| url.split(['?', '#']).next()?.rsplit('/').next());
                hipwheel_support::text::join(files.chain(sdk.packages.iter().map(String::as_str)), " ")
            }
            Self::Host => "SDK".to_owned(),
        }
    }

    pub fn image(&self) -> Option<&str> {
        match self {
            Self::Image { reference, .. } => Some(reference),
            _ => None,
        }
    }
}
