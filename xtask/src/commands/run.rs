use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_support::usage;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel run -- pip wheel . --no-deps\n  hipwheel run -- cmake --build build\n  \
                        hipwheel run --arch gfx942,gfx1100 -- make -j8"
)]
pub struct Args {
    /// The GPUs for compiles that name none, or `native`, such as gfx942,gfx1100
    #[arg(long, value_name = "LIST", help_heading = "Building")]
    arch: Vec<String>,
    #[command(flatten)]
    options: hipwheel_compile::Options,
    /// Write what was compiled, shared and reused to this file, as JSON
    #[arg(long, value_name = "FILE", help_heading = "Building")]
    report: Option<PathBuf>,
    /// The build's command. No shell reads it
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[cfg(target_os = "linux")]
pub fn run(args: &Args) -> Result<ExitCode> {
    use hipwheel_compile::run;
    use hipwheel_support::places::Places;
    use hipwheel_support::{files, interrupt, process, text, ui};

    let names = Vec::from_iter(args.arch.iter().flat_map(|list| text::split_list(list)));
    if names.is_empty() && !args.arch.is_empty() {
        return Err(usage!("--arch names no GPU"));
    }
    let gpus = names.iter().map(|name| name.parse().map_err(|why| usage!("--arch: {why}")));
    let mut command = std::process::Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    args.options.start_clock();
    let (status, summary) = run::run(&args.options, &gpus.collect::<Result<Vec<_>>>()?, command)?;
    if let Some(summary) = summary {
        summary.print(args.options.explain);
        if status.success() && !summary.has_device_code() {
            ui::advise(&run::advice());
        }
        args.options.write_timings(&Places { root: std::env::current_dir()? }, &[("run", &summary)])?;
        if let Some(path) = &args.report {
            files::write(&std::path::absolute(path)?, serde_json::to_string_pretty(&summary)? + "\n")?;
        }
    }
    interrupt::exit_if_requested();
    process::exit_like(status)
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: &Args) -> Result<ExitCode> {
    Err(usage!("`run` needs the compiler launcher, which only Linux has"))
}
