//! The matrix's `audit` key. docs/audit.md describes it.

use std::str::FromStr;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rule;
use super::values::{Pattern, Size, Words};

#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case", expecting = "the keys of `audit`")]
pub struct AuditSettings {
    /// Findings that do not fail the audit, each with its reason.
    pub waive: Vec<Waiver>,
    /// The wheel's budget.
    pub max_wheel_size: Size,
    /// Each library's budget, unpacked. By default there is none.
    pub max_library_size: Option<Size>,
    /// Libraries that the user's machine provides, beyond the GPU runtimes, PyTorch and required packages.
    pub provided: Words<Pattern>,
}

impl AuditSettings {
    /// The waiver of `rule` that covers the file called `name`.
    pub fn waiver(&self, rule: Rule, name: &str) -> Option<&Waiver> {
        self.waive
            .iter()
            .find(|it| it.rule == rule && it.library.as_ref().is_none_or(|pattern| pattern.matches(name)))
    }
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            waive: Vec::new(),
            max_wheel_size: Size(ByteSize::mib(100)),
            max_library_size: None,
            provided: Words::default(),
        }
    }
}

#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a waiver such as {rule: size, library: libx.so, reason: TEXT}")]
pub struct Waiver {
    /// The rule that is waived.
    pub rule: Rule,
    /// Without it, the rule is waived for the whole wheel.
    pub library: Option<Pattern>,
    /// Shown beside each finding that it waives.
    pub reason: Reason,
}

/// As a flag gives it: `RULE[:LIBRARY]=REASON`.
impl FromStr for Waiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scope, reason) = text.split_once('=').unwrap_or((text, ""));
        let (rule, library) = scope.split_once(':').map_or((scope, None), |(rule, rest)| (rule, Some(rest)));
        Ok(Self {
            rule: rule.parse()?,
            library: library.map(|pattern| pattern.trim().parse()).transpose()?,
            reason: reason.parse().map_err(|why| format!("{why}; write RULE[:LIBRARY]=REASON"))?,
        })
    }
}

/// Text that is not blank.
#[derive(Debug, Clone)]
pub struct Reason(String);

impl FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match hipwheel_support::text::join(text.split_whitespace(), " ") {
            blank if ["", "~", "null"].contains(&blank.as_str()) => Err("a waiver needs a reason".to_owned()),
            reason => Ok(Self(reason)),
        }
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

hipwheel_support::serde_as_text!(Reason, "the reason for the waiver");
