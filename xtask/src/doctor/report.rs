//! What the doctor found, as plain data and as text.

use std::fmt;

use bytesize::ByteSize;
use hipwheel_formats::rocm::{GpuTarget, HipVersion, RocmRelease};
use hipwheel_support::error::Fault;
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::EngineKind;
use hipwheel_toolchain::toolchain::Sdk;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub matrix: Option<String>,
    pub engines: Vec<Engine>,
    pub python: Option<String>,
    pub disks: Vec<Disk>,
    /// This is the machine's own, which `--engine host` uses.
    pub sdk: Option<Versions>,
    pub gpus: Vec<GpuTarget>,
    pub targets: Vec<TargetState>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Engine {
    pub name: EngineKind,
    pub installed: bool,
    pub usable: bool,
}

#[derive(Debug, Serialize)]
pub struct Disk {
    pub holds: String,
    pub path: String,
    pub free_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Versions {
    /// It is `None` where the SDK states no release. It is never worked out from HIP's version.
    pub rocm: Option<RocmRelease>,
    pub hip: HipVersion,
    pub root: String,
    pub compiler: Option<String>,
}

impl Versions {
    pub fn from_sdk(sdk: &Sdk) -> Option<Self> {
        let hip = sdk.hip.as_ref()?;
        Some(Self {
            rocm: hip.release,
            hip: hip.version,
            root: hip.root.clone(),
            compiler: sdk.compiler.clone(),
        })
    }
}

#[derive(Debug, Serialize)]
pub struct TargetState {
    pub name: String,
    pub toolchain: String,
    pub engine: Option<EngineKind>,
    /// The toolchain is on this machine.
    pub present: bool,
    pub sdk: Option<Versions>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    /// This says whether it stops `ci` for the selected targets.
    pub blocking: bool,
    pub problem: String,
    pub fix: String,
}

impl Report {
    pub fn is_healthy(&self) -> bool {
        !self.problems.iter().any(|problem| problem.blocking)
    }

    pub(super) fn add(&mut self, blocking: bool, problem: impl Into<String>, fix: impl Into<String>) {
        let (problem, fix) = (problem.into(), fix.into());
        match self.problems.iter_mut().find(|known| known.problem == problem) {
            Some(known) => known.blocking |= blocking,
            None => self.problems.push(Problem { blocking, problem, fix }),
        }
    }

    /// The error's hint is the fix.
    pub(super) fn add_error(&mut self, blocking: bool, error: &anyhow::Error) {
        let Fault { message, hint, .. } = Fault::from_error(error);
        self.add(blocking, message, hint.as_deref().unwrap_or("correct that, and run this again"));
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.rocm.map_or("not stated".to_owned(), |release| release.to_string());
        write!(f, "ROCm release {release}, HIP version {}, in {}", self.hip, self.root)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, text: &str| writeln!(f, "{label:9}{text}");
        row("matrix", self.matrix.as_deref().unwrap_or("none; `hipwheel init` writes one"))?;
        for Engine { name, installed, usable } in &self.engines {
            let state = match (installed, usable) {
                (_, true) => "works",
                (true, false) => "does not work",
                (false, false) => "not installed",
            };
            row("engine", &format!("{name}: {state}"))?;
        }
        row("python", self.python.as_deref().unwrap_or("none with pip"))?;
        for Disk { holds, path, free_bytes } in &self.disks {
            let free = free_bytes.map_or("unknown space".to_owned(), |bytes| ByteSize(bytes).to_string());
            row("disk", &format!("{free} free for {holds} in {path}"))?;
        }
        let no_sdk = "none that works on this machine; only host builds need one";
        row("SDK", &self.sdk.as_ref().map_or(no_sdk.to_owned(), ToString::to_string))?;
        let no_gpu = "no AMD GPU found; building needs none";
        row("GPUs", &if self.gpus.is_empty() { no_gpu.to_owned() } else { join(&self.gpus, " ") })?;
        for TargetState { name, toolchain, engine, present, sdk } in &self.targets {
            let engine = engine.map(|engine| format!(" under {engine}")).unwrap_or_default();
            let state = if *present { "on this machine" } else { "not on this machine yet" };
            let sdk = sdk.as_ref().map(|sdk| format!("; {sdk}")).unwrap_or_default();
            row("target", &format!("{name}: {toolchain}{engine}, {state}{sdk}"))?;
        }
        for Problem { blocking, problem, fix } in &self.problems {
            write!(f, "\n{}: {problem}\n  fix: {fix}\n", if *blocking { "problem" } else { "warning" })?;
        }
        write!(f, "\n{}", if self.is_healthy() { "Nothing stops a build." } else { "A build would fail." })
    }
}
