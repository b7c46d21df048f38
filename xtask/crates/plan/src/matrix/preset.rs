//! `preset`: built-in rules that follow the file's own.

use std::fmt;
use std::str::FromStr;

use hipwheel_formats::rocm::RocmRelease;
use serde::Deserialize;

use super::{ArchitectureRule, Matrix, ToolchainRule};

const AMD: &str = include_str!("../../assets/preset-amd.yaml");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preset {
    Amd,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Rules {
    newest: RocmRelease,
    minimum_rocm: RocmRelease,
    architectures: Vec<ArchitectureRule>,
    toolchains: Vec<ToolchainRule>,
}

impl Preset {
    fn rules(self) -> Rules {
        serde_yaml::from_str(AMD).expect("the preset is valid")
    }

    pub(super) fn add_to(self, matrix: &mut Matrix) {
        let rules = self.rules();
        matrix.minimum_rocm.get_or_insert(rules.minimum_rocm);
        matrix.architectures.extend(rules.architectures);
        matrix.toolchains.extend(rules.toolchains);
    }

    /// The keys that it stands for, as they could be pasted into a matrix.
    pub fn expansion(self) -> impl Iterator<Item = &'static str> {
        let is_rule = |line: &&str| !line.is_empty() && !line.trim_start().starts_with('#');
        AMD.lines().filter(is_rule).filter(|line| !line.starts_with("newest:"))
    }

    /// A warning for a release that came after it was written.
    pub fn doubt(self, release: RocmRelease) -> Option<String> {
        let newest = self.rules().newest;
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
