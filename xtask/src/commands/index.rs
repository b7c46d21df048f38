use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_support::ui;

use crate::cli::Global;
use crate::index;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel index dist/*.whl --out site\n  \
                        hipwheel index dist/*.whl --out site --base-url https://example.org/files --keep 14")]
pub struct Args {
    /// The wheels to add
    #[arg(required_unless_present = "forget", value_name = "WHEEL", value_parser = super::existing_file)]
    wheels: Vec<PathBuf>,
    #[command(flatten)]
    options: index::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let changes = index::update(&args.wheels, &args.options)?;
    if global.json {
        return ui::json(&changes).map(|()| ExitCode::SUCCESS);
    }
    for (verb, paths) in
        [("added", changes.added), ("unchanged", changes.unchanged), ("removed", changes.removed)]
    {
        paths.iter().for_each(|path| ui::result(format_args!("{verb} {path}")));
    }
    Ok(ExitCode::SUCCESS)
}
