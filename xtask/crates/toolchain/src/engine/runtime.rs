//! Docker and Podman, which share a command line: images, and who the caller is inside a container.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_support::error::Hint;
use hipwheel_support::process::{self, Group};

use super::EngineKind;

#[derive(Debug, Clone)]
pub struct Runtime {
    pub kind: EngineKind,
    /// This is where images are stored.
    pub storage: PathBuf,
    /// A container's root is the calling user on the host.
    root_is_caller: bool,
    /// It runs without root, so a container does not have the caller's groups.
    pub(super) is_rootless: bool,
    /// This says that it has Docker's `userns-remap`: a container's users are others on the host.
    pub(super) remaps_users: bool,
}

#[derive(Debug)]
pub struct Image {
    pub id: String,
    pub repo_digests: Vec<String>,
}

impl Runtime {
    pub fn probe(kind: EngineKind) -> Result<Self> {
        which::which(kind.to_string()).ok().with_context(|| format!("{kind} is not installed"))?;
        let format = match kind {
            EngineKind::Podman => {
                "storage={{.Store.GraphRoot}}\n{{if .Host.Security.Rootless}}name=rootless{{end}}"
            }
            _ => "storage={{.DockerRootDir}}\n{{.SecurityOptions}}",
        };
        let mut command = Command::new(kind.to_string());
        command.args(["info", "--format", format]);
        let output = process::capture(command)?;
        let storage = output.text.lines().find_map(|line| line.strip_prefix("storage="));
        let Some(storage) = storage.filter(|path| output.status.success() && !path.is_empty()) else {
            let remedy = match kind {
                EngineKind::Podman => "`podman info` must work for this user",
                _ if output.text.contains("permission denied") => {
                    "join the docker group (`sudo usermod -aG docker $USER`) and log in again"
                }
                _ => "start the daemon (`sudo systemctl start docker`)",
            };
            let cause = output.text.lines().rfind(|line| line.len() > 10 && !line.starts_with("storage="));
            bail!(anyhow!("{kind} does not answer: {}", cause.unwrap_or("it printed nothing")).hint(remedy));
        };
        let [is_rootless, remaps_users] = ["name=rootless", "name=userns"].map(|it| output.text.contains(it));
        let root_is_caller = kind == EngineKind::Podman || is_rootless;
        Ok(Self { kind, storage: storage.into(), root_is_caller, is_rootless, remaps_users })
    }

    pub fn command<S: AsRef<std::ffi::OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = Command::new(self.kind.to_string());
        command.args(arguments);
        command
    }

    /// Gives the `--user` under which new files belong to the caller.
    pub fn caller(&self) -> String {
        match self.root_is_caller {
            #[cfg(unix)]
            false => format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()),
            _ => "0:0".to_owned(),
        }
    }

    /// Gives the image, if it is on this machine.
    pub fn image(&self, reference: &str) -> Result<Option<Image>> {
        // The two engines' JSON differs, even under `{{json .}}`.
        let format = "image={{.Id}}{{range .RepoDigests}} {{.}}{{end}}";
        let output = process::capture(self.command([
            "image",
            "inspect",
            "--format",
            format,
            &self.qualified(reference),
        ]))?;
        let line = output
            .text
            .lines()
            .find_map(|line| line.strip_prefix("image="))
            .filter(|_| output.status.success());
        let mut words = line.unwrap_or_default().split_whitespace().map(str::to_owned);
        Ok(words.next().map(|id| Image { id, repo_digests: words.collect() }))
    }

    pub fn pull(&self, reference: &str) -> Command {
        let mut command = self.command(["pull"]);
        // Docker allows plain HTTP on loopback by itself.
        let host = reference.split([':', '/']).next().unwrap_or_default();
        if self.kind == EngineKind::Podman && ["localhost", "127.0.0.1"].contains(&host) {
            command.arg("--tls-verify=false");
        }
        command.arg(self.qualified(reference));
        command
    }

    /// Podman has no default registry.
    fn qualified(&self, reference: &str) -> String {
        let has_registry = reference
            .split_once('/')
            .is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        if self.kind == EngineKind::Podman && !has_registry && !reference.starts_with("sha256:") {
            format!("docker.io/{reference}")
        } else {
            reference.to_owned()
        }
    }

    pub(super) fn import(&self, tar: &[u8], tag: &str) -> Result<()> {
        let mut command =
            self.command(["import", "--change", &format!("ENV PATH={}", super::ROOT_PATH), "-", tag]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut group = Group::spawn(command)?;
        // A refusal closes the pipe early; the exit status tells of it.
        let _ = group.child.stdin.take().expect("piped").write_all(tar);
        let complaint = std::io::read_to_string(group.child.stderr.take().expect("piped"))?;
        anyhow::ensure!(
            group.wait()?.success(),
            "{} cannot make the image {tag}: {}",
            self.kind,
            complaint.trim()
        );
        Ok(())
    }
}
