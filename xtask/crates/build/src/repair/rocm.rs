//! Where a file of a wheel looks for ROCm's libraries on the user's machine. docs/portable.md gives the reasons.

use hipwheel_formats::binary::Linkage;
use hipwheel_formats::provided::{is_rocm, links_pytorch};
use hipwheel_formats::rocm::RocmRelease;
use hipwheel_plan::matrix::RELEASES;

const PYTORCH: &str = "torch/lib";
const PIP_SDK: [&str; 3] =
    ["_rocm_sdk_core/lib", "_rocm_sdk_core/lib/rocm_sysdeps/lib", "_rocm_sdk_libraries/lib"];
const SYSTEM: &str = "/opt/rocm/lib";

/// Gives the folders in the order of the search. Those that are not absolute lie below site-packages.
///
/// `release` is the one that built the file. `uses_pytorch` says that its wheel links or requires PyTorch.
pub(crate) fn rocm_folders(
    linkage: &Linkage,
    release: Option<RocmRelease>,
    uses_pytorch: bool,
) -> Vec<&'static str> {
    if !linkage.needed.iter().any(|name| is_rocm(name)) {
        return Vec::new();
    }
    // Such a file loads only after `import torch`, and then gets the runtime that PyTorch has loaded.
    if links_pytorch(linkage)
        && !linkage.runpaths.iter().any(|it| it.trim_end_matches('/').ends_with(PYTORCH))
    {
        return PIP_SDK.to_vec();
    }
    // Any other may come first, and must not take a runtime that PyTorch would not.
    let mut folders = vec![PYTORCH];
    if !uses_pytorch || release.is_some_and(|it| RELEASES.torch_uses_pip_sdk.contains(it)) {
        folders.extend(PIP_SDK);
    }
    folders.extend((!uses_pytorch).then_some(SYSTEM));
    folders
}
