//! Reading and setting variables, where a value may be partly unknown.

use std::collections::BTreeMap;

use hipwheel_plan::matrix::Variables;

use super::budget::WORD;
use super::{ARCHITECTURES, Configure, Listfiles, Outcome, Reached, SOURCE, UNKNOWN};
use hipwheel_formats::cmake::Argument;

/// Nothing that names a library is longer, and a loop can double a value for ever.
pub const LONGEST: usize = 4096;
/// Starts the name under which a value waits for its scope to end, to be set in the parent scope.
pub const PARENT: &str = "\0";

/// This is what CMake and every build define. The other `CMAKE_` variables are unknown.
const DEFINED: [(&str, &str); 14] = [
    ("UNIX", "1"),
    ("LINUX", "1"),
    ("CMAKE_SYSTEM_NAME", "Linux"),
    ("CMAKE_SYSTEM_PROCESSOR", "x86_64"),
    ("CMAKE_SOURCE_DIR", SOURCE),
    ("CMAKE_MODULE_PATH", ""),
    ("CMAKE_BUILD_TYPE", "Release"),
    ("CMAKE_SHARED_LIBRARY_PREFIX", "lib"),
    ("CMAKE_INSTALL_LIBDIR", "lib"),
    ("CMAKE_CUDA_COMPILER", ""),
    ("CMAKE_HIP_COMPILER", "clang++"),
    ("CMAKE_HIP_ARCHITECTURES", ARCHITECTURES),
    ("AMDGPU_TARGETS", ARCHITECTURES),
    ("GPU_TARGETS", ARCHITECTURES),
];

impl<'a> Configure<'a> {
    pub(super) fn new(files: &'a Listfiles, options: &Variables) -> Self {
        let defined = DEFINED.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let given = options.iter().map(|(name, value)| 4 * WORD + name.len() + value.len());
        files.budget.pay(100 * WORD + 4 * given.sum::<usize>());
        Self {
            files,
            outcome: Outcome::default(),
            cache: defined.into_iter().chain(options.clone()).collect(),
            variables: Variables::new(),
            journal: Vec::new(),
            routines: Default::default(),
            reached: Reached::Surely,
            declared: Default::default(),
            deciding: Vec::new(),
            depth: 0,
        }
    }

    pub(super) fn pay(&self, price: usize) -> bool {
        self.files.budget.pay(price)
    }

    pub(super) fn peek(&self, name: &str) -> Option<&str> {
        let from_package = |package: &String| {
            let has_prefix = name.as_bytes().get(package.len()) == Some(&b'_');
            self.pay(4)
                && has_prefix
                && self.pay(package.len())
                && name[..package.len()].eq_ignore_ascii_case(package)
        };
        let is_unknown = || {
            name.starts_with("CMAKE_")
                || name.contains(UNKNOWN)
                || self.outcome.packages.keys().any(from_package)
        };
        let value = self.variables.get(name).or_else(|| self.cache.get(name)).map(String::as_str);
        self.pay(WORD + name.len() + value.map_or(0, str::len)).then_some(())?;
        value.or_else(|| is_unknown().then_some(UNKNOWN))
    }

    /// Works like `peek`, where an unset variable counts as one of the project's inputs.
    pub(super) fn get(&mut self, name: &str) -> Option<String> {
        let value = self.peek(name).map(str::to_owned);
        if value.is_none() && self.pay(WORD) {
            self.outcome.unset.insert(name.to_owned());
        }
        value
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.change(name, Some(bounded(value)));
    }

    /// `None` unsets.
    pub(super) fn change(&mut self, name: &str, value: Option<&str>) {
        if self.pay(3 * WORD + 2 * name.len() + value.map_or(0, str::len)) {
            let before = self.put(name, value.map(str::to_owned));
            self.journal.push((name.to_owned(), before));
        }
    }

    fn put(&mut self, name: &str, value: Option<String>) -> Option<String> {
        match value {
            Some(value) => self.variables.insert(name.to_owned(), value),
            None => self.variables.remove(name),
        }
    }

    /// Does `work`, undoes its changes to the variables, and gives them.
    pub(super) fn apart<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, BTreeMap<String, Option<String>>) {
        let start = self.journal.len();
        let (result, mut changes) = (work(self), BTreeMap::new());
        for (name, before) in self.journal.split_off(start).into_iter().rev() {
            let after = self.put(&name, before);
            changes.entry(name).or_insert(after);
        }
        (result, changes)
    }

    /// Fills in references, and splits what is not quoted into its items.
    pub(super) fn evaluate(&mut self, arguments: &[Argument]) -> Vec<Argument> {
        let mut evaluated = Vec::new();
        for Argument { text, quoted } in arguments {
            let text = self.expand(text);
            let items = text.split(|c| c == ';' && !quoted).take_while(|_| self.pay(WORD));
            let items = items.filter(|item| *quoted || !item.is_empty());
            evaluated.extend(items.map(|item| Argument { text: bounded(item).to_owned(), quoted: *quoted }));
        }
        evaluated
    }

    fn expand(&mut self, text: &str) -> String {
        // For each open reference: where it starts in `done`, and how.
        let (mut done, mut open) = (String::new(), Vec::new());
        for part in
            text.split_inclusive(['{', '}']).take_while(|it| self.files.budget.pay(WORD + 2 * it.len()))
        {
            done.push_str(part);
            if let Some(opening) = ["${", "$CACHE{", "$ENV{"].into_iter().find(|it| part.ends_with(it)) {
                open.push((done.len() - opening.len(), opening));
            } else if let Some((start, opening)) = open.pop_if(|_| part.ends_with('}')) {
                let name = &done[start + opening.len()..done.len() - 1];
                let value = match opening {
                    "$ENV{" if name.starts_with("ROCM_") || name.starts_with("HIP") => UNKNOWN.to_owned(),
                    "$ENV{" => String::new(),
                    _ => self.get(name).unwrap_or_default(),
                };
                self.pay(2 * value.len());
                done.replace_range(start.., &value);
            }
        }
        done
    }
}

pub fn bounded(value: &str) -> &str {
    if value.len() > LONGEST { UNKNOWN } else { value }
}

/// Gives what is known of a value that is one of the two.
pub fn either(a: &str, b: &str) -> String {
    if a == b {
        return a.to_owned();
    }
    if [a, b].iter().all(|it| super::truth(it).is_some()) {
        return UNKNOWN.to_owned();
    }
    let common: String = a.chars().zip(b.chars()).take_while(|(x, y)| x == y).map(|(x, _)| x).collect();
    common + UNKNOWN
}
