//! Which GPUs a call asks for.

use anyhow::{Result, anyhow};
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::{Gpu, Words};
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_support::usage;

use super::emulator::NamedEmulator;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "testing")]
#[command(next_help_heading = "Testing")]
pub struct GpuOption {
    /// Run the test on each of these GPUs: the real one if this machine has it, else AMD's emulator. `none` turns
    /// the matrix's list off [default: test.gpus]
    #[arg(long, value_name = "LIST")]
    pub gpu: Vec<String>,
}

pub struct Gpus {
    pub list: Vec<GpuTarget>,
    pub(super) emulator: Option<NamedEmulator>,
    is_from_matrix: bool,
}

/// Tells whether any of `code` runs on `gpu`. SPIR-V is compiled for whichever GPU it meets.
pub fn has_code_for<'a>(code: impl IntoIterator<Item = &'a GpuTarget>, gpu: &GpuTarget) -> bool {
    code.into_iter().any(|it| it.may_run_on(gpu) || it.processor() == "amdgcnspirv")
}

impl Gpus {
    pub fn new(plan: &Plan, option: &GpuOption) -> Result<Self> {
        let (text, is_from_matrix) = (option.gpu.join(","), option.gpu.is_empty());
        let typed = match text.parse::<Words<Gpu>>() {
            _ if is_from_matrix => plan.project().test.gpus.clone(),
            _ if text.trim().eq_ignore_ascii_case("none") => Words::default(),
            Ok(list) if list.is_empty() => return Err(usage!("--gpu: the list is empty")),
            parsed => parsed.map_err(|why| usage!("--gpu: {why}"))?,
        };
        let mut list = Vec::new();
        for Gpu(gpu) in typed.0 {
            if !list.contains(&gpu) {
                list.push(gpu);
            }
        }
        let emulator = if list.is_empty() { None } else { NamedEmulator::from_environment()? };
        Ok(Self { list, emulator, is_from_matrix })
    }

    /// Fails if `code` cannot run on a GPU that was asked for. The matrix's list is for all its targets, so a
    /// call that selects fewer may leave out some of it. Gives those that it leaves out.
    pub fn require_code(&self, plan: &Plan, code: &[&GpuTarget], holder: &str) -> Result<Vec<&GpuTarget>> {
        let absent: Vec<&GpuTarget> =
            self.list.iter().filter(|gpu| !has_code_for(code.to_vec(), gpu)).collect();
        let is_another_targets =
            |gpu: &&GpuTarget| has_code_for(plan.listed.iter().flat_map(|it| it.gpus()), gpu);
        let is_left_out = self.is_from_matrix
            && (code.is_empty() || absent.len() < self.list.len() && absent.iter().all(is_another_targets));
        if absent.is_empty() || is_left_out {
            return Ok(absent);
        }
        let origin = if self.is_from_matrix { "`test.gpus`" } else { "--gpu" };
        Err(anyhow!("{origin} asks for {}, for which {holder} no code", join(absent, ", "))
            .hint("build for that GPU with --arch or `architectures`, or choose others with --gpu (or `--gpu none`)"))
    }

    /// Checks that the plan has code for the GPUs, before a build that may take hours.
    pub fn check_plan(&self, plan: &Plan) -> Result<()> {
        let code: Vec<&GpuTarget> = plan.targets.iter().flat_map(|target| target.gpus()).collect();
        self.require_code(plan, &code, "the selected targets build").map(drop)
    }
}
