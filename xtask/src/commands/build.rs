use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::build::{self, Options};
use hipwheel_build::source::Snapshot;
use hipwheel_compile::Shard;
use hipwheel_support::{actions, ui};

use crate::cli::{Global, Select};
use crate::github::summary;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel build --rocm 7.2 --arch gfx1100\n  hipwheel build --all --engine podman"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    options: Options,
    /// Divide the compiles into N parts, and only compile part K into the cache, for `cache export`
    #[arg(long, value_name = "K/N", conflicts_with = "plain", help_heading = "Building")]
    shard: Option<Shard>,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    args.options.compile.start_clock();
    let plan = super::load_plan(global, &args.select.selection())?;
    build::check_call(&plan, &args.options, args.shard)?;
    let _lock = plan.places.lock()?;
    let built = build::build(&plan, &Snapshot::take(&plan)?, &args.options, args.shard)?;
    let paths: Vec<String> =
        built.iter().flat_map(|it| &it.paths).map(|path| path.display().to_string()).collect();
    summary::built(&built);
    actions::output("libraries", paths.clone().into());
    match global.json {
        true => ui::json(&serde_json::json!({"targets": built}))?,
        false => paths.iter().for_each(ui::result),
    }
    Ok(ExitCode::SUCCESS)
}
