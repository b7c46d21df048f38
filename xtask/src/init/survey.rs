//! Finds the CMake options that make a project build its HIP library, and its CPU one, by trying them.

use std::collections::BTreeSet;
use std::rc::Rc;

use hipwheel_plan::matrix::Variables;

use super::cmake::{ARCHITECTURES, Listfiles, Outcome, Reached, UNKNOWN, truth};
use super::python::PythonProject;

/// Words in the name of an option that turns HIP on.
const SWITCHES: [&str; 5] = ["HIP", "ROCM", "HIPBLAS", "AMD", "AMDGPU"];
/// Words in the name of an option that takes a back end's name.
const SELECTORS: [&str; 12] = [
    "BACKEND",
    "GPU",
    "DEVICE",
    "PLATFORM",
    "RUNTIME",
    "ACCELERATOR",
    "COMPUTE",
    "VENDOR",
    "TARGET",
    "LANG",
    "LANGUAGE",
    "API",
];
const HIP_NAMES: [&str; 7] = ["hip", "HIP", "rocm", "ROCM", "ROCm", "amd", "AMD"];
const CPU_NAMES: [&str; 4] = ["cpu", "CPU", "none", "NONE"];
/// Words in the name of an option for what no wheel holds.
const EXTRAS: [&str; 7] = ["TEST", "TESTS", "TESTING", "EXAMPLES", "SAMPLES", "BENCHMARKS", "DOCS"];

/// How many options of one kind are tried.
const MAX_OPTIONS: usize = 30;
/// No option or file that a project really has is named with more bytes.
const LONGEST_NAME: usize = 120;

/// Options, and what a configure with them would do.
#[derive(Clone)]
pub struct Trial {
    pub options: Variables,
    pub outcome: Rc<Outcome>,
}

impl Trial {
    fn bare(files: &Listfiles) -> Self {
        Self { outcome: files.configure(&Variables::new()).unwrap_or_default(), options: Variables::new() }
    }

    /// Once the files' budget is spent, nothing more is tried.
    fn with(&self, files: &Listfiles, more: Variables) -> Self {
        let options = self.options.clone().into_iter().chain(more).collect();
        files.configure(&options).map_or_else(|| self.clone(), |outcome| Self { options, outcome })
    }

    fn is_sound(&self) -> bool {
        self.outcome.cuda != Reached::Surely && self.outcome.fatal_error != Reached::Surely
    }

    /// Higher is nearer to a HIP build.
    fn merit(&self) -> (bool, bool, Reached, bool) {
        let Outcome { hip, libraries, extensions, .. } = &*self.outcome;
        (*hip != Reached::Never, self.is_sound(), *hip, !libraries.is_empty() || !extensions.is_empty())
    }

    fn or_better(self, other: Self) -> Self {
        if other.merit() > self.merit() { other } else { self }
    }

    /// The inputs with one of `words` in their name, whose default passes `test`.
    fn inputs(&self, words: &[&str], test: fn(&str) -> bool) -> Vec<&String> {
        let is_named =
            |name: &str| name.split('_').any(|word| words.iter().any(|it| it.eq_ignore_ascii_case(word)));
        self.options_where(|name, default| is_named(name) && test(default))
    }

    fn options_where(&self, test: impl Fn(&str, &str) -> bool) -> Vec<&String> {
        let is_name =
            |name: &str| name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let inputs =
            self.outcome.inputs.iter().filter(|(name, default)| is_name(name) && test(name, default));
        inputs.map(|(name, _)| name).take(MAX_OPTIONS).collect()
    }

    /// Each single change that might choose a back end, then all the switches at once.
    fn choices(&self, switch: &str, names: &[&str]) -> Vec<Variables> {
        let is_boolean = |default: &str| truth(default).is_some();
        let (switches, vague) = (self.inputs(&SWITCHES, is_boolean), self.inputs(&["GPU"], is_boolean));
        let selectors = self.inputs(&SELECTORS, |default| default.is_empty() || truth(default).is_none());
        let named = selectors.iter().flat_map(|option| names.iter().map(move |name| all_to([option], name)));
        let each = |options: &[&String]| options.iter().map(|it| all_to([it], switch)).collect::<Vec<_>>();
        let together = all_to(switches.iter().chain(&vague), switch);
        each(&switches).into_iter().chain(named).chain(each(&vague)).chain([together]).collect()
    }

    /// The file names of the shared libraries on Linux, and on Windows, as patterns.
    pub fn libraries(&self) -> BTreeSet<[String; 2]> {
        let names = self.outcome.libraries.iter().map(|(target, library)| {
            let property = |name: &str| library.properties.get(name).map(String::as_str);
            let name = property("LIBRARY_OUTPUT_NAME").or(property("OUTPUT_NAME")).unwrap_or(target);
            [("lib", "so"), ("", "dll")].map(|(prefix, end)| {
                as_pattern(&format!("{}{name}.{end}", property("PREFIX").unwrap_or(prefix)))
            })
        });
        names.filter(|[name, _]| name.len() <= LONGEST_NAME).collect()
    }

    /// A list of architectures that the project puts in place of the build's.
    pub fn own_architectures(&self) -> Option<&String> {
        let lists = self.outcome.libraries.values().filter_map(|it| it.properties.get("HIP_ARCHITECTURES"));
        lists.into_iter().find(|list| names_gpus(list))
    }
}

/// Whatever no plain file name holds, a generator expression for one, becomes a wildcard.
fn as_pattern(name: &str) -> String {
    let name = match (name.find("$<"), name.rfind('>')) {
        (Some(start), Some(end)) if start < end => format!("{}{UNKNOWN}{}", &name[..start], &name[end + 1..]),
        _ => name.to_owned(),
    };
    let plain = name.split(|c: char| !c.is_alphanumeric() && !"._+-".contains(c));
    let last = plain.clone().count() - 1;
    let parts = plain.enumerate().filter(|(index, part)| !part.is_empty() || [0, last].contains(index));
    parts.map(|(_, part)| part).collect::<Vec<_>>().join(UNKNOWN)
}

fn names_gpus(list: &str) -> bool {
    list.starts_with("gfx") || list == "native"
}

fn is_on(default: &str) -> bool {
    truth(default) == Some(true)
}

fn all_to(names: impl IntoIterator<Item = impl ToString>, value: &str) -> Variables {
    names.into_iter().map(|name| (name.to_string(), value.to_owned())).collect()
}

/// The trial with the fewest options that comes nearest to a HIP library.
pub fn hip_build(files: &Listfiles, python: &PythonProject) -> Trial {
    let bare = Trial::bare(files);
    let mut given = python.cmake_options();
    given.retain(|name, _| bare.outcome.inputs.contains_key(name) || name.starts_with("CMAKE_"));
    let start = bare.with(files, given);
    let no_cuda = all_to(start.inputs(&["CUDA", "NVIDIA"], is_on), "OFF");

    let mut best = start.clone();
    for choice in [Variables::new()].into_iter().chain(start.choices("ON", &HIP_NAMES)) {
        let trial = start.with(files, choice);
        let without_cuda = (!trial.is_sound()).then(|| trial.with(files, no_cuda.clone()));
        best = [trial].into_iter().chain(without_cuda).fold(best, Trial::or_better);
        if best.merit() == (true, true, Reached::Surely, true) {
            break;
        }
    }
    let shared = best.with(files, all_to(["BUILD_SHARED_LIBS"], "ON"));
    best = best.or_better(shared);

    let lists = best.options_where(|_, default| names_gpus(default));
    best = best.with(files, all_to(lists, ARCHITECTURES));
    let lean = best.with(files, all_to(best.inputs(&EXTRAS, is_on), "OFF"));
    best = lean.or_better(best);
    if best.outcome.hip != Reached::Never && !best.outcome.hip_language {
        best.options.insert("CMAKE_CXX_COMPILER".to_owned(), "{sdk}/bin/hipcc".to_owned());
    }
    best
}

/// The trial that needs no GPU toolchain, if its libraries can lie in one wheel with those of `hip`.
pub fn cpu_build(files: &Listfiles, hip: &Trial) -> Option<Trial> {
    let hip_libraries = hip.libraries();
    let fits = |trial: &Trial| {
        if !trial.is_sound()
            || trial.outcome.hip != Reached::Never
            || Rc::ptr_eq(&trial.outcome, &hip.outcome)
        {
            return false;
        }
        let own = trial.libraries();
        !own.is_empty()
            && !hip_libraries.is_subset(&own)
            && own.intersection(&hip_libraries).all(|[name, _]| name.contains("cpu"))
    };
    let choices = Trial::bare(files).choices("OFF", &CPU_NAMES);
    choices.into_iter().map(|choice| hip.with(files, choice)).find(fits)
}

#[cfg(test)]
mod tests {
    use super::as_pattern;

    #[test]
    fn a_name_becomes_a_pattern_that_the_matrix_accepts() {
        assert_eq!(as_pattern("libx_rocm**.so"), "libx_rocm*.so");
        assert_eq!(as_pattern("*$<$<CONFIG:Debug>:d>.so"), "*.so");
        assert_eq!(as_pattern("a b/[c].dll"), "a*b*c*.dll");
    }
}
