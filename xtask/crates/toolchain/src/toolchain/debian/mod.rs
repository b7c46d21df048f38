//! A Debian root, made once by mmdebstrap and kept under `HIPWHEEL_HOME/roots/`.
//!
//! mmdebstrap writes a tar stream that hipwheel unpacks, so every file belongs to the caller, and the root
//! gets its final name only when it is whole.

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod apt;
#[cfg(target_os = "linux")]
mod extend;
mod keyring;

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use hipwheel_plan::matrix::{Debian, Size};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, Partial, fingerprint};
use hipwheel_support::process::{self, Log};
use hipwheel_support::text::join;
use hipwheel_support::{places, ui};

use super::{Options, packages, store};
use crate::engine::gpu_devices;

const ALWAYS: [&str; 8] =
    ["ca-certificates", "cmake", "g++", "git", "make", "ninja-build", "python3", "python3-venv"];
const NEVER_READ: [&str; 3] = ["/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*"];
/// These are gigabytes that only a GPU reads.
const GPU_KERNELS: [&str; 2] = ["/usr/lib/*-gnu/rocblas/*", "/usr/lib/*-gnu/hipblaslt/*"];
/// Debian's experimental is no whole suite. This puts it on top of sid, and takes only ROCm's packages from it.
const ADD_EXPERIMENTAL: &str = r#"cd "$1/etc/apt" && mkdir -p preferences.d &&
sed -i -E '/^deb .* (sid|unstable) /{p; s/ (sid|unstable) / experimental /}' sources.list &&
printf '%s\n' 'Package: src:hip* src:roc* src:aqlprofile src:composable-kernel src:miopen src:rccl src:rpp' \
    'Pin: release a=experimental' 'Pin-Priority: 500' >preferences.d/rocm"#;
/// This is room for the root, mmdebstrap's own copy of it, and the packages.
pub(super) const USUAL_SIZE: ByteSize = ByteSize::gb(7);
/// This file in a finished root holds the digest of its list of packages.
const DIGEST_FILE: &str = ".hipwheel-digest";
/// mmdebstrap can sit out a SIGTERM, so this kills it and removes its files, which may belong to a mapped user.
/// They are in /var/tmp because that user may not enter a home folder, and apt cannot quote every path. In
/// `unshare` mode its mounts are private, so none is left on the machine or reached by the removal. `$0` is the
/// keyring, which is copied to where that user can read it.
const SUPERVISOR: &str = r#"
TMPDIR=$(mktemp -d /var/tmp/hipwheel.XXXXXXXX) && chmod 1777 "$TMPDIR" && export TMPDIR || exit
install -m 644 "$0" "$TMPDIR/keyring.gpg"
trap 'kill -s KILL -- "-$!" "$!"' TERM
setsid mmdebstrap --mode=unshare --keyring="$TMPDIR/keyring.gpg" "$@" &
wait "$!"
status=$?
exec >/dev/null 2>&1
for attempt in 1 2 3; do
    rm -rf --one-file-system "$TMPDIR" && break
    mmdebstrap --unshare-helper rm -rf --one-file-system "$TMPDIR" || sleep 1
done
exit "$status"
"#;

pub struct Root {
    pub path: PathBuf,
    pub digest: String,
}

pub(crate) fn roots_folder() -> Result<PathBuf> {
    Ok(places::home()?.join("roots"))
}

/// Gives where the root for `wanted` is, or will be.
pub(crate) fn path_of(wanted: &Debian) -> Result<PathBuf> {
    Ok(roots_folder()?.join(format!("{}-{}", wanted.suite, fingerprint(&recipe(wanted)))))
}

pub fn prepare(wanted: &Debian, disk: Option<Size>, log: PathBuf, options: &Options) -> Result<Root> {
    let root = find_or_make(wanted, disk, log, options)?;
    #[cfg(unix)]
    link_find_hip(&root.path)?;
    Ok(root)
}

/// Projects look for FindHIP.cmake in `$ROCM_PATH/lib/cmake/hip`, where AMD puts it. On CMake's module path it would
/// also answer a `find_package(HIP)` that expects hip-config.cmake.
#[cfg(unix)]
fn link_find_hip(root: &Path) -> Result<()> {
    let folder = root.join("usr/lib/cmake/hip");
    for name in ["FindHIP", "FindHIP.cmake"] {
        let debians = format!("{}-linux-gnu/cmake/hip/{name}", std::env::consts::ARCH);
        if root.join("usr/lib").join(&debians).exists() && !folder.join(name).exists() {
            fs_err::create_dir_all(&folder)?;
            match fs_err::os::unix::fs::symlink(format!("../../{debians}"), folder.join(name)) {
                // Another run was faster.
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                linked => linked?,
            }
        }
    }
    Ok(())
}

fn find_or_make(wanted: &Debian, disk: Option<Size>, log: PathBuf, options: &Options) -> Result<Root> {
    let path = path_of(wanted)?;
    let find = || std::fs::read_to_string(path.join(DIGEST_FILE)).ok();
    let make = || make(wanted, &path, disk, log, options);
    let digest = store::once(&files::file_name(&path), "the Debian root", find, make)?;
    Ok(Root { path, digest })
}

/// Gives the new root's digest.
fn make(wanted: &Debian, path: &Path, disk: Option<Size>, log: PathBuf, options: &Options) -> Result<String> {
    if options.offline {
        bail!(
            anyhow!("the Debian {} root has not been made yet", wanted.suite)
                .hint("run once without --offline")
        );
    }
    let partial = Partial::new(path.with_file_name(format!("{}{}", store::PARTIAL, files::file_name(path))))?;
    files::require_space(
        &partial.folder,
        disk.map_or(USUAL_SIZE, |size| size.0),
        &format!("the Debian {} root", wanted.suite),
    )?;
    packages::install(&missing_packages(), options)?;
    let mut log = Log::create(log)?;
    #[cfg(target_os = "linux")]
    let extended = extend::from_smaller_root(wanted, &partial.folder, &mut log)?;
    #[cfg(not(target_os = "linux"))]
    let extended = false;
    if !extended {
        ui::status("Creating", format_args!("a Debian {} root in {} (once)", wanted.suite, path.display()));
        bootstrap(wanted, &partial.folder, &mut log, options)?;
    }
    let made = partial.folder.join("root");
    let digest = digest_of(&made)?;
    files::write(&made.join(DIGEST_FILE), &digest)?;
    files::remove(path)?;
    fs_err::rename(made, path)?;
    Ok(digest)
}

fn digest_of(root: &Path) -> Result<String> {
    let status = fs_err::read_to_string(root.join("var/lib/dpkg/status"))?;
    let installed =
        status.lines().filter(|line| line.starts_with("Package: ") || line.starts_with("Version: "));
    Ok(format!("sha256:{}", files::sha256(join(installed, "\n"))))
}

fn all_packages(wanted: &Debian) -> Vec<&str> {
    wanted.packages.iter().map(String::as_str).chain(ALWAYS).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Gives what this machine lacks to make a root.
pub fn missing_packages() -> Vec<&'static str> {
    [
        ("mmdebstrap", which::which("mmdebstrap").is_ok()),
        (keyring::PACKAGE, Path::new(keyring::OF_HOST).exists()),
        ("uidmap", packages::is_root() || which::which("newuidmap").is_ok()),
    ]
    .into_iter()
    .filter_map(|(package, present)| (!present).then_some(package))
    .collect()
}

/// Gives mmdebstrap's arguments, as far as they decide the root's content.
fn recipe(wanted: &Debian) -> Vec<String> {
    let excluded = NEVER_READ.iter().chain(GPU_KERNELS.iter().filter(|_| gpu_devices().is_empty()));
    let mut arguments = vec![
        "--variant=apt".to_owned(),
        "--format=tar".to_owned(),
        // Snapshots and caching mirrors serve indices that are past their date.
        "--aptopt=Acquire::Check-Valid-Until \"false\"".to_owned(),
        "--aptopt=Acquire::Retries \"3\"".to_owned(),
        format!("--include={}", join(all_packages(wanted), ",")),
    ];
    arguments.extend(excluded.map(|pattern| format!("--dpkgopt=path-exclude={pattern}")));
    // Repair bundles a library with its licence, and dpkg obeys the last rule that matches.
    arguments.push("--dpkgopt=path-include=/usr/share/doc/*/copyright".to_owned());
    let mut suite = wanted.suite.to_string();
    if suite == "experimental" {
        arguments.push(format!("--setup-hook={ADD_EXPERIMENTAL}"));
        "sid".clone_into(&mut suite);
    }
    arguments.extend(["--".to_owned(), suite, "-".to_owned()]);
    arguments.extend(wanted.mirror.clone());
    arguments
}

/// Leaves the root in `folder/root`.
fn bootstrap(wanted: &Debian, folder: &Path, log: &mut Log, options: &Options) -> Result<()> {
    let root = folder.join("root");
    let (mut made, mut unpacked) = run_mmdebstrap(wanted, &root, log, options)?;
    // Each renewal gets the keys of one more release.
    for _ in keyring::SUITES {
        let lacks_key = !made.status.success() && keyring::was_lacking(&made.answer);
        if !lacks_key || !keyring::renew(wanted.mirror.as_deref(), folder, log)? {
            break;
        }
        files::remove(&root)?;
        (made, unpacked) = run_mmdebstrap(wanted, &root, log, options)?;
    }
    if !made.status.success() && unpacked.as_ref().err().is_none_or(|_| !root.exists()) {
        let error = apt::refusal("mmdebstrap", &made.text, Some(log.path()));
        let hint = "upgrade debian-archive-keyring, or put the mirror's key into /etc/apt/trusted.gpg.d";
        bail!(if keyring::was_lacking(&made.answer) { error.hint(hint) } else { error });
    }
    unpacked.context("cannot unpack the Debian root")?;
    ensure!(made.status.success(), "mmdebstrap failed\nfull log: {}", log.path().display());

    // Mount points for the host's own. mmdebstrap may have copied a link that leads nowhere in the root.
    for name in ["etc/resolv.conf", "etc/hosts", "etc/hostname"] {
        files::remove(&root.join(name))?;
        fs_err::write(root.join(name), "")?;
    }
    Ok(())
}

/// Gives its output, and whether its tar stream could be unpacked into `root`.
fn run_mmdebstrap(
    wanted: &Debian,
    root: &Path,
    log: &mut Log,
    options: &Options,
) -> Result<(process::Output, Result<()>)> {
    let mut command = mmdebstrap(options)?;
    // The files are only read once, for the tar stream, so dpkg need not wait for the disk.
    command.args(["--verbose", "--dpkgopt=force-unsafe-io"]).args(recipe(wanted));
    let (tar, writer) = std::io::pipe()?;
    std::thread::scope(|scope| {
        let unpacking = scope.spawn(|| unpack(tar, root));
        let made = log.run_briefly(&format!("mmdebstrap {}", wanted.suite), command, Some(writer));
        Ok((made?, unpacking.join().expect("unpacking does not panic")))
    })
}

/// Gives the command that runs mmdebstrap under [`SUPERVISOR`].
fn mmdebstrap(options: &Options) -> Result<Command> {
    let mut trial = Command::new("mmdebstrap");
    trial.args(["--unshare-helper", "true"]);
    let mut command = Command::new("/bin/sh");
    if !packages::is_root() && !process::capture(trial)?.status.success() {
        ensure!(
            options.with_deps,
            anyhow!("mmdebstrap cannot make a user namespace for this user").hint(
                "add --with-deps to run it with sudo, or give the user a range in /etc/subuid \
             and /etc/subgid"
            )
        );
        // Asks for the password now, in the foreground.
        ensure!(packages::privileged("true", options)?.status()?.success(), "sudo refused");
        command = packages::privileged("/bin/sh", options)?;
    }
    command.args(["-c", SUPERVISOR]).arg(keyring::current()?);
    Ok(command)
}

fn unpack(tar: impl Read, root: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, tar));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if !kind.is_character_special() && !kind.is_block_special() {
            fs_err::create_dir_all(root)?;
            entry.unpack_in(root)?;
        }
    }
    // The padding after the last entry; without a reader, mmdebstrap would fail.
    std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
    Ok(())
}
