use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_plan::plan;
use hipwheel_plan::plan::Selection;
use hipwheel_support::secrets::redact;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::EngineKind;

use crate::cli::{Global, Select};
use crate::doctor;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 1 if something stops a build of the selected targets. It needs no matrix.\n\n\
                        Examples:\n  hipwheel doctor\n  hipwheel doctor --all --engine podman --json")]
pub struct Args {
    /// The engine that the builds will use [default: the first that works]
    #[arg(long)]
    engine: Option<EngineKind>,
    #[command(flatten)]
    select: Select,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let selection = Selection { optional: true, ..args.select.selection() };
    let file = MatrixFile::find(global.matrix.as_deref()).transpose();
    let report = doctor::examine(file.map(|file| plan::plan(file?, &selection)), args.engine)?;
    let text = if global.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    ui::result(redact(&text, &[]));
    Ok(ExitCode::from(u8::from(!report.is_healthy())))
}
