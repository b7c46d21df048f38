//! The steps that make one output.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result};

use super::given::{describe, folders_of_gcc};
use crate::launcher::child::{Listening, Ran};
use crate::launcher::command::call::Call;
use crate::launcher::command::depfile;
use crate::launcher::command::line::{Item, Language, Line};
use crate::launcher::driver::beside;
use crate::launcher::driver::steps::{self, Split, Step, Steps};
use crate::launcher::inputs::{PassOptions, Search, Sensitivity};

/// Makes a pass fail where it uses the date. That finds the uses that macros paste together.
const DATE_TRAP: &str = "-Werror=date-time";

/// With these in its steps, an object holds its command line, so no flag may be added to that.
const RECORDING: [&str; 3] = ["-dwarf-debug-flags", "-record-command-line", "-frecord-gcc-switches"];

#[derive(Clone)]
pub struct Pass {
    pub architecture: Option<String>,
    /// These are the steps as the driver gave them. They make the key.
    pub described: Vec<Step>,
    /// This is what runs on a miss.
    pub commands: Vec<Step>,
    pub output: String,
    /// These are the other files that it writes.
    pub beside: Vec<String>,
    /// This is where the compiler lists what it reads. A pass that only bundles has none.
    pub depfile: Option<String>,
    /// This is where the device passes of a whole compile list what they read.
    pub headers: Option<String>,
    pub given: PassOptions,
}

impl Pass {
    /// Gives one pass for each architecture, and the host's.
    pub fn split(split: Split, scratch: &str) -> Result<(Vec<Self>, Self)> {
        let pass = |number: usize, architecture, steps: Vec<Step>| {
            let output = steps.last().and_then(steps::output).context("a step has no output")?.to_owned();
            let mut commands = steps.clone();
            // The driver asks only the host pass what it reads. The last of these flags wins.
            let depfile = commands.iter_mut().find(|step| steps::is_compile(step)).map(|compile| {
                let depfile = format!("{scratch}/{number}.d");
                compile.extend(listing_flags(compile, &depfile));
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

    /// Gives the pass for a file that is not split. The driver runs as it was called, but is made to list all that it
    /// reads.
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
        // Other languages have other comments.
        if call.line().sources().any(|it| it.language == Some(Language::Other)) {
            given.sees = Sensitivity::Comments;
        } else if is_recorded || !beside.is_empty() {
            given.sees = given.sees.max(Sensitivity::Positions);
        }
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

    /// Gives the pass that only prints the preprocessed text, with the macros, if that text decides the result.
    pub fn preprocessor(&self) -> Option<Self> {
        let ([command], Sensitivity::Tokens) = (&self.given.preprocessors[..], self.given.sees) else {
            return None;
        };
        let depfile = self.depfile.clone().filter(|_| self.headers.is_none())?;
        let (output, depfile) = (format!("{depfile}.i"), format!("{depfile}.i.d"));
        let added = ["-dD", "-o", &output].map(String::from);
        let commands = vec![[command, &added[..], &listing_flags(command, &depfile)].concat()];
        Some(Self { commands, output, depfile: Some(depfile), ..self.clone() })
    }

    /// Tells whether an output may hold the real path of a root. Bitcode names its source in a form that cannot be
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

    /// Gives what the last run wrote, end to end, and the size of each file after the first.
    pub fn results(&self) -> Result<(Vec<u8>, Vec<Option<usize>>)> {
        let mut content = fs_err::read(&self.output)?;
        let append = |path| std::fs::File::open(path).and_then(|mut it| it.read_to_end(&mut content)).ok();
        let sizes = self.beside.iter().map(append).collect();
        Ok((content, sizes))
    }

    /// This is the reverse of [`Pass::results`].
    pub fn restore(&self, mut content: &[u8], sizes: &[usize]) -> Result<()> {
        for (path, size) in self.beside.iter().zip(sizes).rev() {
            let (rest, own) = content.split_at(content.len().saturating_sub(*size));
            fs_err::write(path, own)?;
            content = rest;
        }
        Ok(fs_err::write(&self.output, content)?)
    }

    /// Gives the files that the last run read.
    pub fn read(&self, call: &Call) -> Result<Vec<String>> {
        let Some(depfile) = &self.depfile else { return Ok(vec![call.source().to_owned()]) };
        let devices = self.headers.as_ref().map(depfile::read_headers).transpose()?.unwrap_or_default();
        let all: BTreeSet<String> = depfile::read(depfile)?.into_iter().chain(devices).collect();
        Ok(Vec::from_iter(all))
    }

    pub fn run(&self) -> Result<Ran> {
        let first = self.run_steps(&self.commands, Listening::ToBoth)?;
        if first.success || !first.printed.contains("date-time]") {
            return Ok(first);
        }
        let mut commands = self.commands.clone();
        for step in &mut commands {
            step.iter().position(|it| it == DATE_TRAP).map(|at| step.remove(at));
        }
        Ok(Ran { date_error: Some(first.printed), ..self.run_steps(&commands, Listening::ToBoth)? })
    }

    /// Fails as soon as a step prints anything.
    pub fn run_silently(&self) -> Result<Ran> {
        self.run_steps(&self.commands, Listening::ForSilence)
    }

    fn run_steps(&self, steps: &[Step], listening: Listening) -> Result<Ran> {
        self.headers.iter().try_for_each(|path| fs_err::write(path, ""))?;
        let command = |step: &Step| {
            let mut command = Command::new(&step[0]);
            command
                .args(&step[1..])
                .envs(self.headers.iter().flat_map(|path| depfile::header_variables(path)));
            command
        };
        Ran::collect(steps.iter().map(command), listening)
    }
}

/// Makes a compiler proper list all that it reads in `depfile`, and fail where it uses the date.
fn listing_flags(step: &Step, depfile: &str) -> Vec<String> {
    let flags: &[&str] = match steps::is_compile(step) {
        true => &["-dependency-file", depfile, "-MT", "unit", "-sys-header-deps", DATE_TRAP],
        false => &["-MD", depfile, DATE_TRAP],
    };
    flags.iter().map(|it| it.to_string()).collect()
}
