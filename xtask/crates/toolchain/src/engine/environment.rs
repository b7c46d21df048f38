use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use hipwheel_plan::matrix::Variables;
use hipwheel_support::error::Hint;
use hipwheel_support::files::slashed;
use hipwheel_support::process::{self, Output};

use super::{Access, Container, Engine, EngineKind, INSIDE, Job, Mount, RootFs, bwrap, gpus, host};

/// An open toolchain. Dropping it removes whatever the engine started.
pub struct Environment {
    engine: Box<dyn Engine>,
    kind: EngineKind,
    mounts: Vec<Mount>,
    /// These are set for every job that does not set them itself.
    pub variables: Variables,
    /// These are the variables as the engine alone gave them.
    own_variables: Variables,
}

impl Environment {
    pub fn open(rootfs: &RootFs, mut access: Access) -> Result<Self> {
        let bridge = if access.gpu { gpus::wsl_bridge() } else { Vec::new() };
        access.mounts.extend_from_slice(&bridge);
        let engine: Box<dyn Engine> = match rootfs {
            RootFs::Image(runtime, image) => Box::new(Container::start(runtime, image, &access)?),
            RootFs::ContainedRoot(runtime, root) => {
                Box::new(Container::start_in_root(runtime, root, &access)?)
            }
            RootFs::Root(root) => Box::new(bwrap::Bwrap::new(root, &access)?),
            RootFs::Host => Box::new(host::Host),
        };
        let mut variables = Variables::from([("TZ".to_owned(), "UTC".to_owned())]);
        if cfg!(unix) {
            variables.insert("LC_ALL".to_owned(), "C.UTF-8".to_owned());
        }
        if rootfs.kind() != EngineKind::Host {
            variables.insert("HOME".to_owned(), "/tmp".to_owned());
            // The caller has no entry in the toolchain's /etc/passwd, and importing PyTorch may ask for a name.
            variables.extend(["USER", "LOGNAME"].map(|name| (name.to_owned(), "hipwheel".to_owned())));
        }
        let mut environment = Self {
            engine,
            kind: rootfs.kind(),
            mounts: access.mounts,
            variables,
            own_variables: Variables::new(),
        };
        if !bridge.is_empty() {
            environment.variables.insert("HSA_ENABLE_DXG_DETECTION".to_owned(), "1".to_owned());
            if !environment.is_host() {
                environment.prepend("LD_LIBRARY_PATH", &[format!("{INSIDE}/{}", gpus::BRIDGE_MOUNT)]);
            }
        }
        environment.own_variables = environment.variables.clone();
        Ok(environment)
    }

    /// Takes away the variables of the SDK and the target, and whatever else was set since it was opened.
    pub fn reset_variables(&mut self) {
        self.variables = self.own_variables.clone();
    }

    pub fn is_host(&self) -> bool {
        self.kind == EngineKind::Host
    }

    /// Gives what commands call `host`, a path in one of the mounts.
    pub fn path(&self, host: &Path) -> String {
        let mounted = self.mounts.iter().filter(|_| !self.is_host()).find_map(|mount| {
            let inside = Path::new(&mount.inside).join(host.strip_prefix(&mount.host).ok()?);
            Some(inside.components().collect::<PathBuf>())
        });
        slashed(mounted.as_deref().unwrap_or(host))
    }

    /// This is the reverse of [`Environment::path`].
    pub fn host_path(&self, inside: &Path) -> PathBuf {
        let mut mounts = self.mounts.iter().filter(|_| !self.is_host());
        let mounted =
            mounts.find_map(|mount| Some(mount.host.join(inside.strip_prefix(&mount.inside).ok()?)));
        mounted.unwrap_or_else(|| inside.to_owned())
    }

    pub fn command(&self, job: &Job) -> Command {
        let mut job = job.clone();
        for (name, value) in self.variables.iter().filter(|(name, _)| !job.passed.contains(name)) {
            job.variables.entry(name.clone()).or_insert_with(|| value.clone());
        }
        self.engine.command(&job)
    }

    pub fn capture(&self, job: &Job) -> Result<Output> {
        process::capture(self.command(job))
    }

    /// Gives what a short command prints, if it runs and succeeds.
    pub fn ask<S: AsRef<str>>(&self, arguments: impl IntoIterator<Item = S>) -> Option<String> {
        self.capture(&Job::new(arguments)).ok()?.success("").ok()
    }

    /// Tells a command that failed from one whose container was taken away.
    pub fn check_running(&self) -> Result<()> {
        let running =
            !matches!(self.kind, EngineKind::Docker | EngineKind::Podman) || self.ask(["true"]).is_some();
        anyhow::ensure!(
            running,
            anyhow!("the container stopped")
                .hint(format!("check that {} is running, and try again", self.kind))
        );
        Ok(())
    }

    /// Gives the value that commands see for a variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        let ambient = || match self.kind {
            EngineKind::Host => {
                host::inherited().remove(name).or_else(|| std::env::var(name).ok().filter(|_| cfg!(windows)))
            }
            _ => self.ask(["printenv", name]),
        };
        self.variables.get(name).cloned().or_else(ambient).filter(|value| !value.is_empty())
    }

    /// Puts `folders` in front of a search path such as `PATH`.
    pub(crate) fn prepend(&mut self, name: &str, folders: &[String]) {
        let all: Vec<String> = folders.iter().cloned().chain(self.variable(name)).collect();
        self.variables.insert(name.to_owned(), all.join(if cfg!(windows) { ";" } else { ":" }));
    }

    /// Works like [`Environment::prepend`], for one job.
    pub fn prepend_for(&self, job: &mut Job, name: &str, folder: String) {
        let passed = || std::env::var(name).ok().filter(|_| job.passed.iter().any(|it| it == name));
        let rest = job.variables.get(name).cloned().or_else(passed).or_else(|| self.variable(name));
        let all = Vec::from_iter([folder].into_iter().chain(rest));
        job.variables.insert(name.to_owned(), all.join(if cfg!(windows) { ";" } else { ":" }));
    }

    /// Gives the full path of a program on `PATH`.
    pub fn find_program(&self, name: &str) -> Option<String> {
        match self.kind {
            EngineKind::Host => {
                which::which_in(name, self.variable("PATH"), ".").ok().map(|path| slashed(&path))
            }
            _ => self.ask(["sh", "-c", r#"command -v "$0""#, name]),
        }
    }

    /// Gives the names in a folder, sorted. There are none where there is no such folder.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<String> = match self.kind {
            EngineKind::Host => {
                let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
                entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
            }
            _ => self
                .ask(["ls", "-A", &format!("{folder}/")])
                .unwrap_or_default()
                .lines()
                .map(Into::into)
                .collect(),
        };
        names.sort();
        names
    }

    pub fn read(&self, file: &str) -> Option<String> {
        match self.kind {
            EngineKind::Host => std::fs::read_to_string(file).ok(),
            _ => self.ask(["cat", file]),
        }
    }
}
