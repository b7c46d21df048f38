//! Makes a root from one that has fewer packages, in seconds where mmdebstrap takes minutes.
//!
//! apt works out what a new root would hold today. A copy of the old root is then brought to exactly those
//! packages and versions, so the digest does not depend on which roots a machine already had.

use std::collections::HashSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use hipwheel_plan::matrix::{Debian, Words};
use hipwheel_support::process::Log;
use hipwheel_support::{files, interrupt, ui};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use walkdir::WalkDir;

use super::apt::{self, Apt, Versions};
use super::{DIGEST_FILE, all_packages, path_of};
use crate::engine::{EngineKind, ROOT_PATH};
use crate::toolchain::store;

/// This many shorter package lists are tried in the search for an existing root.
const MAX_CANDIDATES: usize = 5000;
/// Runs in the root, with the packages to remove as arguments.
const INSTALL: &str = r#"
for deb in /tmp/debs/*.deb; do [ -e "$deb" ] && set -- "$@" "$deb"; done
exec apt-get -qq --purge --allow-downgrades --allow-remove-essential --no-install-recommends \
    -o APT::Sandbox::User=root -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Dir::Log=/tmp \
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Options::=--force-confnew install "$@"
"#;

/// Leaves the root in `folder/root`. It gives false where mmdebstrap has to make it instead.
pub(crate) fn from_smaller_root(wanted: &Debian, folder: &Path, log: &mut Log) -> Result<bool> {
    let packages = all_packages(wanted);
    let has_local_file = packages.iter().any(|name| name.starts_with(['/', '.']));
    let Some(smaller) =
        smaller_root(wanted)?.filter(|_| !has_local_file && EngineKind::Bwrap.probe().is_ok())
    else {
        return Ok(false);
    };
    let name = files::file_name(&smaller);
    ui::status("Extending", format_args!("a copy of the Debian root {name} (once)"));
    let give_up = |error: anyhow::Error| {
        interrupt::check()?;
        ui::warn(format_args!("cannot extend {name}, so the root is made from scratch: {error:#}"));
        files::fresh_folder(folder.to_owned()).map(|_| false)
    };
    let apt = match Apt::new(&smaller, folder.join("apt"), log) {
        Ok(apt) => apt,
        Err(error) => return give_up(error),
    };
    // mmdebstrap would fail in the same way, only later.
    let goal = apt.resolve(&packages)?;
    extend(&smaller, &goal, &apt, folder, log).map_or_else(give_up, |()| Ok(true))
}

/// Gives the finished root that lacks the fewest of `wanted`'s packages, and has no others.
fn smaller_root(wanted: &Debian) -> Result<Option<PathBuf>> {
    let finished = |packages: &[String]| -> Result<_> {
        let path = path_of(&Debian { packages: Words(packages.to_vec()), ..wanted.clone() })?;
        Ok(path.join(DIGEST_FILE).is_file().then_some(path))
    };
    // Each list, with the first position from which a package may still be taken.
    let mut lists = std::collections::VecDeque::from([(wanted.packages.to_vec(), 0)]);
    let mut tried = 0;
    while let Some((list, first)) = lists.pop_front().filter(|_| tried < MAX_CANDIDATES) {
        for index in first..list.len() {
            let shorter = [&list[..index], &list[index + 1..]].concat();
            if let Some(path) = finished(&shorter)? {
                return Ok(Some(path));
            }
            tried += 1;
            lists.push_back((shorter, index));
        }
    }
    // A list with many more packages usually starts with those of the smaller root.
    for length in (1..wanted.packages.len()).rev() {
        if let Some(path) = finished(&wanted.packages[..length])? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn extend(smaller: &Path, goal: &Versions, apt: &Apt, folder: &Path, log: &mut Log) -> Result<()> {
    let (root, present) = (folder.join("root"), apt::installed(smaller)?);
    let missing = goal.iter().filter(|(name, version)| present.get(*name) != Some(version));
    let missing = Vec::from_iter(missing.map(|(name, version)| format!("{name}={version}")));
    let debs = std::thread::scope(|scope| {
        let copying = scope.spawn(|| copy(smaller, &root));
        let debs = apt.download(&missing, log);
        copying.join().expect("copying does not panic").and(debs)
    })?;

    let filter = folder.join("filter");
    fs_err::write(&filter, chown_does_nothing()?)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"exec "$@" 3<"$0""#]).arg(filter).arg(which::which("bwrap")?);
    command.env_clear().envs([
        ("PATH", ROOT_PATH),
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("LC_ALL", "C.UTF-8"),
    ]);
    command.args([
        "--unshare-all",
        "--unshare-user",
        "--uid",
        "0",
        "--gid",
        "0",
        "--cap-add",
        "CAP_DAC_OVERRIDE",
    ]);
    command.args(["--die-with-parent", "--seccomp", "3", "--bind"]).arg(&root).arg("/");
    command
        .args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind"])
        .arg(debs)
        .arg("/tmp/debs");
    command.args(["--chdir", "/", "sh", "-c", INSTALL, "sh"]);
    command.args(present.keys().filter(|name| !goal.contains_key(*name)).map(|name| format!("{name}-")));
    log.require_briefly("installing the packages", command)?;
    ensure!(apt::installed(&root)? == *goal, "it ended with other packages than a new root would have");
    drop_special_modes(&root)
}

/// Files that a package put under /usr become hard links. dpkg replaces such a file and never writes into it.
fn copy(from: &Path, to: &Path) -> Result<()> {
    store::hold(&files::file_name(from), "the Debian root")?;
    // The root may be a link to another disk, and a copy of that link would be the root itself.
    let from = &fs_err::canonicalize(from)?;
    let mut packaged = HashSet::new();
    for entry in fs_err::read_dir(from.join("var/lib/dpkg/info"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "md5sums") {
            let sums = fs_err::read(path)?;
            let sums = String::from_utf8_lossy(&sums);
            packaged.extend(sums.lines().filter_map(|line| Some(PathBuf::from(line.split_once("  ")?.1))));
        }
    }
    let mut folders = Vec::new();
    for entry in WalkDir::new(from) {
        interrupt::check()?;
        let entry = entry?;
        let inside = entry.path().strip_prefix(from)?;
        let copy = to.join(inside);
        if entry.file_type().is_dir() {
            fs_err::create_dir(&copy)?;
            folders.push((copy, fs_err::symlink_metadata(entry.path())?.permissions()));
        } else if entry.file_type().is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(entry.path())?, copy)?;
        } else if entry.file_type().is_file() {
            let may_link = inside.starts_with("usr") && packaged.contains(inside);
            if !may_link || std::fs::hard_link(entry.path(), &copy).is_err() {
                fs_err::copy(entry.path(), copy)?;
            }
        }
    }
    Ok(folders
        .into_iter()
        .try_for_each(|(folder, permissions)| fs_err::set_permissions(folder, permissions))?)
}

/// Gives a seccomp filter, as bubblewrap reads it. The sandbox has one user, and every file is to be the caller's.
fn chown_does_nothing() -> Result<Vec<u8>> {
    let calls = [
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown,
        libc::SYS_fchown,
        libc::SYS_fchownat,
    ];
    let rules = calls.into_iter().map(|call| (call, Vec::new())).collect();
    let processor = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), processor)?;
    let program = BpfProgram::try_from(filter)?;
    let bytes =
        program.iter().map(|it| [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat());
    Ok(bytes.flatten().collect())
}

/// A root from mmdebstrap is unpacked without set-user-ID and set-group-ID bits, so this one has none either.
fn drop_special_modes(root: &Path) -> Result<()> {
    for entry in WalkDir::new(root) {
        let entry = entry?;
        let mode = fs_err::symlink_metadata(entry.path())?.permissions().mode();
        if mode & 0o6000 != 0 {
            fs_err::set_permissions(entry.path(), Permissions::from_mode(mode & 0o777))?;
        }
    }
    Ok(())
}
