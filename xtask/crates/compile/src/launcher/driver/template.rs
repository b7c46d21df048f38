//! Asks the driver for the steps of two files, and reuses its answer for all others that have their flags.
//!
//! With a dozen GPUs, `-###` takes clang longer than the rest of a cache hit takes hipwheel.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use hipwheel_support::files::{file_name, fingerprint};
use serde::{Deserialize, Serialize};

use super::steps::{self, Steps};
use crate::launcher::command::call::Call;
use crate::protocol::Connection;

/// This stands for the launcher's temporary folder. No argument holds a NUL.
const SCRATCH: &str = "\0scratch";

#[derive(Serialize, Deserialize)]
struct Sample {
    /// These are the names of its source and object, without their folders and extensions.
    stems: [String; 2],
    template: Option<Steps>,
}

/// Gives the steps of `call`. A template is used only once two files with different names have given the same one.
pub(crate) fn steps_of(call: &Call, server: &mut Connection, scratch: &str) -> Result<Steps> {
    let ask = || Steps::ask_driver(call, scratch.as_ref());
    if !call.is_hip {
        return ask();
    }
    let own = own_words(call);
    let variables = Vec::from_iter(std::env::vars_os());
    let arguments = Vec::from_iter(call.arguments.iter().map(|word| blanked(word, &own)));
    let subject = fingerprint(&(
        &call.compiler,
        &call.folder,
        variables,
        arguments,
        Path::new(call.source()).extension(),
    ));

    let mut samples: Vec<Sample> = Vec::new();
    for number in 0..2 {
        let mut asked = None;
        let sample = server.once(format!("steps {number} {subject}"), |_| {
            let steps = asked.insert(ask()).as_ref().ok().filter(|it| is_own_driver(call, it));
            let stem = |path| Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let stems = [call.source(), call.output().unwrap_or_default()].map(stem);
            let template = steps.map(|it| template(it, &own, scratch));
            Ok((Sample { stems, template }, false))
        })?;
        if let Some(steps) = asked {
            return steps;
        }
        samples.push(sample);
    }
    let (first, second) = (&samples[0], &samples[1]);
    let is_general =
        first.template == second.template && first.stems.iter().zip(&second.stems).all(|(a, b)| a != b);
    let Some(mut steps) = samples.swap_remove(0).template.filter(|_| is_general) else { return ask() };
    for word in steps.list.iter_mut().flatten().filter(|word| word.contains('\0')) {
        let filled = own.iter().find(|(blank, _)| blank == word).map(|(_, real)| real.clone());
        *word = filled.unwrap_or_else(|| word.replace(SCRATCH, scratch));
    }
    Ok(steps)
}

/// Gives the words that differ from file to file, each with what stands for it in a template.
fn own_words(call: &Call) -> Vec<(String, String)> {
    let (source, object) = (call.source(), call.output().unwrap_or_default());
    let id = call.arguments.iter().find(|it| it.starts_with("-cuid=")).cloned();
    let depfile = call.depfile().map(|it| it.display().to_string());
    let names =
        [source.to_owned(), file_name(source.as_ref()), object.to_owned(), format!("-output={object}")];
    let words = names.into_iter().chain([id, depfile].map(Option::unwrap_or_default));
    // Where two are one word, a template cannot tell them apart. It then serves only files with the same two.
    let words = Vec::from_iter(words);
    let blank = |word: &String| format!("\0{:?}", Vec::from_iter(words.iter().map(|it| it == word)));
    words.iter().filter(|it| !it.is_empty()).map(|word| (blank(word), word.clone())).collect()
}

fn blanked(word: &str, own: &[(String, String)]) -> String {
    own.iter().find(|(_, real)| real == word).map_or(word, |(blank, _)| blank).to_owned()
}

/// A script in front of the driver may treat each file in its own way.
fn is_own_driver(call: &Call, steps: &Steps) -> bool {
    let real = |name: &String| which::which(name).ok()?.canonicalize().ok();
    real(&call.compiler).is_some_and(|driver| Some(driver) == real(&steps.list[0][0]))
}

fn template(steps: &Steps, own: &[(String, String)], scratch: &str) -> Steps {
    let mut numbers = HashMap::new();
    let mut numbered = |name: &str| {
        let count = numbers.len();
        let extension = name.rsplit('.').next().unwrap_or_default();
        format!("{SCRATCH}/step-{}.{extension}", numbers.entry(name.to_owned()).or_insert(count))
    };
    let mut general = |word: &String| steps::replace_temporaries(&blanked(word, own), scratch, &mut numbered);
    let list = steps.list.iter().map(|step| step.iter().map(&mut general).collect()).collect();
    Steps { list, warnings: steps.warnings.clone() }
}
