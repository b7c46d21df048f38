//! Finds the lines of a failed step's output that state the cause.
//!
//! A build is a stack of tools. Each repeats the command that failed, and says that the tool below it did. Only the
//! innermost says why.

/// At most this many lines are shown.
const LENGTH: usize = 12;
/// An error this many lines before a traceback is what made the script give up.
const SHORTLY_BEFORE: usize = 10;
const TRACEBACK: &str = "Traceback (most recent call last):";

/// A line with one of these marks reports an error.
const ERRORS: [&str; 16] = [
    "error:",
    "error :",
    "error[E",
    ": error ",
    ": fatal error ",
    "CMake Error",
    "ERROR:",
    "Error:",
    "undefined reference",
    "multiple definition",
    "cannot find -l",
    "No rule to make target",
    "panicked at",
    ": not found",
    ": command not found",
    ": No module named",
];
/// A line with one of these marks only says that another tool has failed.
const ECHOES: [&str; 14] = [
    "CalledProcessError",
    "returned non-zero exit status",
    "error: command '",
    "Error: command '",
    "Error compiling objects",
    "ld returned",
    "linker command failed",
    "] Error ",
    "ninja: build stopped",
    "error: could not compile",
    "error: failed to run custom build command",
    "error: linking with",
    "*** CMake ",
    "failed to execute:",
];

fn has_any(line: &str, marks: &[&str]) -> bool {
    marks.iter().any(|mark| line.contains(mark))
}

fn is_command(line: &str) -> bool {
    let is_progress =
        line.starts_with('[') && line[1..].starts_with(|c: char| c.is_ascii_digit() || c == ' ');
    is_progress
        || line.starts_with("FAILED: ")
        || line.contains(" -o ") && has_any(line, &[" -c ", " -shared "])
}

/// Tells whether a tool says this itself. The words of a command, a warning or quoted source mean nothing.
pub(crate) fn is_statement(line: &str) -> bool {
    let is_source = line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|');
    !is_source && !is_command(line) && !has_any(line, &["warning:", "Warning:", "WARNING:"])
}

/// The lines that a build printed.
pub struct BuildLog<'a> {
    lines: Vec<&'a str>,
    /// These are the positions of the errors that are outside every traceback.
    errors: Vec<usize>,
    /// This has, for each traceback, the positions of its first line and of its exception.
    tracebacks: Vec<(usize, usize)>,
}

impl<'a> BuildLog<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut output = Self { lines: text.lines().collect(), errors: Vec::new(), tracebacks: Vec::new() };
        let indentation = |line: &str| line.len() - line.trim_start().len();
        let mut open = None;
        for (at, line) in output.lines.iter().enumerate() {
            match open {
                Some(start) if indentation(line) > indentation(output.lines[start]) || line.is_empty() => {}
                Some(start) => {
                    output.tracebacks.push((start, at));
                    open = None;
                }
                None if line.ends_with(TRACEBACK) => open = Some(at),
                None if has_any(line, &ERRORS) && !has_any(line, &ECHOES) && is_statement(line) => {
                    output.errors.push(at);
                }
                None => {}
            }
        }
        output
    }

    /// Gives the lines that state the cause, and the first line of each error after them.
    pub fn cause(&self) -> (Vec<&'a str>, Vec<&'a str>) {
        let errors = self.decisive_errors();
        if let Some(excerpt) = self.exception(errors.last().copied()) {
            return (excerpt, Vec::new());
        }
        let Some((&first, rest)) = errors.split_first() else { return (self.last_words(), Vec::new()) };
        let belongs = |line: &&&str| {
            !is_command(line) && !has_any(line, &ECHOES) && !line.starts_with("-- ") && **line != TRACEBACK
        };
        let following = self.lines[first + 1..].iter().take_while(belongs);
        let excerpt = [&self.lines[first]].into_iter().chain(following).take(LENGTH).copied().collect();
        // Each GPU's pass repeats an error.
        let mut seen = std::collections::HashSet::from([self.lines[first]]);
        (excerpt, rest.iter().map(|at| self.lines[*at]).filter(|line| seen.insert(*line)).collect())
    }

    /// Leaves out the errors that the build went on after, such as those of a test for a feature.
    fn decisive_errors(&self) -> &[usize] {
        let last = self.errors.last().copied().unwrap_or_default();
        let start = match self.lines.iter().position(|line| line.starts_with("FAILED: ")) {
            Some(failed) => failed,
            None if self.lines.iter().any(|line| line.starts_with("make") && line.contains("***")) => 0,
            None => self.lines[..last].iter().rposition(|line| is_command(line)).unwrap_or_default(),
        };
        &self.errors[self.errors.partition_point(|at| *at < start)..]
    }

    /// Gives the last exception with the place that raised it, unless it only follows from the tool's `error`.
    fn exception(&self, error: Option<usize>) -> Option<Vec<&'a str>> {
        let &(start, at) = self.tracebacks.last()?;
        let tool_failed =
            |line: &&str| line.starts_with("FAILED: ") || line.contains("Configuring incomplete");
        let is_near = |error: usize| error > at + LENGTH || error < start && start - error <= SHORTLY_BEFORE;
        let follows = error.is_some_and(|error| is_near(error) || self.lines.iter().any(tool_failed));
        if follows || has_any(self.lines[at], &ECHOES) {
            return None;
        }
        // The project's own frame says more than those of the libraries that it calls.
        let frames = (start..at).filter(|it| self.lines[*it].trim_start().starts_with("File \""));
        let is_own =
            |it: &usize| !has_any(self.lines[*it], &["/lib/python", "-packages", "<frozen", "call_backend"]);
        let frame = frames.clone().rfind(is_own).or(frames.clone().next_back());
        let place = frame.map_or(&[][..], |frame| {
            &self.lines[frame..frames.clone().find(|next| *next > frame).unwrap_or(at)]
        });
        Some(place.iter().take(LENGTH / 2).chain(&self.lines[at..]).take(LENGTH).copied().collect())
    }

    /// Without any known error, the cause is what was said last before the tools around it gave up.
    fn last_words(&self) -> Vec<&'a str> {
        let failed = self.lines.iter().position(|line| line.starts_with("FAILED: "));
        let traceback = self.tracebacks.first().map(|(start, _)| *start);
        let end = traceback.filter(|end| failed.is_none_or(|it| it < *end)).unwrap_or(self.lines.len());
        // Ninja repeats the command after its first line.
        let said =
            self.lines[failed.map_or(0, |it| end.min(it + 2))..end].iter().filter(|it| !is_command(it));
        let mut said = Vec::from_iter(failed.map(|it| self.lines[it]).into_iter().chain(said.copied()));
        said.drain(
            usize::from(failed.is_some())..said.len().saturating_sub(LENGTH).max(failed.is_some().into()),
        );
        said.extend(self.tracebacks.last().filter(|_| failed.is_none()).map(|(_, at)| self.lines[*at]));
        said
    }
}
