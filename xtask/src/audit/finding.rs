//! What the audit reports, as plain data and as text.

use std::fmt;

use serde::Serialize;

use crate::binary::printable;
use crate::matrix::Rule;
use crate::support::text::{counted, join};
use crate::support::ui;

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
    /// Never an error once waived.
    pub severity: Severity,
    /// The wheel's file name.
    pub wheel: String,
    /// The member's path; else the name of the target or the wheel that the finding is about.
    pub library: String,
    /// The evidence.
    pub message: String,
    pub fix: String,
    /// The waiver's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Site>,
}

/// Faulty instructions in one kernel.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Site {
    pub architecture: String,
    /// Its symbol.
    pub kernel: String,
    pub count: usize,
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
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, severity, library, message, fix, .. } = self;
        match &self.waived {
            Some(reason) => write!(f, "waived[{rule}] {library}\n  {message}\n  reason: {reason}"),
            None => write!(f, "{severity}[{rule}] {library}\n  {message}\n  fix: {fix}"),
        }
    }
}

pub fn passes(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity != Severity::Error)
}

/// Such as `failed: 1 error, 2 warnings`.
pub fn verdict(findings: &[Finding]) -> String {
    let open = |severity| findings.iter().filter(|it| it.waived.is_none() && it.severity == severity).count();
    let waived = findings.iter().filter(|finding| finding.waived.is_some()).count();
    format!(
        "{}: {}, {}{}",
        if passes(findings) { "passed" } else { "failed" },
        counted(open(Severity::Error), "error"),
        counted(open(Severity::Warning), "warning"),
        if waived > 0 { format!(", {waived} waived") } else { String::new() }
    )
}

/// One wheel's findings and its verdict, on stdout.
pub fn print(wheel: &std::path::Path, findings: &[Finding]) {
    findings.iter().for_each(ui::result);
    ui::result(format_args!("{} {}", crate::support::files::file_name(wheel), verdict(findings)));
}

/// The first few of a list that may be long.
pub(super) fn some_of(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(SHOWN), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
