//! The symbols that a native file takes from other files, and those that it offers them.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use anyhow::Result;

use super::Reading;

/// Only this much of a symbol's name is read. A template's can take kilobytes.
pub(super) const MAX_NAME: usize = 512;

#[derive(Debug, Clone, Default)]
pub struct Symbols {
    /// These must be found when the file is loaded, so weak symbols are left out. They are sorted.
    imports: Vec<Arc<str>>,
    /// A sorted list of hashes stands for the names, of which a large library has megabytes. Only an ELF file's
    /// are read, since a Windows library names the DLL that each of its imports comes from.
    exports: Vec<u64>,
}

impl Symbols {
    pub(super) fn add_import(&mut self, name: &[u8], reading: &Reading) -> Result<()> {
        reading.keep(size_of::<Arc<str>>())?;
        self.imports.push(reading.name(name)?);
        Ok(())
    }

    pub(super) fn add_export(&mut self, name: &[u8]) {
        self.exports.push(hash(name));
    }

    /// This must follow the last symbol.
    pub(super) fn finish(&mut self, reading: &Reading) -> Result<()> {
        self.imports.sort_unstable();
        self.imports.dedup();
        self.exports.sort_unstable();
        self.exports.shrink_to_fit();
        reading.keep(self.exports.len() * size_of::<u64>())
    }

    pub fn imported(&self) -> impl Iterator<Item = &str> {
        self.imports.iter().map(|name| &**name)
    }

    /// Tells whether it imports a symbol whose name begins with `start`.
    pub fn imports_any(&self, start: &str) -> bool {
        let first = self.imports.partition_point(|name| **name < *start);
        self.imports.get(first).is_some_and(|name| name.starts_with(start))
    }

    /// Gives all that `files` export, as if they were one file with no imports.
    pub fn exported_by<'a>(files: impl Iterator<Item = &'a Self>) -> Self {
        let mut exports = Vec::from_iter(files.flat_map(|file| &file.exports).copied());
        exports.sort_unstable();
        Self { imports: Vec::new(), exports }
    }

    pub fn exports(&self, name: &str) -> bool {
        self.exports.binary_search(&hash(name.as_bytes())).is_ok()
    }
}

fn hash(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    hasher.finish()
}

/// Gives the name at the start of `bytes`, cut to [`MAX_NAME`].
pub(super) fn name_in(bytes: &[u8]) -> &[u8] {
    let bytes = &bytes[..bytes.len().min(MAX_NAME)];
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
