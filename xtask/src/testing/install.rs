//! Puts a wheel into a test's environment, with its requirements, the test's own and its PyTorch.

use anyhow::Result;

use crate::matrix::TestSettings;
use crate::python::WheelName;
use crate::support::process::Log;
use crate::toolchain::wheelhouse::{Pip, TorchSource};

const WHEEL: &str = "the wheel";

/// The wheel lies in pip's working folder. With `as_installed`, the environment already sees PyTorch.
pub fn install(
    pip: &Pip,
    wheel: &WheelName,
    settings: &TestSettings,
    torch: Option<&TorchSource>,
    as_installed: bool,
    log: &mut Log,
) -> Result<()> {
    let own = [format!("./{wheel}")];
    let mut wanted = [if settings.no_deps { &[][..] } else { &own }, &settings.requires].concat();
    if as_installed {
        wanted.extend(torch.map(|torch| torch.requirement.clone()));
        pip.install_missing(WHEEL, &wanted, log)?;
    } else {
        let fetched = pip.fetch("the wheel's and the test's requirements", &wanted, torch, log)?;
        pip.install(WHEEL, &fetched, &[], log)?;
    }
    if settings.no_deps || as_installed {
        // Forced, since a published wheel of the same name may be there already.
        pip.install_files(WHEEL, &own, &["--no-deps", "--force-reinstall"], log)?;
    }
    Ok(())
}
