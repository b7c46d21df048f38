//! Results go to stdout, everything else to stderr. `anstream` drops colours for pipes and `NO_COLOR`.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, anyhow};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::actions;
use super::error::Fault;

const GREEN: Style = AnsiColor::Green.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const RED: Style = AnsiColor::Red.on_default().bold();

/// Nearly every message quotes users' text somewhere, so all of them pass through here.
fn inert(text: impl Display) -> String {
    if actions::active() { actions::defuse(&text.to_string()) } else { text.to_string() }
}

/// This is why a result could not be written, if one could not.
static LOST_RESULT: OnceLock<std::io::Error> = OnceLock::new();

/// This says whether stdout has carried a file, which a line of text after it would damage.
static STDOUT_IS_TAKEN: OnceLock<()> = OnceLock::new();

/// Writes a file to stdout. Later results go to stderr.
pub(crate) fn fill_stdout(file: &mut impl std::io::Read) -> std::io::Result<()> {
    let _ = STDOUT_IS_TAKEN.set(());
    std::io::copy(file, &mut std::io::stdout()).and_then(|_| std::io::stdout().flush())
}

/// Prints one result. A reader that has gone away (`| head`) is not an error.
pub fn result(text: impl Display) {
    if STDOUT_IS_TAKEN.get().is_some() {
        return note(text);
    }
    let written = writeln!(anstream::stdout(), "{}", inert(text)).and_then(|()| std::io::stdout().flush());
    if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        let _ = LOST_RESULT.set(error);
    }
}

/// A command whose result did not reach stdout has failed, whatever else it did.
pub fn check_results_arrived() -> Result<()> {
    LOST_RESULT.get().map_or(Ok(()), |error| Err(anyhow!("cannot write the result to stdout: {error}")))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    json_text(&serde_json::to_string_pretty(value)?);
    Ok(())
}

/// An escape keeps the value as it is, where [`inert`] would change it.
pub fn json_text(json: &str) {
    result(json.replace("##[", r"##\u005b"));
}

/// Prints a line of progress as it is.
pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{}", inert(text));
}

pub fn status(verb: &str, text: impl Display) {
    note(format_args!("{GREEN}{verb:>12}{GREEN:#} {text}"));
}

pub fn warn(text: impl Display) {
    match actions::active() {
        true => actions::issue("warning", &[], &text.to_string()),
        false => note(format_args!("{YELLOW}warning{YELLOW:#}: {text}")),
    }
}

/// Prints a warning with a hint.
pub fn advise(fault: &Fault) {
    warn(fault.explained());
}

pub fn error(text: impl Display) {
    note(format_args!("{RED}error{RED:#}: {text}"));
}

/// `--verbose` sets this.
static VERBOSE: AtomicBool = AtomicBool::new(false);

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

pub fn is_verbose() -> bool {
    VERBOSE.load(Ordering::Relaxed)
}

/// This is how often a log shows that a long step is still going.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// The output of a long step: its latest line on a terminal, every line in a log or under `--verbose`.
pub struct Progress {
    bar: Option<ProgressBar>,
    /// This is when a brief one last printed a line.
    reported: Option<Instant>,
}

impl Progress {
    pub fn start() -> Self {
        let bar = (std::io::stderr().is_terminal() && !is_verbose()).then(|| {
            let style = ProgressStyle::with_template("{elapsed:>12} {wide_msg}").expect("a fixed template");
            let bar = ProgressBar::new_spinner().with_style(style);
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        });
        Self { bar, reported: None }
    }

    /// Starts a display for output that matters only if the step fails. A log gets one line every ten seconds.
    pub(crate) fn brief() -> Self {
        let mut progress = Self::start();
        progress.reported = (!is_verbose()).then(Instant::now);
        progress
    }

    pub fn line(&mut self, line: &str) {
        match (&self.bar, &mut self.reported) {
            (Some(bar), None) if line.contains("warning:") => bar.println(line),
            (Some(bar), _) => bar.set_message(line.to_owned()),
            (None, Some(reported)) if reported.elapsed() < REPORT_EVERY => {}
            (None, reported) => {
                *reported = reported.map(|_| Instant::now());
                quote(line);
            }
        }
    }

    /// A log gets all of `output` after all, since the file that holds it may not outlive the machine.
    pub fn failed(&self, output: &str) {
        if self.bar.is_none() && self.reported.is_some() {
            output.lines().for_each(quote);
        }
    }
}

fn quote(line: &str) {
    note(format_args!("           | {line}"));
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// The bytes of a download: a bar on a terminal, a line every ten seconds in a log.
pub struct Transfer {
    bar: ProgressBar,
    reported: Instant,
}

impl Transfer {
    pub fn start(done: u64, total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => {
                (ProgressBar::new(total), "{bytes:>12} of {total_bytes} {wide_bar} {bytes_per_sec}")
            }
            None => (ProgressBar::no_length(), "{bytes:>12} {bytes_per_sec}"),
        };
        let style = ProgressStyle::with_template(template).expect("a fixed template");
        let bar = bar.with_style(style).with_position(done).with_finish(ProgressFinish::AndClear);
        Self { bar, reported: Instant::now() }
    }

    pub fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        if self.bar.is_hidden() && self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            let total =
                self.bar.length().map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            note(format_args!("           | {}{total}", HumanBytes(self.bar.position())));
        }
    }
}
