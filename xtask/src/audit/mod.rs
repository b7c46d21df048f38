//! The release gate, and the other questions that a finished wheel can answer. docs/audit.md describes them.

pub mod diff;
mod finding;
pub mod inventory;
mod rules;
pub mod scope;
pub mod sizes;
mod subject;
pub mod which;

use std::path::Path;

use anyhow::Result;

pub use finding::{Finding, Severity, Site, passes, print, verdict};

use crate::binary::Depth;
pub use crate::matrix::Rule;
use crate::matrix::{AuditSettings, Libraries};
use crate::plan::{Plan, Target};
use crate::rocm::GpuTarget;
use crate::support::{files, interrupt};
use crate::wheel::read::{Wheel, base_name};
use subject::Subject;

/// What a wheel is held to, beyond its own records.
#[derive(Debug, Clone, Default)]
pub struct Expectations {
    pub settings: AuditSettings,
    /// The project's names for its libraries.
    pub patterns: Option<Libraries>,
    /// Those of the wheel's OS must each have a library.
    pub targets: Vec<Target>,
    /// The names of the matrix's targets that are released.
    pub released: Vec<String>,
    /// Every library with device code must serve these.
    pub gpus: Vec<GpuTarget>,
}

impl Expectations {
    /// The matrix's settings and the plan's selected targets.
    pub fn of(plan: &Plan) -> Self {
        Self {
            settings: plan.file.matrix.audit.clone(),
            patterns: Some(plan.project().libraries.clone()),
            targets: plan.targets.clone(),
            released: plan.listed.iter().filter(|it| it.release).map(|it| it.name.clone()).collect(),
            gpus: Vec::new(),
        }
    }
}

/// Holds a wheel to its records and to the plan's selected targets of its platform. [`passes`] judges the result.
pub fn gate(wheel: &Path, plan: &Plan) -> Result<Vec<Finding>> {
    check_file(wheel, |_| Ok(Expectations::of(plan)))
}

/// `expect` sees the wheel first, since its platform and package decide which plan applies.
pub fn check_file(path: &Path, expect: impl FnOnce(&Wheel) -> Result<Expectations>) -> Result<Vec<Finding>> {
    let wheel = match Wheel::read(path, Depth::Full) {
        Ok(wheel) => wheel,
        Err(error) => {
            interrupt::check()?;
            // No waiver applies: nothing at all was checked.
            let name = files::file_name(path);
            let finding =
                Finding::error(Rule::Unreadable, &name, format!("{error:#}"), "build or download it again");
            return Ok(vec![Finding { wheel: name, ..finding }]);
        }
    };
    let expected = expect(&wheel)?;
    let mut findings = rules::check(&Subject::new(&wheel, &expected));
    for finding in &mut findings {
        finding.wheel.clone_from(&wheel.file_name);
        let waiver = expected.settings.waive.iter().find(|waiver| {
            waiver.rule == finding.rule
                && waiver.library.as_ref().is_none_or(|pattern| pattern.matches(base_name(&finding.library)))
        });
        if let Some(waiver) = waiver {
            finding.severity = Severity::Warning;
            finding.waived = Some(waiver.reason.to_string());
        }
    }
    findings.sort_by_key(|finding| (finding.waived.is_some(), finding.severity, finding.rule));
    Ok(findings)
}

/// A member's path below site-packages.
fn installed_path(path: &str) -> &str {
    let moved = [".data/purelib/", ".data/platlib/"].iter().find_map(|mark| path.split_once(mark));
    moved.filter(|(top, _)| !top.contains('/')).map_or(path, |(_, rest)| rest)
}
