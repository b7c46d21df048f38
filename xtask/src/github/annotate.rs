//! Annotations: an error shown at its file and line in the user's checkout.

use std::path::Path;

use hipwheel_audit::{Finding, Severity, causes};
use hipwheel_build::build::Failure;
use hipwheel_support::error::Fault;
use hipwheel_support::{actions, files, places};

/// The runner keeps this many annotations of each level from one step.
const KEPT: usize = 10;

/// A place as a compiler, CMake or the matrix's reader prints it.
#[derive(Debug, PartialEq)]
struct Place<'a> {
    file: &'a str,
    line: u32,
    column: Option<u32>,
}

impl<'a> Place<'a> {
    /// Gives every way to read `FILE:LINE[:COLUMN]` or `FILE(LINE[,COLUMN])` at the start of `text`. A path may hold
    /// the same marks, so only the file system can tell which reading is right.
    fn readings(text: &'a str) -> impl Iterator<Item = Self> {
        let leads = ["CMake Error at ", "CMake Error (dev) at ", "In file included from "];
        let text = text.trim_start();
        let text = leads.iter().find_map(|lead| text.strip_prefix(lead)).unwrap_or(text);
        let number = |text: &'a str| {
            let (digits, rest) =
                text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
            Some((digits.parse().ok()?, rest))
        };
        text.match_indices([':', '(']).filter_map(move |(at, _)| {
            let (line, rest) = number(&text[at + 1..])?;
            let column = rest.strip_prefix([':', ',']).and_then(number).map(|(column, _)| column);
            Some(Self { file: &text[..at], line, column })
        })
    }
}

/// Gives GitHub wants the path from the top of the repository, which a workflow may check out below its workspace.
fn in_checkout(file: &Path) -> Option<String> {
    let file = dunce::canonicalize(file).ok().filter(|file| file.is_file())?;
    let workspace = places::from_variable("GITHUB_WORKSPACE").map(dunce::canonicalize).and_then(Result::ok);
    let top = match &workspace {
        Some(workspace) => {
            let inside = file.ancestors().take_while(|folder| folder.starts_with(workspace));
            inside.filter(|folder| folder.join(".git").exists()).last().unwrap_or(workspace)
        }
        None => files::repository_of(&file)?,
    };
    let path = file.strip_prefix(top).ok()?;
    path.iter().all(|part| part != ".hipwheel").then(|| files::slashed(path))
}

/// Gives the first place in the checkout that `lines` name. An error inside an SDK's header is thereby shown at the
/// user's own line that led to it.
fn locate<'a>(lines: impl Iterator<Item = &'a str>, folder: &Path) -> Vec<(&'static str, String)> {
    let properties = |place: Place| {
        let mut found =
            vec![("file", in_checkout(&folder.join(place.file))?), ("line", place.line.to_string())];
        found.extend(place.column.map(|column| ("col", column.to_string())));
        Some(found)
    };
    lines.flat_map(Place::readings).find_map(properties).unwrap_or_default()
}

/// Annotates the error that ended a command.
pub fn error(error: &anyhow::Error, fault: &Fault) {
    if !actions::active() {
        return;
    }
    let failure = error.downcast_ref::<Failure>();
    let properties = match failure {
        Some(failure) => locate(failure.excerpt.iter().map(String::as_str), &failure.source),
        None => locate(error.root_cause().to_string().lines().take(1), Path::new(".")),
    };
    actions::issue("error", &properties, &fault.explained());
    let Some(Failure { further, source, .. }) = failure else { return };
    let placed = further.iter().map(|line| (locate([line.as_str()].into_iter(), source), line));
    for (properties, line) in
        placed.filter(|(found, _)| !found.is_empty() && *found != properties).take(KEPT - 1)
    {
        actions::issue("error", &properties, line);
    }
}

/// Annotates the audit's findings that no waiver covers, with one annotation for each cause.
pub fn findings(findings: &[Finding]) {
    let causes = causes(findings);
    for severity in [Severity::Error, Severity::Warning] {
        let open = causes.iter().filter(|it| it.first().severity == severity && it.first().waived.is_none());
        for cause in open.take(KEPT) {
            let Finding { rule, fix, .. } = cause.first();
            let lines = cause
                .evidence()
                .into_iter()
                .map(|(message, files)| format!("{}: {message}\n", files.join(", ")));
            let text = format!("{}fix: {fix}", lines.collect::<String>());
            actions::issue(&severity.to_string(), &[("title", format!("audit: {rule}"))], &text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_tools_way_to_name_a_place() {
        for (text, file, line, column) in [
            ("/k/a.hip:3:14: error: no", "/k/a.hip", 3, Some(14)),
            ("/k:1 (2)/a.cpp:7: undefined reference to `f'", "/k:1 (2)/a.cpp", 7, None),
            (r"D:\a\k.cpp(12,5): error C2065: 'x'", r"D:\a\k.cpp", 12, Some(5)),
            (r"D:\a\k.cpp(12): error C2065: 'x'", r"D:\a\k.cpp", 12, None),
            ("CMake Error at cmake/Hip.cmake:9 (message):", "cmake/Hip.cmake", 9, None),
            ("  CMakeLists.txt:4 (include)", "CMakeLists.txt", 4, None),
        ] {
            assert!(Place::readings(text).any(|place| place == Place { file, line, column }), "{text}");
        }
        assert_eq!(Place::readings("clang++: error: linker command failed (use -v)").count(), 0);
    }
}
