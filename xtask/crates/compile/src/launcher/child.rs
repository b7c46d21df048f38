//! Runs one program of a compiler, and notes what it printed and what it cost.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::task::Cost;

/// A driver says one of these when its program was killed, or a program when it was refused memory.
const LACK_OF_MEMORY: [&str; 6] = [
    "error: unable to execute command: Killed",
    "Killed signal terminated program",
    "terminated with signal 9",
    "LLVM ERROR: out of memory",
    "out of memory allocating",
    "virtual memory exhausted",
];

#[derive(Debug, Default)]
pub struct Ran {
    pub success: bool,
    pub printed: String,
    pub cost: Cost,
    pub lacked_memory: bool,
    /// This is what it printed in a first run, which ended because it used the date.
    pub date_error: Option<String>,
}

/// What becomes of a program's output.
#[derive(Clone, Copy, PartialEq)]
pub enum Listening {
    ToBoth,
    /// Its stdout is the build's own.
    ToErrors,
    /// It is stopped at its first word, and has then failed.
    ForSilence,
}

impl Ran {
    /// Runs the commands in turn, until one fails.
    pub fn collect(commands: impl IntoIterator<Item = Command>, listening: Listening) -> Result<Self> {
        let (started, mut printed, mut ran) = (Instant::now(), Vec::new(), Self::default());
        for mut command in commands {
            let (mut reader, writer) = io::pipe()?;
            if listening != Listening::ToErrors {
                command.stdout(writer.try_clone()?);
            }
            let program = command.get_program().display().to_string();
            let mut child =
                command.stderr(writer).spawn().with_context(|| format!("cannot run `{program}`"))?;
            drop(command);
            let is_stopped = listening == Listening::ForSilence && reader.read(&mut [0])? > 0;
            if is_stopped {
                child.kill()?;
            }
            reader.read_to_end(&mut printed)?;
            let (status, memory) = wait(&child)?;
            if let Some(signal) = status.signal() {
                printed.extend(format!("error: {program} ended due to signal {signal}\n").bytes());
            }
            ran.lacked_memory = status.signal() == Some(libc::SIGKILL) && !is_stopped;
            ran.cost.memory = ran.cost.memory.max(memory);
            ran.success = status.success() && !is_stopped;
            if !ran.success {
                break;
            }
        }
        ran.printed = String::from_utf8_lossy(&printed).into_owned();
        ran.lacked_memory |= !ran.success && LACK_OF_MEMORY.iter().any(|it| ran.printed.contains(it));
        ran.cost.milliseconds = started.elapsed().as_millis() as u64;
        Ok(ran)
    }
}

/// Also gives the most memory that the child or one of its own children took, which the standard library does not.
fn wait(child: &Child) -> io::Result<(ExitStatus, u64)> {
    // SAFETY: `rusage` is plain numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are valid, and nothing else waits for this child.
    while unsafe { libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok((ExitStatus::from_raw(status), usage.ru_maxrss as u64 * 1024))
}
