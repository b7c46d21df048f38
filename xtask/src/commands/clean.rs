use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_support::ui;

use crate::clean::{self, Item};
use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "With nothing named, it only lists. It leaves output/, dist/, pulled images and the compile \
                        cache alone.\n\nExamples:\n  hipwheel clean\n  hipwheel clean builds downloads\n  \
                        hipwheel clean --all --dry-run"
)]
pub struct Args {
    /// What to remove: builds, roots, images, downloads, or one name from the list
    #[arg(value_name = "WHAT")]
    words: Vec<String>,
    /// Remove everything that is listed
    #[arg(long, conflicts_with = "words")]
    all: bool,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let checkout = MatrixFile::find(global.matrix.as_deref())?.map(|file| file.places());
    let items = clean::find(checkout.as_ref(), &args.words)?;
    let removing = !args.dry_run && (args.all || !args.words.is_empty());
    if removing {
        items.iter().try_for_each(Item::remove)?;
    }
    let bytes: u64 = items.iter().map(|item| item.bytes).sum();
    if global.json {
        ui::json(&serde_json::json!({"removed": removing, "bytes": bytes, "items": items}))?;
    } else if removing {
        ui::result(format_args!("removed {}", ByteSize(bytes)));
    } else {
        let width = items.iter().map(|item| item.name.len()).max().unwrap_or(0);
        for Item { kind, name, location, bytes, .. } in &items {
            ui::result(format_args!(
                "{kind:9}  {name:width$}  {:>10}  {location}",
                ByteSize(*bytes).to_string()
            ));
        }
        ui::note(format_args!("{} in all. To remove, give a kind, a name or --all.", ByteSize(bytes)));
    }
    Ok(ExitCode::SUCCESS)
}
