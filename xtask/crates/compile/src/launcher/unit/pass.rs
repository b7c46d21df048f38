//! The steps that make one output, and the key that they are cached under.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::sha256;

use crate::launcher::command::call::Call;
use crate::launcher::command::depfile;
use crate::launcher::command::line::{Item, Line};
use crate::launcher::driver::beside;
use crate::launcher::driver::steps::{self, Split, Step, Steps};
use crate::launcher::inputs::mentions::{Mentions, PYTHON_MACROS};
use crate::launcher::inputs::{Files, Given, Search, is_toolchains};
use crate::protocol::KeyParts;

/// Variables, by their start, that the steps read themselves. What the driver reads shows in the steps.
const VARIABLES: [&str; 13] = [
    "AMD_",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "CLANG_",
    "COMPRESSED_BUNDLE_",
    "GCC_",
    "LANG",
    "LC_",
    "LD_PRELOAD",
    "LLD_",
    "LLVM_",
    "OFFLOAD_BUNDLER_",
];

/// Flags whose value is left out of the key: names of outputs, and the date, which [`Files`] looks after.
const NOT_INPUTS: [&str; 11] = [
    "-o",
    "-MMD",
    "-MT",
    "-MQ",
    "-MF",
    "-MD",
    "-dependency-file",
    "-dumpdir",
    "-dumpbase",
    "-dumpbase-ext",
    "-source-date-epoch",
];

/// How clang's driver names a header folder to the compiler proper.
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
const ACTIONS: [&str; 4] = ["-emit-obj", "-emit-llvm-bc", "-emit-llvm", "-S"];

/// Makes a pass fail where it uses the date. That finds the uses that macros paste together.
const DATE_TRAP: &str = "-Werror=date-time";

/// With these in its steps, an object holds its command line, so no flag may be added to that.
const RECORDING: [&str; 3] = ["-dwarf-debug-flags", "-record-command-line", "-frecord-gcc-switches"];

pub struct Pass {
    pub architecture: Option<String>,
    /// As the driver gave them. They make the key.
    described: Vec<Step>,
    /// What runs on a miss.
    commands: Vec<Step>,
    pub output: String,
    /// The other files that it writes.
    pub beside: Vec<String>,
    /// Where the compiler lists what it reads. A pass that only bundles has none.
    depfile: Option<String>,
    /// Where the device passes of a whole compile list what they read.
    headers: Option<String>,
    pub given: Given,
}

/// What a pass printed, and whether it succeeded.
pub struct Ran {
    pub success: bool,
    pub printed: String,
    /// What it printed in a first run, which [`DATE_TRAP`] ended.
    pub date_error: Option<String>,
}

impl Pass {
    /// One pass for each architecture, and the host's.
    pub fn split(split: Split, scratch: &str) -> Result<(Vec<Self>, Self)> {
        let pass = |number: usize, architecture, steps: Vec<Step>| {
            let output = steps.last().and_then(steps::output).context("a step has no output")?.to_owned();
            let mut commands = steps.clone();
            // The driver asks only the host pass what it reads. The last of these flags wins.
            let depfile = commands.iter_mut().find(|step| steps::is_compile(step)).map(|compile| {
                let depfile = format!("{scratch}/{number}.d");
                let flags = ["-dependency-file", &depfile, "-MT", "unit", "-sys-header-deps", DATE_TRAP];
                compile.extend(flags.map(String::from));
                depfile
            });
            let (described, given) = describe(steps);
            anyhow::Ok(Self {
                architecture,
                output,
                beside: Vec::new(),
                depfile,
                headers: None,
                given,
                commands,
                described,
            })
        };
        let devices = (1..).zip(split.devices).map(|(number, (id, chain))| pass(number, Some(id), chain));
        Ok((devices.collect::<Result<_>>()?, pass(0, None, split.host)?))
    }

    /// A file that is not split. The driver runs as it was called, but is made to list all that it reads.
    pub fn whole(call: &Call, steps: Steps, scratch: &str) -> Result<Self> {
        let has = |flag: &str| steps.list.iter().flatten().any(|it| it.starts_with(flag));
        let is_gcc = !steps::is_compile(&steps.list[0]);
        let mut line = Line::parse(call.arguments.clone());
        let is_recorded = RECORDING.into_iter().any(has);
        let depfile = if is_recorded {
            let own = call.depfile().filter(|_| line.has("-MD"));
            own.context("a flag puts the command line into the object, and `-MD` is not on it")?
                .display()
                .to_string()
        } else {
            let depfile = format!("{scratch}/0.d");
            line.items.retain(|it| it.name() != "-MD" && it.name() != "-MMD" && it.value("-MF").is_none());
            // GCC writes its warning flags into an object for LTO.
            let trap = (!(is_gcc && has("-flto"))).then(|| Item::flag(DATE_TRAP));
            line.items.splice(0..0, [Item::flag("-MD"), Item::pair("-MF", &depfile)].into_iter().chain(trap));
            depfile
        };
        let headers = steps.has_device_code().then(|| format!("{scratch}/headers"));
        let folders = is_gcc.then(|| folders_of_gcc(&steps.list[0], call.source())).transpose()?;
        let output = call.output().unwrap_or_default().to_owned();
        let beside = beside::files(&steps.list, &output, scratch);
        let (mut described, mut given) = describe(steps.list);
        if let Some(folders) = folders {
            given.search = Search { folders, takes_gch: true, ..given.search };
        }
        given.hides_embeds = headers.is_some();
        described.extend(is_recorded.then(|| vec![String::new(), call.arguments.join(" ")]));
        Ok(Self {
            architecture: None,
            described,
            commands: vec![[vec![call.compiler.clone()], line.words()].concat()],
            output,
            beside,
            depfile: Some(depfile),
            headers,
            given,
        })
    }

    /// The object's name is part of it, since flags such as `-fprofile-generate` put that into the object.
    pub fn key(&self, call: &Call, files: &Files, scratch: &str) -> KeyParts {
        let mut temporaries = HashMap::new();
        let mut numbered = |name: &str| {
            let count = temporaries.len();
            format!("<temporary {}>", temporaries.entry(name.to_owned()).or_insert(count))
        };
        let object = call.roots.fixed(call.output().unwrap_or_default());
        // Unless other files are named after it, the name may be that of any Python's object.
        let is_named = self.given.text.contains("-fprofile-") || !self.beside.is_empty();
        let mut words =
            vec![call.roots.fixed(&call.folder), if is_named { object } else { call.object.clone() }];
        for step in &self.described {
            let kept =
                Vec::from_iter(inputs(step).map(|it| steps::replace_temporaries(it, scratch, &mut numbered)));
            words.extend(call.roots.fixed_arguments(&kept).into_iter().chain(["<end>".to_owned()]));
        }
        let libraries: String =
            self.named_files(call, scratch).filter_map(|path| files.digest(path)).collect();
        KeyParts {
            steps: sha256(words.join("\0")),
            source: files.digest(call.source()).unwrap_or_default(),
            libraries: sha256(libraries),
            environment: environment(),
            ..KeyParts::default()
        }
    }

    /// The files besides the source that an argument names, such as the device libraries.
    pub(crate) fn named_files<'a>(
        &'a self,
        call: &'a Call,
        scratch: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let pairs =
            self.described.iter().flat_map(|step| std::iter::once("").chain(inputs(step)).zip(inputs(step)));
        let is_text =
            |(before, it): &(&str, &str)| ["-D", "-main-file-name"].contains(before) || it.starts_with("-D");
        let paths = pairs.filter(move |it| !is_text(it)).flat_map(|(_, argument)| {
            let values = argument.match_indices('=').map(|(at, _)| &argument[at + 1..]);
            let listed = argument.split([',', '=']).filter(|_| argument.contains(','));
            std::iter::once(argument).filter(|it| !it.starts_with('-')).chain(values).chain(listed)
        });
        paths.filter(move |it| {
            *it != call.source()
                && Some(*it) != call.output()
                && !self.beside.iter().any(|own| own == it)
                && !it.ends_with(".gcda")
                && !it.starts_with(scratch)
                && Path::new(it).is_file()
        })
    }

    /// Gives all that the project handed to the pass: its arguments, and the names and contents of its files.
    pub(crate) fn given_text(&self, call: &Call, read: &[String], scratch: &str) -> Vec<u8> {
        let is_own = |it: &&str| !is_toolchains(&call.roots.fixed(it));
        let mut text = [call.arguments.join(" "), self.given.definitions.clone()].join("\n").into_bytes();
        for path in read.iter().map(String::as_str).chain(self.named_files(call, scratch)).filter(is_own) {
            text.extend(path.bytes());
            text.append(&mut std::fs::read(path).unwrap_or_default());
        }
        text
    }

    /// Whether an output may hold the real path of a root. Bitcode names its source in a form that cannot be
    /// searched, and a recorded command line may be compressed.
    pub(crate) fn may_hold_paths(&self, call: &Call, content: &[u8]) -> bool {
        let has = |flag: &str| self.described.iter().flatten().any(|it| it.starts_with(flag));
        let is_bitcode = ["-fgpu-rdc", "-flto", "-fembed-bitcode"].into_iter().any(has)
            && self.architecture.is_none()
            || content.starts_with(b"BC\xC0\xDE");
        call.roots.appear_in(content)
            || RECORDING.into_iter().any(has)
            || is_bitcode && call.roots.fixed(call.source()) != call.source()
    }

    /// What the last run wrote, end to end, and the size of each file after the first.
    pub fn results(&self) -> Result<(Vec<u8>, Vec<Option<usize>>)> {
        let mut content = fs_err::read(&self.output)?;
        let append = |path| std::fs::File::open(path).and_then(|mut it| it.read_to_end(&mut content)).ok();
        let sizes = self.beside.iter().map(append).collect();
        Ok((content, sizes))
    }

    /// The reverse of [`Pass::results`].
    pub fn restore(&self, mut content: &[u8], sizes: &[usize]) -> Result<()> {
        for (path, size) in self.beside.iter().zip(sizes).rev() {
            let (rest, own) = content.split_at(content.len().saturating_sub(*size));
            fs_err::write(path, own)?;
            content = rest;
        }
        Ok(fs_err::write(&self.output, content)?)
    }

    /// The files that the last run read.
    pub fn read(&self, call: &Call) -> Result<Vec<String>> {
        let Some(depfile) = &self.depfile else { return Ok(vec![call.source().to_owned()]) };
        let devices = self.headers.as_ref().map(depfile::read_headers).transpose()?.unwrap_or_default();
        let all: BTreeSet<String> = depfile::read(depfile)?.into_iter().chain(devices).collect();
        Ok(Vec::from_iter(all))
    }

    pub fn run(&self) -> Result<Ran> {
        let first = self.run_steps(&self.commands)?;
        if first.success || !first.printed.contains("date-time]") {
            return Ok(first);
        }
        let mut commands = self.commands.clone();
        for step in &mut commands {
            step.iter().position(|it| it == DATE_TRAP).map(|at| step.remove(at));
        }
        Ok(Ran { date_error: Some(first.printed), ..self.run_steps(&commands)? })
    }

    fn run_steps(&self, commands: &[Step]) -> Result<Ran> {
        let mut printed = Vec::new();
        let mut success = true;
        self.headers.iter().try_for_each(|path| fs_err::write(path, ""))?;
        for step in commands {
            let (mut reader, writer) = std::io::pipe()?;
            let child = Command::new(&step[0])
                .args(&step[1..])
                .envs(self.headers.iter().flat_map(|path| depfile::header_variables(path)))
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn();
            let mut child = child.with_context(|| format!("cannot run `{}`", step[0]))?;
            reader.read_to_end(&mut printed)?;
            let status = child.wait()?;
            if let Some(signal) = status.signal() {
                printed.extend(format!("error: {} ended due to signal {signal}\n", step[0]).bytes());
            }
            success = status.success();
            if !success {
                break;
            }
        }
        Ok(Ran { success, printed: String::from_utf8_lossy(&printed).into_owned(), date_error: None })
    }
}

/// Takes [`PYTHON_MACROS`] out of clang's steps, unless all macros go into the debug information.
fn describe(mut steps: Vec<Step>) -> (Vec<Step>, Given) {
    let mut given = Given::default();
    for step in &mut steps {
        if steps::is_compile(step) || steps::runs(step, "cc1") {
            let words = [&*step[0]].into_iter().chain(inputs(step)).filter(|it| !ACTIONS.contains(it));
            given.preprocessors.push(words.chain(["-E", "-P"]).map(String::from).collect());
            given.hides_date |= step.iter().any(|it| it == "-w");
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

/// A step's arguments, less [`NOT_INPUTS`] and their values.
fn inputs(step: &Step) -> impl Iterator<Item = &str> {
    let pairs = step.windows(2).filter(|pair| !pair.iter().any(|it| NOT_INPUTS.contains(&it.as_str())));
    pairs.map(|pair| pair[1].as_str())
}

/// Digests, since a value may be a secret.
pub fn environment() -> BTreeMap<String, String> {
    let matters = |name: &String| VARIABLES.iter().any(|start| name.starts_with(start));
    let digests = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok().filter(matters)?, sha256(value.as_encoded_bytes())))
    });
    let mut variables: BTreeMap<_, _> = digests.collect();
    if variables.contains_key("LC_ALL") {
        variables
            .retain(|name, _| name == "LC_ALL" || !(name.starts_with("LC_") || name.starts_with("LANG")));
    }
    variables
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
fn folders_of_gcc(step: &Step, source: &str) -> Result<Vec<String>> {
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
