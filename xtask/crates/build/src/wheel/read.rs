//! Reads any project's wheel, each member once, in bounded memory.

use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use hipwheel_formats::binary::{
    Binary, Depth, DeviceCode, Kind, LooseKind, Parsed, Reading, Region, Spool, is_library_name, printable,
    workers,
};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::rocm::Os;
use hipwheel_support::{files, interrupt};
use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::artifact::record;

const MAX_MEMBERS: usize = 500_000;
const MAX_REQUIREMENTS: usize = 1000;
/// Anything may expand to this many times its packed size, or to its allowance below if that is more.
const MAX_RATIO: u64 = 100;
const LIBRARY_ALLOWANCE: u64 = 2 << 30;
const MEMBER_ALLOWANCE: u64 = 6 << 30;
const WHEEL_ALLOWANCE: u64 = 12 << 30;
/// For RECORD, WHEEL, METADATA and the libraries' records together, which are kept in memory.
const MAX_METADATA: u64 = 64 << 20;

#[derive(Debug)]
pub struct Wheel {
    pub file_name: String,
    pub size: u64,
    /// The one top-level `*.dist-info` folder.
    pub dist_info: String,
    /// Files, by path.
    pub members: Vec<Member>,
    /// The archive holds some name twice. Only one of the two is among `members`.
    pub repeats_a_name: bool,
}

#[derive(Debug)]
pub struct Member {
    pub path: String,
    /// Unpacked.
    pub size: u64,
    /// Only at [`Depth::Full`], and only if the member could be unpacked.
    pub sha256: Option<[u8; 32]>,
    pub contents: Contents,
}

#[derive(Debug)]
pub enum Contents {
    Library(Box<Binary>),
    /// A file that holds only device code.
    Loose(LooseKind, Box<DeviceCode>),
    /// RECORD, WHEEL, METADATA or a library's record.
    Metadata(Vec<u8>),
    /// Anything else, and whatever was not asked for.
    Other,
    /// With the cause.
    Unreadable(String),
}

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

impl Member {
    pub fn file_name(&self) -> &str {
        base_name(&self.path)
    }

    /// For a library or a file of device code.
    pub fn code(&self) -> Option<&DeviceCode> {
        match &self.contents {
            Contents::Library(binary) => Some(&binary.code),
            Contents::Loose(_, code) => Some(code),
            _ => None,
        }
    }
}

impl Wheel {
    /// Fails only where the archive as a whole is unusable; a bad member is [`Contents::Unreadable`].
    pub fn read(path: &Path, depth: Depth) -> Result<Self> {
        Self::read_some(path, depth, &|_| true)
    }

    /// Lists every member, and opens those whose path is `wanted`.
    pub fn read_some(path: &Path, depth: Depth, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Self> {
        let file = Spool::open(path)?;
        let read = Self::from_region(files::file_name(path), file.region(), depth, wanted);
        read.with_context(|| format!("cannot read {}", path.display()))
    }

    fn from_region(
        file_name: String,
        file: Region<'_>,
        depth: Depth,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Self> {
        let cause = match is_library_name(&file_name) {
            true => "it is a library, not a wheel; `hipwheel inspect` reads one",
            false => "it is truncated, or is no zip archive",
        };
        let archive = ZipArchive::new(file).context(cause)?;
        let mut entries = list(&archive, file.size())?;
        let dist_info = dist_info_of(&entries)?;
        let repeats_a_name = archive.has_duplicate_names();

        // Plain threads: a rayon worker that waits for a library's bundles would start on further libraries.
        entries.sort_by_key(|entry| entry.size);
        let reading = Reading::new(depth, file.size());
        let queue = Mutex::new(entries);
        let next = || queue.lock().expect("popping does not panic").pop();
        let work = || -> Vec<Member> {
            let mut archive = archive.clone();
            let read = |entry: Entry| {
                let mut sha256 = None;
                let contents =
                    match wanted(&entry.path).then(|| entry.read(&mut archive, &reading, &mut sha256)) {
                        Some(read) => read.unwrap_or_else(|error| Contents::Unreadable(format!("{error:#}"))),
                        None => Contents::Other,
                    };
                Member { path: entry.path, size: entry.size, sha256, contents }
            };
            std::iter::from_fn(next).map(read).collect()
        };
        let mut members: Vec<Member> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers()).map(|_| scope.spawn(work)).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("a reader does not panic")).collect()
        });
        interrupt::check()?;
        members.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { file_name, size: file.size(), dist_info, members, repeats_a_name })
    }

    /// For callers that cannot go on without every member that they asked for.
    pub fn require_readable(self) -> Result<Self> {
        for member in &self.members {
            if let Contents::Unreadable(cause) = &member.contents {
                bail!("cannot read {} in {}: {cause}", member.path, self.file_name);
            }
        }
        Ok(self)
    }

    pub fn member(&self, path: &str) -> Option<&Member> {
        let found = self.members.binary_search_by(|member| member.path.as_str().cmp(path));
        found.ok().map(|index| &self.members[index])
    }

    pub fn libraries(&self) -> impl Iterator<Item = (&Member, &Binary)> {
        self.members.iter().filter_map(|member| match &member.contents {
            Contents::Library(binary) => Some((member, &**binary)),
            _ => None,
        })
    }

    /// RECORD, WHEEL or METADATA, if it is there and could be read.
    pub fn metadata(&self, name: &str) -> Option<&[u8]> {
        match &self.member(&format!("{}/{name}", self.dist_info))?.contents {
            Contents::Metadata(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The `Requires-Dist` values, with those of the extras.
    pub fn requirements(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.metadata("METADATA").unwrap_or_default());
        let fields = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
        let required = fields.filter(|(name, _)| name.eq_ignore_ascii_case("Requires-Dist"));
        required.map(|(_, value)| value.trim().to_owned()).take(MAX_REQUIREMENTS).collect()
    }

    /// Installers go by the file's name, whatever its letter case.
    pub fn name(&self) -> Option<WheelName> {
        WheelName::of(Path::new(&self.file_name.to_lowercase())).ok()
    }

    /// The platform tags in the file's name. Empty if it is no wheel's name.
    pub fn platforms(&self) -> Vec<String> {
        self.name().iter().flat_map(|name| name.platform.split('.')).map(str::to_owned).collect()
    }

    /// By its tag, or else by the names of its libraries.
    pub fn os(&self) -> Os {
        let has_dll = || self.members.iter().any(|member| member.path.ends_with(".dll"));
        let tagged = self.name().and_then(|name| name.os());
        tagged.unwrap_or_else(|| if has_dll() { Os::Windows } else { Os::Linux })
    }
}

/// A member as the central directory describes it.
struct Entry {
    index: usize,
    path: String,
    size: u64,
    packed: u64,
    is_link: bool,
}

fn list(archive: &ZipArchive<Region<'_>>, file_size: u64) -> Result<Vec<Entry>> {
    ensure!(archive.len() <= MAX_MEMBERS, "it has more than the limit of {MAX_MEMBERS} members");
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let found = archive.by_index_data(index)?;
        if !found.is_dir() {
            let (path, is_link) = (printable(found.name()?.as_bytes()), found.is_symlink());
            entries.push(Entry { index, path, size: found.size(), packed: found.compressed_size(), is_link });
        }
    }
    let within = |limit: u64, measure: fn(&Entry) -> u64, what: &str| {
        let total = entries.iter().map(measure).fold(0, u64::saturating_add);
        match entries.iter().max_by_key(|entry| measure(entry)).filter(|_| total > limit) {
            Some(largest) => bail!(
                "{what} {}, and the limit is {}; the largest is {}",
                ByteSize(total),
                ByteSize(limit),
                largest.path
            ),
            None => Ok(()),
        }
    };
    // Members that share their data are how a small archive expands without end.
    within(file_size, |entry| entry.packed, "its members overlap or lie: packed, they claim")?;
    within(
        WHEEL_ALLOWANCE.max(file_size.saturating_mul(MAX_RATIO)),
        |entry| entry.size,
        "it claims to expand to",
    )?;
    within(MAX_METADATA, |entry| if entry.is_metadata() { entry.size } else { 0 }, "its metadata claims")?;
    Ok(entries)
}

fn dist_info_of(entries: &[Entry]) -> Result<String> {
    let tops = entries.iter().filter_map(|entry| Some(entry.path.split_once('/')?.0));
    let mut folders = tops.filter(|folder| folder.ends_with(".dist-info"));
    let first = folders.next().context("it has no .dist-info folder, so it is no wheel")?;
    match folders.find(|other| *other != first) {
        Some(other) => bail!("it has both {first} and {other}, and installers accept only one"),
        None => Ok(first.to_owned()),
    }
}

impl Entry {
    fn is_metadata(&self) -> bool {
        match self.path.split_once('/').filter(|(top, _)| top.ends_with(".dist-info")) {
            Some((_, "RECORD" | "WHEEL" | "METADATA")) => true,
            Some((_, rest)) => rest.starts_with(record::WHEEL_FOLDER) && rest.ends_with(record::SUFFIX),
            None => false,
        }
    }

    fn read(
        &self,
        archive: &mut ZipArchive<Region<'_>>,
        reading: &Reading,
        sha256: &mut Option<[u8; 32]>,
    ) -> Result<Contents> {
        interrupt::check()?;
        let hasher = (reading.depth == Depth::Full).then(Sha256::new);
        let mut source = Checked { inner: &mut archive.by_index(self.index)?, left: self.size, hasher };
        let mut head = Vec::new();
        (&mut source).take(Kind::HEAD).read_to_end(&mut head)?;
        let kind = if self.is_link { None } else { Kind::of(&self.path, &head)? };
        let native = kind.is_some();
        if !native && !self.is_metadata() && reading.depth != Depth::Full {
            return Ok(Contents::Other);
        }
        let allowance = if native { LIBRARY_ALLOWANCE } else { MEMBER_ALLOWANCE };
        let limit = allowance.max(self.packed.saturating_mul(MAX_RATIO));
        let [size, packed, shown] = [self.size, self.packed, limit].map(ByteSize);
        ensure!(self.size <= limit, "it claims to expand from {packed} to {size}, and the limit is {shown}");

        let spool =
            native.then(|| Spool::fill(&mut head.as_slice().chain(&mut source), self.size)).transpose()?;
        if self.is_metadata() {
            source.read_to_end(&mut head)?;
        }
        // The archive checks the CRC only at the end.
        let buffer = source.left.clamp(1, 1 << 17) as usize;
        io::copy(&mut BufReader::with_capacity(buffer, &mut source), &mut io::sink())?;
        *sha256 = source.hasher.map(|hasher| hasher.finalize().into());
        Ok(match kind.zip(spool).map(|(kind, spool)| kind.read(spool.region(), reading)).transpose()? {
            Some(Parsed::Host(binary)) => Contents::Library(binary),
            Some(Parsed::Loose(kind, code)) => Contents::Loose(kind, code),
            None if self.is_metadata() => Contents::Metadata(head),
            None => Contents::Other,
        })
    }
}

/// Holds a member to the size that it claims, and hashes it on the way.
struct Checked<'a> {
    inner: &'a mut dyn Read,
    left: u64,
    hasher: Option<Sha256>,
}

impl Read for Checked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::other(format!(
                "it ends {} bytes short of the size that it claims",
                self.left
            )));
        }
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other("it expands past the size that it claims"))?;
        self.hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        Ok(count)
    }
}
