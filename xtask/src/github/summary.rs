//! The job summary, in GitHub's Markdown.

use std::fmt::Display;
use std::path::Path;

use bytesize::ByteSize;

use crate::audit::inventory::Inventory;
use crate::audit::{self, Finding};
use crate::build::{Built, Reproduction};
use crate::plan::Plan;
use crate::support::error::Fault;
use crate::support::text::join;
use crate::support::{actions, files};

/// Text that stays text, on one line. An underscore inside a word means nothing, and is left readable.
fn text(value: impl Display) -> String {
    let letters: Vec<char> = value.to_string().chars().collect();
    let in_word = |at: Option<usize>| at.and_then(|at| letters.get(at)).is_some_and(|c| c.is_alphanumeric());
    let escape = |(at, &c): (usize, &char)| match c {
        '_' if in_word(at.checked_sub(1)) && in_word(Some(at + 1)) => c.to_string(),
        _ if r"\`*_[]<>|&#~$:@".contains(c) => format!("\\{c}"),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    };
    letters.iter().enumerate().map(escape).collect()
}

/// Indented, since no text can close such a block as it can a fence.
fn code(value: &str) -> String {
    value.split(['\n', '\r']).map(|line| format!("    {line}\n")).collect::<String>() + "\n"
}

fn heading(title: impl Display) -> String {
    format!("### {}\n\n", text(title))
}

/// Nothing, where there are no rows.
fn table<Row: AsRef<[String]>>(columns: &[impl Display], rows: impl IntoIterator<Item = Row>) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let body: String = rows.into_iter().map(|row| line(join(row.as_ref().iter().map(text), " | "))).collect();
    let head = line(join(columns.iter().map(text), " | ")) + &line(vec!["---"; columns.len()].join(" | "));
    if body.is_empty() { body } else { format!("{head}{body}\n") }
}

/// Libraries across and GPUs down: a release has a few of the first and dozens of the second.
fn grid(inventory: &Inventory) -> String {
    let libraries: Vec<_> = inventory.libraries.iter().filter(|it| !it.architectures.is_empty()).collect();
    let names = libraries.iter().map(|library| files::file_name(library.path.as_ref()));
    let row = |id: String| -> Vec<String> {
        let size = |sizes: Option<&u64>| sizes.map_or("-".to_owned(), |size| ByteSize(*size).to_string());
        let sizes: Vec<_> = libraries.iter().map(|library| size(library.code_sizes.get(&id))).collect();
        [vec![id], sizes].concat()
    };
    let columns: Vec<String> = std::iter::once("device code".to_owned()).chain(names).collect();
    table(&columns, inventory.architectures().into_iter().map(row))
}

fn contents(inventory: &Inventory) -> String {
    let rows = inventory.libraries.iter().map(|library| {
        let name = files::file_name(library.path.as_ref());
        [name, ByteSize(library.size).to_string(), library.architectures.len().to_string()]
    });
    table(&["library", "size", "architectures"], rows) + &grid(inventory)
}

pub fn planned(plan: &Plan) {
    actions::summary(|| {
        let rows = plan.targets.iter().map(|target| {
            let toolchain = format!("{} {}", target.toolchain.kind(), target.toolchain.name());
            [target.name.clone(), toolchain, join(&target.architectures, " ")]
        });
        heading("Plan") + &table(&["target", "toolchain", "architectures"], rows)
    });
}

pub fn built(built: &[Built]) {
    actions::summary(|| {
        let read = built.iter().flat_map(|it| &it.paths).filter_map(|path| Inventory::of_path(path).ok());
        let inventory = Inventory { libraries: read.flat_map(|inventory| inventory.libraries).collect() };
        let cache = built.iter().map(|Built { build: target, compile, .. }| {
            let counts =
                [compile.reused, compile.downloaded, compile.compiled].map(|count| count.to_string());
            let times = [compile.seconds_compiling, compile.seconds_saved].map(|time| format!("{time:.1} s"));
            [std::slice::from_ref(target), &counts, &times].concat()
        });
        let columns = ["target", "cache hits", "of them remote", "compiled", "compile time", "time saved"];
        heading("Build") + &table(&columns, cache) + &contents(&inventory)
    });
}

pub fn audited(wheel: &Path, findings: &[Finding]) {
    actions::summary(|| {
        let size = ByteSize(wheel.metadata().map_or(0, |found| found.len()));
        let rows =
            findings.iter().map(|Finding { rule, severity, library, message, fix, waived, .. }| {
                let (level, next) = match waived {
                    Some(reason) => ("waived".to_owned(), reason),
                    None => (severity.to_string(), fix),
                };
                [level, rule.to_string(), library.clone(), message.clone(), next.clone()]
            });
        [
            heading(format_args!("{} ({size})", files::file_name(wheel))),
            format!("The audit {}.\n\n", audit::verdict(findings)),
            table(&["level", "rule", "library", "finding", "fix or reason"], rows),
            // A wheel that cannot be read has a finding that says so.
            contents(&Inventory::of_wheel(wheel).unwrap_or_default()),
        ]
        .concat()
    });
}

pub fn failed(error: &anyhow::Error, fault: &Fault) {
    actions::summary(|| {
        let again = error.downcast_ref::<Reproduction>();
        let again = again.map(|it| format!("To reproduce it:\n\n{}", code(&it.command))).unwrap_or_default();
        heading("Failed") + &code(&fault.explained()) + &again
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_leave_its_table_or_become_markup() {
        let rows = [["a|b\n# <img src=x> [l](u) *c* _d_ libx_rocm72.so".to_owned()]];
        assert_eq!(
            table(&["name"], rows),
            "| name |\n| --- |\n| a\\|b \\# \\<img src=x\\> \\[l\\](u) \\*c\\* \\_d\\_ libx_rocm72.so |\n\n"
        );
    }

    #[test]
    fn every_line_of_code_is_indented() {
        assert_eq!(code("a\r# b\n```"), "    a\n    # b\n    ```\n\n");
    }
}
