//! One file, link or empty folder of a snapshot.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use hipwheel_support::files::{self, slashed};
use serde::{Deserialize, Serialize};

use super::store::{Hashes, Store};

/// Every file of a copy has this time, so that no tool can tell which was checked out or edited last.
const FILE_TIME: Duration = Duration::from_secs(946_684_800);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File {
        hashes: Hashes,
        executable: bool,
        /// Until this changes, the file need not be read again.
        stamp: Option<Stamp>,
    },
    Link(PathBuf),
    EmptyFolder,
}

/// A file's inode, size, and times of change in nanoseconds.
type Stamp = (u64, u64, i64, i64);

/// No program can set the second of the two times, so no edit goes unseen. A file that changed a moment ago has
/// no stamp, since it could change again within the clock's resolution.
#[cfg(unix)]
fn stamp_and_mode(file: &Metadata) -> (Option<Stamp>, bool) {
    use std::os::unix::fs::MetadataExt;
    const UNSETTLED_SECONDS: i64 = 2;
    let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
    let (modified, changed) =
        (nanoseconds(file.mtime(), file.mtime_nsec()), nanoseconds(file.ctime(), file.ctime_nsec()));
    let settled = jiff::Timestamp::now().as_second() - file.ctime() > UNSETTLED_SECONDS;
    (settled.then_some((file.ino(), file.len(), modified, changed)), file.mode() & 0o100 != 0)
}

/// A program can restore every time that Windows shows, so each file is read each time.
#[cfg(not(unix))]
fn stamp_and_mode(_: &Metadata) -> (Option<Stamp>, bool) {
    (None, false)
}

impl Entry {
    /// `None` for a file that has gone since it was listed, as an editor's swap file may.
    pub fn of_file(path: &Path, known: Option<&Self>, store: &Store) -> Result<Option<Self>> {
        let opened = fs_err::metadata(path).and_then(|metadata| {
            let (now, executable) = stamp_and_mode(&metadata);
            let is_current = matches!(known, Some(Self::File { hashes, stamp, .. })
                if now.is_some() && *stamp == now && store.holds(&hashes.exact));
            Ok((now, executable, (!is_current).then(|| fs_err::File::open(path)).transpose()?))
        });
        match opened {
            Ok((stamp, executable, Some(file))) => {
                Ok(Some(Self::File { hashes: store.add(file)?, executable, stamp }))
            }
            Ok((.., None)) => Ok(known.cloned()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn hash(&self) -> Option<&str> {
        if let Self::File { hashes, .. } = self { Some(&hashes.exact) } else { None }
    }

    /// All that a build can see of it.
    pub fn exact(&self) -> (&str, &[u8]) {
        match self {
            Self::File { hashes, executable, .. } => {
                (if *executable { "program" } else { "file" }, hashes.exact.as_bytes())
            }
            Self::Link(target) => ("link", target.as_os_str().as_encoded_bytes()),
            Self::EmptyFolder => ("folder", &[]),
        }
    }

    /// What every checkout of a commit has of it. Git keeps no empty folder, and on Windows it checks a link
    /// out as a file that holds its target.
    pub fn portable(&self) -> Option<String> {
        match self {
            Self::File { hashes, .. } => Some(hashes.portable.clone()),
            Self::Link(target) => Some(files::sha256(slashed(target))),
            Self::EmptyFolder => None,
        }
    }

    /// Makes it at `path`. A file is writable whatever the original is, since builds write into their copy.
    pub fn create(&self, path: &Path, store: &Store) -> Result<()> {
        match self {
            Self::File { hashes, executable, .. } => {
                let mut options = fs_err::OpenOptions::new();
                #[cfg(unix)]
                fs_err::os::unix::fs::OpenOptionsExt::mode(
                    &mut options,
                    if *executable { 0o755 } else { 0o644 },
                );
                #[cfg(not(unix))]
                let _ = executable;
                let mut file = options.write(true).create_new(true).open(path)?;
                store.write_out(&hashes.exact, &mut file)?;
                file.file().set_modified(SystemTime::UNIX_EPOCH + FILE_TIME)?;
            }
            #[cfg(unix)]
            Self::Link(target) => fs_err::os::unix::fs::symlink(target, path)?,
            #[cfg(not(unix))]
            Self::Link(_) => {}
            Self::EmptyFolder => fs_err::create_dir_all(path)?,
        }
        Ok(())
    }
}
