//! What the `audit` command holds each wheel to.

use anyhow::Result;
use hipwheel_formats::python::archive::top_level_name;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::{MatrixFile, Pattern, Size, Waiver, Words};
use hipwheel_plan::plan::{self, Given, Selection, WheelPlan};
use hipwheel_support::ui;
use hipwheel_support::usage;

use super::{Expectations, Finding, Rule, planned_as};
use crate::wheel::Wheel;

/// Flags that add to the matrix's `audit` key, or beat it.
pub struct Overrides {
    pub waive: Vec<Waiver>,
    pub provided: Vec<Pattern>,
    pub max_wheel_size: Option<Size>,
    pub max_library_size: Option<Size>,
}

pub struct Scope {
    matrix: Option<MatrixFile>,
    selection: Selection,
    overrides: Overrides,
    /// `--arch` with no target to apply it to.
    gpus: Vec<GpuTarget>,
    planned: Vec<WheelPlan>,
    /// The ids of those that a wheel has stood for.
    audited: Vec<String>,
}

impl Scope {
    pub fn new(matrix: Option<MatrixFile>, selection: Selection, overrides: Overrides) -> Result<Self> {
        selection.os()?;
        let mut gpus = Vec::new();
        if let Some(list) =
            selection.architectures.as_ref().filter(|_| matrix.is_none() || !selection.is_explicit())
        {
            gpus = list.text.parse::<Words<GpuTarget>>().map_err(|why| usage!("{}: {why}", list.origin))?.0;
            if gpus.is_empty() {
                return Err(usage!("{}: the list is empty", list.origin));
            }
        }
        Ok(Self { matrix, selection, overrides, gpus, planned: Vec::new(), audited: Vec::new() })
    }

    pub fn expectations_for(&mut self, wheel: &Wheel) -> Result<Expectations> {
        let mut expected = self.by_matrix(wheel)?.unwrap_or_default();
        expected.gpus.clone_from(&self.gpus);
        let (settings, overrides) = (&mut expected.settings, &self.overrides);
        settings.waive.extend_from_slice(&overrides.waive);
        settings.provided.0.extend_from_slice(&overrides.provided);
        settings.max_wheel_size = overrides.max_wheel_size.unwrap_or(settings.max_wheel_size);
        settings.max_library_size = overrides.max_library_size.or(settings.max_library_size);
        Ok(expected)
    }

    fn by_matrix(&mut self, wheel: &Wheel) -> Result<Option<Expectations>> {
        let Some(matrix) = &self.matrix else { return Ok(None) };
        let package = &matrix.matrix.project.package;
        let top = package.split(['.', '/']).next();
        if !wheel.members.iter().any(|member| top_level_name(&member.path) == top) {
            let tell = if self.selection.is_explicit() { ui::warn } else { ui::note };
            tell(format!(
                "the matrix is not applied: {} does not hold its package, {package}",
                wheel.file_name
            ));
            return Ok(None);
        }
        let mut selection = Selection { optional: true, ..self.selection.clone() };
        // One job audits the wheels of every OS, so the runner's own says nothing.
        if selection.names.is_empty() && selection.os.as_ref().is_none_or(|os| os.origin != "--os") {
            selection.os = Some(Given { text: wheel.os().to_string(), origin: "the wheel's tag" });
        }
        let mut plan = plan::plan(matrix.clone(), &selection)?;
        if plan.explicit {
            plan.warnings.iter().for_each(ui::warn);
        } else {
            plan.select(Vec::new());
        }
        for planned in &plan.wheels {
            if !self.planned.iter().any(|known| known.id == planned.id) {
                self.planned.push(planned.clone());
            }
        }
        let expected = Expectations::for_wheel(&plan, wheel);
        // One that has no records of ours is taken for the wheel of the targets that it is held to.
        let own = Some(planned_as(&plan.wheels, wheel)).filter(|own| !own.is_empty());
        let stands_in = |it: &&WheelPlan| it.os == wheel.os() && !expected.builds.is_empty();
        let own = own.unwrap_or_else(|| plan.wheels.iter().filter(stands_in).collect());
        let served = own.into_iter().filter(|it| wheel.name().is_none_or(|name| it.is_served_by(&name)));
        self.audited.extend(served.map(|it| it.id.clone()));
        Ok(Some(expected))
    }

    /// Gives what the selection plans and nothing has checked, since none of the wheels is for it.
    pub fn targets_without_a_wheel(&self) -> Vec<Finding> {
        let finding = |name: &str, message: String| {
            Finding::error(
                Rule::MissingLibrary,
                name,
                message,
                "give that wheel too, or select other targets",
            )
        };
        let mut findings = Vec::new();
        for wheel in self.planned.iter().filter(|wheel| !self.audited.contains(&wheel.id)) {
            if wheel.owner().is_some() || wheel.family().is_some() || wheel.variant.python.is_some() {
                findings.push(finding(
                    &wheel.id,
                    format!("the wheel {} is planned, and is not among those given", wheel.id),
                ));
                continue;
            }
            for name in wheel.targets.iter().map(|target| &target.name) {
                findings.push(finding(
                    name,
                    format!("the target {name} is selected, and none of the wheels is for {}", wheel.os),
                ));
            }
        }
        findings
    }
}
