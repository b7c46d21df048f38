//! The keys that Debian's archive is verified with.
//!
//! An older machine, such as Ubuntu 22.04, lacks the keys that sign today's suites. It can still verify an older
//! suite, whose `debian-archive-keyring` package holds the next keys. So no key is taken on trust.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use hipwheel_support::process::Log;
use hipwheel_support::{files, interrupt, places, ui};

use super::apt::Apt;

pub(crate) const PACKAGE: &str = "debian-archive-keyring";
pub(crate) const OF_HOST: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const USUAL_MIRROR: &str = "http://deb.debian.org/debian";
/// Newer keys are looked for in these suites, newest first.
pub(crate) const SUITES: [&str; 3] = ["stable", "oldstable", "oldoldstable"];

fn renewed() -> Result<PathBuf> {
    Ok(places::home()?.join("debian-keyring.gpg"))
}

pub fn current() -> Result<PathBuf> {
    Ok(Some(renewed()?).filter(|path| path.is_file()).unwrap_or(OF_HOST.into()))
}

/// Tells whether apt's output says that a key is unknown, in gpgv's words or in sqv's.
pub(crate) fn was_lacking(output: &str) -> bool {
    output.contains("NO_PUBKEY") || output.contains("Missing key")
}

/// Adds the keys of the newest suite that the current ones verify. It gives false if that brings nothing new.
pub fn renew(mirror: Option<&str>, scratch: &Path, log: &mut Log) -> Result<bool> {
    let known = fs_err::read(current()?)?;
    for suite in SUITES {
        let fetched = fetch(mirror.unwrap_or(USUAL_MIRROR), suite, &scratch.join("keyring"), log);
        interrupt::check()?;
        // The log has the reason.
        let Ok(keys) = fetched else { continue };
        if keys.is_empty() || known.windows(keys.len()).any(|part| part == keys) {
            break;
        }
        ui::status("Adding", format_args!("the archive keys of Debian {suite}, which this machine lacks"));
        files::write(&renewed()?, [known, keys].concat())?;
        return Ok(true);
    }
    Ok(false)
}

fn fetch(mirror: &str, suite: &str, folder: &Path, log: &mut Log) -> Result<Vec<u8>> {
    let folder = files::fresh_folder(folder.to_owned())?;
    let sources = format!("deb [check-valid-until=no] {mirror} {suite} main\n");
    files::write(&folder.join("etc/apt/sources.list"), sources)?;
    let debs = Apt::new(&folder, folder.join("apt"), log)?.download(&[PACKAGE.to_owned()], log)?;
    for deb in fs_err::read_dir(debs)? {
        let mut command = Command::new("dpkg-deb");
        command.arg("--extract").arg(deb?.path()).arg(&folder);
        log.require_quietly("dpkg-deb --extract", command)?;
    }
    Ok(fs_err::read(folder.join(OF_HOST.trim_start_matches('/')))?)
}
