//! Long-running children: streamed, interruptible, and gone when hipwheel is.

#[cfg(target_os = "linux")]
mod foreground;
mod group;
mod orphans;

use std::io::{BufRead, BufReader, PipeWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

#[cfg(target_os = "linux")]
pub use foreground::{exit_like, run_in_foreground};
pub use group::{Group, detach};
pub use orphans::Orphans;
#[cfg(target_os = "linux")]
pub use orphans::signal_descendants;

use super::{actions, interrupt, text, ui};

const POLL: Duration = Duration::from_millis(50);
/// This is how long a finished child's pipe may stay open and silent. A daemon that it started may hold it for ever.
const LINGER: Duration = Duration::from_secs(5);

/// The error for a command that was stopped at its time limit.
#[derive(Debug)]
pub struct TimedOut;

impl std::fmt::Display for TimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it ran past its time limit")
    }
}

impl std::error::Error for TimedOut {}

/// Runs `command`, handing `on_line` each line of its stderr and, unless that goes to `data`, its stdout.
fn stream(
    mut command: Command,
    data: Option<Stdio>,
    limit: Option<Duration>,
    mut on_line: impl FnMut(&str) -> Result<()>,
) -> Result<ExitStatus> {
    let (reader, writer) = std::io::pipe()?;
    command
        .stdin(Stdio::null())
        .stdout(data.map_or_else(|| writer.try_clone().map(Stdio::from), Ok)?)
        .stderr(writer);
    let mut group = Group::spawn_into(command, Some(reader.try_clone()?))?;
    let (sender, lines) = mpsc::sync_channel(1024);
    std::thread::spawn(move || {
        BufReader::new(reader).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let (started, mut heard) = (Instant::now(), Instant::now());
    loop {
        interrupt::check()?;
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            return Ok(group.child.try_wait()?.ok_or(TimedOut)?);
        }
        match lines.recv_timeout(POLL) {
            Ok(line) => {
                on_line(String::from_utf8_lossy(&line).trim_end_matches('\r'))?;
                heard = Instant::now();
            }
            Err(RecvTimeoutError::Timeout) if group.child.try_wait()?.is_none() => heard = Instant::now(),
            Err(RecvTimeoutError::Timeout) if heard.elapsed() < LINGER => {}
            Err(_) if limit.is_some() && group.child.try_wait()?.is_none() => std::thread::sleep(POLL),
            Err(_) => return group.wait(),
        }
    }
}

/// What a finished command printed.
pub struct Output {
    pub status: ExitStatus,
    /// This holds both streams, for a person to read. A [`Log`] has blanked the secrets in it.
    pub text: String,
    /// This is for hipwheel to read, and has nothing blanked. It holds only stdout where that was kept apart.
    pub answer: String,
}

impl Output {
    /// Gives the trimmed answer, or an error that holds the end of the text.
    pub fn success(self, what: &str) -> Result<String> {
        if !self.status.success() {
            ensure!(!self.text.trim().is_empty(), "{what} failed ({}), and printed nothing", self.status);
            bail!("{what} failed ({}):\n{}", self.status, self.tail());
        }
        Ok(self.answer.trim().to_owned())
    }

    /// Gives the last lines, indented.
    pub fn tail(&self) -> String {
        let lines: Vec<&str> = self.text.lines().collect();
        text::join(lines[lines.len().saturating_sub(20)..].iter().map(|line| format!("    {line}")), "\n")
    }
}

/// Keeps stdout apart, so that a warning on stderr never lands in the answer.
pub fn capture(command: Command) -> Result<Output> {
    let (mut text, mut answer) = (String::new(), Vec::new());
    let mut stdout = tempfile::tempfile().context("cannot make a temporary file")?;
    let status = stream(command, Some(stdout.try_clone()?.into()), None, |line| {
        text.extend([line, "\n"]);
        Ok(())
    })?;
    stdout.rewind()?;
    stdout.read_to_end(&mut answer)?;
    let answer = String::from_iter(
        String::from_utf8_lossy(&answer).lines().flat_map(|line| [line.trim_end_matches('\r'), "\n"]),
    );
    Ok(Output { status, text: text + &answer, answer })
}

/// The full output of a piece of work, kept in a file and shown as progress.
pub struct Log {
    path: PathBuf,
    file: fs_err::File,
    secrets: Vec<String>,
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(path.parent().context("a log needs a folder")?)?;
        Ok(Self { file: fs_err::File::create(&path)?, path, secrets: super::secrets::in_environment() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `command`, which the log introduces as `title`.
    pub fn run(&mut self, title: &str, command: Command) -> Result<Output> {
        self.record(title, command, None, None, Some(ui::Progress::start()))
    }

    /// Works like [`Log::run`], for output that matters only on failure. With `data`, stdout goes to that pipe.
    pub fn run_briefly(&mut self, title: &str, command: Command, data: Option<PipeWriter>) -> Result<Output> {
        self.record(title, command, data, None, Some(ui::Progress::brief()))
    }

    fn record(
        &mut self,
        title: &str,
        command: Command,
        data: Option<PipeWriter>,
        limit: Option<Duration>,
        mut progress: Option<ui::Progress>,
    ) -> Result<Output> {
        writeln!(self.file, "$ {}", super::secrets::redact(title, &self.secrets))?;
        let mut group = None;
        let (mut text, mut answer) = (String::new(), String::new());
        let status = stream(command, data.map(Stdio::from), limit, |line| {
            answer.extend([line, "\n"]);
            let line = super::secrets::redact(line, &self.secrets);
            if let Some(progress) = &mut progress {
                group.get_or_insert_with(|| {
                    actions::Group::open(&super::secrets::redact(title, &self.secrets))
                });
                progress.line(&line);
            }
            text.extend([&line, "\n"]);
            Ok(self.file.write_all(format!("{line}\n").as_bytes())?)
        })?;
        progress.iter().filter(|_| !status.success()).for_each(|progress| progress.failed(&text));
        Ok(Output { status, text, answer })
    }

    /// Works like [`Log::run`], where a failure is an error that points to the log.
    pub fn require(&mut self, title: &str, command: Command) -> Result<String> {
        let output = self.run(title, command)?;
        self.judge(title, output)
    }

    /// Works like [`Log::require`], where the output goes only to the file.
    pub fn require_quietly(&mut self, title: &str, command: Command) -> Result<String> {
        self.require_within(title, command, None, false)
    }

    /// Works like [`Log::require`], where a command that runs past `limit` is stopped and gives [`TimedOut`].
    pub fn require_within(
        &mut self,
        title: &str,
        command: Command,
        limit: Option<Duration>,
        is_shown: bool,
    ) -> Result<String> {
        let output = self.record(title, command, None, limit, is_shown.then(ui::Progress::start))?;
        self.judge(title, output)
    }

    /// Works like [`Log::require`], for output that matters only on failure.
    pub fn require_briefly(&mut self, title: &str, command: Command) -> Result<String> {
        let output = self.run_briefly(title, command, None)?;
        self.judge(title, output)
    }

    fn judge(&self, title: &str, output: Output) -> Result<String> {
        let title = super::secrets::redact(title, &self.secrets);
        output.success(&title).map_err(|error| anyhow::anyhow!("{error}\nfull log: {}", self.path.display()))
    }
}
