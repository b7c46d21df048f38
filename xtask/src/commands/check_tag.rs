use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::plan::Selection;

use crate::cli::Global;
use crate::github::tag;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel check-tag v1.2.0 dist/*.whl\n  hipwheel check-tag v1.2.0 --source"
)]
pub struct Args {
    /// Such as v1.2.0 or nibble-1.2.0rc1
    tag: String,
    /// The wheels, and the sdist if there is one
    #[arg(required_unless_present = "source", value_name = "WHEEL", value_parser = super::existing_file)]
    wheels: Vec<PathBuf>,
    /// Check the version that pyproject.toml states, if it states one
    #[arg(long)]
    source: bool,
    /// Also refuse a local version such as 1.0+rocm7.2, as PyPI does
    #[arg(long)]
    no_local: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    if args.source {
        let plan = super::load_plan(
            global,
            &Selection { optional: true, no_dev_version: true, ..Selection::default() },
        )?;
        tag::check_source(&args.tag, &plan)?;
    }
    for wheel in &args.wheels {
        tag::check(&args.tag, wheel, args.no_local)?;
    }
    super::print_paths(global, "wheels", &args.wheels)
}
