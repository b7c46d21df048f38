//! An entry of `project.downloads`: an archive that is unpacked into the copy of the source.

use std::fmt;
use std::str::FromStr;

use hipwheel_support::serde_as_text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Subfolder;

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a download such as {url: URL, sha256: HASH, into: third_party/x}")]
pub struct Download {
    /// A zip file, or a tar file that is plain or compressed with gzip, xz, bzip2 or zstd.
    pub url: String,
    /// The archive's hash.
    pub sha256: Sha256,
    /// The folder of the source that gets its files, without the archive's single top folder if it has one.
    pub into: Subfolder,
}

/// 64 hex digits, in lower case.
#[derive(Debug, Clone, PartialEq)]
pub struct Sha256(String);

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let digits = text.strip_prefix("sha256:").or(text.strip_prefix("sha256=")).unwrap_or(&text);
        match hex::decode(digits) {
            Ok(bytes) if bytes.len() == 32 => Ok(Self(digits.to_owned())),
            _ => Err("a SHA-256 hash has 64 hex digits"),
        }
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Sha256, "a SHA-256 hash");
