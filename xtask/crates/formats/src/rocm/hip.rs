use std::fmt;
use std::str::FromStr;

use super::suffix::Version;

/// HIP major and minor: all of the version that names and selects a library.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HipVersion {
    pub major: u16,
    pub minor: u16,
}

impl HipVersion {
    /// Gives the digits after `rocm` in a file name: major and minor joined as text.
    pub fn tag(self) -> String {
        Version::from(self).tag()
    }
}

/// Reads `7.14`, or what `hipconfig --version` prints (`7.15.26333-0000000`).
impl FromStr for HipVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Version { major, minor } = Version::from_reported(text)
            .ok_or_else(|| format!("`{}` is not a HIP version such as 7.14", text.trim()))?;
        Ok(Self { major, minor })
    }
}

impl fmt::Display for HipVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Version::from(*self).fmt(f)
    }
}

hipwheel_support::serde_as_text!(HipVersion, "a HIP version such as 7.14");
