//! A process should have one OpenMP runtime and one C++ runtime, since each keeps state for all its callers.

use std::collections::BTreeSet;

use hipwheel_formats::binary::{Format, plain_name};
use hipwheel_formats::provided::{is_openmp, links_pytorch, original_stem};
use hipwheel_formats::python::metadata::always_requires_pytorch;
use hipwheel_support::text::join;

use crate::links::Links;
use crate::subject::{NativeFile, Subject};
use crate::{Finding, Rule};

const RULE: Rule = Rule::SecondRuntime;
/// PyTorch's Linux wheels load GNU's OpenMP under this name, and the loader shares a library of the same name.
const PYTORCHS_OPENMP: &str = "libgomp.so.1";
const SYSTEMS_CXX: &str = "libstdc++.so.6";
/// These are the mangled names of the standard types that point into their runtime's state.
const STATEFUL_TYPES: [&str; 7] = [
    "St10error_code",
    "St14error_category",
    "St15error_condition",
    "13exception_ptr",
    "St6locale",
    "RSo",
    "RSi",
];
const FIX_OPENMP: &str = "link every file to one shared OpenMP runtime, under one name. Beside PyTorch that is GCC's \
                          libgomp.so.1, which `hipwheel repair` does not rename and auditwheel leaves out with --exclude";
const FIX_CXX: &str = "link every file to the system's libstdc++.so.6: drop -static-libstdc++, and leave any copy out \
                       of the wheel. For an older system, set `glibc` in the matrix";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    // A program is a process of its own, and on Windows each DLL names the runtime of each of its calls.
    let is_loaded = |file: &&NativeFile| !file.binary.is_program && file.binary.linkage.format == Format::Elf;
    let files = Vec::from_iter(subject.libraries.iter().filter(is_loaded));
    let links = Links::new(&subject.libraries);
    check_openmp(subject, &files, &links, findings);
    findings.extend(files.iter().filter_map(|file| check_cxx(file, &links)));
}

/// Gives the name of the runtime that a file's OpenMP calls go to.
fn openmp_of<'a>(file: &NativeFile<'a>) -> Option<&'a str> {
    let symbols = &file.binary.symbols;
    if symbols.exports("GOMP_parallel") || symbols.exports("__kmpc_fork_call") {
        return file.names().last();
    }
    file.binary.linkage.needed.iter().map(String::as_str).find(|name| is_openmp(name))
}

fn starts_threads(file: &NativeFile<'_>) -> bool {
    ["GOMP_parallel", "__kmpc_fork_call"].iter().any(|start| file.binary.symbols.imports_any(start))
}

fn check_openmp<'a>(
    subject: &Subject<'a>,
    files: &[&NativeFile<'a>],
    links: &Links<'_, 'a>,
    findings: &mut Vec<Finding>,
) {
    let mut runtimes: BTreeSet<&str> = files.iter().filter_map(|file| openmp_of(file)).collect();
    let has_pytorch = files.iter().any(|file| links_pytorch(&file.binary.linkage))
        || always_requires_pytorch(&subject.requires);
    runtimes.extend(has_pytorch.then_some(PYTORCHS_OPENMP));
    if runtimes.len() < 2 {
        return;
    }
    let before = findings.len();
    for caller in files.iter().filter(|file| starts_threads(file)) {
        let Some(own) = openmp_of(caller) else { continue };
        // A file that starts no threads can only be asking about those of its caller.
        let works_in_the_callers_threads = |file: &NativeFile| {
            let calls = ["omp_get_thread_num", "GOMP_barrier", "GOMP_loop", "__kmpc_barrier", "__kmpc_for_"];
            !starts_threads(file) && calls.iter().any(|start| file.binary.symbols.imports_any(start))
        };
        let mut callees = links.closure(caller).into_iter().filter(|file| works_in_the_callers_threads(file));
        if let Some((callee, other)) =
            callees.find_map(|it| Some((it, openmp_of(it).filter(|it| *it != own)?)))
        {
            let message = format!(
                "it starts threads with {own}, and needs {}, which asks {other} about them and so takes each for thread 0",
                callee.path()
            );
            findings.push(Finding::error(RULE, caller.path(), message, FIX_OPENMP));
        }
    }
    if findings.len() > before {
        return;
    }
    // A runtime that the wheel only needs may serve a library that is never loaded beside the others.
    let carried = runtimes.iter().filter(|name| !has_pytorch || **name != PYTORCHS_OPENMP);
    for (own, file) in carried.filter_map(|name| Some((name, links.file(name)?))) {
        let describe = |name: &&str| match *name {
            PYTORCHS_OPENMP if has_pytorch => format!("PyTorch's {name}"),
            _ => name.to_string(),
        };
        let others = join(runtimes.iter().filter(|name| *name != own).take(8).map(describe), " and ");
        let message = format!(
            "it brings an OpenMP runtime into a process that also has {others}; each starts its own threads, and \
             ignores the other's settings"
        );
        findings.push(Finding::warning(RULE, file.path(), message, FIX_OPENMP));
    }
}

fn is_cxx_runtime(name: &str) -> bool {
    original_stem(name) == "stdc++"
}

/// Gives the name of the file that holds the libstdc++ of `file`.
fn cxx_of<'a>(file: &NativeFile<'a>) -> Option<&'a str> {
    let shared = file.binary.linkage.needed.iter().map(String::as_str).find(|name| is_cxx_runtime(name));
    shared.or_else(|| file.names().last().filter(|_| file.binary.holds_cxx_runtime))
}

fn exports_cxx(file: &NativeFile<'_>) -> bool {
    file.binary.holds_cxx_runtime && file.binary.symbols.exports("__gxx_personality_v0")
}

fn check_cxx<'a>(file: &NativeFile<'a>, links: &Links<'_, 'a>) -> Option<Finding> {
    let warning = |message: &str| Some(Finding::warning(RULE, file.path(), message, FIX_CXX));
    if file.names().any(is_cxx_runtime) {
        return warning(match file.names().last() {
            Some(SYSTEMS_CXX) => {
                "it is a copy of the C++ runtime; if it loads first, it replaces the system's for every package"
            }
            _ => "it is a renamed copy of the C++ runtime, which other packages load from the system",
        });
    }
    let own = cxx_of(file)?;
    for callee in file.binary.linkage.needed.iter().filter_map(|name| links.file(name)) {
        // A runtime that is exported serves its callers too, and has a finding of its own.
        if exports_cxx(callee)
            || callee.names().any(is_cxx_runtime)
            || cxx_of(callee).is_none_or(|other| other == own)
        {
            continue;
        }
        let calls = file
            .binary
            .symbols
            .imported()
            .filter(|it| it.starts_with("_Z") && callee.binary.symbols.exports(it));
        let has_state = |symbol: &&str| STATEFUL_TYPES.iter().any(|name| symbol.contains(name));
        let start = |symbol| {
            format!("it calls {} in {}, which has another C++ runtime", plain_name(symbol), callee.path())
        };
        let calls = Vec::from_iter(calls);
        if let Some(symbol) = calls.iter().copied().find(has_state) {
            let message =
                format!("{}, and passes an error code, a stream, a locale or an exception", start(symbol));
            return Some(Finding::error(RULE, file.path(), message, FIX_CXX));
        }
        if let Some(symbol) = calls.first() {
            return warning(&format!(
                "{}; error codes and rethrown exceptions do not pass between them",
                start(symbol)
            ));
        }
    }
    if exports_cxx(file) {
        return warning(
            "it has the C++ runtime linked in and exports it, so the loader can mix it with the system's",
        );
    }
    let calls_pytorch = links_pytorch(&file.binary.linkage) && file.binary.symbols.imports_any("_ZN3c10");
    if file.binary.holds_cxx_runtime && calls_pytorch {
        return warning(
            "it has the C++ runtime linked in, and calls PyTorch's C++ functions, which use the system's",
        );
    }
    // A hidden copy behind a C interface meets no other.
    None
}
