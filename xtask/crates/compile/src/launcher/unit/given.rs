//! Reads from a pass's steps where it looks for headers, and how much of its sources it sees.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::key::{inputs, without_outputs};
use crate::launcher::driver::steps::{self, Step};
use crate::launcher::inputs::mentions::{Mentions, PYTHON_MACROS};
use crate::launcher::inputs::{PassOptions, Search, Sensitivity};

/// With these flags, clang's driver names a header folder to the compiler proper.
const FOLDER_FLAGS: [&str; 9] = [
    "-I",
    "-iquote",
    "-isystem",
    "-idirafter",
    "-c-isystem",
    "-cxx-isystem",
    "-internal-isystem",
    "-internal-externc-isystem",
    "--embed-dir=",
];

/// With one of these, clang's compiler proper does more than preprocess.
pub(crate) const ACTIONS: [&str; 4] = ["-emit-obj", "-emit-llvm-bc", "-emit-llvm", "-S"];

/// A result depends on more than the tokens under these flags, which are given by their start. Clang's debug
/// information has a checksum of each file, and bitcode has the offset in bytes of inline assembly.
const SEEING: [(&str, Sensitivity); 2] = [
    (
        "-debug-info-kind= -fcoverage-mapping -Wdocumentation -Weverything -Wimplicit-fallthrough=1 -fplugin -load \
         -plugin -add-plugin -traditional -Wtrailing-whitespace -Wleading-whitespace -Wc90 -ansi -std=c89 -std=c90 \
         -std=gnu89 -std=gnu90 -std=iso9899:199 -fembed- -flto -fgpu-rdc",
        Sensitivity::Comments,
    ),
    (
        "-g -R -fsanitize -fprofile -ftest-coverage -coverage- -fopenmp -funique-internal",
        Sensitivity::Positions,
    ),
];

/// Takes [`PYTHON_MACROS`] out of clang's steps, unless all macros go into the debug information.
pub(crate) fn describe(mut steps: Vec<Step>) -> (Vec<Step>, PassOptions) {
    let mut given = PassOptions::default();
    for step in &mut steps {
        if steps::preprocesses(step) {
            let words =
                [&*step[0]].into_iter().chain(without_outputs(step)).filter(|it| !ACTIONS.contains(it));
            given.preprocessors.push(words.chain(["-E"]).map(String::from).collect());
            given.hides_date |= step.iter().any(|it| it == "-w");
            given.sees = given.sees.max(sees(step));
        }
        for pair in step.windows(2).filter(|pair| pair[0] == "-D") {
            given.definitions += &format!("#define {} \n", pair[1].replacen('=', " ", 1));
        }
        let is_python = |pair: &[String]| {
            pair[0] == "-D" && PYTHON_MACROS.contains(&pair[1].split('=').next().unwrap_or_default())
        };
        let may_go =
            steps::is_compile(step) && !step.iter().any(|it| it == "-debug-info-macro" || it == "-U");
        while let Some(at) = step.windows(2).position(is_python).filter(|_| may_go) {
            given.python_macros.extend(step.drain(at..at + 2));
        }
        add_search(&mut given.search, step);
        let is_path = |it: &&str| it.starts_with('/') || it.starts_with("-I") || it.contains("-prefix-map=");
        given
            .text
            .extend(inputs(step).filter(|it| !is_path(it) && !it.contains("-dir=")).flat_map(|it| [it, " "]));
    }
    (steps, given)
}

fn sees(step: &Step) -> Sensitivity {
    // The new offload driver's bitcode never leaves the pass.
    let words = step.iter().filter(|it| !(it.starts_with("-flto") && steps::is_device_compile(step)));
    let has = |flags: &str| flags.split_whitespace().any(|flag| words.clone().any(|it| it.starts_with(flag)));
    SEEING.iter().find(|(flags, _)| has(flags)).map_or(Sensitivity::Tokens, |(_, sees)| *sees)
}

fn add_search(search: &mut Search, step: &Step) {
    let mut macros = Mentions::default();
    for (argument, next) in step.iter().zip(step.iter().skip(1)) {
        let value =
            |flag: &str| argument.strip_prefix(flag).map(|rest| if rest.is_empty() { next } else { rest });
        if let Some(folder) = FOLDER_FLAGS.into_iter().find_map(value) {
            search.folders.push(folder.trim_end_matches('/').to_owned());
        } else if let Some(name) = value("-include").or_else(|| value("-imacros")) {
            search.names.insert(name.to_owned());
        } else if let Some(definition) = value("-D") {
            macros.collect(definition);
        }
    }
    search.names.extend(macros.angled.into_iter().chain(macros.quoted));
}

/// GCC's own folders are built into its compiler proper, which lists them when asked to be verbose.
pub(crate) fn folders_of_gcc(step: &Step, source: &str) -> Result<Vec<String>> {
    const UNKNOWN: &str = "the compiler is neither clang nor GCC";
    ensure!(Path::new(&step[0]).file_name().is_some_and(|it| it == "cc1" || it == "cc1plus"), UNKNOWN);
    let mut command = Command::new(&step[0]);
    command.args(inputs(step).filter(|it| *it != source));
    let output = command.args(["-E", "-v", "/dev/null"]).env("LC_ALL", "C").stdout(Stdio::null()).output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    let list =
        printed.split_once("search starts here:").and_then(|(_, rest)| rest.split_once("End of search"));
    let folders = list.context(UNKNOWN)?.0.lines().filter_map(|line| line.strip_prefix(' '));
    let missing = printed.lines().filter_map(|line| line.strip_prefix("ignoring nonexistent directory "));
    Ok(folders
        .chain(missing.map(|it| it.trim_matches('"')))
        .map(|it| it.trim_end_matches('/').into())
        .collect())
}
