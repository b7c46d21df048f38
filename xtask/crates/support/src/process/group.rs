//! A child and its descendants, which end with hipwheel even when that is killed outright.

use std::io::PipeReader;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};

use super::POLL;
use crate::interrupt;

/// This is how long a child may take to tidy up after SIGTERM before it is killed.
#[cfg(unix)]
pub(super) const GRACE: Duration = Duration::from_secs(10);

/// Dropping it stops them all, unless the child has finished.
pub struct Group {
    pub child: Child,
    tether: Tether,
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
        let program = command.get_program().to_string_lossy().into_owned();
        let mut tether = Tether::new(output)?;
        let child = tether.spawn(&mut command).with_context(|| format!("cannot run `{program}`"))?;
        Ok(Self { child, tether, _cleanup: cleanup })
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
        let _ = kill_process_group(Pid::from_child(&self.tether.0), Signal::TERM);
        let asked = std::time::Instant::now();
        while self.is_running() && asked.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        let _ = kill_process_group(Pid::from_child(&self.tether.0), Signal::KILL);
    }

    #[cfg(windows)]
    fn stop(&mut self) {
        // The rest end when the job closes.
        self.tether.spares_the_rest = false;
        let _ = self.child.kill();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.is_running() {
            self.stop();
            let _ = self.child.wait();
        }
    }
}

/// Gives the child a process group of its own, out of reach of the terminal's Ctrl-C.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command
}

/// A shell that leads the child's process group, and stops it when its stdin closes. It starts before the child,
/// so that there is no moment in which the child runs unwatched.
#[cfg(unix)]
struct Tether(Child);

#[cfg(unix)]
impl Tether {
    /// The shell reads the child's id, and waits for hipwheel to end. It then drains `output`, or SIGPIPE would end
    /// the child before it had stopped its own children. SIGKILL follows as soon as the child has ended, because the
    /// first process of a sandbox ignores SIGTERM. A process that has ended has no `cwd`, even before it is reaped.
    fn new(output: Option<PipeReader>) -> Result<Self> {
        use std::process::Stdio;
        const WATCHDOG: &str = r#"trap '' TERM HUP; read -r child; read -r _; kill -s TERM 0
            command -p cat <&1 >/dev/null &
            tenths=$0
            while [ -e "/proc/$child/cwd" ] && [ $((tenths -= 1)) -gt 0 ]; do command -p sleep 0.1; done
            kill -s KILL 0"#;

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, &(GRACE.as_secs() * 10).to_string()]);
        watchdog
            .stdin(Stdio::piped())
            .stdout(output.map_or(Stdio::null(), Stdio::from))
            .stderr(Stdio::null());
        Ok(Self(detach(&mut watchdog).spawn().context("cannot run `/bin/sh`")?))
    }

    fn spawn(&mut self, command: &mut Command) -> std::io::Result<Child> {
        use std::io::Write;
        let child = std::os::unix::process::CommandExt::process_group(command, self.0.id() as i32).spawn()?;
        let _ = self.0.stdin.as_ref().expect("piped").write_all(format!("{}\n", child.id()).as_bytes());
        Ok(child)
    }
}

#[cfg(unix)]
impl Drop for Tether {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A job object. Windows kills what is in it when its handle closes.
#[cfg(windows)]
struct Tether {
    job: win32job::Job,
    /// What a finished child leaves behind may serve others, as MSVC's `mspdbsrv` serves every build.
    spares_the_rest: bool,
}

#[cfg(windows)]
impl Tether {
    fn new(_output: Option<PipeReader>) -> Result<Self> {
        let mut limits = win32job::ExtendedLimitInfo::new();
        let job =
            win32job::Job::create_with_limit_info(limits.limit_kill_on_job_close().limit_breakaway_ok())?;
        Ok(Self { job, spares_the_rest: true })
    }

    fn spawn(&mut self, command: &mut Command) -> std::io::Result<Child> {
        use std::os::windows::io::AsRawHandle;
        let child = command.spawn()?;
        // Refused for a child that has already ended.
        let _ = self.job.assign_process(child.as_raw_handle() as isize);
        Ok(child)
    }
}

#[cfg(windows)]
impl Drop for Tether {
    fn drop(&mut self) {
        if self.spares_the_rest {
            let _ = self.job.set_extended_limit_info(&win32job::ExtendedLimitInfo::new());
        }
    }
}
