//! bubblewrap: a fresh sandbox for each command, with no daemon. Nothing outlives the command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_support::error::Hint;
use hipwheel_support::process;

use super::{Access, Engine, Job, ROOT_PATH, RootLayout, gpu_devices};

const ISOLATION: [&str; 9] = [
    "--die-with-parent",
    "--unshare-pid",
    "--unshare-ipc",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "--tmpfs",
    "/tmp",
];

fn program() -> Result<PathBuf> {
    which::which("bwrap").ok().context("bubblewrap is not installed")
}

pub fn probe() -> Result<()> {
    let program = program()?;
    let mut command = Command::new(&program);
    for folder in ["/usr", "/bin", "/lib", "/lib64"] {
        command.args(["--ro-bind-try", folder, folder]);
    }
    command.args(ISOLATION).args(["/bin/sh", "-c", ":"]);
    let output = process::capture(command)?;
    if output.status.success() {
        return Ok(());
    }
    let remedy = if output.text.contains("uid map") {
        "AppArmor restricts user namespaces here; allow them with \
         `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
    } else {
        "it needs user namespaces; allow them (`sudo sysctl -w kernel.unprivileged_userns_clone=1`), or, \
         inside a container, make that container privileged"
    };
    bail!(anyhow!("bubblewrap is blocked: {}", output.text.trim()).hint(remedy))
}

pub struct Bwrap {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Bwrap {
    pub fn new(root: &Path, access: &Access) -> Result<Self> {
        let layout = RootLayout::read(root)?;
        let mut arguments: Vec<OsString> = ISOLATION.map(Into::into).into();
        for (name, target) in layout.links {
            arguments.extend(["--symlink".into(), target.into(), format!("/{name}").into()]);
        }
        for mount in layout.folders.iter().chain(&access.mounts) {
            let flag = if mount.writable { "--bind" } else { "--ro-bind" };
            arguments.extend([flag.into(), mount.host.clone().into(), mount.inside.clone().into()]);
        }
        if access.offline {
            arguments.push("--unshare-net".into());
        }
        let mut same_path =
            |flag: &str, path: &Path| arguments.extend([flag.into(), path.into(), path.into()]);
        for file in ["/etc/resolv.conf", "/etc/hosts"] {
            same_path("--ro-bind-try", Path::new(file));
        }
        let devices = if access.gpu { gpu_devices() } else { Vec::new() };
        if !devices.is_empty() {
            // The runtime reads the GPUs' topology there.
            same_path("--ro-bind", Path::new("/sys"));
        }
        devices.iter().for_each(|device| same_path("--dev-bind", device));
        Ok(Self { program: program()?, arguments })
    }
}

impl Engine for Bwrap {
    fn command(&self, job: &Job) -> Command {
        let mut command = Command::new(&self.program);
        let (variables, arguments) = job.wrapped();
        command.env_clear().env("PATH", ROOT_PATH).envs(variables).args(&self.arguments);
        command.args(["--chdir", job.folder.as_deref().unwrap_or("/"), "--"]).args(arguments);
        command
    }
}
