//! The session where there is no launcher: Ninja runs the compilers itself, unsplit and uncached.

use std::path::Path;

use anyhow::Result;

use super::wiring::{self, Wired, Wiring};
use super::{Options, Shard, Summary};
use crate::engine::{Environment, Mount};
use crate::plan::Target;
use crate::support::ui;

pub struct Session {
    jobs: usize,
}

impl Session {
    pub fn start(options: &Options, _offline: bool) -> Result<Self> {
        Ok(Self { jobs: options.jobs() })
    }

    pub fn mounts(&self, _folder: &Path) -> Result<Vec<Mount>> {
        Ok(Vec::new())
    }

    pub fn configuration(&self, _on_host: bool) -> impl serde::Serialize {}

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
        _package: &str,
        _target: &Target,
        _build: &Path,
        _shard: Option<Shard>,
        ninja: impl FnOnce(usize) -> T,
    ) -> (T, Summary) {
        ui::status("Unsplit", "every file: only builds on Linux are split and cached");
        (ninja(self.jobs), Summary::default())
    }
}
