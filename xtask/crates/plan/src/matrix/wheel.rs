//! The keys that say who compiles and which wheels are made. docs/matrix.md describes them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use hipwheel_formats::python::PlatformTag;
use hipwheel_formats::python::tags::PythonTag;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{List, Name, Pattern, Subfolder, Variables, Words};

/// An enum that is typed as one of a few words, in any letter case.
macro_rules! words {
    ($type:ident, $expected:literal, $($variant:ident => $word:literal),+) => {
        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let plain = text.replace([' ', '-', '_'], "");
                let known = Self::ALL.iter().find(|it| it.to_string().eq_ignore_ascii_case(&plain));
                known.copied().ok_or_else(|| format!("`{text}` is not {}", $expected))
            }
        }

        hipwheel_support::serde_as_text!($type, $expected);
    };
}

/// Who compiles.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Driver {
    #[default]
    CMake,
    Pep517,
}

words!(Driver, "`cmake` or `pep517`", CMake => "cmake", Pep517 => "pep517");

/// What gets a wheel of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Per {
    Platform,
    Target,
}

words!(Per, "`platform` or `target`", Platform => "platform", Target => "target");

/// How many versions of PyTorch one wheel serves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TorchAbi {
    #[default]
    Unstable,
    Stable,
}

words!(TorchAbi, "`stable` or `unstable`", Unstable => "unstable", Stable => "stable");

/// Where the workflow publishes a pip index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexHost {
    Pages,
}

words!(IndexHost, "`pages`", Pages => "pages");

/// The patterns of GPUs, by the family's name.
pub type Families = BTreeMap<String, Words<Pattern>>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case", expecting = "the keys of `wheel`")]
pub struct WheelSettings {
    /// The folder with pyproject.toml, relative to `project.source`, where it is not that folder itself.
    pub source: Subfolder,
    /// The target in whose toolchain the base wheel is made, instead of on the host.
    pub toolchain: Option<Name>,
    /// Variables set for the project's wheel backend.
    pub env: Variables,
    /// PEP 517 settings for the project's wheel backend.
    pub config_settings: Variables,
    /// The Linux platform tag, where it is not to be worked out from the libraries.
    pub platform: Option<PlatformTag>,
    /// A wider Python tag than the backend's, such as `py3` or `cp310-abi3`. The audit checks that it is true.
    pub python_tag: Option<PythonTag>,
    /// Whether a platform's targets share one wheel, or each has its own.
    pub per: Option<Per>,
    /// A template for the distribution's name, such as "{name}-rocm{hip}".
    pub name: Option<String>,
    /// A template for the version, such as "{version}.dev{date}". A tag's run leaves out a development version.
    pub version: Option<String>,
    /// A template for a local version, such as "rocm{hip}".
    pub local: Option<String>,
    /// Requirements that are added to the wheel's own, such as "torch=={torch}.*".
    pub requires: Option<List>,
    /// One wheel for each of these groups of GPUs, such as `{cdna: ["gfx9*"], rdna: ["gfx1*"]}`.
    pub families: Option<Families>,
    /// Take symbols and debug data out of Linux libraries, and keep them in output/debug/.
    pub strip: Option<bool>,
}

impl WheelSettings {
    /// Gives each template for the wheel's name and metadata, with its key.
    pub fn templates(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let single = [("name", &self.name), ("version", &self.version), ("local", &self.local)];
        let requires = self.requires.iter().flat_map(|list| list.iter()).map(|text| ("requires", text));
        single.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?))).chain(requires)
    }

    pub fn has_dev_version(&self) -> bool {
        let public = self.version.as_ref().and_then(|template| template.split('+').next());
        public.is_some_and(|template| template.to_lowercase().contains("dev"))
    }

    /// These settings, with a target's own on top.
    pub fn with(&self, own: &Self) -> Self {
        let merged =
            |base: &Variables, own: &Variables| base.clone().into_iter().chain(own.clone()).collect();
        Self {
            source: self.source.clone(),
            toolchain: own.toolchain.clone().or(self.toolchain.clone()),
            env: merged(&self.env, &own.env),
            config_settings: merged(&self.config_settings, &own.config_settings),
            platform: own.platform.or(self.platform),
            python_tag: own.python_tag.clone().or(self.python_tag.clone()),
            families: own.families.clone().or(self.families.clone()),
            strip: own.strip.or(self.strip),
            per: own.per.or(self.per),
            name: own.name.clone().or(self.name.clone()),
            version: own.version.clone().or(self.version.clone()),
            local: own.local.clone().or(self.local.clone()),
            requires: own.requires.clone().or(self.requires.clone()),
        }
    }
}
