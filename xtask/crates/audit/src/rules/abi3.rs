//! The files of an `abi3` wheel use only what the stable ABI had in the oldest Python that the tag invites.

use hipwheel_formats::binary::{is_python_symbol, stable_since};
use hipwheel_formats::python::tags::{ModuleNeed, installable_pairs};

use crate::finding::some_of;
use crate::subject::Subject;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let Some(name) = subject.wheel.name() else { return };
    let stable = installable_pairs(&name.python, &name.abi).into_iter().filter(|it| it.1.starts_with("abi3"));
    let Some(oldest) = stable.filter_map(|(python, _)| python.strip_prefix("cp3")?.parse::<u8>().ok()).min()
    else {
        return;
    };
    // A program has its own interpreter, if any.
    for file in subject.libraries.iter().filter(|file| !file.binary.is_program) {
        // `python-tag` judges a module that says that it is for one Python.
        if let Some(ModuleNeed::CPython { .. } | ModuleNeed::Other(_)) =
            ModuleNeed::detect(file.member.file_name(), &file.binary.linkage)
        {
            continue;
        }
        let (mut outside, mut newer) = (Vec::new(), Vec::new());
        for symbol in file.binary.symbols.imported().filter(|symbol| is_python_symbol(symbol.as_bytes())) {
            match stable_since(symbol) {
                None if !subject.defines(symbol) => outside.push(symbol),
                Some(minor) if minor > oldest => newer.push((minor, symbol)),
                _ => {}
            }
        }
        if !outside.is_empty() {
            let message = format!("the wheel's tag is abi3, and the stable ABI lacks {}", some_of(outside));
            let fix = format!(
                "compile with -DPy_LIMITED_API=0x03{oldest:02X}0000 and replace the calls that then fail, or make one \
                 wheel for each Python"
            );
            findings.push(Finding::error(Rule::Abi3, file.path(), message, fix));
        }
        newer.sort_by_key(|&(minor, symbol)| (std::cmp::Reverse(minor), symbol));
        if let Some((newest, _)) = newer.first() {
            let symbols = some_of(newer.iter().map(|(minor, symbol)| format!("{symbol} (3.{minor})")));
            let message = format!(
                "the wheel's tag invites Python 3.{oldest}, and the stable ABI got these later: {symbols}"
            );
            let fix = format!(
                "tag the wheel cp3{newest}-abi3, or compile with -DPy_LIMITED_API=0x03{oldest:02X}0000 and replace the \
                 calls that then fail"
            );
            findings.push(Finding::error(Rule::Abi3, file.path(), message, fix));
        }
    }
}
