//! The matrix's `glibc` key.

use std::fmt;
use std::str::FromStr;

/// A glibc that there is a sysroot for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glibc {
    /// The N of `2.N`.
    pub minor: u16,
}

impl FromStr for Glibc {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "2.17" => Ok(Self { minor: 17 }),
            "2.28" => Ok(Self { minor: 28 }),
            other => Err(format!("there is no sysroot for glibc `{other}`; write 2.28 or 2.17")),
        }
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2.{}", self.minor)
    }
}

hipwheel_support::serde_as_text!(Glibc, "a glibc version, 2.28 or 2.17");
