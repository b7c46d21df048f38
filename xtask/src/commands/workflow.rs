use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_support::ui;

use crate::cli::Global;
use crate::github::workflow;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel workflow\n  hipwheel workflow --check")]
pub struct Args {
    /// Write nothing, and exit 1 if the file is missing or no longer matches the matrix
    #[arg(long)]
    check: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let generated = workflow::generate(MatrixFile::require(global.matrix.as_deref())?)?;
    let changed = if args.check { generated.check().map(|()| false) } else { generated.write() }?;
    ui::status(if changed { "Wrote" } else { "Checked" }, "the workflow");
    let path = generated.path.display().to_string();
    match global.json {
        true => ui::json(&serde_json::json!({"workflow": path, "changed": changed}))?,
        false => ui::result(path),
    }
    Ok(ExitCode::SUCCESS)
}
