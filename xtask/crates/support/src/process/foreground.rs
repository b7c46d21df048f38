//! A child that has the terminal, as if the shell had started it.

use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::POLL;
use super::group::GRACE;
use super::orphans::signal_descendants;
use crate::interrupt;

/// Runs `command` with this process's stdin, output and process group, and passes signals on to it. At the time limit,
/// all that it has started is stopped.
pub fn run_in_foreground(mut command: Command) -> Result<ExitStatus> {
    let _cleanup = interrupt::Cleanup::pending();
    // Under `nohup`, the child has to inherit that a signal is ignored.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let passed = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let passed = Vec::from_iter(passed.into_iter().filter(|it| ignored.unwrap_or(0) >> (it - 1) & 1 == 0));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(&passed)?;
    let mut child =
        command.spawn().with_context(|| format!("cannot run `{}`", command.get_program().display()))?;
    let mut stopped = None;
    loop {
        if let Some(status) = child.try_wait()? {
            // From here on, a signal is for this process again.
            passed
                .into_iter()
                .try_for_each(|it| register_conditional_default(it, Arc::new(true.into())).map(drop))?;
            return Ok(status);
        }
        // What the kernel sends for the terminal has reached the whole group.
        let from_programs = signals.pending().filter(|it| it.si_code <= 0 || it.si_signo == SIGHUP);
        for signal in from_programs.filter_map(|it| Signal::from_named_raw(it.si_signo)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
        match stopped {
            None if interrupt::requested() => {
                signal_descendants(Signal::TERM);
                stopped = Some(std::time::Instant::now());
            }
            Some(since) if since.elapsed() > GRACE => signal_descendants(Signal::KILL),
            _ => std::thread::sleep(POLL / 10),
        }
    }
}

/// Ends this process as the child ended, so that a shell can tell a signal from an exit code.
pub fn exit_like(status: ExitStatus) -> ! {
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    if let Some(signal) = signal.filter(|it| [SIGHUP, SIGINT, SIGTERM].contains(it)) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    std::process::exit(status.code().unwrap_or(128 + signal.unwrap_or(0)))
}
