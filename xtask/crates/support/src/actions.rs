//! How a process talks to a GitHub Actions runner: commands in its output, and two files.
//!
//! The runner reads both streams. A line is a command if it starts with `::` or holds `##[` anywhere, so
//! [`defuse`] goes over everything that is printed, and only this module prints a real command.

use std::io::Write;
use std::path::PathBuf;

use super::secrets;

/// The runner cuts an annotation's message at this many characters.
const MESSAGE_LIMIT: usize = 4096;
/// A larger summary is dropped whole.
const SUMMARY_LIMIT: usize = 1 << 20;
const SUMMARY_CUT: &str = "\n*The rest is cut to fit GitHub's limit; the log has it all.*\n";

pub fn active() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Gives `text`, changed only where the runner would read a command.
pub(crate) fn defuse(text: &str) -> String {
    // Colour codes go first: they may be stripped later, and could then join two harmless halves.
    let plain = anstream::adapter::strip_str(text).to_string();
    let defuse_line = |line: &str| {
        let visible = line.trim_start_matches(|c: char| !c.is_ascii_graphic());
        format!("{}{}", if visible.starts_with("::") { "| " } else { "" }, line.replace("##[", "## ["))
    };
    plain.split_inclusive(['\n', '\r']).map(defuse_line).collect()
}

fn command(name: &str, properties: &[(&str, String)], message: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |(key, value): &(&str, String)| {
        format!("{key}={}", data(value).replace(':', "%3A").replace(',', "%2C"))
    };
    let properties = super::text::join(properties.iter().map(property), ",");
    let message = secrets::redact(message, &secrets::in_environment());
    let message: String = anstream::adapter::strip_str(&message).to_string();
    let message: String = message.chars().take(MESSAGE_LIMIT).collect();
    format!("::{}::{}\n", format!("{name} {properties}").trim_end(), data(&message))
}

/// `name` is `error`, `warning` or `notice` for an annotation. Outside Actions nothing is printed.
pub fn issue(name: &str, properties: &[(&str, String)], message: &str) {
    if active() {
        let _ = std::io::stderr().write_all(command(name, properties, message).as_bytes());
    }
}

/// Folds what is printed while it lives. Groups do not nest.
pub struct Group(());

impl Group {
    pub fn open(title: &str) -> Self {
        const WIDTH: usize = 100;
        let shown: String = title.lines().next().unwrap_or_default().chars().take(WIDTH).collect();
        issue("group", &[], &if shown == title { shown } else { format!("{shown} …") });
        Self(())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        issue("endgroup", &[], "");
    }
}

/// Sets a step output. JSON takes one line whatever it holds, so no value can add a second output.
pub fn output(name: &str, value: serde_json::Value) {
    append("GITHUB_OUTPUT", |_| format!("{name}={value}\n"));
}

/// Adds to the job summary. `markdown` is called only inside Actions.
pub fn summary(markdown: impl FnOnce() -> String) {
    append("GITHUB_STEP_SUMMARY", |used| {
        fit(secrets::redact(&markdown(), &secrets::in_environment()), SUMMARY_LIMIT.saturating_sub(used))
    });
}

/// Gives as many whole lines as fit in `room` bytes.
fn fit(markdown: String, room: usize) -> String {
    if markdown.len() <= room {
        return markdown;
    }
    let Some(room) = room.checked_sub(SUMMARY_CUT.len()) else { return String::new() };
    let end = markdown.as_bytes()[..room].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    format!("{}{SUMMARY_CUT}", &markdown[..end])
}

/// `text` is told the file's size. A report that cannot be written does not fail the work that it is about.
fn append(variable: &str, text: impl FnOnce(usize) -> String) {
    let Some(path) = std::env::var_os(variable).filter(|path| active() && !path.is_empty()) else { return };
    let write = || {
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(PathBuf::from(path))?;
        let used = file.metadata()?.len().try_into().unwrap_or(usize::MAX);
        file.write_all(text(used).as_bytes())
    };
    if let Err(error) = write() {
        super::ui::warn(format_args!("{variable}: {error}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_data_and_properties_as_the_runner_reads_them() {
        assert_eq!(
            command("error", &[("file", "a,b::c%".into()), ("line", "3".into())], "50%0A\r\n::x, y"),
            "::error file=a%2Cb%3A%3Ac%25,line=3::50%250A%0D%0A::x, y\n"
        );
        assert_eq!(command("endgroup", &[], ""), "::endgroup::\n");
    }

    #[test]
    fn defuses_both_forms_wherever_a_line_can_start() {
        for (text, safe) in [
            (" \t::error::x", "|  \t::error::x"),
            ("a\r::stop-commands::x\n::b::", "a\r| ::stop-commands::x\n| ::b::"),
            ("\u{a0}::error::x", "| \u{a0}::error::x"),
            ("a ###[error]x ##[group]", "a ### [error]x ## [group]"),
            ("#\x1b[0m#[error]x", "## [error]x"),
            ("std::vector<int> #[a]", "std::vector<int> #[a]"),
        ] {
            assert_eq!(defuse(text), safe);
        }
    }

    #[test]
    fn a_summary_is_cut_between_lines_and_never_outgrows_its_room() {
        let markdown = "é row\n".repeat(40);
        assert_eq!(fit(markdown.clone(), markdown.len()), markdown);
        for room in 0..markdown.len() {
            let cut = fit(markdown.clone(), room);
            assert!(cut.len() <= room);
            assert!(cut.trim_end_matches(SUMMARY_CUT).lines().all(|line| line == "é row"));
        }
    }
}
