//! Bytes that are in memory when they are few and in a file when they are many.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use object::{ReadCache, ReadRef};

/// Anything larger goes to a temporary file.
pub(crate) const MAX_IN_MEMORY: u64 = 32 << 20;
/// This limit is for one file's headers, names and symbols together.
const MAX_TABLE_BYTES: u64 = 128 << 20;

/// Owns the bytes behind a [`Region`].
#[derive(Debug)]
pub enum Spool {
    Memory(Vec<u8>),
    File(File, u64),
}

impl Spool {
    pub fn open(path: &Path) -> Result<Self> {
        // Asked before opening, which would block on a named pipe.
        let found = fs_err::metadata(path)?;
        ensure!(found.is_file(), "{} is not a file", path.display());
        Ok(Self::File(fs_err::File::open(path)?.into_parts().0, found.len()))
    }

    /// Keeps the next `size` bytes of `reader`.
    pub fn fill(reader: &mut dyn Read, size: u64) -> Result<Self> {
        let mut reader = reader.take(size);
        let spool = if size <= MAX_IN_MEMORY {
            let mut bytes = Vec::with_capacity(size as usize);
            reader.read_to_end(&mut bytes)?;
            Self::Memory(bytes)
        } else {
            let file = tempfile::tempfile().context("cannot make a temporary file")?;
            let mut writer = BufWriter::with_capacity(1 << 20, file);
            let copied = io::copy(&mut reader, &mut writer)?;
            Self::File(writer.into_inner().map_err(io::IntoInnerError::into_error)?, copied)
        };
        let found = spool.region().size();
        ensure!(found == size, "it ends after {found} of its {size} bytes");
        Ok(spool)
    }

    pub fn region(&self) -> Region<'_> {
        match self {
            Self::Memory(bytes) => bytes.as_slice().into(),
            Self::File(file, size) => Region { store: Store::File(file), start: 0, end: *size, position: 0 },
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Store<'a> {
    Memory(&'a [u8]),
    File(&'a File),
}

/// A range of bytes with a read position of its own, so that threads can share one file.
#[derive(Debug, Clone, Copy)]
pub struct Region<'a> {
    store: Store<'a>,
    start: u64,
    end: u64,
    position: u64,
}

impl<'a> From<&'a [u8]> for Region<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { store: Store::Memory(bytes), start: 0, end: bytes.len() as u64, position: 0 }
    }
}

impl<'a> Region<'a> {
    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    pub fn part(&self, offset: u64, size: u64) -> Result<Self> {
        if offset.checked_add(size).is_none_or(|end| end > self.size()) {
            bail!("{size} bytes at offset {offset} run past the end, which is at {}", self.size());
        }
        let start = self.start + offset;
        Ok(Self { store: self.store, start, end: start + size, position: 0 })
    }

    pub fn after(&self, offset: u64) -> Result<Self> {
        self.part(offset, self.size().saturating_sub(offset))
    }

    /// Gives the first `count` bytes, or all if there are fewer.
    pub fn head(&self, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.size()) as usize];
        Self { position: 0, ..*self }.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Gives all of it. The caller has checked that it is not too large.
    pub(super) fn contents(&self) -> io::Result<Cow<'a, [u8]>> {
        self.in_memory().map_or_else(|| self.head(self.size()).map(Cow::Owned), |bytes| Ok(bytes.into()))
    }

    fn in_memory(&self) -> Option<&'a [u8]> {
        match self.store {
            Store::Memory(bytes) => Some(&bytes[self.start as usize..self.end as usize]),
            Store::File(_) => None,
        }
    }

    /// Gives the offset of the first byte from `offset` on that is not zero.
    pub fn skip_zeros(&self, mut offset: u64) -> Result<Option<u64>> {
        static ZEROS: [u8; 4096] = [0; 4096];
        while offset < self.size() {
            let block = self.part(offset, (4096 - offset % 4096).min(self.size() - offset))?.contents()?;
            if *block != ZEROS[..block.len()] {
                return Ok(block.iter().position(|byte| *byte != 0).map(|index| offset + index as u64));
            }
            offset += block.len() as u64;
        }
        Ok(None)
    }

    /// Gives each place where one of `needles` starts, in order, with the needle's index.
    pub fn find(&self, needles: &[&[u8]], limit: usize) -> Result<Vec<(u64, usize)>> {
        const BLOCK: u64 = 256 << 10;
        let overlap = needles.iter().map(|needle| needle.len() as u64).max().unwrap_or(0);
        let mut found = Vec::new();
        for start in (0..self.size()).step_by(BLOCK as usize) {
            let block = self.part(start, (BLOCK + overlap).min(self.size() - start))?.contents()?;
            for (index, needle) in needles.iter().enumerate() {
                let places = memchr::memmem::find_iter(&block, needle).map(|at| at as u64);
                found.extend(places.filter(|at| *at < BLOCK).map(|at| (start + at, index)));
            }
            ensure!(found.len() <= limit, "a section has more than the limit of {limit} places to examine");
        }
        found.sort_unstable();
        Ok(found)
    }
}

impl Read for Region<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let (buffer, offset) = (&mut buffer[..wanted], self.start + self.position);
        let count = match self.store {
            Store::Memory(bytes) => Read::read(&mut &bytes[offset as usize..], buffer)?,
            #[cfg(unix)]
            Store::File(file) => std::os::unix::fs::FileExt::read_at(file, buffer, offset)?,
            #[cfg(windows)]
            Store::File(file) => std::os::windows::fs::FileExt::seek_read(file, buffer, offset)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Region<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Gives the name at `offset` of a string table, unless it is longer than `limit` or has no end.
pub(super) fn name_at(table: &[u8], offset: usize, limit: usize) -> Option<&[u8]> {
    let rest = table.get(offset..)?;
    Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(limit + 1)])?])
}

/// Serves the `object` crate only the tables that it asks for, and no more of them than the limit.
pub(super) struct Tables<'a> {
    file: Region<'a>,
    cache: ReadCache<Region<'a>>,
    spent: Cell<u64>,
}

impl<'a> Tables<'a> {
    pub fn read<T>(file: Region<'a>, parse: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let tables = Self { file, cache: ReadCache::new(file), spent: Cell::new(0) };
        let parsed = parse(&tables);
        ensure!(tables.spent.get() <= MAX_TABLE_BYTES, "its tables claim more than the limit of 128 MiB");
        parsed
    }

    pub fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() <= MAX_TABLE_BYTES { Ok(()) } else { Err(()) }
    }
}

impl<'a> ReadRef<'a> for &'a Tables<'_> {
    fn len(self) -> Result<u64, ()> {
        (&self.cache).len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        match self.file.in_memory() {
            Some(bytes) => bytes.read_bytes_at(offset, size),
            None => (&self.cache).read_bytes_at(offset, size),
        }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let text = (&self.cache).read_bytes_at_until(range, delimiter)?;
        // An empty name still costs its place in the cache and in a list.
        self.spend(text.len() as u64 + 128)?;
        Ok(text)
    }
}
