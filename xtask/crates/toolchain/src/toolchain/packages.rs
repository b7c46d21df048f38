//! System packages. This is the only place that runs sudo, and only under `--with-deps`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_support::error::Hint;
use hipwheel_support::ui;

use super::Options;
use crate::engine::EngineKind;

pub fn of_engine(kind: EngineKind) -> &'static [&'static str] {
    match kind {
        EngineKind::Docker => &["docker.io"],
        EngineKind::Podman => &["podman", "uidmap"],
        EngineKind::Bwrap => &["bubblewrap"],
        EngineKind::Host => &[],
    }
}

pub(crate) fn is_root() -> bool {
    #[cfg(unix)]
    return rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    false
}

/// Says how to get `packages`.
pub fn hint(packages: &[&str]) -> String {
    let sudo = if is_root() { "" } else { "sudo " };
    format!("add --with-deps, or run `{sudo}apt-get install {}`", packages.join(" "))
}

/// Gives the command that runs `program` as root.
pub(crate) fn privileged(program: &str, options: &Options) -> Result<Command> {
    ensure!(options.with_deps, "running {program} as root needs --with-deps");
    if is_root() {
        return Ok(Command::new(program));
    }
    which::which("sudo")
        .ok()
        .with_context(|| format!("{program} has to run as root, and sudo is not installed"))?;
    let mut command = Command::new("sudo");
    let proxies =
        ["http_proxy", "https_proxy", "no_proxy"].into_iter().filter(|name| std::env::var_os(name).is_some());
    command.args(proxies.map(|name| format!("--preserve-env={name}"))).arg(program);
    Ok(command)
}

/// Installs `packages` under `--with-deps`; otherwise fails with the command that would.
pub fn install(packages: &[&str], options: &Options) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    if which::which("apt-get").is_err() {
        bail!(
            anyhow!("missing system packages (by their Debian names): {names}")
                .hint("install them with this system's own tools")
        );
    }
    if !options.with_deps || options.offline {
        bail!(anyhow!("missing system packages: {names}").hint(hint(packages)));
    }
    ui::status("Installing", &names);
    // In the foreground, since sudo may ask for a password.
    let apt = |arguments: &[&str]| -> Result<bool> {
        let mut command = privileged("env", options)?;
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
        command.args(arguments).stdin(Stdio::inherit()).stderr(Stdio::inherit());
        if ui::is_verbose() {
            command.stdout(std::io::stderr());
        }
        let done = command.output()?;
        if !done.status.success() {
            String::from_utf8_lossy(&done.stdout).lines().for_each(ui::note);
        }
        Ok(done.status.success())
    };
    // One unreachable third-party source fails the update, and need not fail the install.
    if !apt(&["update"])? {
        ui::warn("`apt-get update` failed; trying the package lists that are there");
    }
    ensure!(
        apt(&[&["install", "--yes", "--no-install-recommends"], packages].concat())?,
        "apt-get could not install {names}"
    );
    Ok(())
}
