//! `preset`: built-in rules that follow the file's own.

use std::fmt;
use std::str::FromStr;

use hipwheel_formats::rocm::RocmRelease;

use super::Matrix;
use super::releases::{RELEASES, TEXT};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preset {
    Amd,
}

impl Preset {
    pub(super) fn add_to(self, matrix: &mut Matrix) {
        matrix.minimum_rocm.get_or_insert(RELEASES.minimum_rocm);
        matrix.architectures.extend_from_slice(&RELEASES.architectures);
        matrix.toolchains.extend_from_slice(&RELEASES.toolchains);
    }

    /// Gives the keys that it stands for, as they could be pasted into a matrix.
    pub fn expansion(self) -> impl Iterator<Item = &'static str> {
        let rules = TEXT.lines().skip_while(|line| !line.starts_with("minimum-rocm:"));
        rules.filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'))
    }

    /// Warns of a release that came after it was written.
    pub fn warning(self, release: RocmRelease) -> Option<String> {
        let newest = RELEASES.known.iter().map(|it| it.rocm.series()).max()?;
        (release.series() > newest).then(|| {
            format!(
                "preset {self} knows ROCm up to {newest}, so a later hipwheel may plan {release} differently"
            )
        })
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_amd = text.trim().eq_ignore_ascii_case("amd");
        is_amd.then_some(Self::Amd).ok_or_else(|| format!("`{text}` is not a preset; the only one is `amd`"))
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("amd")
    }
}

hipwheel_support::serde_as_text!(Preset, "the name of a preset: `amd`");
