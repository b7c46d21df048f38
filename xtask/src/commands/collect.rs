use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::artifact::{self, record::Record};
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
    let has_matrix = selection.is_explicit() || MatrixFile::find(global.matrix.as_deref())?.is_some();
    let plan = has_matrix.then(|| super::load_plan(global, &selection)).transpose()?;
    let (places, patterns) = match &plan {
        Some(plan) => (plan.places.clone(), plan.project().libraries.clone()),
        None => (Places { root: std::env::current_dir()? }, Libraries::default()),
    };
    // The default targets did not build these files, so no record may say that they did.
    let targets = plan.as_ref().filter(|plan| plan.explicit).map_or(&[][..], |plan| &plan.targets);
    let os = selection.os()?;
    let _lock = places.lock()?;
    // A target's library goes where its own build would put it, since `wheel` looks there.
    let folder_for = |record: &Record| {
        let mut builds = plan.iter().flat_map(|plan| &plan.builds).filter(|it| it.pep517().is_none());
        let own = builds
            .find(|it| Some(&it.target.name) == record.target.as_ref() && it.target.family == record.family);
        let usual = own.map_or_else(|| places.output(record.os), |spec| places.root.join(&spec.output));
        args.out.clone().unwrap_or(usual)
    };
    let collected = artifact::collect_from(&args.from, &patterns, os, targets, folder_for, &places)?;
    super::print_paths(global, "libraries", &collected)
}
