use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use hipwheel_audit::which::{Answer, Question};
use hipwheel_formats::rocm::selection::Machine;
use hipwheel_formats::rocm::{GpuTarget, HipVersion};
use hipwheel_support::ui;

use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(
    group = ArgGroup::new("runtime"),
    group = ArgGroup::new("machine").args(["hip", "cuda", "no_runtime", "gpu"]).multiple(true).required(true),
    after_help = "Exits 1 when no library is selected, or the GPU is not known to be covered.\n\nExamples:\n  \
                  hipwheel which dist/*.whl --hip 7.2.53211 --gpu gfx1100\n  \
                  hipwheel which dist/*.whl --hip 7.15 --override 714"
)]
pub struct Args {
    #[arg(value_parser = super::existing_file)]
    wheel: PathBuf,
    /// The user's torch.version.hip: the HIP version, not the ROCm release
    #[arg(long, value_name = "VERSION", group = "runtime", value_parser = dotted)]
    hip: Option<String>,
    /// The user's torch.version.cuda
    #[arg(long, value_name = "VERSION", group = "runtime", value_parser = dotted)]
    cuda: Option<String>,
    /// The user has a PyTorch without GPU support, or neither PyTorch nor a HIP runtime
    #[arg(long, group = "runtime")]
    no_runtime: bool,
    /// The version that the user forces for that runtime, such as 7.14 or 714
    #[arg(long = "override", value_name = "VERSION", requires = "runtime", conflicts_with_all = ["no_runtime", "rocm_override", "cuda_override"])]
    own_override: Option<String>,
    /// The user's <PREFIX>_ROCM_VERSION, whatever the runtime
    #[arg(long, value_name = "VERSION", requires = "runtime")]
    rocm_override: Option<String>,
    /// The user's <PREFIX>_CUDA_VERSION, whatever the runtime
    #[arg(long, value_name = "VERSION", requires = "runtime")]
    cuda_override: Option<String>,
    /// The user's AMD GPU, such as gfx1100 or gfx90a:sramecc+:xnack-
    #[arg(long, value_name = "ID")]
    gpu: Option<GpuTarget>,
    /// The NAME of libNAME_rocm72.so or libNAME.so, where the wheel has several
    #[arg(long)]
    name: Option<String>,
}

fn dotted(text: &str) -> Result<String, &'static str> {
    text.parse::<HipVersion>().map(|_| text.to_owned()).map_err(|_| "expected a dotted version, such as 7.14")
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let own_override = |runtime: &Option<String>| runtime.as_ref().and(args.own_override.as_deref());
    let machine = Machine {
        hip: args.hip.as_deref(),
        cuda: args.cuda.as_deref(),
        rocm_override: own_override(&args.hip).or(args.rocm_override.as_deref()),
        cuda_override: own_override(&args.cuda).or(args.cuda_override.as_deref()),
    };
    let machine = (args.hip.is_some() || args.cuda.is_some() || args.no_runtime).then_some(machine);
    let answer =
        Answer::find(&args.wheel, &Question { name: args.name.as_deref(), machine, gpu: args.gpu.as_ref() })?;
    if global.json {
        ui::json(&answer)?;
    } else {
        answer.warnings.iter().for_each(ui::warn);
        ui::result(&answer);
    }
    Ok(ExitCode::from(u8::from(!answer.works())))
}
