//! Makes a test's environment like a user's: ROCm is installed, and no variable says where.

use anyhow::Result;
use hipwheel_formats::python::metadata::always_requires_pytorch;
use hipwheel_formats::rocm::Backend;
use hipwheel_toolchain::toolchain::OpenToolchain;
use hipwheel_toolchain::toolchain::python_environment::{PythonEnvironment, link};

use super::choose::{Candidate, TestSpec};

const CORE: &str = "_rocm_sdk_core";
const LIBRARIES: &str = "_rocm_sdk_libraries";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// Only on Linux, and only for ROCm, does a wheel have runpaths that replace the variables.
fn needs_variables(spec: &TestSpec) -> bool {
    cfg!(windows) || spec.target.backend() == Backend::Cuda
}

/// Puts the toolchain's ROCm where pip would have put it, unless the system or the test's requirements have one.
pub(super) fn provide_rocm(opened: &OpenToolchain, venv: &PythonEnvironment, spec: &TestSpec) -> Result<()> {
    let root = opened.sdk.hip.as_ref().map(|hip| hip.root.as_str()).filter(|root| *root != "/usr");
    let Some(root) = root.filter(|_| !needs_variables(spec) && !venv.site_packages.join(CORE).exists())
    else {
        return Ok(());
    };
    // The root of a pip SDK is its development package, which users do not have. The others lie beside it.
    let Some((site, _)) = root.split_once("/_rocm_sdk_") else {
        return Ok(link(root.as_ref(), &venv.site_packages.join(CORE))?);
    };
    for name in opened.environment.list(site).iter().filter(|it| *it == CORE || it.starts_with(LIBRARIES)) {
        link(format!("{site}/{name}").as_ref(), &venv.site_packages.join(name))?;
    }
    Ok(())
}

/// Takes away the variables that hipwheel sets for builds.
pub(super) fn forget_build_variables(opened: &mut OpenToolchain, wheel: &Candidate, spec: &TestSpec) {
    if needs_variables(spec) {
        return;
    }
    opened.environment.reset_variables();
    // Such a wheel leaves the runtime to the user's PyTorch, and the test has none that was built for ROCm.
    if spec.torch.is_none() && always_requires_pytorch(&wheel.requirements) {
        let search_path = opened.sdk.variables.get_key_value(SEARCH_PATH);
        opened.environment.variables.extend(search_path.map(|(name, value)| (name.clone(), value.clone())));
    }
}
