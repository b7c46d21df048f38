//! The names of the audit's rules, which a waiver uses.

use std::fmt;
use std::str::FromStr;

use hipwheel_support::text::{did_you_mean, join};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Unreadable,
    NoDeviceCode,
    MissingArchitecture,
    MissingLibrary,
    MissingKernel,
    StubKernel,
    CodeObjectVersion,
    SuffixMismatch,
    DppFloatTruncation,
    Unoptimised,
    Unloadable,
    Unlinked,
    PlatformTag,
    PythonTag,
    Abi3,
    TorchAbi,
    BundledRuntime,
    SecondRuntime,
    DuplicateLibrary,
    Runpath,
    NativeCpu,
    Record,
    Metadata,
    Size,
}

const NAMES: &[(Rule, &str)] = &[
    (Rule::Unreadable, "unreadable"),
    (Rule::NoDeviceCode, "no-device-code"),
    (Rule::MissingArchitecture, "missing-architecture"),
    (Rule::MissingLibrary, "missing-library"),
    (Rule::MissingKernel, "missing-kernel"),
    (Rule::StubKernel, "stub-kernel"),
    (Rule::CodeObjectVersion, "code-object-version"),
    (Rule::SuffixMismatch, "suffix-mismatch"),
    (Rule::DppFloatTruncation, "dpp-float-truncation"),
    (Rule::Unoptimised, "unoptimised"),
    (Rule::Unloadable, "unloadable"),
    (Rule::Unlinked, "unlinked"),
    (Rule::PlatformTag, "platform-tag"),
    (Rule::PythonTag, "python-tag"),
    (Rule::Abi3, "abi3"),
    (Rule::TorchAbi, "torch-abi"),
    (Rule::BundledRuntime, "bundled-runtime"),
    (Rule::SecondRuntime, "second-runtime"),
    (Rule::DuplicateLibrary, "duplicate-library"),
    (Rule::Runpath, "runpath"),
    (Rule::NativeCpu, "native-cpu"),
    (Rule::Record, "record"),
    (Rule::Metadata, "metadata"),
    (Rule::Size, "size"),
];

impl Rule {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(rule, _)| *rule)
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.trim().to_lowercase().replace('_', "-");
        NAMES.iter().find(|(_, name)| *name == typed).map(|(rule, _)| *rule).ok_or_else(|| {
            let names = NAMES.iter().map(|(_, name)| *name);
            format!(
                "`{text}` is not one of the rules ({}){}",
                join(names.clone(), ", "),
                did_you_mean(&typed, names)
            )
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|(rule, _)| rule == self).expect("every rule is named").1)
    }
}

hipwheel_support::serde_as_text!(Rule, "an audit rule such as runpath");
