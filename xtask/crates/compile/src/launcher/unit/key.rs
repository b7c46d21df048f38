//! What of a pass's steps goes into its keys.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use hipwheel_support::files::sha256;

use super::pass::Pass;
use crate::cache::entry::{Kind, Name};
use crate::launcher::command::call::Call;
use crate::launcher::driver::steps::{self, Step};
use crate::launcher::inputs::{Files, is_toolchains};
use crate::protocol::KeyParts;

/// This changes whenever a result that earlier rules kept could be wrong under today's.
const RULES: u32 = 3;

/// The steps themselves read the variables that start like this. What the driver reads shows in the steps.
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

/// The values of these flags name outputs.
const OUTPUTS: [&str; 10] =
    ["-o", "-MMD", "-MT", "-MQ", "-MF", "-MD", "-dependency-file", "-dumpdir", "-dumpbase", "-dumpbase-ext"];

/// These flags and their values only steer the preprocessor, so its text holds all that they do.
const PREPROCESSOR_FLAGS: &str = "-D -U -I -iquote -isystem -idirafter -c-isystem -cxx-isystem -internal-isystem \
    -internal-externc-isystem -include -imacros";

/// Names an entry of the cache after all that decides its content.
pub(crate) fn name(parts: &impl serde::Serialize) -> Name {
    Name::hash(Kind::Unit, serde_json::to_vec(&(RULES, parts)).expect("plain data serialises"))
}

impl Pass {
    /// Gives the parts of the key under which the pass is found by its files.
    pub fn key(&self, call: &Call, files: &Files, scratch: &str) -> KeyParts {
        let object = call.roots.fixed(call.output().unwrap_or_default());
        // Unless other files are named after it, the name may be that of any Python's object.
        let is_named = self.given.text.contains("-fprofile-") || !self.beside.is_empty();
        let start = [call.roots.fixed(&call.folder), if is_named { object } else { call.object.clone() }];
        KeyParts {
            steps: sha256([&start[..], &words(&self.described, call, scratch)].concat().join("\0")),
            source: files.uncommented_digest(call.source()).unwrap_or_default(),
            libraries: self.digest_of_named(&self.described, call, files, scratch),
            environment: environment(),
            ..KeyParts::default()
        }
    }

    /// Gives a digest of what `steps` do with the preprocessed text, and of the files that they read besides.
    pub(crate) fn key_after_preprocessing(
        &self,
        steps: &[Step],
        call: &Call,
        files: &Files,
        scratch: &str,
    ) -> String {
        let mut steps = Vec::from_iter(steps.iter().map(without_preprocessor_flags));
        steps
            .iter_mut()
            .for_each(|step| step.retain(|it| it != call.source() && !it.contains("-compilation-dir=")));
        let libraries = self.digest_of_named(&steps, call, files, scratch);
        name(&(words(&steps, call, scratch), libraries, environment())).to_string()
    }

    fn digest_of_named(&self, steps: &[Step], call: &Call, files: &Files, scratch: &str) -> String {
        sha256(String::from_iter(
            self.named_in(steps, call, scratch).filter_map(|it| files.uncommented_digest(it)),
        ))
    }

    /// Gives the files besides the source that an argument names, such as the device libraries.
    pub(crate) fn named_files<'a>(
        &'a self,
        call: &'a Call,
        scratch: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        self.named_in(&self.described, call, scratch)
    }

    fn named_in<'a>(
        &'a self,
        steps: &'a [Step],
        call: &'a Call,
        scratch: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let pairs = steps.iter().flat_map(|step| std::iter::once("").chain(inputs(step)).zip(inputs(step)));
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
}

/// Gives the steps' words as they would be in any checkout and with any temporary files.
fn words(steps: &[Step], call: &Call, scratch: &str) -> Vec<String> {
    let mut temporaries = HashMap::new();
    let mut numbered = |name: &str| {
        let count = temporaries.len();
        format!("<temporary {}>", temporaries.entry(name.to_owned()).or_insert(count))
    };
    let mut words = Vec::new();
    for step in steps {
        let kept =
            Vec::from_iter(inputs(step).map(|it| steps::replace_temporaries(it, scratch, &mut numbered)));
        words.extend(call.roots.fixed_arguments(&kept).into_iter().chain(["<end>".to_owned()]));
    }
    words
}

/// Gives a step's arguments, less its outputs and the date, which [`Files`] looks after.
pub(crate) fn inputs(step: &Step) -> impl Iterator<Item = &str> {
    arguments_less(step, |flag| OUTPUTS.contains(&flag) || flag == "-source-date-epoch")
}

pub(crate) fn without_outputs(step: &Step) -> impl Iterator<Item = &str> {
    arguments_less(step, |flag| OUTPUTS.contains(&flag)).filter(|it| *it != "-MP")
}

/// Gives a step's arguments, less the chosen flags and their values.
pub(crate) fn arguments_less(step: &Step, is_chosen: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
    step.windows(2).filter(move |pair| !pair.iter().any(|it| is_chosen(it))).map(|pair| pair[1].as_str())
}

pub(crate) fn without_preprocessor_flags(step: &Step) -> Step {
    if !steps::preprocesses(step) {
        return step.clone();
    }
    let arguments = arguments_less(step, |flag| PREPROCESSOR_FLAGS.split_whitespace().any(|it| it == flag));
    let is_joined = |word: &&str| ["-D", "-U", "-I"].iter().any(|it| word.starts_with(it));
    [&*step[0]].into_iter().chain(arguments.filter(|it| !is_joined(it))).map(String::from).collect()
}

/// Gives digests, since a value may be a secret.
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
