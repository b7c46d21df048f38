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
    let pep517 = build::Pep517Options { no_isolation: args.no_isolation };
    let options = build::Options { pep517, toolchain: args.toolchain.clone(), ..Default::default() };
    let call =
        build::Invocation { plan: &plan, selection, options: &options, builds: false, gpus: &args.gpus.gpu };
    let snapshot = Snapshot::take(&plan)?;
    print(global, &gpus, |report| {
        pipeline::test(&call, &snapshot, &gpus, &wheels, report).map(|()| wheels.clone())
    })
}

/// Prints the wheels that `test` has passed. Where GPUs were asked for, the JSON has their results, even after a
/// failure.
pub(super) fn print(
    global: &Global,
    gpus: &Gpus,
    test: impl FnOnce(&mut Report) -> Result<Vec<PathBuf>>,
) -> Result<ExitCode> {
    let mut report = Report::default();
    let passed = test(&mut report);
    if !global.json || gpus.list.is_empty() || report.wheels.is_empty() {
        return super::print_paths(global, "wheels", &passed?);
    }
    let paths = Vec::from_iter(passed.iter().flatten().map(|path| path.display().to_string()));
    actions::output("wheels", paths.clone().into());
    ui::json(&serde_json::json!({"wheels": paths, "tests": report.cells()}))?;
    passed.map(|_| ExitCode::SUCCESS)
}
