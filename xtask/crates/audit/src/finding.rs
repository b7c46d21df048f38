//! What the audit reports, as plain data and as text.

use std::fmt;

use hipwheel_formats::binary::printable;
use hipwheel_plan::matrix::Rule;
use hipwheel_support::text::join;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Error { "error" } else { "warning" })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    /// It is never an error once the finding is waived.
    pub severity: Severity,
    /// This is the wheel's file name.
    pub wheel: String,
    /// This is the member's path, or else the name of the target or the wheel that the finding is about.
    pub library: String,
    /// This is the evidence.
    pub message: String,
    pub fix: String,
    /// This is the waiver's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<KernelSite>,
}

/// One faulty kernel on one GPU.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct KernelSite {
    pub architecture: String,
    /// This is its symbol.
    pub kernel: String,
    /// This is the number of faults in it.
    pub count: usize,
}

impl KernelSite {
    pub(super) fn once(architecture: &str, kernel: &str) -> Self {
        Self { architecture: architecture.to_owned(), kernel: kernel.to_owned(), count: 1 }
    }
}

impl Finding {
    pub(super) fn error(
        rule: Rule,
        library: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            rule,
            severity: Severity::Error,
            wheel: String::new(),
            library: library.to_owned(),
            // A wheel's text must not start a line.
            message: printable(message.into().as_bytes()),
            fix: fix.into(),
            waived: None,
            sites: Vec::new(),
        }
    }

    pub(super) fn warning(
        rule: Rule,
        library: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Warning, ..Self::error(rule, library, message, fix) }
    }

    pub(super) fn at(self, sites: Vec<KernelSite>) -> Self {
        Self { sites, ..self }
    }

    /// Gives `error`, `warning` or `waived`.
    pub fn level(&self) -> String {
        if self.waived.is_some() { "waived".to_owned() } else { self.severity.to_string() }
    }
}

pub fn passes(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity != Severity::Error)
}

/// Gives the first few of a list that may be long.
pub(super) fn some_of(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(SHOWN), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
