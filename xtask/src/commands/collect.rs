use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::artifact;
use hipwheel_plan::matrix::{Libraries, MatrixFile};
use hipwheel_plan::plan::Selection;
use hipwheel_support::places::Places;

use crate::cli::{Global, Select};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel collect --from build\n  hipwheel collect --from build --rocm 7.2.4"
)]
pub struct Args {
    /// A build folder; it is searched at any depth
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Where the libraries go [default: output/<OS>/X64 beside the matrix]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let selection = Selection { optional: true, ..args.select.selection() };
    let (places, patterns, targets) =
        if selection.is_explicit() || MatrixFile::find(global.matrix.as_deref())?.is_some() {
            let plan = super::load_plan(global, &selection)?;
            // The default targets did not build these files, so no record may say that they did.
            let targets = if plan.explicit { plan.targets.clone() } else { Vec::new() };
            (plan.places.clone(), plan.project().libraries.clone(), targets)
        } else {
            (Places { root: std::env::current_dir()? }, Libraries::default(), Vec::new())
        };
    let os = selection.os()?;
    let _lock = places.lock()?;
    let folder_for = |os| args.out.clone().unwrap_or_else(|| places.output(os));
    let collected =
        artifact::collect_from(&args.from, &patterns, os, &targets, folder_for, &places.staging())?;
    super::print_paths(global, "libraries", &collected)
}
