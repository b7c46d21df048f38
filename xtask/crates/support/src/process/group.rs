//! A child and its descendants, which end with hipwheel even when that is killed outright.

use std::io::PipeReader;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};

use super::POLL;
use crate::interrupt;

/// Dropping it stops them all, unless the child has finished.
pub struct Group {
    pub child: Child,
    tether: Option<Tether>,
    _cleanup: interrupt::Cleanup,
}

impl Group {
    pub fn spawn(command: Command) -> Result<Self> {
        Self::spawn_into(command, None)
    }

    /// `output` is the pipe that the child writes to.
    pub(super) fn spawn_into(mut command: Command, output: Option<PipeReader>) -> Result<Self> {
        let cleanup = interrupt::Cleanup::pending();
        interrupt::check()?;
        detach(&mut command);
        let program = command.get_program().to_string_lossy().into_owned();
        let child = command.spawn().with_context(|| format!("cannot run `{program}`"))?;
        // It holds the child's ends of the pipes.
        drop(command);
        let mut group = Self { child, tether: None, _cleanup: cleanup };
        group.tether = Some(Tether::tie(&group.child, output)?);
        Ok(group)
    }

    /// Waits for the child, or for an interrupt.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let mut pause = Duration::from_millis(1);
        loop {
            interrupt::check()?;
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            std::thread::sleep(pause);
            pause = POLL.min(pause * 2);
        }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    #[cfg(unix)]
    fn stop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        /// How long a child may take to tidy up after SIGTERM before it is killed.
        const GRACE: Duration = Duration::from_secs(10);

        let _ = kill_process_group(Pid::from_child(&self.child), Signal::TERM);
        let asked = std::time::Instant::now();
        while self.is_running() && asked.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
    }

    #[cfg(windows)]
    fn stop(&mut self) {
        self.tether = None;
        let _ = self.child.kill();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.is_running() {
            self.stop();
            let _ = self.child.wait();
        }
        if let Some(tether) = self.tether.take() {
            tether.cut();
        }
    }
}

/// Gives the child a process group of its own, out of reach of the terminal's Ctrl-C.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command
}

/// A shell that stops the child's process group when its stdin closes.
#[cfg(unix)]
struct Tether(Child);

#[cfg(unix)]
impl Tether {
    /// The shell drains `output` once hipwheel is gone, or SIGPIPE would end the child before it had stopped
    /// its own children.
    fn tie(child: &Child, output: Option<PipeReader>) -> Result<Self> {
        use std::process::Stdio;
        const WATCHDOG: &str = r#"read -r _; kill -s TERM -- "-$0"; exec cat <&1 >/dev/null"#;

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, &child.id().to_string()]);
        watchdog
            .stdin(Stdio::piped())
            .stdout(output.map_or(Stdio::null(), Stdio::from))
            .stderr(Stdio::null());
        Ok(Self(detach(&mut watchdog).spawn().context("cannot run `/bin/sh`")?))
    }

    fn cut(mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A job object. Windows kills what is in it when its handle closes.
#[cfg(windows)]
struct Tether(win32job::Job);

#[cfg(windows)]
impl Tether {
    fn tie(child: &Child, _output: Option<PipeReader>) -> Result<Self> {
        use std::os::windows::io::AsRawHandle;
        let mut limits = win32job::ExtendedLimitInfo::new();
        let job =
            win32job::Job::create_with_limit_info(limits.limit_kill_on_job_close().limit_breakaway_ok())?;
        // Refused for a child that has already ended.
        let _ = job.assign_process(child.as_raw_handle() as isize);
        Ok(Self(job))
    }

    /// What a finished child leaves behind may serve others, as MSVC's `mspdbsrv` serves every build.
    fn cut(self) {
        let _ = self.0.set_extended_limit_info(&win32job::ExtendedLimitInfo::new());
    }
}
