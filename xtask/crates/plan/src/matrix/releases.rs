//! What each ROCm release has. assets/releases.yaml holds all of it.

use std::sync::LazyLock;

use hipwheel_formats::python::TorchVersion;
use hipwheel_formats::rocm::{Os, ReleaseRange, RocmRelease};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;
use serde::Deserialize;

use super::{ArchitectureRule, Size, ToolchainRule};

pub(super) const TEXT: &str = include_str!("../../assets/releases.yaml");
pub static RELEASES: LazyLock<Releases> =
    LazyLock::new(|| serde_yaml::from_str(TEXT).expect("the table of releases is valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Releases {
    /// For each system, the oldest comes first.
    pub known: Vec<Release>,
    /// The releases whose SDK for Linux has AMD's emulator.
    pub emulator: ReleaseRange,
    /// The releases whose PyTorch takes its HIP runtime from pip's ROCm packages.
    pub torch_uses_pip_sdk: ReleaseRange,
    pub(crate) torch_index: String,
    pub(crate) torch_nightly_index: String,
    pub(crate) torch_disk: Size,
    pub(super) minimum_rocm: RocmRelease,
    pub(super) architectures: Vec<ArchitectureRule>,
    pub(super) toolchains: Vec<ToolchainRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub os: Os,
    /// The newest patch of its series.
    pub rocm: RocmRelease,
    /// The series that PyTorch's own index has for it, oldest first.
    #[serde(default)]
    pub torch: Vec<TorchVersion>,
}

impl Releases {
    /// Gives PyTorch's own index for `rocm`, if it is known to have the series of `torch`.
    pub fn torch_index_with(&self, os: Os, rocm: RocmRelease, torch: &TorchVersion) -> Option<String> {
        let known = self.known.iter().find(|it| it.os == os && rocm.series().includes(it.rocm))?;
        let has_it = !torch.is_nightly() && known.torch.contains(&torch.series());
        has_it.then(|| format!("{}/rocm{}", self.torch_index, rocm.series()))
    }

    /// Warns of a PyTorch that its own index lacks for `rocm`. What came after the table was written gets no warning.
    pub(crate) fn doubt_torch(&self, os: Os, rocm: RocmRelease, wanted: &TorchVersion) -> Option<String> {
        if os == Os::Windows {
            let fault = Fault::new("PyTorch's own index has no ROCm wheels for Windows");
            return Some(fault.hint("name AMD's index for that release in `torch-index`").explained());
        }
        let (series, of_os) = (wanted.series(), || self.known.iter().filter(|it| it.os == os));
        let offered = &of_os().find(|it| rocm.series().includes(it.rocm))?.torch;
        let newest = of_os().flat_map(|it| &it.torch).max()?;
        let may_have_come = series > *newest && offered.contains(newest);
        if wanted.is_nightly() || offered.contains(&series) || may_have_come {
            return None;
        }
        let others = of_os().filter(|it| it.torch.contains(&series)).map(|it| it.rocm.series());
        let others = match join(others, " or ") {
            none if none.is_empty() => none,
            releases => format!(", build for ROCm {releases}"),
        };
        let (rocm, offered) = (rocm.series(), join(offered, ", "));
        let fault =
            Fault::new(format!("PyTorch's index for ROCm {rocm} has no PyTorch {series}, only {offered}"));
        Some(
            fault
                .hint(format_args!("change `torch`{others}, or name another index in `torch-index`"))
                .explained(),
        )
    }
}
