//! The versions that are axes of the matrix: CPython's and PyTorch's.

use std::fmt;
use std::str::FromStr;

use hipwheel_support::error::Hint;
use hipwheel_support::usage;
use pep440_rs::Version;

/// A CPython such as 3.13, or 3.14t for the free-threaded build. The older sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PythonVersion {
    pub minor: u8,
    pub free_threaded: bool,
}

impl PythonVersion {
    const OLDEST: u8 = 8;
    const FIRST_FREE_THREADED: u8 = 13;

    /// Gives its ABI tag, such as `cp314t`.
    pub fn abi(self) -> String {
        format!("cp3{}{}", self.minor, if self.free_threaded { "t" } else { "" })
    }

    /// Refuses it if the project's `requires-python` excludes it.
    pub fn require(self, wanted: &str) -> anyhow::Result<()> {
        let refusal = || usage!("the project's requires-python is `{wanted}`, which excludes Python {self}");
        self.meets(wanted)
            .then_some(())
            .ok_or_else(refusal)
            .hint("list the Pythons to build for under `project.python`")
    }

    /// Tells whether some release of it meets a `requires-python`. One that cannot be read excludes nothing.
    pub fn meets(self, requirement: &str) -> bool {
        let Ok(wanted) = requirement.parse::<pep440_rs::VersionSpecifiers>() else { return true };
        (0..100).any(|patch| wanted.contains(&Version::new([3, self.minor.into(), patch])))
    }
}

impl FromStr for PythonVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let number = lower.strip_suffix('t').unwrap_or(&lower);
        let minor = ["3.", "cp3"].iter().find_map(|start| number.strip_prefix(start)?.parse().ok());
        let free_threaded = number != lower;
        match minor {
            Some(minor) if minor < Self::OLDEST => Err(format!(
                "Python {text} is too old; the oldest that hipwheel builds for is 3.{}",
                Self::OLDEST
            )),
            Some(minor) if free_threaded && minor < Self::FIRST_FREE_THREADED => Err(format!(
                "there is no Python {text}; free-threaded builds start with 3.{}t",
                Self::FIRST_FREE_THREADED
            )),
            Some(minor) => Ok(Self { minor, free_threaded }),
            None => Err(format!("`{text}` is not a Python version such as 3.13 or 3.14t")),
        }
    }
}

impl fmt::Display for PythonVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}{}", self.minor, if self.free_threaded { "t" } else { "" })
    }
}

hipwheel_support::serde_as_text!(PythonVersion, "a Python version such as 3.13");

/// One PyTorch such as 2.12.1 or 2.15.0.dev20261230, or the newest of a series such as 2.12.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TorchVersion {
    version: Version,
    /// This tells 2.12 from 2.12.0, which are equal as versions.
    is_series: bool,
}

impl TorchVersion {
    /// Gives 2.12 for 2.12.1.
    pub fn series(&self) -> Self {
        Self { version: Version::new(&self.version.release()[..2]), is_series: true }
    }

    pub fn is_nightly(&self) -> bool {
        self.version.is_dev()
    }

    /// Gives what follows `==` in a requirement for it.
    pub fn pattern(&self) -> String {
        format!("{self}{}", if self.is_series { ".*" } else { "" })
    }

    /// Tells whether it stands for an installed version such as `2.12.1+rocm7.2`.
    pub fn includes(&self, installed: &str) -> bool {
        let rest = installed.strip_prefix(&self.to_string());
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    }
}

impl FromStr for TorchVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("`{text}` is not a PyTorch version such as 2.12, 2.12.1 or 2.15.0.dev20261230");
        let version: Version = text.trim().parse().map_err(|_| wrong())?;
        if version.is_local() {
            let public = version.without_local();
            return Err(format!(
                "write `{text}` as {public}; the target's release or `torch-index` chooses the build"
            ));
        }
        let is_plain = !version.any_prerelease() && !version.is_post();
        match version.release().len() {
            2 if is_plain && version.epoch() == 0 => Ok(Self { version, is_series: true }),
            3 if version.epoch() == 0 => Ok(Self { version, is_series: false }),
            _ => Err(wrong()),
        }
    }
}

impl fmt::Display for TorchVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.fmt(f)
    }
}

hipwheel_support::serde_as_text!(TorchVersion, "a PyTorch version such as 2.12");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_is_read_as_people_type_it() {
        for (typed, read) in [("3.10", "3.10"), (" 3.14T", "3.14t"), ("CP312", "3.12"), ("cp313t", "3.13t")] {
            assert_eq!(typed.parse::<PythonVersion>().unwrap().to_string(), read);
        }
        for wrong in ["3", "3.1", "2.7", "3.12t", "3.12.1", "pypy3.10", "4.0", ""] {
            assert!(wrong.parse::<PythonVersion>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn any_patch_release_can_meet_requires_python() {
        let python: PythonVersion = "3.10".parse().unwrap();
        assert!(python.meets(">=3.10.4") && python.meets(">3.10, <3.11") && python.meets("~=3.9"));
        assert!(!python.meets(">=3.11") && !python.meets("!=3.10.*"));
    }

    #[test]
    fn a_series_of_pytorch_includes_only_its_own_releases() {
        let series: TorchVersion = "2.1".parse().unwrap();
        assert!(series.includes("2.1.2+rocm6.0") && !series.includes("2.10.0"));
        assert_eq!(series.pattern(), "2.1.*");
        assert_eq!("2.10.1".parse::<TorchVersion>().unwrap().pattern(), "2.10.1");
    }

    #[test]
    fn a_full_or_nightly_pytorch_is_exact() {
        let read = |text: &str| text.parse::<TorchVersion>();
        let nightly = read("2.15.0.DEV20261230").unwrap();
        assert_eq!(nightly.pattern(), "2.15.0.dev20261230");
        assert!(nightly.includes("2.15.0.dev20261230+rocm10.0") && !nightly.includes("2.15.0+rocm10.0"));
        assert!(nightly.series() == read("2.15").unwrap() && read("2.15") != read("2.15.0"));
        assert!(read("2.9.1+rocm6.4").unwrap_err().contains("as 2.9.1;"));
        for wrong in ["2", "2.15.dev1", "2.1.0.0", "1!2.1", "2.13.*", "nightly", ""] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
