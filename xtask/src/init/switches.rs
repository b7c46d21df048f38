//! Sorts the variables that a build reads into those that a HIP build surely needs, and the rest.

use hipwheel_build::build::GPU_VARIABLES;
use hipwheel_formats::python::setup_py::{Script, Variable, is_on};
use hipwheel_plan::matrix::Variables;

use super::cmake::{ARCHITECTURES, truth};
use super::python::PythonProject;

pub const HIP: &str = "HIP ROCM HIPBLAS AMD AMDGPU";
/// A PyTorch for ROCm compiles a project's CUDA kernels as HIP.
const UNDER_PYTORCH: &str = "CUDA GPU TORCH";
const VERBS: &str = "FORCE USE WITH BUILD ENABLE ENABLED KEEP COMPILE";
const FILLERS: &str = "EXT EXTENSION EXTENSIONS KERNELS OPS SUPPORT";
const NEGATIONS: &str = "SKIP NO NOT DISABLE WITHOUT";
const ASIDES: &str = "DEBUG VERBOSE TEST TESTS PREBUILT PRECOMPILED SYSTEM";
/// The variables whose names hold one of these words are about the machine, or hipwheel sets them.
const NOT_SWITCHES: &str = "PATH HOME ROOT DIR PREFIX JOBS THREADS TOKEN CC CXX CMAKE CONDA MACOSX DISTUTILS";
const MAX_SUGGESTIONS: usize = 20;

/// The entries of one map of the matrix.
#[derive(Default)]
pub struct Settings {
    pub sure: Variables,
    /// These are written as comments, in this order.
    pub suggested: Vec<(String, String)>,
    /// One of the entries chooses between HIP and another back end.
    pub has_switch: bool,
}

impl Settings {
    pub fn new(sure: Variables, noticed: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut suggested: Vec<(String, String)> = Vec::new();
        let mut noticed = Vec::from_iter(noticed);
        noticed.sort_by_key(|(name, _)| (!has_word(name, HIP), !is_about_gpus(name)));
        for (name, value) in noticed {
            let is_new = !sure.contains_key(&name) && suggested.iter().all(|(other, _)| *other != name);
            if is_new && suggested.len() < MAX_SUGGESTIONS {
                suggested.push((name, value));
            }
        }
        Self { sure, suggested, has_switch: false }
    }
}

/// Tells whether a part of `name` is one of `words`, which are separated by spaces.
pub fn has_word(name: &str, words: &str) -> bool {
    name.split('_').any(|part| words.split(' ').any(|word| word.eq_ignore_ascii_case(part)))
}

pub fn is_about_gpus(name: &str) -> bool {
    has_word(name, HIP) || has_word(name, UNDER_PYTORCH)
}

pub fn names_a_gpu_list(name: &str) -> bool {
    has_word(name, "ARCH ARCHS ARCHES ARCHITECTURE ARCHITECTURES TARGETS GFX") && !has_word(name, "CUDA NVCC")
}

/// `X_USE_HIP` and `ROCM_BUILD` are switches for HIP, whereas `USE_HIP_GRAPHS` and `SKIP_HIP_BUILD` are not.
fn is_switch(name: &str, nouns: &str) -> bool {
    let belongs = |part: &&str| [VERBS, nouns, FILLERS].iter().any(|words| has_word(part, words));
    let end = Vec::from_iter(name.rsplit('_').take_while(belongs));
    // In `X_TRITON_AMD_ENABLE`, the word before the noun belongs to it.
    let verb = end.iter().rposition(|part| has_word(part, VERBS));
    let noun = end.iter().position(|part| has_word(part, nouns));
    let is_whole = |(verb, noun)| verb > noun || name.split('_').count() <= end.len() + 1;
    verb.zip(noun).is_some_and(is_whole) && !has_word(name, NEGATIONS) && !has_word(name, ASIDES)
}

/// Gives the variables for the project's backend.
pub fn environment(python: &PythonProject, torch: bool) -> Settings {
    let script = &python.script;
    let mut read = script.variables();
    read.retain(|it| GPU_VARIABLES.iter().all(|(given, _)| *given != it.name));
    let has_own_switch = read.iter().any(|it| is_switch(it.name, HIP));
    let nouns = if torch && !has_own_switch { UNDER_PYTORCH } else { HIP };
    let rocm = script.texts().find(|text| ["rocm", "hip"].iter().any(|it| it.eq_ignore_ascii_case(text)));
    let (mut sure, mut noticed) = (Variables::new(), Vec::new());
    for variable in &read {
        let (name, default) = (variable.name, variable.default().unwrap_or_default());
        let (is_sure, value) = if is_on(default) {
            (false, if default == "1" { "0" } else { default })
        } else if variable.forces_a_build() || is_switch(name, nouns) {
            (true, variable.on())
        } else if let Some(list) = gpu_list(variable, python) {
            list
        } else if let Some(rocm) = rocm.filter(|_| has_word(name, "BACKEND DEVICE TARGET PLATFORM RUNTIME")) {
            // Without one of these defaults, the script looks at the machine.
            (["cuda", "cpu"].contains(&default.to_lowercase().as_str()), rocm)
        } else if has_word(name, NOT_SWITCHES) {
            continue;
        } else if truth(default) == Some(false) && (!default.is_empty() || has_word(name, VERBS)) {
            (false, variable.on())
        } else {
            (false, if default.contains('{') { "" } else { default })
        };
        if is_sure {
            sure.entry(name.to_owned()).or_insert(value.to_owned());
        }
        noticed.push((name.to_owned(), value.to_owned()));
    }
    let has_switch = has_own_switch || sure.values().any(|value| Some(value.as_str()) == rocm);
    Settings { has_switch, ..Settings::new(sure, noticed) }
}

/// Gives the placeholder for AMD's GPUs if the variable takes them, and whether that is surely in the right form.
fn gpu_list(variable: &Variable, python: &PythonProject) -> Option<(bool, &'static str)> {
    let is_amds = has_word(variable.name, HIP)
        || has_word(variable.name, "GFX")
        || variable.nearby_texts().any(|text| text.contains("gfx") || text.contains("--offload-arch"));
    (is_amds && names_a_gpu_list(variable.name)).then(|| match variable.separator() {
        Some(separator) if separator.contains(';') => (true, ARCHITECTURES),
        Some(separator) => (separator.contains(','), "{gpus}"),
        None if python.backend_runs_cmake() => (true, ARCHITECTURES),
        None => (true, "{gpus}"),
    })
}

/// Gives a variable such as `EXAMPLE_SKIP_CMAKE`, with the value that turns it on.
pub fn skip_variable(script: &Script) -> Variables {
    let skips =
        |it: &Variable| has_word(it.name, NEGATIONS) && has_word(it.name, "CMAKE BUILD COMPILE NATIVE");
    script.variables().into_iter().filter(skips).take(1).map(|it| (it.name.into(), it.on().into())).collect()
}
