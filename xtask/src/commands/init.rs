use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::matrix;
use hipwheel_support::ui;

use crate::cli::Global;
use crate::init;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It never overwrites a file.\n\nExamples:\n  hipwheel init && hipwheel ci --with-deps\n  \
                        hipwheel init kernels --package my_kernels --loader"
)]
pub struct Args {
    #[command(flatten)]
    options: init::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let written =
        init::init(global.matrix.as_deref().unwrap_or(Path::new(matrix::FILE_NAME)), &args.options)?;
    ui::status("Next", "check the matrix, then run `hipwheel ci --with-deps`");
    super::print_paths(global, "files", &written)
}
