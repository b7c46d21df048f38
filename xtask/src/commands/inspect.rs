use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_audit::inventory::Inventory;
use hipwheel_audit::kernels::Lister;
use hipwheel_audit::sizes::Sizes;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::Words;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use serde::Serialize;

use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel inspect dist/*.whl\n  hipwheel inspect libx_rocm72.so --json\n  \
                        hipwheel inspect dist/*.whl --kernels --filter gemm --arch gfx1100"
)]
pub struct Args {
    /// Wheels, ELF or PE files, code objects and kpack archives
    #[arg(required = true, value_name = "PATH", value_parser = super::existing_file)]
    paths: Vec<PathBuf>,
    /// Show where the bytes go, and what compressed bundles or stripping would save
    #[arg(long)]
    sizes: bool,
    /// Show each kernel's registers, LDS, scratch, spills, wave size and hostcall use on each GPU
    #[arg(long)]
    kernels: bool,
    /// Only the kernels whose name or symbol contains this text, in any letter case
    #[arg(long, value_name = "TEXT", requires = "kernels")]
    filter: Option<String>,
    /// Only the kernels for these GPUs
    #[arg(long, value_name = "LIST", requires = "kernels")]
    arch: Vec<Words<GpuTarget>>,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    inventory: Inventory,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sizes: Vec<Sizes>,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let gpus = args.arch.iter().flat_map(|list| list.iter().cloned()).collect();
    let mut lister = args.kernels.then(|| Lister::new(args.filter.as_deref().unwrap_or_default(), gpus));
    let mut all = Inventory::default();
    let mut sizes = Vec::new();
    for path in &args.paths {
        let libraries = Inventory::read(path, lister.as_mut())?.libraries;
        sizes.extend(args.sizes.then(|| Sizes::measure(path, &libraries)).transpose()?);
        all.libraries.extend(libraries);
    }
    if global.json {
        ui::json(&Document { inventory: all, sizes })?;
    } else if args.kernels {
        ui::result(all.kernel_tables());
        sizes.iter().for_each(|sizes| ui::result(format_args!("\n{sizes}")));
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
