//! The job summary, in GitHub's Markdown.

use std::fmt::Display;
use std::path::Path;

use bytesize::ByteSize;
use hipwheel_audit::inventory::Inventory;
use hipwheel_audit::{Cause, Finding, Grid, Report, causes};
use hipwheel_build::build::{Built, Reproduction};
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Fault;
use hipwheel_support::text::join;
use hipwheel_support::{actions, files};

use crate::testing;

const MAX_FILES_ACROSS: usize = 6;
const MAX_LIBRARIES: usize = 30;
const MAX_KERNELS: usize = 100;

/// Gives text that stays text, on one line. An underscore inside a word means nothing, and is left readable.
fn text(value: impl Display) -> String {
    let letters: Vec<char> = value.to_string().chars().collect();
    let in_word = |at: Option<usize>| at.and_then(|at| letters.get(at)).is_some_and(|c| c.is_alphanumeric());
    let escape = |(at, &c): (usize, &char)| match c {
        '_' if in_word(at.checked_sub(1)) && in_word(Some(at + 1)) => c.to_string(),
        _ if r"\`*_[]<>|&#~$:@".contains(c) => format!("\\{c}"),
        // GitHub makes a link of any word that starts with `www.`.
        '.' if letters[..at].ends_with(&['w'; 3]) => r"\.".to_owned(),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    };
    letters.iter().enumerate().map(escape).collect()
}

/// Gives an indented block, since no text can close such a block as it can a fence.
fn code(value: &str) -> String {
    value.split(['\n', '\r']).map(|line| format!("    {line}\n")).collect::<String>() + "\n"
}

fn heading(title: impl Display) -> String {
    format!("### {}\n\n", text(title))
}

/// Gives an empty text where there are no rows.
fn table<Row: AsRef<[String]>>(columns: &[impl Display], rows: impl IntoIterator<Item = Row>) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let body: String = rows.into_iter().map(|row| line(join(row.as_ref().iter().map(text), " | "))).collect();
    let head = line(join(columns.iter().map(text), " | ")) + &line(vec!["---"; columns.len()].join(" | "));
    if body.is_empty() { body } else { format!("{head}{body}\n") }
}

/// Shows GPUs down and files across, unless the files are too many for that.
fn grid(title: &str, grid: &Grid) -> String {
    let after = |first: &str, rest: &[String]| [&[first.to_owned()], rest].concat();
    if grid.rows.len() > grid.columns.len().max(MAX_FILES_ACROSS) {
        return table(
            &after(title, &grid.columns),
            grid.rows.iter().map(|(label, cells)| after(label, cells)),
        );
    }
    let labels: Vec<String> = grid.rows.iter().map(|(label, _)| label.clone()).collect();
    let cells = |column: usize| Vec::from_iter(grid.rows.iter().map(|(_, cells)| cells[column].clone()));
    table(
        &after(title, &labels),
        grid.columns.iter().enumerate().map(|(column, id)| after(id, &cells(column))),
    )
}

fn contents(inventory: &Inventory) -> String {
    let rows = inventory.libraries.iter().filter(|it| it.is_host()).take(MAX_LIBRARIES).map(|library| {
        let name = files::file_name(library.path.as_ref());
        [name, ByteSize(library.size).to_string(), library.architectures.len().to_string()]
    });
    let more = inventory.libraries.iter().filter(|it| it.is_host()).skip(MAX_LIBRARIES).count();
    let rest = (more > 0).then(|| [format!("and {more} more"), String::new(), String::new()]);
    table(&["library", "size", "architectures"], rows.chain(rest))
        + &grid("device code", &inventory.grid(|size| ByteSize(size).to_string()))
}

/// Gives a row for each message. Only the first row of a cause has its level, rule and fix.
fn findings(findings: &[Finding]) -> String {
    let rows_of = |cause: &Cause<'_>| -> Vec<[String; 5]> {
        let first = cause.first();
        let mut shared =
            Some([first.level(), first.rule.to_string(), first.waived.clone().unwrap_or(first.fix.clone())]);
        let row = |(message, files): (String, Vec<String>)| {
            let [level, rule, next] = shared.take().unwrap_or_default();
            [level, rule, files.join(", "), message, next]
        };
        cause.evidence().into_iter().map(row).collect()
    };
    table(&["level", "rule", "files", "finding", "fix or reason"], causes(findings).iter().flat_map(rows_of))
}

pub fn planned(plan: &Plan) {
    actions::summary(|| {
        let rows = plan.targets.iter().map(|target| {
            let toolchain = format!("{} {}", target.toolchain.kind(), target.toolchain.name());
            [target.name.clone(), toolchain, join(target.architectures(), " ")]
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
        let warnings = built
            .iter()
            .flat_map(|it| it.compile.warnings.iter().map(|text| [it.build.clone(), text.clone()]));
        heading("Build")
            + &table(&columns, cache)
            + &table(&["target", "warning"], warnings)
            + &contents(&inventory)
    });
}

pub fn audited(wheel: &Path, report: &Report) {
    actions::summary(|| {
        let size = ByteSize(wheel.metadata().map_or(0, |found| found.len()));
        [
            heading(format_args!("{} ({size})", files::file_name(wheel))),
            format!("The audit {}.\n\n", report.verdict()),
            grid("has code", &report.grid),
            findings(&report.findings),
            // A wheel that cannot be read has a finding that says so.
            contents(&Inventory::of_wheel(wheel).unwrap_or_default()),
        ]
        .concat()
    });
}

/// Reports the findings about planned wheels that the audit was not given.
pub fn unchecked(missing: &[Finding]) {
    if !missing.is_empty() {
        actions::summary(|| heading("Missing wheels") + &findings(missing));
    }
}

/// Shows the test results, with wheels across and GPUs down. A dash stands where a wheel has no code for the GPU.
pub fn tested(report: &testing::Report) {
    actions::summary(|| {
        let columns = Vec::from_iter(["GPU"].into_iter().chain(report.wheels.iter().map(|it| it.0.as_str())));
        let row = |gpu: &hipwheel_formats::rocm::GpuTarget| {
            let cells =
                report.wheels.iter().map(|(_, row)| row.get(gpu).map_or("-".to_owned(), ToString::to_string));
            Vec::from_iter([gpu.to_string()].into_iter().chain(cells))
        };
        let grid = table(&columns, report.gpus().into_iter().map(row));
        let details = report.cells().into_iter().map(|cell| {
            let rows =
                cell.outcome.details(MAX_KERNELS).into_iter().map(|(label, text)| [label.to_owned(), text]);
            table(&[&cell.gpu.to_string(), cell.wheel], rows)
        });
        let details = details.collect::<String>();
        let details = if details.is_empty() { details } else { heading("Kernels") + &details };
        if grid.is_empty() { grid } else { heading("Tests") + &grid + &details }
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
        let rows = [["a|b\n# <img src=x> [l](u) *c* _d_ www.e.org libx_rocm72.so".to_owned()]];
        assert_eq!(
            table(&["name"], rows),
            "| name |\n| --- |\n| a\\|b \\# \\<img src=x\\> \\[l\\](u) \\*c\\* \\_d\\_ www\\.e.org libx_rocm72.so |\n\n"
        );
    }

    #[test]
    fn every_line_of_code_is_indented() {
        assert_eq!(code("a\r# b\n```"), "    a\n    # b\n    ```\n\n");
    }
}
