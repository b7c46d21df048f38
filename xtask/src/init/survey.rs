//! Finds the CMake options that make a project build its HIP library, and its CPU one, by trying them.

use std::collections::BTreeSet;
use std::rc::Rc;

use hipwheel_formats::python::setup_py::is_on;
use hipwheel_plan::matrix::Variables;

use super::cmake::{ARCHITECTURES, Listfiles, Outcome, Reached, UNKNOWN, truth};
use super::python::PythonProject;
use super::switches::{HIP, has_word, names_a_gpu_list};

/// These words are in the name of an option that takes a back end's name.
const SELECTORS: &str =
    "BACKEND GPU DEVICE PLATFORM RUNTIME ACCELERATOR COMPUTE VENDOR TARGET LANG LANGUAGE API";
const HIP_NAMES: [&str; 7] = ["hip", "HIP", "rocm", "ROCM", "ROCm", "amd", "AMD"];
const CPU_NAMES: [&str; 4] = ["cpu", "CPU", "none", "NONE"];
/// These words are in the name of an option for what no wheel holds.
const EXTRAS: &str = "TEST TESTS TESTING EXAMPLES SAMPLES BENCHMARKS DOCS";

/// This many options of one kind are tried.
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
    fn new(files: &Listfiles, options: Variables) -> Self {
        Self { outcome: files.configure(&options).unwrap_or_default(), options }
    }

    /// Once the files' budget is spent, nothing more is tried.
    fn with(&self, files: &Listfiles, more: Variables) -> Self {
        let options = self.options.clone().into_iter().chain(more).collect();
        files.configure(&options).map_or_else(|| self.clone(), |outcome| Self { options, outcome })
    }

    fn is_sound(&self) -> bool {
        self.outcome.cuda != Reached::Surely && self.outcome.fatal_error != Reached::Surely
    }

    /// A higher value is nearer to a HIP build.
    fn merit(&self) -> (bool, bool, Reached, bool) {
        let Outcome { hip, libraries, extensions, .. } = &*self.outcome;
        (*hip != Reached::Never, self.is_sound(), *hip, !libraries.is_empty() || !extensions.is_empty())
    }

    fn or_better(self, other: Self) -> Self {
        if other.merit() > self.merit() { other } else { self }
    }

    /// Gives the inputs with one of `words` in their name, whose default passes `test`.
    fn inputs(&self, words: &str, test: fn(&str) -> bool) -> Vec<&String> {
        self.options_where(|name, default| has_word(name, words) && test(default))
    }

    /// The declared options come first and in their order, so a project's own precede those of a library in it.
    fn options_where(&self, test: impl Fn(&str, &str) -> bool) -> Vec<&String> {
        let Outcome { options, unset, .. } = &*self.outcome;
        let unset = unset.iter().filter(|name| !name.to_uppercase().contains("FOUND")).map(|name| (name, ""));
        let all = options.iter().map(|(name, default)| (name, default.as_str())).chain(unset);
        let is_name =
            |name: &str| name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let wanted = all.filter(|(name, default)| is_name(name) && test(name, default));
        wanted.map(|it| it.0).take(MAX_OPTIONS).collect()
    }

    /// Gives the declared options with HIP in their names. A switch has the value that would change the build.
    pub fn options_about_hip(&self) -> impl Iterator<Item = (String, String)> {
        let options = self
            .outcome
            .options
            .iter()
            .filter(|(name, _)| has_word(name, HIP) && !has_word(name, "PATH DIR"));
        options.filter(|(_, value)| !value.contains(['*', '{', '<'])).map(|(name, value)| {
            let is_switch = !value.is_empty() && truth(value).is_some();
            (name.clone(), if is_switch { opposite(value) } else { value }.to_owned())
        })
    }

    /// Changes each option that only decides whether code is compiled for the build machine's CPU.
    fn for_any_cpu(mut self, files: &Listfiles) -> Self {
        for (name, value) in BTreeSet::from_iter(self.outcome.native.clone()).into_iter().take(MAX_OPTIONS) {
            let trial = self.with(files, all_to([name], opposite(&value)));
            let (new, old) = (&trial.outcome, &self.outcome);
            let builds_the_same = trial.merit() >= self.merit() && new.sources.is_superset(&old.sources);
            if builds_the_same && new.native.len() < old.native.len() {
                self = trial;
            }
        }
        self
    }

    /// Gives each single change that might choose a back end, then all the switches at once.
    fn choices(&self, switch: &str, names: &[&str]) -> Vec<Variables> {
        let is_boolean = |default: &str| truth(default).is_some();
        let (switches, vague) = (self.inputs(HIP, is_boolean), self.inputs("GPU", is_boolean));
        let selectors = self.inputs(SELECTORS, |default| default.is_empty() || truth(default).is_none());
        let named = selectors.iter().flat_map(|option| names.iter().map(move |name| all_to([option], name)));
        let each = |options: &[&String]| options.iter().map(|it| all_to([it], switch)).collect::<Vec<_>>();
        let together = all_to(switches.iter().chain(&vague), switch);
        each(&switches).into_iter().chain(named).chain(each(&vague)).chain([together]).collect()
    }

    /// Gives the file names of the shared libraries on Linux, and on Windows, as patterns.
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

    /// Gives a list of architectures that the project puts in place of the build's.
    pub fn own_architectures(&self) -> Option<&String> {
        let lists = self.outcome.libraries.values().filter_map(|it| it.properties.get("HIP_ARCHITECTURES"));
        lists.into_iter().find(|list| list.starts_with("gfx") || *list == "native")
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

/// A default that only a real configure can tell counts as on.
fn opposite(default: &str) -> &'static str {
    if truth(default) == Some(false) { "ON" } else { "OFF" }
}

fn all_to(names: impl IntoIterator<Item = impl ToString>, value: &str) -> Variables {
    names.into_iter().map(|name| (name.to_string(), value.to_owned())).collect()
}

/// Gives the trial with the fewest options that comes nearest to a HIP library.
pub fn hip_build(files: &Listfiles, python: &PythonProject) -> Trial {
    let start = Trial::new(files, python.cmake_options());
    let no_cuda = all_to(start.inputs("CUDA NVIDIA", is_on), "OFF");

    let mut best = start.clone();
    for choice in [Variables::new()].into_iter().chain(start.choices("ON", &HIP_NAMES)) {
        let trial = start.with(files, choice);
        let without_cuda = (!trial.is_sound()).then(|| trial.with(files, no_cuda.clone()));
        best = [trial].into_iter().chain(without_cuda).fold(best, Trial::or_better);
        if best.merit() == (true, true, Reached::Surely, true) {
            break;
        }
    }
    if !python.backend_runs_cmake() && best.outcome.libraries.is_empty() {
        best = best.clone().or_better(best.with(files, all_to(["BUILD_SHARED_LIBS"], "ON")));
    }

    let lists = best.options_where(|name, default| {
        let is_amds =
            has_word(name, HIP) || has_word(name, "GFX") || has_word(name, "GPU") && default == "native";
        default.starts_with("gfx") || ["", "native"].contains(&default) && is_amds && names_a_gpu_list(name)
    });
    best = best.with(files, all_to(lists, ARCHITECTURES));
    let lean = best.with(files, all_to(best.inputs(EXTRAS, is_on), "OFF"));
    let (new, old) = (&lean.outcome, &best.outcome);
    if new.sources != old.sources || new.packages != old.packages {
        best = lean.or_better(best);
    }
    best = best.for_any_cpu(files);
    if best.outcome.hip != Reached::Never && !best.outcome.hip_language && !best.outcome.finds("torch") {
        best.options.insert("CMAKE_CXX_COMPILER".to_owned(), "{sdk}/bin/hipcc".to_owned());
    }
    best
}

/// Tells whether the project can be configured without HIP.
pub fn can_lack_hip(files: &Listfiles) -> bool {
    let bare = Trial::new(files, Variables::new());
    let is_without = |choice| bare.with(files, choice).outcome.hip != Reached::Surely;
    let mut choices = [Variables::new()].into_iter().chain(bare.choices("OFF", &CPU_NAMES));
    bare.outcome.looks_for_hip || choices.any(is_without)
}

/// Gives the trial that needs no GPU toolchain, if its libraries can lie in one wheel with those of `hip`.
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
    let choices = Trial::new(files, Variables::new()).choices("OFF", &CPU_NAMES);
    choices.into_iter().map(|choice| hip.with(files, choice)).find(fits)
}
