//! How any build system is connected to the launcher.

use std::path::Path;

use hipwheel_plan::matrix::Variables;

/// What the launcher must know of one build. The paths are the host's.
pub struct Wiring<'a> {
    pub source: &'a Path,
    /// This is the folder that `Session::run` is given too.
    pub build: &'a Path,
    /// This is the folder that `Session::mounts` was given.
    pub folder: &'a Path,
    /// These are other folders that builds read, each with its name under `/hipwheel`, such as `env`.
    pub roots: Vec<(&'a Path, &'a str)>,
    pub hip: Option<HipWiring>,
}

/// The paths are those that the environment sees.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct HipWiring {
    pub clang: String,
    pub root: String,
    /// These are for a command that names no GPU, or `native`.
    pub gpus: Vec<String>,
    /// These are the matrix's `hip-flags`, with their placeholders filled.
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Wired {
    /// This is for `CMAKE_<LANG>_COMPILER_LAUNCHER`. It is empty where there is no launcher.
    pub launcher: Vec<String>,
    /// They lead hipcc, the compilers on `PATH` and every CMake to the launcher, and bound the jobs.
    /// [`Wired::apply`] merges them with the matrix's.
    pub variables: Variables,
    /// These are prefix maps for `CFLAGS` and its kin, for a compiler that bypasses the launcher. The launcher adds
    /// them itself, and never twice.
    pub flags: Vec<String>,
    /// This is the folder that `variables` put first on `PATH`. A CMake that is given `launcher` can ignore it.
    pub shims: Option<String>,
}

impl Wired {
    /// Adds the variables to a job's own. Those win, except where that would bypass the launcher.
    pub fn apply(&self, variables: &mut Variables) {
        for (name, value) in &self.variables {
            let merged = match (name.as_str(), variables.get(name), &self.shims) {
                ("PATH", Some(own), Some(shims)) => format!("{shims}:{own}"),
                ("HIPCC_COMPILE_FLAGS_APPEND", Some(own), _) => format!("{own} {value}"),
                ("HIP_CLANG_PATH", ..) | (_, None, _) => value.clone(),
                (_, Some(own), _) => own.clone(),
            };
            variables.insert(name.clone(), merged);
        }
    }
}

/// Gives the variables that make every CMake put `launcher` in front of its compilers and linkers.
#[cfg(target_os = "linux")]
pub(super) fn cmake_launchers(launcher: &[String]) -> impl Iterator<Item = (String, String)> {
    let names = ["C", "CXX", "HIP"]
        .map(|it| ["COMPILER", "LINKER"].map(|step| format!("CMAKE_{it}_{step}_LAUNCHER")));
    names.into_iter().flatten().map(|name| (name, launcher.join(";")))
}

/// Gives the variables that need no launcher. Build tools read the first three for their default number of jobs. hipcc
/// reads the last where a command names no GPU, and would otherwise ask this machine for its own.
pub(super) fn common_variables(wiring: &Wiring, jobs: usize) -> Variables {
    let limits = ["CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "MESON_NUM_PROCESSES"];
    let gpus = wiring.hip.iter().map(|hip| ("HCC_AMDGPU_TARGET", hip.gpus.join(",")));
    let all = limits.map(|name| (name, jobs.to_string())).into_iter().chain(gpus);
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}
