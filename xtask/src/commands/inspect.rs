use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::audit::inventory::Inventory;
use crate::audit::sizes::Sizes;
use crate::cli::Global;
use crate::support::text::join;
use crate::support::ui;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  hipwheel inspect dist/*.whl\n  hipwheel inspect libx_rocm72.so --json")]
pub struct Args {
    /// Wheels, and ELF or PE libraries
    #[arg(required = true, value_name = "PATH", value_parser = super::existing_file)]
    paths: Vec<PathBuf>,
    /// Show where the bytes go, and what compressed bundles or stripping would save
    #[arg(long)]
    sizes: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let mut all = Inventory::default();
    let mut sizes = Vec::new();
    for path in &args.paths {
        let libraries = Inventory::of_path(path)?.libraries;
        sizes.extend(args.sizes.then(|| Sizes::of(path, &libraries)).transpose()?);
        all.libraries.extend(libraries);
    }
    if global.json {
        let mut document = serde_json::to_value(&all)?;
        if args.sizes {
            document["sizes"] = serde_json::to_value(sizes)?;
        }
        ui::json(&document)?;
    } else if args.sizes {
        ui::result(join(sizes, "\n\n"));
    } else if all.libraries.is_empty() {
        ui::result(all);
    } else {
        // One grid for each wheel, and one for the loose libraries between them.
        for (index, libraries) in all.libraries.chunk_by(|a, b| a.wheel == b.wheel).enumerate() {
            let gap = if index > 0 { "\n" } else { "" };
            let title = libraries[0].wheel.as_ref().map(|name| format!("{name}\n\n")).unwrap_or_default();
            ui::result(format_args!("{gap}{title}{}", Inventory { libraries: libraries.to_vec() }));
        }
    }
    Ok(ExitCode::SUCCESS)
}
