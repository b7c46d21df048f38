use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::build;

use crate::cli::{Global, Select};
use crate::pipeline;
use crate::testing::{GpuOption, Gpus};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel ci --with-deps\n  hipwheel ci --gpu gfx942,gfx1100\n  RUNNER_OS=Linux ROCM_VERSION=7.2.4 hipwheel ci"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    build: build::Options,
    #[command(flatten)]
    gpus: GpuOption,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    args.build.compile.start_clock();
    let selection = &args.select.selection();
    let plan = &super::load_plan(global, selection)?;
    let gpus = Gpus::new(plan, &args.gpus)?;
    let call =
        build::Invocation { plan, selection, options: &args.build, builds: true, gpus: &args.gpus.gpu };
    super::test::print(global, &gpus, |report| pipeline::run(&call, &gpus, report))
}
