use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_audit::diff::Diff;
use hipwheel_support::ui;

use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 1 when a library or a GPU was lost.\n\nExamples:\n  hipwheel diff released/*.whl dist/*.whl\n  \
                  hipwheel diff released/*.whl dist/*.whl --fail-on-kernels"
)]
pub struct Args {
    /// The earlier wheel
    #[arg(value_parser = super::existing_file)]
    old: PathBuf,
    /// The later wheel
    #[arg(value_parser = super::existing_file)]
    new: PathBuf,
    /// Also exit 1 when a kernel vanished, or its scratch, spills or hostcall use got worse
    #[arg(long)]
    fail_on_kernels: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let diff = Diff::between(&args.old, &args.new, args.fail_on_kernels)?;
    if global.json {
        ui::json(&diff)?;
    } else {
        ui::result(&diff);
    }
    Ok(ExitCode::from(u8::from(diff.lost || (args.fail_on_kernels && diff.kernels_regressed))))
}
