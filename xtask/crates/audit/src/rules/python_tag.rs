//! Every Python that the wheel's tag invites can import its extension modules.

use std::collections::BTreeMap;

use hipwheel_formats::python::tags::{ModuleNeed, installable_pairs};
use hipwheel_support::text::join;

use crate::links::Links;
use crate::subject::{NativeFile, Subject};
use crate::{Finding, Rule};

const RULE: Rule = Rule::PythonTag;

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let Some(name) = subject.wheel.name() else { return };
    // A wheel may carry one module several times, once for each Python.
    let mut modules: BTreeMap<String, Vec<(&NativeFile, ModuleNeed)>> = BTreeMap::new();
    // A backend knows how its files use Python. Whoever overrules it with `wheel.python-tag` has less to go by.
    let is_requested = subject.expected.python_tag_is_requested;
    let links = Links::new(&subject.libraries);
    // A program has its own interpreter, if any.
    for file in subject.libraries.iter().filter(|file| !file.binary.is_program) {
        let linkage = &file.binary.linkage;
        // A module may leave all its calls of Python to a library that it needs.
        let uses_api = match linkage.is_extension_module(file.member.file_name()) {
            true => links.closure(file).iter().any(|it| it.binary.linkage.python.uses_api),
            false => is_requested && linkage.python.uses_api,
        };
        let of_api = uses_api.then_some(ModuleNeed::Unstated);
        if let Some(need) = ModuleNeed::detect(file.member.file_name(), linkage).or(of_api) {
            findings.extend(check_link(file, &need));
            modules.entry(module_of(file, &need)).or_default().push((file, need));
        }
    }
    let pairs = installable_pairs(&name.python, &name.abi);
    for builds in modules.values() {
        let unserved = pairs.iter().filter(|(python, abi)| !builds.iter().any(|it| it.1.serves(python, abi)));
        let unserved = join(unserved.map(|(python, abi)| format!("{python}-{abi}")), ", ");
        if unserved.is_empty() {
            continue;
        }
        let (file, need) = &builds[0];
        let built_for = join(builds.iter().map(|(_, need)| need), " and ");
        let fix = match need.tags() {
            Some((python, abi)) if builds.len() == 1 => {
                format!(
                    "tag the wheel {python}-{abi} and make one for each Python, or build for the stable ABI and tag it abi3"
                )
            }
            _ => "tag the wheel for just the Pythons that its modules were built for".to_owned(),
        };
        let promise = format!("the wheel's tag {unserved} invites other Pythons");
        let linkage = &file.binary.linkage;
        let is_module = linkage.is_extension_module(file.member.file_name());
        findings.push(
            if is_module
                && !linkage.python.uses_api
                && ModuleNeed::detect("", linkage).is_none()
                && *need != ModuleNeed::Unstated
            {
                let message = format!("its name hides it from every Python but {built_for}, and {promise}");
                Finding::error(RULE, file.path(), message, "give it a name without a Python's tag")
            } else if is_module {
                let message = format!("it is an extension module for {built_for}, and {promise}");
                Finding::error(RULE, file.path(), message, fix)
            } else if linkage.python.uses_api || ModuleNeed::detect("", linkage).is_some() {
                let message = format!("it uses the C API of {built_for}, and {promise}");
                Finding::error(RULE, file.path(), message, fix)
            } else {
                let message = format!("it has no init function, but is named for {built_for}, and {promise}");
                Finding::warning(RULE, file.path(), message, "give it a name without a Python's tag")
            },
        );
    }
}

/// A module that is named for one Python and linked to another is imported by neither.
fn check_link(file: &NativeFile<'_>, need: &ModuleNeed) -> Option<Finding> {
    let linked = ModuleNeed::linked(&file.binary.linkage)?;
    (matches!(linked, ModuleNeed::CPython { .. }) && linked != *need).then(|| {
        let message = format!("it is named for {need}, and needs the library of {linked}");
        Finding::error(RULE, file.path(), message, "build it again with one Python, in an empty build folder")
    })
}

/// Gives the file's path without its suffix and its Python's version: `pkg/cp312/_core.so` gives `pkg/cp/_core`.
fn module_of(file: &NativeFile<'_>, need: &ModuleNeed) -> String {
    let suffix = file.member.file_name().find('.').map_or(0, |dot| file.member.file_name().len() - dot);
    let path = file.path()[..file.path().len() - suffix].to_owned();
    let ModuleNeed::CPython { minor, free_threaded } = need else { return path };
    let flag = if *free_threaded { "t" } else { "" };
    ["", ".", "_"].iter().fold(path, |path, dot| path.replace(&format!("3{dot}{minor}{flag}"), ""))
}
