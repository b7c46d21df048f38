//! The implementation of the `hipwheel` command. It is a library so that tests and fuzz targets can reach
//! it; the command line, not this crate's items, is the stable interface.

pub mod audit;
pub mod binary;
pub mod build;
pub mod clean;
pub mod cli;
pub mod commands;
pub mod compile;
pub mod doctor;
pub mod engine;
pub mod github;
pub mod init;
pub mod matrix;
pub mod plan;
pub mod record;
pub mod rocm;
pub mod support;
pub mod testing;
pub mod toolchain;
pub mod wheel;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if std::env::args_os().nth(1).is_some_and(|first| first == compile::LAUNCH) {
        let result = compile::launcher::main(std::env::args_os().skip(2).collect());
        return result.unwrap_or_else(|error| support::error::report(&error));
    }
    // Windows' shells leave `dist/*.whl` for the program to expand.
    let cli = cli::Cli::parse_from(wild::args_os());
    support::interrupt::install();
    let result = commands::run(cli);
    support::interrupt::exit_if_requested();
    result.unwrap_or_else(|error| fail(&error))
}

fn fail(error: &anyhow::Error) -> ExitCode {
    let code = support::error::report(error);
    if let Some(again) = error.downcast_ref::<build::Reproduction>() {
        support::ui::note(format_args!("reproduce: {}", again.command));
    }
    github::annotate::error(error);
    github::summary::failed(error);
    code
}
