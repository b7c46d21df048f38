use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Global, Select};
use crate::source::Snapshot;
use crate::{build, testing, toolchain, usage};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel test\n  hipwheel test dist/*.whl --rocm 7.2")]
pub struct Args {
    /// The wheels [default: the selected targets' wheels in dist/]
    #[arg(value_name = "WHEEL")]
    wheels: Vec<PathBuf>,
    /// Test a PyTorch extension with the PyTorch that the toolchain has installed
    #[arg(long)]
    no_isolation: bool,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    toolchain: toolchain::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan = super::load_plan(global, &args.select.selection())?;
    let _lock = plan.places.lock()?;
    if let Some(named) = args.wheels.iter().find(|named| !named.is_file()) {
        return Err(usage!("there is no wheel at {}", named.display()));
    }
    let wheels = if args.wheels.is_empty() { testing::find_wheels(&plan)? } else { args.wheels.clone() };
    let backend = build::BackendOptions { no_isolation: args.no_isolation };
    let options = build::Options { backend, toolchain: args.toolchain.clone(), ..Default::default() };
    let snapshot = Snapshot::take(&plan)?;
    wheels.iter().try_for_each(|wheel| testing::test(&plan, &snapshot, wheel, &options))?;
    super::print_paths(global, "wheels", &wheels)
}
