use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::build;
use hipwheel_build::source::Snapshot;
use hipwheel_support::usage;
use hipwheel_support::{actions, ui};
use hipwheel_toolchain::toolchain;

use crate::cli::{Global, Select};
use crate::pipeline;
use crate::testing;
use crate::testing::{GpuOption, Gpus, Report};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel test\n  hipwheel test dist/*.whl --rocm 7.2\n  hipwheel test --gpu gfx942,gfx1100"
)]
pub struct Args {
    /// The wheels [default: the selected targets' wheels in dist/]
    #[arg(value_name = "WHEEL")]
    wheels: Vec<PathBuf>,
    /// Test a PyTorch extension with the PyTorch that the toolchain has installed
    #[arg(long)]
    no_isolation: bool,
    #[command(flatten)]
    gpus: GpuOption,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    toolchain: toolchain::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let selection = &args.select.selection();
    let plan = super::load_plan(global, selection)?;
    let gpus = Gpus::new(&plan, &args.gpus)?;
    let _lock = plan.places.lock()?;
    if let Some(named) = args.wheels.iter().find(|named| !named.is_file()) {
        return Err(usage!("there is no wheel at {}", named.display()));
    }
    let wheels = if args.wheels.is_empty() { testing::find_wheels(&plan)? } else { args.wheels.clone() };
    let backend = build::BackendOptions { no_isolation: args.no_isolation };
    let options = build::Options { backend, toolchain: args.toolchain.clone(), ..Default::default() };
    let call =
        build::Invocation { plan: &plan, selection, options: &options, builds: false, gpus: &args.gpus.gpu };
    let report = pipeline::test(&call, &Snapshot::take(&plan)?, &gpus, &wheels)?;
    print(global, &wheels, &gpus, &report)
}

/// Where GPUs were asked for, the JSON has their verdicts too.
pub(super) fn print(global: &Global, wheels: &[PathBuf], gpus: &Gpus, report: &Report) -> Result<ExitCode> {
    if !global.json || gpus.list.is_empty() {
        return super::print_paths(global, "wheels", wheels);
    }
    let paths: Vec<String> = wheels.iter().map(|path| path.display().to_string()).collect();
    actions::output("wheels", paths.clone().into());
    ui::json(&serde_json::json!({"wheels": paths, "tests": report.cells()}))?;
    Ok(ExitCode::SUCCESS)
}
