//! The one reader of wheels. It takes any project's wheel, and holds it to limits before it unpacks anything.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use crate::binary::{MAX_IN_MEMORY, Region, Spool, is_library_name, printable};

const MAX_MEMBERS: usize = 500_000;
/// Anything may expand to this many times its packed size, or to its allowance if that is more.
pub const MAX_RATIO: u64 = 100;
const WHEEL_ALLOWANCE: u64 = 12 << 30;
/// At most this many bytes are read into memory as text.
pub const MAX_TEXT: u64 = 64 << 20;

/// An open wheel. Several threads can read from it at once.
pub struct Archive {
    /// This is the one top-level `*.dist-info` folder.
    pub dist_info: String,
    /// These are the paths of its files, in order. Folders are left out.
    pub members: Vec<String>,
    entries: Vec<Entry>,
    file: Arc<Spool>,
    zip: ZipArchive<Cursor>,
}

/// A member as the central directory describes it.
#[derive(Clone, Copy)]
pub struct Entry {
    index: usize,
    pub size: u64,
    pub packed: u64,
    pub crc: u32,
    pub is_link: bool,
    pub executable: bool,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let cause = match is_library_name(&path.to_string_lossy()) {
            true => "it is a library, not a wheel; `hipwheel inspect` reads one",
            false => "it is truncated, or is no zip archive",
        };
        let file = Arc::new(Spool::open(path)?);
        let open =
            |archive_offset| ZipArchive::with_config(Config { archive_offset }, Cursor(file.clone(), 0));
        // Detection is for archives that follow other data. It is misled by the Zip64 records that Python writes
        // from 2 GiB on, so it comes second.
        let zip = open(ArchiveOffset::Known(0)).or_else(|_| open(ArchiveOffset::Detect)).context(cause);
        zip.and_then(|zip| Self::list(file, zip)).with_context(|| format!("cannot read {}", path.display()))
    }

    fn list(file: Arc<Spool>, zip: ZipArchive<Cursor>) -> Result<Self> {
        ensure!(zip.len() <= MAX_MEMBERS, "it has more than the limit of {MAX_MEMBERS} members");
        let mut listed = Vec::new();
        for index in 0..zip.len() {
            let found = zip.by_index_data(index)?;
            let (size, packed, is_link) = (found.size(), found.compressed_size(), found.is_symlink());
            let executable = found.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            if !found.is_dir() {
                listed.push((
                    found.name()?.into_owned(),
                    Entry { index, size, packed, crc: found.crc32(), is_link, executable },
                ));
            }
        }
        listed.sort_by(|a, b| a.0.cmp(&b.0));
        let (members, entries): (Vec<String>, _) = listed.into_iter().unzip();

        let tops = members.iter().filter_map(|path| Some(path.split_once('/')?.0));
        let mut folders = tops.filter(|folder| folder.ends_with(".dist-info"));
        let first = folders.next().context("it has no .dist-info folder, so it is no wheel")?;
        if let Some(other) = folders.find(|other| *other != first) {
            let [first, other] = [first, other].map(|it| printable(it.as_bytes()));
            bail!("it has both {first} and {other}, and installers accept only one");
        }
        let archive = Self { dist_info: first.to_owned(), members, entries, file, zip };
        // Members that share their data are how a small archive expands without end.
        archive.limit(archive.size(), |_, it| it.packed, "its members overlap or lie: packed, they claim")?;
        let allowed = WHEEL_ALLOWANCE.max(archive.size().saturating_mul(MAX_RATIO));
        archive.limit(allowed, |_, entry| entry.size, "it claims to expand to")?;
        Ok(archive)
    }

    /// Fails if the members' `measure`s add up to more than `limit`. The error starts with `claim`.
    pub fn limit(&self, limit: u64, measure: impl Fn(&str, Entry) -> u64, claim: &str) -> Result<()> {
        let sizes = || self.entries().map(|(path, entry)| (measure(path, entry), path));
        let total = sizes().map(|(size, _)| size).fold(0, u64::saturating_add);
        if total > limit {
            let largest = printable(sizes().max().unwrap_or_default().1.as_bytes());
            bail!(
                "{claim} {}, and the limit is {}; the largest is {largest}",
                ByteSize(total),
                ByteSize(limit)
            );
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.file.region().size()
    }

    /// Tells whether it holds some name twice. Only one of the two is among the members.
    pub fn repeats_a_name(&self) -> bool {
        self.zip.has_duplicate_names()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, Entry)> {
        self.members.iter().map(String::as_str).zip(self.entries.iter().copied())
    }

    pub fn entry(&self, path: &str) -> Result<Entry> {
        let found = self.members.binary_search_by(|member| member.as_str().cmp(path)).ok();
        Ok(self.entries[found.with_context(|| format!("the wheel has no {path}"))?])
    }

    /// Gives `read` a member's content. Its size and its CRC are checked when the end is reached.
    pub fn read<T>(&self, entry: Entry, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        read(&mut SizeChecked { inner: self.zip.clone().by_index(entry.index)?, left: entry.size })
    }

    /// Gives a member's deflate stream, or `None` if it is packed in another way.
    pub fn deflated(&self, entry: Entry) -> Result<Option<Region<'_>>> {
        let mut zip = self.zip.clone();
        let raw = zip.by_index_raw(entry.index)?;
        let start = raw.data_start().filter(|_| raw.compression() == CompressionMethod::Deflated);
        start.map(|start| self.file.region().part(start, entry.packed)).transpose()
    }

    /// Unpacks a member in one step, which is nearly twice as fast as [`Archive::read`]. It gives `None` for one that
    /// is large, damaged or not deflated, and that function then says what is wrong.
    pub fn inflate_whole(&self, entry: Entry) -> Option<Vec<u8>> {
        if entry.size > MAX_IN_MEMORY || entry.packed > MAX_IN_MEMORY / 2 {
            return None;
        }
        let packed = self.deflated(entry).ok()??.head(entry.packed).ok()?;
        let mut bytes = vec![0; entry.size as usize];
        let size = libdeflater::Decompressor::new().deflate_decompress(&packed, &mut bytes).ok()?;
        (size == bytes.len() && libdeflater::crc32(&bytes) == entry.crc).then_some(bytes)
    }

    /// Gives a member's first `length` bytes, or all of them if there are fewer.
    pub fn head(&self, path: &str, length: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let read = self.read(self.entry(path)?, |content| Ok(content.take(length).read_to_end(&mut head)?));
        read.with_context(|| format!("cannot read {path}"))?;
        Ok(head)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        ensure!(self.entry(path)?.size <= MAX_TEXT, "{path} is larger than the limit of 64 MiB");
        Ok(String::from_utf8_lossy(&self.head(path, u64::MAX)?).into_owned())
    }

    /// Reads a file of `.dist-info`.
    pub fn metadata(&self, name: &str) -> Result<String> {
        self.text(&format!("{}/{name}", self.dist_info))
    }

    pub fn extract(&self, path: &str, to: &Path) -> Result<()> {
        fs_err::create_dir_all(to.parent().context("a file needs a folder")?)?;
        let mut file = fs_err::File::create(to)?;
        let copied = self.read(self.entry(path)?, |content| {
            Ok(io::copy(&mut io::BufReader::with_capacity(1 << 18, content), &mut file)?)
        });
        copied.map(drop).with_context(|| format!("cannot unpack {path}"))
    }
}

/// A read position of its own in a shared file.
#[derive(Clone)]
struct Cursor(Arc<Spool>, u64);

impl Cursor {
    fn with<T>(&mut self, act: impl FnOnce(&mut Region<'_>) -> io::Result<T>) -> io::Result<T> {
        let mut region = self.0.region();
        region.seek(SeekFrom::Start(self.1))?;
        let result = act(&mut region);
        self.1 = region.stream_position()?;
        result
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|region| region.read(buffer))
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with(|region| region.seek(to))
    }
}

/// Holds a member to the size that it claims.
struct SizeChecked<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for SizeChecked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, left) = (self.inner.read(buffer)?, self.left);
        if count == 0 && left > 0 && !buffer.is_empty() {
            return Err(io::Error::other(format!("it ends {left} bytes short of the size that it claims")));
        }
        let left = left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other("it expands past the size that it claims"))?;
        Ok(count)
    }
}

/// Gives the last part of a member's path.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

/// Tells whether an installer would put a member of this path inside the environment.
pub fn is_plain_path(path: &str) -> bool {
    let has_drive = path.as_bytes().get(1) == Some(&b':');
    !has_drive && !path.contains('\\') && !path.split('/').any(|part| ["", ".."].contains(&part))
}

/// Gives a member's path below site-packages, or `None` if it is installed elsewhere, as a script is.
pub fn site_path(path: &str) -> Option<&str> {
    match path.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") => {
            rest.strip_prefix("platlib/").or_else(|| rest.strip_prefix("purelib/"))
        }
        _ => Some(path),
    }
}

/// Gives a member's path below site-packages if that is where it goes, and otherwise the path as it is.
pub fn installed_path(path: &str) -> &str {
    site_path(path).unwrap_or(path)
}

/// Gives the package or module that a member belongs to: `a` for `a/b.py`, and for `a.cpython-312.so`.
pub fn top_level_name(path: &str) -> Option<&str> {
    match installed_path(path).split_once('/') {
        Some((folder, _)) => Some(folder).filter(|folder| !folder.contains('.')),
        None => installed_path(path).split('.').next(),
    }
}
