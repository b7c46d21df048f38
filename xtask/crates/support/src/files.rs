//! Files that appear whole or not at all, hashes, locks and free space.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{interrupt, ui};
use crate::error::Hint;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn sha256_file(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut BufReader::with_capacity(1 << 20, fs_err::File::open(path)?), &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}

/// Gives a short, stable name for anything that serialises.
pub fn fingerprint(value: &impl serde::Serialize) -> String {
    sha256(serde_json::to_vec(value).expect("plain data serialises"))[..16].to_owned()
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Gives the top of the git checkout that holds `folder`.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|ancestor| ancestor.join(".git").exists())
}

/// Gives a path with forward slashes, as CMake and wheels want them.
pub fn slashed(path: &Path) -> String {
    let text = path.to_string_lossy();
    if cfg!(windows) { text.replace('\\', "/") } else { text.into_owned() }
}

/// Gives a path without `.` and `..`, whether or not its folders exist. Links are not followed.
pub fn normalize(path: impl AsRef<Path>) -> PathBuf {
    path_clean::clean(path)
}

/// Writes a file as [`publish`] does, with the temporary file beside it.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    publish(folder, path, |file| Ok(file.write_all(contents.as_ref())?))
}

/// Writes a file whole without waiting for the disk. A power cut may damage it, so its readers must check it.
pub fn write_unsynced(path: &Path, contents: &[u8]) -> Result<()> {
    let attempt = || -> Result<()> {
        let mut file = temporary(path.parent().context("a file needs a folder")?)?;
        file.write_all(contents)?;
        Ok(file.persist(path).map(drop).map_err(|failed| failed.error)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Fills a temporary file in `staging`, then renames it to `path`, so that not even a killed process leaves
/// a partial file in the folder of `path`. A link, a device or a pipe at `path` stays, and is written through.
pub fn publish(staging: &Path, path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        if is_special(path) {
            // The folder of such a path, as `/dev`, is no place for a temporary file.
            let mut file = NamedTempFile::new()?;
            fill(file.as_file_mut())?;
            return copy_through(file.path(), path);
        }
        let mut file = temporary(staging)?;
        fill(file.as_file_mut())?;
        file.as_file().sync_data()?;
        move_file(&file.into_temp_path(), path)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn publish_copy(staging: &Path, from: &Path, to: &Path) -> Result<()> {
    let (mut source, _) = fs_err::File::open(from)?.into_parts();
    publish(staging, to, |file| Ok(io::copy(&mut source, file).map(drop)?))
}

/// Moves a finished file to `to`, with the promises of [`publish`].
pub fn move_file(from: &Path, to: &Path) -> Result<()> {
    fs_err::create_dir_all(to.parent().context("a file needs a folder")?)?;
    if is_special(to) || std::fs::rename(from, to).is_err() {
        copy_through(from, to)?;
        remove(from)?;
    }
    Ok(())
}

fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_file())
}

/// Copies a file to whatever `to` leads to. A regular file there is replaced whole.
fn copy_through(from: &Path, to: &Path) -> Result<()> {
    const MOST_LINKS: usize = 40;
    let (mut source, mut place) = (fs_err::File::open(from)?, std::path::absolute(to)?);
    for _ in 0..MOST_LINKS {
        let folder = fs_err::canonicalize(place.parent().context("a file needs a folder")?)?;
        // A link such as the one behind `/dev/stdout` stands for an open file, whatever name it shows.
        let is_open_file = folder.starts_with("/proc");
        if let (false, Ok(target)) = (is_open_file, place.read_link()) {
            place = folder.join(target);
            continue;
        }
        if is_open_file && folder.ends_with(format!("{}/fd", std::process::id())) && place.ends_with("1") {
            return Ok(ui::fill_stdout(&mut source)?);
        } else if is_special(&place) {
            io::copy(&mut source, &mut fs_err::OpenOptions::new().append(true).open(&place)?)?;
        } else {
            let mut file = temporary(&folder)?;
            io::copy(source.file_mut(), file.as_file_mut())?;
            file.as_file().sync_data()?;
            file.persist(&place).map_err(|failed| failed.error)?;
        }
        return Ok(());
    }
    bail!("its links lead in a circle")
}

fn temporary(folder: &Path) -> Result<NamedTempFile> {
    fs_err::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    Ok(builder.prefix(".partial-").tempfile_in(folder)?)
}

/// Removes a file, link or folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match fs_err::symlink_metadata(path) {
        Ok(found) if found.is_dir() => {
            if std::fs::remove_dir_all(path).is_err() {
                allow_removal(path);
                fs_err::remove_dir_all(path)?;
            }
            Ok(())
        }
        Ok(_) => Ok(fs_err::remove_file(path)?),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}

/// Builds make read-only folders, such as unpacked archives, and nothing in those can be removed.
fn allow_removal(folder: &Path) {
    #[cfg(unix)]
    let _ = std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|it| allow_removal(&it.path()));
}

/// Makes `path` an empty folder.
pub fn fresh_folder(path: PathBuf) -> Result<PathBuf> {
    remove(&path)?;
    fs_err::create_dir_all(&path)?;
    Ok(path)
}

/// A folder in the making. It starts empty and, unless it is kept, goes however the making ends.
pub struct Partial {
    pub folder: PathBuf,
    kept: bool,
    _cleanup: interrupt::Cleanup,
}

impl Partial {
    pub fn new(folder: PathBuf) -> Result<Self> {
        let _cleanup = interrupt::Cleanup::pending();
        Ok(Self { folder: fresh_folder(folder)?, kept: false, _cleanup })
    }

    pub fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if !self.kept {
            let _ = remove(&self.folder);
        }
    }
}

/// Takes an exclusive lock, waiting for it if need be. The system drops it however the process ends.
pub fn lock(path: &Path, what: &str) -> Result<File> {
    wait_for_lock(path, what, File::try_lock)
}

/// Takes a lock as [`lock`] does, but one that many may hold at once.
pub fn lock_shared(path: &Path, what: &str) -> Result<File> {
    wait_for_lock(path, what, File::try_lock_shared)
}

fn wait_for_lock(path: &Path, what: &str, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
    fs_err::create_dir_all(path.parent().context("a lock needs a folder")?)?;
    let (file, _) = fs_err::OpenOptions::new()
        .create(true)
        .truncate(false)
        .read(true)
        .write(true)
        .open(path)?
        .into_parts();
    let mut announced = false;
    loop {
        match try_lock(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            Err(TryLockError::WouldBlock) if !announced => {
                ui::status("Waiting", format_args!("for another hipwheel to finish with {what}"));
                announced = true;
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(100)),
        }
        interrupt::check()?;
    }
}

/// Gives the free bytes on the file system that holds `path`, or will.
pub fn free_space(path: &Path) -> Option<u64> {
    path.ancestors().find_map(|folder| fs4::available_space(folder).ok())
}

pub fn require_space(path: &Path, needed: ByteSize, purpose: &str) -> Result<()> {
    match free_space(path) {
        Some(free) if free < needed.as_u64() => bail!(
            anyhow!(
                "not enough disk space: {purpose} needs about {needed}, and {} has {} free",
                path.display(),
                ByteSize(free)
            )
            .hint("free some space there, or set `disk` on the toolchain if it is smaller than that")
        ),
        _ => Ok(()),
    }
}

/// Makes `folder` empty and keeps the folder itself, which a container may have mounted.
pub fn empty_in_place(folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    fs_err::read_dir(folder)?.try_for_each(|entry| remove(&entry?.path()))
}

/// Gives a file's size and date.
pub fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let found = path.metadata().ok()?;
    Some((found.len(), found.modified().ok()?))
}

/// Another hipwheel may build differently.
pub fn stamp_of_this_program() -> Option<(u64, SystemTime)> {
    stamp(&std::env::current_exe().ok()?)
}

/// Changes when a file under `folder` is added, removed or written. Python's bytecode does not count.
pub fn stamp_of_tree(folder: &Path) -> String {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| entry.file_name() != "__pycache__").flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    fingerprint(&Vec::from_iter(files.map(|file| (slashed(file.path()), stamp(file.path())))))
}
