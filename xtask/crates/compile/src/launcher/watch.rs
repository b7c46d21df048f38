//! Runs in front of GCC's own programs, where GCC was called by its path and went past the launcher. It only notes
//! the command in the journal.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use hipwheel_support::files::file_name;

use super::command::line::{Item, Line};
use crate::journal::Note;

/// `program` is a compiler proper or `collect2`. The scripts that lead here must already be hidden.
pub fn run(program: &str, arguments: &[OsString], folder: &str, build: &Path) -> Result<ExitCode> {
    let step = Line::parse(arguments.iter().map(|it| it.to_string_lossy().into_owned()));
    let asked = Line::parse(shell_words::split(&std::env::var("COLLECT_GCC_OPTIONS").unwrap_or_default())?);
    if program == "collect2" {
        // Every link has the toolchain's own folders and archives, and they hold nothing of the project's.
        let mut words = step.words();
        words.retain(|it| !it.contains("/usr/") && !it.contains("/lib/gcc/") && !it.starts_with("-L/lib"));
        Note::new(folder, &words, &[]).keep(build)?;
    } else if !step.has("-E") {
        let source = file_name(step.sources().next().map_or("a file", Item::name).as_ref());
        let object = Path::new(&source).with_extension("o").display().to_string();
        let output = asked.value("-o").unwrap_or(if asked.has("-c") { &object } else { "a.out" });
        let words = [step.words(), asked.words(), ["-c", "-o", output].map(String::from).into()].concat();
        Note::new(folder, &words, &[source]).keep(build)?;
    }
    let driver = std::env::var_os("COLLECT_GCC").context("only GCC can run this program")?;
    let real = Command::new(driver).arg(format!("-print-prog-name={program}")).output()?.stdout;
    super::hand_over(std::ffi::OsStr::from_bytes(real.trim_ascii()), arguments)
}
