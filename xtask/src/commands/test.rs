use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Global, Select};
use crate::source::Snapshot;
use crate::{testing, toolchain, usage};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel test\n  hipwheel test dist/*.whl --rocm 7.2")]
pub struct Args {
    /// The wheel [default: the one in dist/ for the selected platform]
    wheel: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    toolchain: toolchain::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan = super::load_plan(global, &args.select.selection())?;
    let _lock = plan.places.lock()?;
    let wheel = match &args.wheel {
        Some(named) if !named.is_file() => return Err(usage!("there is no wheel at {}", named.display())),
        Some(named) => named.clone(),
        None => testing::find_wheel(&plan, plan.targets[0].os)?,
    };
    testing::test(&plan, &Snapshot::take(&plan)?, &wheel, &args.toolchain)?;
    super::print_paths(global, "wheels", &[wheel])
}
