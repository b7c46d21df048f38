//! The session where there is no launcher: Ninja runs the compilers itself, unsplit and uncached.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_toolchain::engine::{Environment, Mount};

use super::wiring::{self, Wired, Wiring};
use super::{Division, Options, Summary};

pub struct Session {
    jobs: usize,
    plain: bool,
    pub list_of_used: Option<PathBuf>,
}

impl Session {
    pub fn start(options: &Options, _offline: bool) -> Result<Self> {
        Ok(Self { jobs: options.jobs(), plain: options.plain, list_of_used: None })
    }

    pub fn mounts(&self, _folder: &Path) -> Result<Vec<Mount>> {
        Ok(Vec::new())
    }

    /// With no launcher, only hipcc can be told of the flags.
    pub fn wire(&self, _environment: &Environment, wiring: &Wiring) -> Result<Wired> {
        let mut variables = wiring::common_variables(wiring, self.jobs);
        if let Some(hip) = wiring.hip.as_ref().filter(|hip| !hip.flags.is_empty()) {
            let quoted = |flag: &String| format!("\"{}\"", flag.replace('"', "\\\""));
            let flags: Vec<String> = hip.flags.iter().map(quoted).collect();
            variables.insert("HIPCC_COMPILE_FLAGS_APPEND".into(), flags.join(" "));
        }
        Ok(Wired { variables, ..Wired::default() })
    }

    pub fn run<T>(
        &self,
        _name: &str,
        gpus: &[&GpuTarget],
        _build: &Path,
        _division: Option<Division>,
        ninja: impl FnOnce(usize) -> T,
    ) -> (T, Summary) {
        let is_missed = !self.plain && !gpus.is_empty();
        let summary = is_missed.then(|| Summary::bypassed("only builds on Linux are"));
        (ninja(self.jobs), summary.unwrap_or_default())
    }
}
