use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use hipwheel_build::build;
use hipwheel_compile as compile;
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_support::usage;
use hipwheel_toolchain::toolchain;

use crate::cli::{Global, Select};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Inside, `configure` and `build` run the target's own commands, on a copy of the source.\n\
                        The exit code is the command's.\n\nExamples:\n  hipwheel shell --rocm 7.2\n  \
                        hipwheel shell -- hipconfig --version\n  hipwheel shell --arch gfx1100 -- build -v"
)]
pub struct Args {
    /// The command to run [default: an interactive shell]
    #[arg(last = true)]
    command: Vec<String>,
    /// Compile each file in one run, with no cache. The result has the same bytes
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    pep517: build::Pep517Options,
    #[command(flatten)]
    toolchain: toolchain::Options,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let plan = super::load_plan(global, &args.select.selection())?;
    if plan.explicit && plan.targets.len() > 1 {
        let names = join(plan.targets.iter().map(|target| &target.name), ", ");
        return Err(
            usage!("a shell is for one target, and the call selects {names}").hint("name one with --target")
        );
    }
    let compile = compile::Options { plain: args.plain, ..Default::default() };
    let options = build::Options { compile, pep517: args.pep517.clone(), toolchain: args.toolchain.clone() };
    Ok(exit_code(build::shell(&plan, &plan.builds[0], &options, &args.command)?))
}

/// Gives the exit code as a shell reports it.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or(std::os::unix::process::ExitStatusExt::signal(&status).map(|signal| 128 + signal));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}
