use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::matrix;
use hipwheel_support::ui;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel schema > matrix.schema.json")]
pub struct Args {}

pub fn run(_: &Args) -> Result<ExitCode> {
    ui::json(&matrix::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
