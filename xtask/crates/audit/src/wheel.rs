//! What the members of a wheel are. Each is read once, in bounded memory.

use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use hipwheel_build::artifact::record;
use hipwheel_formats::binary::{
    Binary, BinaryKind, Depth, DeviceCode, LooseKind, Parsed, Reading, Spool, printable, workers,
};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::{Archive, Entry, MAX_RATIO, MAX_TEXT, base_name};
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::rocm::Os;
use hipwheel_support::{files, interrupt};
use sha2::{Digest, Sha256};

const MAX_REQUIREMENTS: usize = 1000;
/// A member may expand to this size however small it is when packed.
const LIBRARY_ALLOWANCE: u64 = 2 << 30;
const MEMBER_ALLOWANCE: u64 = 6 << 30;

#[derive(Debug)]
pub struct Wheel {
    pub file_name: String,
    pub size: u64,
    /// This is the one top-level `*.dist-info` folder.
    pub dist_info: String,
    /// These are its files, in the order of their paths.
    pub members: Vec<Member>,
    /// The archive holds some name twice. Only one of the two is among `members`.
    pub repeats_a_name: bool,
}

#[derive(Debug)]
pub struct Member {
    pub path: String,
    /// This is its unpacked size.
    pub size: u64,
    /// It is there only at [`Depth::Full`], and only if the member could be unpacked.
    pub sha256: Option<[u8; 32]>,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Library(Box<Binary>),
    /// This is a file that holds only device code.
    Loose(LooseKind, Box<DeviceCode>),
    /// This is RECORD, WHEEL, METADATA or a library's record.
    Metadata(Vec<u8>),
    /// This is anything else, and whatever was not asked for.
    Other,
    /// This holds the cause.
    Unreadable(String),
}

impl Member {
    pub fn file_name(&self) -> &str {
        base_name(&self.path)
    }

    /// Gives the code of a library or of a file of device code.
    pub fn code(&self) -> Option<&DeviceCode> {
        match &self.body {
            Body::Library(binary) => Some(&binary.code),
            Body::Loose(_, code) => Some(code),
            _ => None,
        }
    }
}

impl Wheel {
    /// Fails only where the archive as a whole is unusable; a bad member is [`Body::Unreadable`].
    pub fn read(path: &Path, depth: Depth) -> Result<Self> {
        Self::read_some(path, depth, &|_| true)
    }

    /// Lists every member, and opens those whose path is `wanted`.
    pub(crate) fn read_some(
        path: &Path,
        depth: Depth,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Self> {
        let archive = Archive::open(path)?;
        // These are all kept in memory.
        let kept = |path: &str, entry: Entry| if is_metadata(path) { entry.size } else { 0 };
        let limited = archive.limit(MAX_TEXT, kept, "its metadata claims");
        limited.with_context(|| format!("cannot read {}", path.display()))?;

        // Plain threads: a rayon worker that waits for a library's bundles would start on further libraries.
        let mut entries = Vec::from_iter(archive.entries());
        entries.sort_by_key(|(_, entry)| entry.size);
        let reading = Reading::new(depth, archive.size());
        let queue = Mutex::new(entries);
        let next = || queue.lock().expect("popping does not panic").pop();
        let read = |(path, entry): (&str, Entry)| {
            let path = printable(path.as_bytes());
            let mut member = Member { path, size: entry.size, sha256: None, body: Body::Other };
            if wanted(&member.path) {
                let read = archive.read(entry, |content| member.read(&archive, entry, content, &reading));
                member.body = read.unwrap_or_else(|error| Body::Unreadable(format!("{error:#}")));
            }
            member
        };
        let work = || Vec::from_iter(std::iter::from_fn(next).map(read));
        let mut members: Vec<Member> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers()).map(|_| scope.spawn(work)).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("a reader does not panic")).collect()
        });
        interrupt::check()?;
        members.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self {
            file_name: files::file_name(path),
            size: archive.size(),
            dist_info: printable(archive.dist_info.as_bytes()),
            members,
            repeats_a_name: archive.repeats_a_name(),
        })
    }

    /// Fails unless every member that was asked for could be read.
    pub(crate) fn require_readable(self) -> Result<Self> {
        for member in &self.members {
            if let Body::Unreadable(cause) = &member.body {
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
        self.members.iter().filter_map(|member| match &member.body {
            Body::Library(binary) => Some((member, &**binary)),
            _ => None,
        })
    }

    /// Gives RECORD, WHEEL or METADATA, if it is there and could be read.
    pub fn metadata(&self, name: &str) -> Option<&[u8]> {
        match &self.member(&format!("{}/{name}", self.dist_info))?.body {
            Body::Metadata(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Gives the `Requires-Dist` values, with those of the extras.
    pub fn requirements(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.metadata("METADATA").unwrap_or_default());
        Metadata::parse(&text).requirements().into_iter().take(MAX_REQUIREMENTS).collect()
    }

    /// Installers go by the file's name, whatever its letter case.
    pub fn name(&self) -> Option<WheelName> {
        WheelName::from_path(Path::new(&self.file_name.to_lowercase())).ok()
    }

    /// Gives the platform tags in the file's name. There are none if it is no wheel's name.
    pub fn platforms(&self) -> Vec<String> {
        self.name().iter().flat_map(|name| name.platform.split('.')).map(str::to_owned).collect()
    }

    /// Finds the OS by the wheel's tag, or else by the names of its libraries.
    pub fn os(&self) -> Os {
        let has_dll = || self.members.iter().any(|member| member.path.ends_with(".dll"));
        let tagged = self.name().and_then(|name| name.os());
        tagged.unwrap_or_else(|| if has_dll() { Os::Windows } else { Os::Linux })
    }
}

fn is_metadata(path: &str) -> bool {
    match path.split_once('/').filter(|(top, _)| top.ends_with(".dist-info")) {
        Some((_, "RECORD" | "WHEEL" | "METADATA")) => true,
        Some((_, rest)) => rest.starts_with(record::WHEEL_FOLDER) && rest.ends_with(record::SUFFIX),
        None => false,
    }
}

impl Member {
    fn read(
        &mut self,
        archive: &Archive,
        entry: Entry,
        content: &mut dyn Read,
        reading: &Reading,
    ) -> Result<Body> {
        interrupt::check()?;
        let mut source = Hashing(content, (reading.depth == Depth::Full).then(Sha256::new));
        let mut head = Vec::new();
        (&mut source).take(BinaryKind::HEAD).read_to_end(&mut head)?;
        let kind = if entry.is_link { None } else { BinaryKind::detect(&self.path, &head)? };
        let (native, is_metadata) = (kind.is_some(), is_metadata(&self.path));
        if !native && !is_metadata && reading.depth != Depth::Full {
            return Ok(Body::Other);
        }
        let allowance = if native { LIBRARY_ALLOWANCE } else { MEMBER_ALLOWANCE };
        let limit = allowance.max(entry.packed.saturating_mul(MAX_RATIO));
        let [size, packed, shown] = [self.size, entry.packed, limit].map(ByteSize);
        ensure!(self.size <= limit, "it claims to expand from {packed} to {size}, and the limit is {shown}");

        let spool = if let Some(bytes) = native.then(|| archive.inflate_whole(entry)).flatten() {
            self.sha256 = source.1.map(|_| Sha256::digest(&bytes).into());
            Some(Spool::Memory(bytes))
        } else {
            let spool = native
                .then(|| Spool::fill(&mut head.as_slice().chain(&mut source), self.size))
                .transpose()?;
            if is_metadata {
                source.read_to_end(&mut head)?;
            }
            // The archive checks the CRC only at the end.
            let buffer = self.size.clamp(1, 1 << 17) as usize;
            io::copy(&mut BufReader::with_capacity(buffer, &mut source), &mut io::sink())?;
            self.sha256 = source.1.map(|hasher| hasher.finalize().into());
            spool
        };
        Ok(match kind.zip(spool).map(|(kind, spool)| kind.read(spool.region(), reading)).transpose()? {
            Some(Parsed::Host(binary)) => Body::Library(binary),
            Some(Parsed::Loose(kind, code)) => Body::Loose(kind, code),
            None if is_metadata => Body::Metadata(head),
            None => Body::Other,
        })
    }
}

struct Hashing<'a>(&'a mut dyn Read, Option<Sha256>);

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        Ok(count)
    }
}
