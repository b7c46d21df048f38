//! The release gate's order: build, package, audit, test, deliver.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hipwheel_audit as audit;
use hipwheel_build::build;
use hipwheel_build::build::Invocation;
use hipwheel_build::source::Snapshot;
use hipwheel_build::wheel;
use hipwheel_plan::plan::Plan;
use hipwheel_support::{files, ui};

use crate::github;
use crate::testing::{Gpus, Report, Tester};

/// Gives the delivered wheels. `dist/` changes only once every wheel has passed.
pub fn run(call: &Invocation, gpus: &Gpus, report: &mut Report) -> Result<Vec<PathBuf>> {
    let Invocation { plan, options, .. } = *call;
    gpus.check_plan(plan)?;
    build::check_call(plan, options, None)?;
    let _lock = plan.places.lock()?;
    let snapshot = Snapshot::take(plan)?;
    github::summary::built(&build::build(plan, &snapshot, options, None)?);
    let candidates = wheel::package(plan, &snapshot, &[], options)?;
    for wheel in &candidates {
        gate(wheel, plan).with_context(|| call.of_audit(wheel))?;
    }
    test(call, &snapshot, gpus, &candidates, report)?;
    let delivered = candidates.iter().map(|candidate| wheel::deliver(plan, candidate, &plan.places.dist()));
    delivered.collect()
}

/// `report` is filled, and the summary gets its grid, whether the tests pass or not.
pub fn test(
    call: &Invocation,
    snapshot: &Snapshot,
    gpus: &Gpus,
    wheels: &[PathBuf],
    report: &mut Report,
) -> Result<()> {
    let tester = Tester { plan: call.plan, snapshot, options: call.options, gpus, invocation: call };
    let tested = tester.test(wheels, report);
    github::summary::tested(report);
    if !gpus.list.is_empty() {
        report.to_string().lines().for_each(ui::note);
    }
    tested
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
