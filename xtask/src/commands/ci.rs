use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cli::{Global, Select};
use crate::plan::Plan;
use crate::source::Snapshot;
use crate::support::{files, ui};
use crate::{audit, build, github, testing, wheel};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel ci --with-deps\n  RUNNER_OS=Linux ROCM_VERSION=7.2.4 hipwheel ci"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    build: build::Options,
    #[command(flatten)]
    wheel: wheel::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan = super::load_plan(global, &args.select.selection())?;
    let _lock = plan.places.lock()?;
    let (snapshot, toolchain) = (Snapshot::take(&plan)?, &args.build.toolchain);
    github::summary::built(&plan, &build::build(&plan, &snapshot, &args.build, None)?);
    let mut delivered = Vec::new();
    for candidate in wheel::package(&plan, &snapshot, &[], &args.wheel, toolchain)? {
        // Only a wheel that has passed reaches dist/.
        let passed =
            gate(&candidate, &plan).and_then(|()| testing::test(&plan, &snapshot, &candidate, toolchain));
        passed.with_context(|| format!("{} is held back", candidate.display()))?;
        delivered.push(wheel::deliver(&candidate, &plan.places.dist())?);
    }
    super::print_paths(global, "wheels", &delivered)
}

fn gate(wheel: &Path, plan: &Plan) -> Result<()> {
    let findings = audit::gate(wheel, plan)?;
    findings.iter().for_each(ui::note);
    ui::status("Audited", format_args!("{}: {}", files::file_name(wheel), audit::verdict(&findings)));
    github::annotate::findings(&findings);
    github::summary::audited(wheel, &findings);
    ensure!(audit::passes(&findings), "the audit found a fault");
    Ok(())
}
