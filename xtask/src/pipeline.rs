//! The release gate's order: build, package, audit, test, deliver.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::plan::Plan;
use crate::source::Snapshot;
use crate::support::{files, ui};
use crate::{audit, build, github, testing, wheel};

/// Gives the delivered wheels. `dist/` changes only once every wheel has passed.
pub fn run(plan: &Plan, options: &build::Options) -> Result<Vec<PathBuf>> {
    let _lock = plan.places.lock()?;
    let snapshot = Snapshot::take(plan)?;
    github::summary::built(&build::build(plan, &snapshot, options, None)?);
    let candidates = wheel::package(plan, &snapshot, &[], options)?;
    let held_back = |wheel: &Path| format!("{} is held back", wheel.display());
    for wheel in &candidates {
        gate(wheel, plan).with_context(|| held_back(wheel))?;
    }
    for wheel in &candidates {
        testing::test(plan, &snapshot, wheel, options).with_context(|| held_back(wheel))?;
    }
    candidates.iter().map(|candidate| wheel::deliver(plan, candidate, &plan.places.dist())).collect()
}

fn gate(wheel: &Path, plan: &Plan) -> Result<()> {
    let report = audit::gate(wheel, plan)?;
    ui::status("Audited", format_args!("{}: {}", files::file_name(wheel), report.verdict()));
    if !report.findings.is_empty() {
        ui::note(format_args!("\n{}\n", report.details()));
    }
    github::annotate::findings(&report.findings);
    github::summary::audited(wheel, &report);
    ensure!(report.passes(), "the audit found a fault");
    Ok(())
}
