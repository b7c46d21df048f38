use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use hipwheel_support::ui;

use crate::cli::Cli;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  source <(hipwheel completions bash)\n  \
                        hipwheel completions fish > ~/.config/fish/completions/hipwheel.fish")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "hipwheel", &mut script);
    ui::result(String::from_utf8(script)?.trim_end());
    Ok(ExitCode::SUCCESS)
}
