//! One file, link or empty folder of a snapshot.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use hipwheel_support::files::{self, slashed};
use serde::{Deserialize, Serialize};

use super::store::{Content, Store};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File {
        content: Content,
        executable: bool,
        /// This time is absent for a file that git tracks, since it would only tell the order of a checkout.
        modified: Option<Duration>,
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
    /// Gives `None` for a file that has gone since it was listed, as an editor's swap file may.
    pub fn of_file(
        path: &Path,
        is_tracked: bool,
        known: Option<&Self>,
        store: &Store,
    ) -> Result<Option<Self>> {
        let read = || -> Result<Self> {
            let metadata = fs_err::metadata(path)?;
            let (now, executable) = stamp_and_mode(&metadata);
            let content = match known {
                Some(Self::File { content, stamp, .. })
                    if now.is_some() && *stamp == now && store.holds(&content.exact) =>
                {
                    content.clone()
                }
                _ => store.add(fs_err::File::open(path)?)?,
            };
            let modified = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            Ok(Self::File { content, executable, modified: (!is_tracked).then_some(modified), stamp: now })
        };
        match read() {
            Err(_) if !path.exists() => Ok(None),
            read => read.map(Some),
        }
    }

    /// Orders the files of a copy from old to new, so that make and its like never take a leftover for up to date.
    /// Compiled files come first, since they may be for other GPUs or flags. Then come the untracked files, in the
    /// order that they have on the disk, and last all the tracked ones together.
    pub(crate) fn freshness(&self) -> (bool, Duration) {
        match self {
            Self::File { content, modified, .. } => (!content.is_compiled, modified.unwrap_or(Duration::MAX)),
            _ => (true, Duration::MAX),
        }
    }

    pub fn hash(&self) -> Option<&str> {
        if let Self::File { content, .. } = self { Some(&content.exact) } else { None }
    }

    /// Gives all that a build can see of it.
    pub fn exact(&self) -> (&str, &[u8]) {
        match self {
            Self::File { content, executable, .. } => {
                (if *executable { "program" } else { "file" }, content.exact.as_bytes())
            }
            Self::Link(target) => ("link", target.as_os_str().as_encoded_bytes()),
            Self::EmptyFolder => ("folder", &[]),
        }
    }

    /// Gives what every checkout of a commit has of it. Git keeps no empty folder, and on Windows it checks a link out
    /// as a file that holds its target.
    pub(crate) fn portable(&self) -> Option<String> {
        match self {
            Self::File { content, .. } => Some(content.portable.clone()),
            Self::Link(target) => Some(files::sha256(slashed(target))),
            Self::EmptyFolder => None,
        }
    }

    /// Makes it at `path`. A file is writable whatever the original is, since builds write into their copy.
    pub fn create(&self, path: &Path, time: SystemTime, store: &Store) -> Result<()> {
        match self {
            Self::File { content, executable, .. } => {
                let mut options = fs_err::OpenOptions::new();
                #[cfg(unix)]
                fs_err::os::unix::fs::OpenOptionsExt::mode(
                    &mut options,
                    if *executable { 0o755 } else { 0o644 },
                );
                #[cfg(not(unix))]
                let _ = executable;
                let mut file = options.write(true).create_new(true).open(path)?;
                store.write_out(&content.exact, &mut file)?;
                file.file().set_modified(time)?;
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
