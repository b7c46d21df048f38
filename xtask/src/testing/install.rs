//! Puts a wheel into a test's environment, with its requirements, the test's own and its PyTorch.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::python::archive::installed_path;
use hipwheel_plan::matrix::TestSettings;
use hipwheel_toolchain::toolchain::python_environment::{OwnWheel, Requirements, TorchSource};

const PREFER_INSTALLED: &str = include_str!("../../assets/prefer_installed.py");

/// `own` are the wheel's requirements. With `inherits`, the environment already sees PyTorch.
pub fn requirements<'a>(
    wheel: &Path,
    own: &[String],
    settings: &TestSettings,
    torch: Option<&'a TorchSource>,
    inherits: bool,
) -> Requirements<'a> {
    let dependencies = (!settings.no_deps).then(|| own.to_vec());
    let mut packages = settings.requires.to_vec();
    // The command would otherwise find the machine's own pip, and install outside the environment.
    let mut words = settings.run.iter().flat_map(|command| command.split(|it: char| !it.is_alphabetic()));
    packages.extend(words.find(|word| *word == "pip").map(str::to_owned));
    let wheel = Some(OwnWheel { path: wheel.to_owned(), dependencies });
    Requirements { what: "the wheel's and the test's requirements", packages, torch, wheel, inherits }
}

/// Makes every Python that reads `site` take the packages among a wheel's `members` from there, and never from the
/// folder that it knows as `sources`.
pub fn prefer_installed(site: &Path, members: &[String], sources: &str) -> Result<()> {
    let names = members.iter().filter_map(|path| installed_path(path).split(['/', '.']).next());
    let arguments = serde_json::to_string(&(BTreeSet::from_iter(names), sources))?;
    fs_err::write(site.join("_hipwheel_test.py"), format!("{PREFER_INSTALLED}\ninstall(*{arguments})\n"))?;
    Ok(fs_err::write(site.join("_hipwheel_test.pth"), "import _hipwheel_test\n")?)
}
