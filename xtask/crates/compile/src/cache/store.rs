//! The cache folder. It takes no locks: files appear by renaming, are checked when read, and may vanish at
//! any moment, which only costs a compile.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use hipwheel_support::usage;
use hipwheel_support::{files, places};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::entry::{self, CachedResult, FORMAT, Kind, Name};

const DEFAULT_LIMIT: ByteSize = ByteSize::gib(5);
/// A temporary file of this age belongs to a process that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    pub limit: u64,
}

pub struct Stored {
    pub name: Name,
    bytes: u64,
    used: SystemTime,
}

#[derive(Debug, Serialize)]
pub struct Stats {
    pub folder: String,
    pub units: usize,
    pub objects: usize,
    pub bytes: u64,
    pub limit: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub removed_files: usize,
    pub removed_bytes: u64,
    pub bytes: u64,
}

/// The reason why a file cannot be had.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unavailable {
    Absent,
    Damaged,
}

impl Store {
    pub(super) fn new(root: PathBuf, limit: u64) -> Self {
        Self { root, limit }
    }

    pub fn from_environment() -> Result<Self> {
        let root = match places::from_variable("HIPWHEEL_CACHE_DIR") {
            Some(folder) => folder,
            None => places::home()?.join("cache"),
        };
        let limit = match super::variable("HIPWHEEL_CACHE_SIZE") {
            Some(text) => parse_size(&text).map_err(|why| usage!("HIPWHEEL_CACHE_SIZE: {why}"))?,
            None => DEFAULT_LIMIT.as_u64(),
        };
        Ok(Self::new(root, limit))
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    fn versioned(&self) -> PathBuf {
        self.root.join(format!("v{FORMAT}"))
    }

    pub(super) fn path(&self, name: &Name) -> PathBuf {
        self.versioned().join(name.folder()).join(name.to_string())
    }

    pub(super) fn write(&self, name: &Name, packed: &[u8]) -> Result<()> {
        files::write_unsynced(&self.path(name), packed)
    }

    /// Reads and checks a file. A sound one counts as used, and a damaged one is removed.
    pub(super) fn read<T>(
        &self,
        name: &Name,
        unpack: impl FnOnce(&Name, &[u8]) -> Result<T>,
    ) -> Result<T, Unavailable> {
        let path = self.path(name);
        let file = std::fs::File::open(&path).or(Err(Unavailable::Absent))?;
        match entry::read_limited(&file, name.kind.limit()).and_then(|packed| unpack(name, &packed)) {
            Ok(value) => {
                // A cache that is read-only, or another user's, is still of use.
                let _ = file.set_modified(SystemTime::now());
                Ok(value)
            }
            Err(_) => {
                let _ = files::remove(&path);
                Err(Unavailable::Damaged)
            }
        }
    }

    pub(super) fn value<T: DeserializeOwned>(&self, name: &Name) -> Option<T> {
        self.read(name, entry::unpack).ok()
    }

    /// Gives a sound object, as it is stored.
    pub(super) fn packed_object(&self, name: &Name) -> Option<Vec<u8>> {
        self.read(name, |name, packed| entry::unpack_object(name, packed).map(|_| packed.to_vec())).ok()
    }

    /// Gives the variants of `key`, with `newer` in front.
    pub(super) fn merged(&self, key: &Name, newer: Vec<CachedResult>) -> Vec<CachedResult> {
        entry::merge(newer, self.value(key).unwrap_or_default())
    }

    fn walk(&self) -> impl Iterator<Item = (walkdir::DirEntry, u64, SystemTime)> {
        walkdir::WalkDir::new(self.versioned()).min_depth(2).max_depth(2).into_iter().filter_map(|found| {
            let found = found.ok()?;
            let metadata = found.metadata().ok().filter(|it| it.is_file())?;
            Some((found, metadata.len(), metadata.modified().ok()?))
        })
    }

    pub(super) fn list(&self) -> Vec<Stored> {
        self.walk()
            .filter_map(|(found, bytes, used)| {
                Some(Stored { name: found.file_name().to_str()?.parse().ok()?, bytes, used })
            })
            .collect()
    }

    pub fn stats(&self) -> Stats {
        let stored = self.list();
        let count = |kind| stored.iter().filter(|it| it.name.kind == kind).count();
        Stats {
            folder: self.root.display().to_string(),
            units: count(Kind::Unit),
            objects: count(Kind::Object),
            bytes: stored.iter().map(|it| it.bytes).sum(),
            limit: self.limit,
        }
    }

    /// Removes the least recently used files until at most `limit` bytes are left.
    pub fn prune(&self, limit: u64) -> Result<Pruned> {
        for (found, _, written) in self.walk() {
            let is_partial = found.file_name().to_string_lossy().starts_with(".partial-");
            if is_partial && written.elapsed().is_ok_and(|age| age > ABANDONED) {
                discard(found.path())?;
            }
        }
        let mut stored = self.list();
        stored.sort_by_key(|it| it.used);
        let mut pruned = Pruned { bytes: stored.iter().map(|it| it.bytes).sum(), ..Pruned::default() };
        for oldest in stored {
            if pruned.bytes <= limit {
                break;
            }
            discard(&self.path(&oldest.name))?;
            pruned.removed_files += 1;
            pruned.removed_bytes += oldest.bytes;
            pruned.bytes -= oldest.bytes;
        }
        Ok(pruned)
    }
}

/// Removes a file that another process may be removing too.
fn discard(path: &Path) -> Result<()> {
    match fs_err::remove_file(path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| format!("`{text}` is not a size such as 500MB or 5GiB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aged(store: &Store, content: &str, hours: u64) -> Name {
        let name = Name::hash(Kind::Object, content);
        store.write(&name, &entry::pack_object(content.as_bytes())).unwrap();
        age(&store.path(&name), hours);
        name
    }

    fn age(path: &Path, hours: u64) {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
    }

    #[test]
    fn pruning_drops_what_was_used_longest_ago() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), 0);
        let [first, second, third] =
            [("a", 3), ("b", 2), ("c", 1)].map(|(it, hours)| aged(&store, it, hours));
        assert!(store.read(&first, entry::unpack_object).is_ok());
        let pruned = store.prune(store.stats().bytes - 1).unwrap();
        assert_eq!((pruned.removed_files, pruned.bytes), (1, store.stats().bytes));
        assert_eq!([&first, &second, &third].map(|name| store.path(name).exists()), [true, false, true]);
    }

    #[test]
    fn pruning_spares_strangers_and_files_being_written() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), 0);
        let beside = store.path(&aged(&store, "a", 1));
        let paths = [("notes.txt", 9), (".partial-live", 0), (".partial-dead", 9)].map(|(name, hours)| {
            let path = beside.with_file_name(name);
            std::fs::write(&path, "x").unwrap();
            age(&path, hours);
            path
        });
        store.prune(0).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, true, false]);
        assert!(!beside.exists());
    }

    #[test]
    fn a_damaged_file_is_reported_once_and_removed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), 0);
        let name = aged(&store, "a", 0);
        store.write(&name, &entry::pack_object(b"b")).unwrap();
        assert!(matches!(store.read(&name, entry::unpack_object), Err(Unavailable::Damaged)));
        assert!(matches!(store.read(&name, entry::unpack_object), Err(Unavailable::Absent)));
    }
}
