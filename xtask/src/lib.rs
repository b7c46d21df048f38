//! The implementation of the `hipwheel` command. It is a library so that tests and fuzz targets can reach
//! it; the command line, not this crate's items, is the stable interface.

mod clean;
pub mod cli;
mod commands;
mod doctor;
mod github;
mod index;
mod init;
mod pipeline;
mod testing;

use std::process::ExitCode;

use clap::Parser;
use hipwheel_build::build::{Failure, NoHipCode, Reproduction};
use hipwheel_support::error::Fault;

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if std::env::args_os().nth(1).is_some_and(|first| first == hipwheel_compile::LAUNCH) {
        let result = hipwheel_compile::launcher::main(std::env::args_os().skip(2).collect());
        return result.unwrap_or_else(|error| Fault::from_error(&error).report());
    }
    // Windows' shells leave `dist/*.whl` for the program to expand.
    let cli = match cli::Cli::try_parse_from(wild::args_os()) {
        Ok(cli) => cli,
        Err(wrong) if wrong.use_stderr() => wrong.exit(),
        Err(help) => {
            hipwheel_support::ui::result(help.render().ansi().to_string().trim_end());
            return hipwheel_support::ui::check_results_arrived()
                .map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS);
        }
    };
    hipwheel_support::ui::set_verbose(cli.global.verbose);
    // `run` passes signals on to its command.
    if !matches!(cli.command, cli::Command::Run(_)) {
        hipwheel_support::interrupt::install();
    }
    let result = commands::run(cli);
    hipwheel_support::interrupt::exit_if_requested();
    result
        .and_then(|code| hipwheel_support::ui::check_results_arrived().map(|()| code))
        .unwrap_or_else(|error| fail(&error))
}

fn fail(error: &anyhow::Error) -> ExitCode {
    let mut fault = Fault::from_error(error);
    if let Some(failure) = error.downcast_ref::<Failure>() {
        fault.hint = fault.hint.or(failure.remedy().map(str::to_owned));
    } else if let Some(no_hip) = error.downcast_ref::<NoHipCode>() {
        let hints = init::name_switches(no_hip).into_iter().chain(no_hip.fault.hint.clone());
        fault.hint = Some(hipwheel_support::text::join(hints, ". Or "));
    }
    let code = fault.report();
    if let Some(again) = error.downcast_ref::<Reproduction>() {
        hipwheel_support::ui::note(format_args!("reproduce: {}", again.command));
    }
    github::annotate::error(error, &fault);
    github::summary::failed(error, &fault);
    code
}
