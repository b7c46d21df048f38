//! The release gate, and the other questions that a finished wheel can answer. docs/audit.md describes them.

pub mod diff;
mod finding;
mod grid;
pub mod inventory;
pub mod kernels;
mod links;
mod report;
mod rules;
pub mod scope;
pub mod sizes;
mod subject;
mod units;
mod wanted;
pub mod wheel;
pub mod which;

use std::path::Path;

use anyhow::Result;

pub use finding::{Finding, KernelSite, Severity, passes};
pub use grid::Grid;
pub use report::{Cause, Report, causes};

use crate::wheel::Wheel;
use hipwheel_build::artifact::identify::series_of;
use hipwheel_build::artifact::record::Record;
use hipwheel_formats::binary::Depth;
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::rocm::GpuTarget;
pub use hipwheel_plan::matrix::Rule;
use hipwheel_plan::matrix::{AuditSettings, Libraries};
use hipwheel_plan::plan::{BuildSpec, Plan, Variant, WheelPlan};
use hipwheel_support::{files, interrupt};
use subject::Subject;

/// What a wheel is held to, beyond its own records.
#[derive(Debug, Clone, Default)]
pub struct Expectations {
    pub settings: AuditSettings,
    /// These are the project's names for its libraries.
    pub patterns: Option<Libraries>,
    /// Those of the wheel's OS must each have a library.
    pub builds: Vec<BuildSpec>,
    /// These are the names of the matrix's targets that are released.
    pub released: Vec<String>,
    /// Every library with device code must serve these.
    pub gpus: Vec<GpuTarget>,
    /// The matrix sets `wheel.python-tag` for this wheel.
    pub python_tag_is_requested: bool,
    /// The call has `--all`.
    pub is_release: bool,
    /// The matrix uploads nothing to PyPI.
    pub is_for_another_index: bool,
}

impl Expectations {
    /// Gives the matrix's settings, and those of the plan's selected targets that belong in `wheel`.
    pub fn for_wheel(plan: &Plan, wheel: &Wheel) -> Self {
        let is_another_targets = || {
            planned_as(&plan.released_wheels, wheel)
                .iter()
                .any(|it| it.owner().is_some() || it.family().is_some())
        };
        let planned = planned_as(&plan.wheels, wheel).first().copied();
        let targets = match planned {
            Some(planned) => planned.targets.clone(),
            None if is_another_targets() => Vec::new(),
            None => plan.targets.clone(),
        };
        let workflow = &plan.file.matrix.workflow;
        Self {
            is_release: plan.all,
            is_for_another_index: !workflow.publish || !workflow.index_is_public(),
            python_tag_is_requested: planned
                .map_or(&plan.project().wheel, |it| &it.settings)
                .python_tag
                .is_some(),
            settings: plan.file.matrix.audit.clone(),
            patterns: Some(plan.project().libraries.clone()),
            builds: targets.iter().map(|target| plan.build_of(target, &Variant::default())).collect(),
            released: plan.listed.iter().filter(|it| it.release).map(|it| it.name.clone()).collect(),
            gpus: Vec::new(),
        }
    }
}

/// Gives those of `plans` that `wheel` was made for, whatever their Python.
fn planned_as<'a>(plans: &'a [WheelPlan], wheel: &Wheel) -> Vec<&'a WheelPlan> {
    let records: Vec<Record> = subject::records_of(wheel).into_values().flatten().collect();
    series_of(plans, Some(wheel.os()), &records)
}

/// Holds a wheel to its records and to the plan's selected targets of its platform.
pub fn gate(wheel: &Path, plan: &Plan) -> Result<Report> {
    check_file(wheel, |wheel| Ok(Expectations::for_wheel(plan, wheel)))
}

/// `expect` sees the wheel first, since its platform and package decide which plan applies.
pub fn check_file(path: &Path, expect: impl FnOnce(&Wheel) -> Result<Expectations>) -> Result<Report> {
    let wheel = match Wheel::read(path, Depth::Full) {
        Ok(wheel) => wheel,
        Err(error) => {
            interrupt::check()?;
            // No waiver applies: nothing at all was checked.
            let name = files::file_name(path);
            let finding =
                Finding::error(Rule::Unreadable, &name, format!("{error:#}"), "build or download it again");
            let findings = vec![Finding { wheel: name.clone(), ..finding }];
            return Ok(Report { wheel: name, findings, grid: Grid::default() });
        }
    };
    let expected = expect(&wheel)?;
    let subject = Subject::new(&wheel, &expected);
    let mut findings = rules::check(&subject);
    for finding in &mut findings {
        finding.wheel.clone_from(&wheel.file_name);
        if let Some(waiver) = expected.settings.waiver(finding.rule, base_name(&finding.library)) {
            finding.severity = Severity::Warning;
            finding.waived = Some(waiver.reason.to_string());
        }
    }
    findings.sort_by_key(|finding| (finding.waived.is_some(), finding.severity, finding.rule));
    Ok(Report { wheel: wheel.file_name.clone(), findings, grid: report::grid(&subject) })
}
