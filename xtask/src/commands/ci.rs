use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Global, Select};
use crate::{build, pipeline};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel ci --with-deps\n  RUNNER_OS=Linux ROCM_VERSION=7.2.4 hipwheel ci"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    build: build::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan = super::load_plan(global, &args.select.selection())?;
    super::print_paths(global, "wheels", &pipeline::run(&plan, &args.build)?)
}
