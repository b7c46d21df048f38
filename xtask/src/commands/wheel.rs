use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::build;
use hipwheel_build::source::Snapshot;
use hipwheel_build::wheel;
use hipwheel_plan::plan::Selection;
use hipwheel_toolchain::toolchain;

use crate::cli::{Global, Select};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel wheel --all\n  hipwheel wheel --libs artifacts --out wheelhouse"
)]
pub struct Args {
    /// Pack every library under this folder, whichever target built it; can be repeated
    #[arg(long, value_name = "DIR", num_args = 1..)]
    libs: Vec<PathBuf>,
    /// Where the wheels go [default: dist beside the matrix]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    pep517: build::Pep517Options,
    #[command(flatten)]
    toolchain: toolchain::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan =
        super::load_plan(global, &Selection { optional: !args.libs.is_empty(), ..args.select.selection() })?;
    let _lock = plan.places.lock()?;
    let options = build::Options {
        pep517: args.pep517.clone(),
        toolchain: args.toolchain.clone(),
        ..Default::default()
    };
    let wheels = wheel::package(&plan, &Snapshot::take(&plan)?, &args.libs, &options)?;
    let folder = args.out.clone().unwrap_or_else(|| plan.places.dist());
    let delivered =
        wheels.iter().map(|made| wheel::deliver(&plan, made, &folder)).collect::<Result<Vec<_>>>()?;
    super::print_paths(global, "wheels", &delivered)
}
