//! Puts a wheel into a test's environment, with its requirements, the test's own and its PyTorch.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::installed_path;
use hipwheel_plan::matrix::TestSettings;
use hipwheel_support::process::Log;
use hipwheel_toolchain::toolchain::python::site_packages;
use hipwheel_toolchain::toolchain::wheelhouse::{Pip, TorchSource};

const WHEEL: &str = "the wheel";
const PREFER_INSTALLED: &str = include_str!("../../assets/prefer_installed.py");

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

/// Makes every Python of `venv` take the packages among a wheel's `members` from there, and never from the folder
/// that it knows as `sources`.
pub fn prefer_installed(venv: &Path, members: &[String], sources: &str) -> Result<()> {
    let site = site_packages(venv).pop().context("the virtual environment has no site-packages")?;
    let names = members.iter().filter_map(|path| installed_path(path).split(['/', '.']).next());
    let arguments = serde_json::to_string(&(BTreeSet::from_iter(names), sources))?;
    fs_err::write(site.join("_hipwheel_test.py"), format!("{PREFER_INSTALLED}\ninstall(*{arguments})\n"))?;
    Ok(fs_err::write(site.join("_hipwheel_test.pth"), "import _hipwheel_test\n")?)
}
