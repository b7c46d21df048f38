//! Works out what a configure would do, without CMake or an SDK.
//!
//! It follows variables, conditions, loops, functions and included files. Text that only a real configure
//! can know, such as a program's output, is [`UNKNOWN`], and a condition on it takes every branch.

mod budget;
mod commands;
mod condition;
mod flow;
mod variables;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use budget::{Budget, SYSTEM_CALL, WORD};
pub use condition::truth;

use hipwheel_formats::cmake::{Call, parse};
use hipwheel_plan::matrix::Variables;
use hipwheel_support::{error::Hint, usage};

/// This stands for any text, as it does in a pattern.
pub const UNKNOWN: &str = "*";
/// This is the source folder, in every path of an [`Outcome`].
pub const SOURCE: &str = "<source>";
/// This stands for the list of architectures that a build passes.
pub const ARCHITECTURES: &str = "{architectures}";
/// A larger file is not read.
const MAX_FILE_BYTES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    #[default]
    Never,
    Perhaps,
    Surely,
}

/// What one configure would do.
#[derive(Debug, Default)]
pub struct Outcome {
    pub hip: Reached,
    /// HIP is one of CMake's languages here, and not a matter of the C++ compiler.
    pub hip_language: bool,
    /// HIP is used only if the machine has it.
    pub looks_for_hip: bool,
    pub cuda: Reached,
    pub fatal_error: Reached,
    pub libraries: BTreeMap<String, Library>,
    /// These are Python extension modules.
    pub extensions: BTreeSet<String>,
    /// This has each name given to `find_package`, and whether the configure fails without it.
    pub packages: BTreeMap<String, bool>,
    /// This is what is linked or looked for as a library.
    pub linked: BTreeSet<String>,
    /// These are the options that the files declare, in their order, each with its value.
    pub options: Vec<(String, String)>,
    /// These are the variables that are read while unset. A caller may set those too.
    pub unset: BTreeSet<String>,
    /// This has, for each use of `-march=native`, the options that decide on it, with their values.
    pub native: Vec<(String, String)>,
    /// This has the last part of the path of each source file and subfolder that is used.
    pub sources: BTreeSet<String>,
    pub asks_git: bool,
}

impl Outcome {
    pub fn finds(&self, package: &str) -> bool {
        self.packages.keys().any(|name| name.eq_ignore_ascii_case(package))
    }
}

pub fn is_source(name: &str) -> bool {
    let endings = ["hip", "c", "cu", "cuh", "cpp", "cc", "cxx", "h", "hpp", "inl"];
    name.rsplit_once('.').is_some_and(|(_, ending)| endings.contains(&ending))
}

/// Tells whether `word` is one of git's commands that describe the commit.
pub fn asks_git(word: &str) -> bool {
    ["describe", "rev-parse", "rev-list", "log"].contains(&word)
}

/// Gives the entry of [`Outcome::sources`] for one argument of `command`.
fn source_in<'a>(command: &str, word: &'a str) -> Option<&'a str> {
    word.rsplit('/').next().filter(|name| command == "add_subdirectory" || is_source(name))
}

/// A shared library.
#[derive(Debug, Default)]
pub struct Library {
    pub properties: Variables,
    /// This says where `install` puts it.
    pub destinations: Vec<String>,
}

/// The CMake files under one folder, each parsed once.
pub struct Listfiles {
    folder: PathBuf,
    parsed: RefCell<BTreeMap<String, Option<Rc<[Call]>>>>,
    outcomes: RefCell<BTreeMap<Variables, Rc<Outcome>>>,
    budget: Budget,
}

impl Listfiles {
    pub fn new(folder: &Path) -> Result<Self> {
        let top = folder.join("CMakeLists.txt");
        if top.metadata().is_ok_and(|it| it.len() > MAX_FILE_BYTES as u64) {
            return Err(usage!("{} is too large: the limit for a CMake file is 1 MB", top.display())
                .hint("write matrix.yaml by hand"));
        }
        let (parsed, outcomes, budget) = Default::default();
        Ok(Self { folder: folder.to_owned(), parsed, outcomes, budget })
    }

    /// Gives what a configure with these `-D` options would do on Linux, with an SDK. It is `None` once the budget is
    /// spent.
    pub fn configure(&self, options: &Variables) -> Option<Rc<Outcome>> {
        if !self.outcomes.borrow().contains_key(options) && self.budget.renew() {
            let mut configure = Configure::new(self, options);
            configure.enter_folder(SOURCE);
            self.outcomes.borrow_mut().insert(options.clone(), Rc::new(configure.outcome));
        }
        self.outcomes.borrow().get(options).cloned()
    }

    /// Tells whether the budget cut a configure short, or left one untried.
    pub fn were_too_much(&self) -> bool {
        self.budget.ran_out()
    }

    /// Gives the source files and subfolders that the files name, and that this configure does not use.
    pub fn unused(&self, outcome: &Outcome) -> BTreeSet<String> {
        let mut named = BTreeSet::new();
        for call in self.parsed.borrow().values().flatten().flat_map(|calls| calls.iter()) {
            named.extend(
                call.arguments.iter().filter_map(|it| source_in(&call.name, &it.text)).map(String::from),
            );
        }
        &named - &outcome.sources
    }

    fn calls(&self, path: &str) -> Option<Rc<[Call]>> {
        let read = || {
            let file = self.folder.join(path.strip_prefix(SOURCE)?.trim_start_matches('/'));
            let file = Some(file).filter(|file| self.budget.pay(SYSTEM_CALL) && file.is_file())?;
            let mut bytes = Vec::new();
            std::fs::File::open(file).ok()?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
            let price = if bytes.len() > MAX_FILE_BYTES { usize::MAX } else { bytes.len() * 12 };
            self.budget.pay(price).then(|| parse(&hipwheel_support::text::decode(&bytes)).into())
        };
        self.budget.pay(WORD + 4 * path.len()).then_some(())?;
        self.parsed.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()
    }
}

/// One walk through the files.
struct Configure<'a> {
    files: &'a Listfiles,
    outcome: Outcome,
    cache: Variables,
    variables: Variables,
    /// This has each change to `variables` with the value before it, so that a scope or a branch can be undone.
    journal: Vec<(String, Option<String>)>,
    routines: BTreeMap<String, Rc<flow::Routine>>,
    /// This says how sure it is that the current call runs.
    reached: Reached,
    /// These are the names of the options that have been declared.
    declared: BTreeSet<String>,
    /// These are the options in the innermost condition that has any.
    deciding: Vec<String>,
    depth: usize,
}
