//! The shape of `matrix.yaml`, format 1. docs/matrix.md describes every key.
//!
//! Nothing here uses `flatten`, `untagged` or `Value`: through them an unquoted `7.10` becomes 7.1, and
//! errors lose their position.

use std::collections::BTreeMap;

use hipwheel_formats::python::{PythonVersion, TorchVersion};
use hipwheel_formats::rocm::{Architecture, Backend, Os, ReleaseRange, RocmRelease};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{List, Name, Pattern, Size, Subfolder, Words};
use super::wheel::{Driver, WheelSettings};

pub const FORMAT: u32 = 1;

pub type Variables = BTreeMap<String, String>;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the keys of a matrix")]
pub struct Matrix {
    /// The format of this file: 1.
    #[serde(deserialize_with = "super::values::whole_number")]
    #[schemars(with = "u32")]
    pub version: u32,
    /// Built-in architecture and toolchain rules, which follow the file's own.
    pub preset: Option<super::Preset>,
    /// What is built, and how it is packaged and tested.
    pub project: Project,
    /// The oldest ROCm release that may be built.
    pub minimum_rocm: Option<RocmRelease>,
    /// Every rule that matches a HIP target adds to its architectures.
    #[serde(default)]
    pub architectures: Vec<ArchitectureRule>,
    /// The first rule that matches a target gives its toolchain.
    #[serde(default)]
    pub toolchains: Vec<ToolchainRule>,
    /// The builds: each is an OS, a back end, a toolchain and a list of architectures.
    #[serde(default)]
    pub targets: Vec<TargetEntry>,
    /// The budgets and waivers of the release gate.
    #[serde(default)]
    pub audit: super::AuditSettings,
    /// The GitHub workflow that `hipwheel workflow` writes.
    #[serde(default)]
    pub workflow: super::WorkflowSettings,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the keys of a project")]
pub struct Project {
    /// The folder with CMakeLists.txt and pyproject.toml, relative to the matrix.
    #[serde(default = "this_folder")]
    pub source: String,
    /// The folder with CMakeLists.txt, relative to `source`, where it is not `source` itself.
    #[serde(default)]
    pub cmake_source: Subfolder,
    /// Whether the build and the wheel backend can ask git for a version. Unset: where pyproject.toml does.
    pub git: Option<bool>,
    /// Patterns of files that are copied although git ignores them, relative to `source`.
    #[serde(default)]
    pub include: List,
    /// Archives that are fetched once, checked, and unpacked into the copy.
    #[serde(default)]
    pub downloads: Vec<super::Download>,
    /// Python requirements of the build. Each is added, or replaces the project's own of that name.
    #[serde(default)]
    pub build_requires: List,
    /// Shell commands that run in the copy, inside the toolchain, before the build.
    #[serde(default)]
    pub before_build: List,
    /// The import package that receives the libraries; dots name a folder inside it.
    pub package: String,
    /// Who compiles: hipwheel with CMake, or the project's own PEP 517 backend.
    #[serde(default)]
    pub driver: Driver,
    /// The Pythons to build and test for. Without it, the toolchain's own.
    #[serde(default)]
    pub python: Words<PythonVersion>,
    /// The PyTorch versions to build and test with.
    #[serde(default)]
    pub torch: Words<TorchVersion>,
    /// With `stable`, one wheel is built against the oldest PyTorch, and tested with each.
    #[serde(default)]
    pub torch_abi: super::TorchAbi,
    /// The index that PyTorch comes from, in place of PyTorch's own for the target's ROCm release.
    pub torch_index: Option<String>,
    /// Link against this glibc, whatever a Linux toolchain's own is.
    pub glibc: Option<super::Glibc>,
    /// CMAKE_BUILD_TYPE. Without it, Release under `cmake`, and the project's own choice under `pep517`.
    pub build_type: Option<String>,
    /// CMake options. Each one must be read by the project.
    #[serde(default)]
    pub cmake: Variables,
    /// The CMake targets to build, where not all of them are wanted.
    #[serde(default)]
    pub cmake_targets: Words<String>,
    /// Flags for the HIP compiler.
    #[serde(default)]
    pub hip_flags: List,
    /// Variables set for configure and build.
    #[serde(default)]
    pub env: Variables,
    /// Variables copied from the caller's environment.
    #[serde(default)]
    pub pass_env: Words<String>,
    #[serde(default)]
    pub libraries: Libraries,
    /// How the project's own wheel backend is run.
    #[serde(default)]
    pub wheel: WheelSettings,
    /// How the installed wheel is tested.
    #[serde(default)]
    pub test: TestSettings,
}

fn this_folder() -> String {
    ".".to_owned()
}

/// The file names that each back end collects.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "patterns for hip, cuda and cpu")]
pub struct Libraries {
    /// Patterns for what a HIP target collects.
    pub hip: Words<Pattern>,
    /// Patterns for what a CUDA target collects.
    pub cuda: Words<Pattern>,
    /// Patterns for what a CPU target collects.
    pub cpu: Words<Pattern>,
}

impl Default for Libraries {
    fn default() -> Self {
        let both = |word: &str| {
            Words(
                ["so", "dll"].map(|end| format!("*_{word}*.{end}").parse().expect("a fixed pattern")).into(),
            )
        };
        Self { hip: both("rocm"), cuda: both("cuda"), cpu: both("cpu") }
    }
}

impl Libraries {
    pub fn for_backend(&self, backend: Backend) -> &[Pattern] {
        match backend {
            Backend::Hip => &self.hip,
            Backend::Cuda => &self.cuda,
            Backend::Cpu => &self.cpu,
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case", expecting = "the keys of `test`")]
pub struct TestSettings {
    /// A shell command. Without one, the test imports the package and loads its libraries.
    pub run: Option<String>,
    /// Requirements installed beside the wheel.
    pub requires: List,
    /// Leaves out the wheel's own dependencies. The default test then loads the libraries without importing.
    pub no_deps: bool,
    /// The target in whose toolchain the test runs, instead of the first selected one.
    pub toolchain: Option<Name>,
    /// Variables set for the test command.
    pub env: Variables,
    /// The GPUs to run the test on, as with `--gpu`. The workflow has a job for each.
    pub gpus: Words<super::Gpu>,
    /// How long one run of the test may take, such as 30m.
    pub timeout: Option<super::TimeLimit>,
    /// The runners of the workflow's test jobs.
    pub runs_on: super::Runners,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a rule such as {os: Linux, add: [gfx90a]}")]
pub struct ArchitectureRule {
    /// Without it, the rule is for every OS.
    pub os: Option<Os>,
    /// The ROCm releases that the rule is for; without it, all.
    pub rocm: Option<ReleaseRange>,
    /// The architectures that the rule adds.
    pub add: Words<Architecture>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a rule such as {os: Linux, image: NAME}")]
pub struct ToolchainRule {
    /// Without it, the rule is for every OS.
    pub os: Option<Os>,
    /// The ROCm releases that the rule is for; without it, all.
    pub rocm: Option<ReleaseRange>,
    /// The back end that the rule is for.
    #[serde(default)]
    pub backend: Backend,
    /// A container image, optionally with `@sha256:…`.
    pub image: Option<String>,
    /// Shell commands run once in the image; the result is kept.
    #[serde(default)]
    pub setup: List,
    pub debian: Option<Debian>,
    pub pip: Option<Pip>,
    /// Use the SDK that is installed on the machine.
    #[serde(default)]
    pub host: bool,
    /// The free disk space that getting this toolchain takes.
    pub disk: Option<Size>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a target such as {os: Linux, rocm: 7.2.4}"
)]
pub struct TargetEntry {
    /// Without one, it is named like linux-rocm-7.2.4 or linux-cpu.
    pub name: Option<Name>,
    /// The OS that it is built on and for.
    pub os: Os,
    /// The kind of library; `{backend}` stands for it.
    #[serde(default)]
    pub backend: Backend,
    /// The ROCm release of a HIP target.
    pub rocm: Option<RocmRelease>,
    /// Replaces the matrix's minimum for this target.
    pub minimum_rocm: Option<RocmRelease>,
    /// Replaces what the rules give.
    pub architectures: Option<Words<Architecture>>,
    /// A container image, optionally with `@sha256:…`.
    pub image: Option<String>,
    /// Shell commands run once in the image; the result is kept.
    #[serde(default)]
    pub setup: List,
    pub debian: Option<Debian>,
    pub pip: Option<Pip>,
    /// Use the SDK that is installed on the machine.
    #[serde(default)]
    pub host: bool,
    /// The free disk space that getting this toolchain takes.
    pub disk: Option<Size>,
    /// Added to the project's CMake options.
    #[serde(default)]
    pub cmake: Variables,
    /// Added to the project's variables.
    #[serde(default)]
    pub env: Variables,
    /// Replaces the project's flags for the HIP compiler.
    pub hip_flags: Option<List>,
    /// Replaces the project's `build-requires`.
    pub build_requires: Option<List>,
    /// Replaces the project's `before-build`.
    pub before_build: Option<List>,
    /// Replaces the project's Pythons.
    pub python: Option<Words<PythonVersion>>,
    /// Replaces the project's PyTorch versions.
    pub torch: Option<Words<TorchVersion>>,
    /// Replaces the project's index for PyTorch.
    pub torch_index: Option<String>,
    /// Replaces the project's glibc.
    pub glibc: Option<super::Glibc>,
    /// Settings for this target's own wheel, on top of the project's.
    #[serde(default)]
    pub wheel: WheelSettings,
    /// The runner that builds it in the workflow.
    pub runs_on: Option<super::Runner>,
    /// How many runners share its compiles in the workflow.
    pub shards: Option<std::num::NonZeroUsize>,
    /// Selected when the call selects nothing.
    #[serde(default)]
    pub default: bool,
    /// `false` keeps the target out of `--all`, `--rocm` and the workflow.
    #[serde(default = "yes")]
    pub release: bool,
}

fn yes() -> bool {
    true
}

/// A Debian root made by mmdebstrap.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a root such as {suite: sid, packages: [hipcc]}")]
pub struct Debian {
    /// Such as sid or trixie.
    pub suite: Name,
    /// Installed on top of CMake, Ninja, g++ and Python.
    #[serde(default)]
    pub packages: Words<String>,
    /// A mirror's URL, such as a snapshot's.
    pub mirror: Option<String>,
}

/// An SDK that comes as Python packages.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an SDK such as {index: URL, packages: [rocm]}")]
pub struct Pip {
    /// The index that `packages` come from.
    pub index: Option<String>,
    /// Requirements, as pip takes them.
    #[serde(default)]
    pub packages: List,
    /// URLs of wheels and source archives, each optionally ending in `#sha256=…`.
    #[serde(default)]
    pub files: List,
    /// Installed beside the SDK from pip's usual index, in place of CMake 3.31.6 and Ninja.
    pub tools: Option<List>,
}
