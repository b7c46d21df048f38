//! A wheel's file name.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hipwheel_support::files::file_name;

use super::PythonVersion;
use crate::rocm::Os;

#[derive(Debug, Clone, PartialEq)]
pub struct WheelName {
    pub distribution: String,
    pub version: String,
    pub build: Option<String>,
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl WheelName {
    pub fn from_path(path: &Path) -> Result<Self> {
        let name = file_name(path);
        let parts: Vec<&str> = name.strip_suffix(".whl").unwrap_or_default().split('-').collect();
        let (distribution, version, build, python, abi, platform) = match parts[..] {
            [distribution, version, python, abi, platform] => {
                (distribution, version, None, python, abi, platform)
            }
            [distribution, version, build, python, abi, platform] => {
                (distribution, version, Some(build), python, abi, platform)
            }
            _ => bail!("{name} is not named like a wheel (NAME-VERSION-PYTHON-ABI-PLATFORM.whl)"),
        };
        Ok(Self {
            distribution: distribution.to_owned(),
            version: version.to_owned(),
            build: build.map(str::to_owned),
            python: python.to_owned(),
            abi: abi.to_owned(),
            platform: platform.to_owned(),
        })
    }

    pub fn os(&self) -> Option<Os> {
        match &self.platform {
            platform if platform.starts_with("win") => Some(Os::Windows),
            platform => platform.contains("linux").then_some(Os::Linux),
        }
    }

    /// Gives the `Tag:` values of the WHEEL file.
    pub fn tags(&self) -> Vec<String> {
        let pairs =
            self.python.split('.').flat_map(|python| self.abi.split('.').map(move |abi| (python, abi)));
        pairs.map(|(python, abi)| format!("{python}-{abi}-{}", self.platform)).collect()
    }

    /// Tells whether pip under `python` accepts the Python and ABI tags.
    pub fn installs_on(&self, python: PythonVersion) -> bool {
        let fits = |interpreter: &str, abi: &str| {
            let minor = |start| interpreter.strip_prefix(start)?.parse::<u8>().ok();
            let stable = if python.free_threaded { "abi3t" } else { "abi3" };
            match (abi, minor("cp3")) {
                ("none", None) => interpreter == "py3" || minor("py3").is_some_and(|it| it <= python.minor),
                (_, None) => false,
                (_, Some(oldest)) if abi == stable => oldest <= python.minor,
                (_, Some(only)) => only == python.minor && (abi == "none" || abi == python.abi()),
            }
        };
        self.python.split('.').any(|interpreter| self.abi.split('.').any(|abi| fits(interpreter, abi)))
    }

    /// Gives the one Python that it installs on, if there is just one.
    pub fn only_python(&self) -> Option<PythonVersion> {
        self.abi.parse().ok()
    }

    /// Gives the wheels in `folder`, by name.
    pub fn all_in(folder: &Path) -> Vec<(PathBuf, Self)> {
        let mut paths: Vec<PathBuf> =
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.into_iter().filter_map(|path| Self::from_path(&path).ok().map(|name| (path, name))).collect()
    }
}

impl fmt::Display for WheelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { distribution, version, build, python, abi, platform } = self;
        let build = build.as_ref().map(|build| format!("-{build}")).unwrap_or_default();
        write!(f, "{distribution}-{version}{build}-{python}-{abi}-{platform}.whl")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stable_abi_or_none_serves_a_later_python() {
        let served = |tags: &str| {
            let name = WheelName::from_path(Path::new(&format!("a-1-{tags}-any.whl"))).unwrap();
            ["3.10", "3.12", "3.14", "3.14t"].map(|python| name.installs_on(python.parse().unwrap()))
        };
        assert_eq!(served("py2.py3-none"), [true; 4]);
        assert_eq!(served("cp312-abi3"), [false, true, true, false]);
        assert_eq!(served("cp312-cp312"), [false, true, false, false]);
        assert_eq!(served("cp314-cp314t"), [false, false, false, true]);
    }

    #[test]
    fn a_name_has_five_parts_or_six_and_loses_none() {
        for name in ["a-1-py3-none-any.whl", "a-1-2b-py3-none-any.whl"] {
            assert_eq!(WheelName::from_path(Path::new(name)).unwrap().to_string(), name);
        }
        for name in ["a-1-py3-any.whl", "a-b-1-2-py3-none-any.whl", "a-1-py3-none-any.zip"] {
            assert!(WheelName::from_path(Path::new(name)).is_err(), "{name}");
        }
    }
}
