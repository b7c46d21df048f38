use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use hipwheel_compile::cache::{Store, bundle, parse_size};
use hipwheel_compile::used_by_last_build;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_support::text::counted;
use hipwheel_support::ui;

use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel cache prune --max-size 1GB\n  \
                        hipwheel cache export shard.tar.gz --last-build\n  hipwheel cache import bundles/")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show where the cache is and what it holds
    Stats,
    /// Remove the least recently used entries until the cache fits
    Prune {
        /// Such as 500MB; 0 empties the cache [default: HIPWHEEL_CACHE_SIZE, else 5GiB]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
    },
    /// Write the cache to a .tar.gz bundle
    Export {
        file: PathBuf,
        /// Only what the last build in this checkout compiled or reused
        #[arg(long)]
        last_build: bool,
    },
    /// Check every entry of the bundles, and add the sound ones to the cache
    Import {
        /// Bundles, or folders that hold .tar.gz bundles at any depth
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
        /// Only warn of what is missing or damaged
        #[arg(long)]
        keep_going: bool,
    },
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let store = Store::from_environment()?;
    match &args.action {
        Action::Stats => {
            let stats = store.stats();
            let (size, limit) = (ByteSize(stats.bytes), ByteSize(stats.limit));
            let text = format!(
                "folder   {}\nunits    {}\nobjects  {}\nsize     {size} of {limit}",
                stats.folder, stats.units, stats.objects
            );
            print(global, &stats, &text)
        }
        Action::Prune { max_size } => {
            let pruned = store.prune(max_size.unwrap_or(store.limit))?;
            let (removed, left) = (ByteSize(pruned.removed_bytes), ByteSize(pruned.bytes));
            print(global, &pruned, &format!("removed {} files, {removed}; {left} left", pruned.removed_files))
        }
        Action::Export { file, last_build } => {
            let used = || used_by_last_build(&MatrixFile::require(global.matrix.as_deref())?.places());
            let counts = bundle::export(&store, file, last_build.then(used).transpose()?.as_ref())?;
            print(global, &counts, &format!("exported {} units to {}", counts.units, file.display()))
        }
        Action::Import { paths, keep_going } => {
            let imported = bundle::import(&store, paths)?;
            imported.faults.iter().for_each(if *keep_going { ui::warn } else { ui::error });
            let text = format!(
                "imported {} units from {}",
                imported.counts.units,
                counted(imported.bundles, "bundle")
            );
            let done = print(global, &imported, &text)?;
            Ok(if imported.faults.is_empty() || *keep_going { done } else { ExitCode::FAILURE })
        }
    }
}

fn print(global: &Global, value: &impl serde::Serialize, text: &str) -> Result<ExitCode> {
    match global.json {
        true => ui::json(value)?,
        false => ui::result(text),
    }
    Ok(ExitCode::SUCCESS)
}
