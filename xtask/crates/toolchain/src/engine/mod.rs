//! Runs commands in a toolchain. An [`Environment`] hides which engine does it.

mod bwrap;
mod container;
mod environment;
mod gpus;
mod host;
mod job;
mod network;
mod root;
mod runtime;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use container::Container;
pub use environment::Environment;
pub use gpus::gpu_devices;
pub use host::inherited as host_variables;
pub use job::Job;
pub use network::Downloads;
pub(crate) use root::ROOT_PATH;
use root::RootLayout;
pub use runtime::Runtime;

/// Everything that hipwheel mounts lies under this folder, so paths are the same on every machine.
pub const INSIDE: &str = "/hipwheel";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Podman,
    Bwrap,
    Host,
}

impl EngineKind {
    /// Tries the engine. The error says why it cannot be used, and the remedy.
    pub fn probe(self) -> Result<()> {
        match self {
            Self::Docker | Self::Podman => Runtime::probe(self).map(drop),
            Self::Bwrap => bwrap::probe(),
            Self::Host => Ok(()),
        }
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Bwrap => "bwrap",
            Self::Host => "host",
        })
    }
}

/// The file system that commands see, and what enters it.
#[derive(Debug, Clone)]
pub enum RootFs {
    Image(Runtime, String),
    /// It is a root folder under Docker or Podman.
    ContainedRoot(Runtime, PathBuf),
    /// It is a root folder under bubblewrap.
    Root(PathBuf),
    Host,
}

impl RootFs {
    pub fn kind(&self) -> EngineKind {
        match self {
            Self::Image(runtime, _) | Self::ContainedRoot(runtime, _) => runtime.kind,
            Self::Root(_) => EngineKind::Bwrap,
            Self::Host => EngineKind::Host,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: String,
    pub writable: bool,
}

impl Mount {
    /// Mounts `host` at `/hipwheel/<name>`.
    pub fn read_only(host: &Path, name: &str) -> Self {
        Self { host: host.to_owned(), inside: format!("{INSIDE}/{name}"), writable: false }
    }

    pub fn writable(host: &Path, name: &str) -> Self {
        Self { writable: true, ..Self::read_only(host, name) }
    }
}

/// What an environment may reach.
#[derive(Debug, Clone, Default)]
pub struct Access {
    pub mounts: Vec<Mount>,
    pub offline: bool,
    /// Pass the machine's AMD GPUs through, if it has any.
    pub gpu: bool,
}

trait Engine: Sync {
    /// Gives the host command that runs `job`.
    fn command(&self, job: &Job) -> Command;
}
