//! Clang's offload bundles, plain and compressed.
//!
//! A section's bundles are found by their declared sizes, never by searching: the magic also occurs inside data. Each
//! one is read as a stream, so memory does not grow with its size.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use fast_md5::Md5;
use hipwheel_support::interrupt;

use super::reading::{Allowance, Room, in_parallel};
use super::region::{Region, Spool};
use super::{CodeObject, Depth, Reading, printable};

pub(super) const PLAIN_MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8; 4] = b"CCOB";
const MAX_BUNDLES: usize = 100_000;
const MAX_ENTRIES: u64 = 256;
const MAX_ID_BYTES: u64 = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Bundle {
    pub packing: Packing,
    pub code_objects: Vec<CodeObject>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Packing {
    Plain,
    Zlib { version: u16 },
    Zstd { version: u16 },
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("plain"),
            Self::Zlib { version } => write!(f, "zlib v{version}"),
            Self::Zstd { version } => write!(f, "zstd v{version}"),
        }
    }
}

/// Reads every bundle of a `.hip_fatbin` section. One that cannot be read fails them all.
pub(crate) fn read_bundles(section: Region<'_>, reading: &Reading) -> Result<Vec<Bundle>> {
    let blame = |index: usize, offset: u64| format!("offload bundle {}, at offset {offset:#x}", index + 1);
    let allowance = Allowance::to_expand(section.size());
    let mut found = Vec::new();
    let mut end = 0;
    while let Some(start) = section.skip_zeros(end)? {
        ensure!(found.len() < MAX_BUNDLES, "it has more than the limit of {MAX_BUNDLES} offload bundles");
        let (stored, size) = Stored::locate(section.after(start)?, &allowance, reading)
            .with_context(|| blame(found.len(), start))?;
        found.push((start, stored));
        end = start + size;
    }
    ensure!(!found.is_empty(), "its device code section holds only zeros");
    in_parallel(&found, |index, (start, stored)| stored.read(reading).with_context(|| blame(index, *start)))
}

/// Tells whether a file's first 64 bytes are those of a bundle. The four letters alone can start any text.
pub(super) fn starts(head: &[u8]) -> bool {
    let [b'C', b'C', b'O', b'B', version @ 1..=3, 0, method, 0, ..] = *head else {
        return head.starts_with(PLAIN_MAGIC);
    };
    let payload = head.get([20, 24, 32][usize::from(version) - 1]..).unwrap_or_default();
    matches!((method, payload), (0, [0x78, ..]) | (1, [0x28, 0xb5, 0x2f, 0xfd, ..]))
}

/// Gives the bundle at the start of `rest`, and the bytes that it takes. It is `None` where only its magic is there.
pub(super) fn read_embedded(rest: Region<'_>, reading: &Reading) -> Result<Option<(Bundle, u64)>> {
    let head = rest.head(64)?;
    let is_decoy = || read_header(&mut BufReader::new(rest), rest.size()).is_err();
    if !starts(&head) || (head.starts_with(PLAIN_MAGIC) && is_decoy()) {
        return Ok(None);
    }
    let (stored, size) = Stored::locate(rest, &Allowance::to_expand(rest.size()), reading)?;
    Ok(Some((stored.read(reading)?, size)))
}

/// A bundle as it lies in the section.
struct Stored<'a> {
    packing: Packing,
    payload: Region<'a>,
    raw_size: u64,
    /// This is the first half of the MD5 of the uncompressed bundle.
    hash: [u8; 8],
}

impl<'a> Stored<'a> {
    /// Gives the bundle at the start of `rest`, and the bytes that it takes there.
    fn locate(mut rest: Region<'a>, allowance: &Allowance, reading: &Reading) -> Result<(Self, u64)> {
        if !rest.head(4)?.starts_with(COMPRESSED_MAGIC) {
            let (entries, header_size) = read_header(&mut BufReader::new(rest), rest.size())?;
            let size = entries.iter().map(|entry| entry.offset + entry.size).fold(header_size, u64::max);
            let payload = rest.part(0, size)?;
            return Ok((Self { packing: Packing::Plain, payload, raw_size: size, hash: [0; 8] }, size));
        }
        field::<4>(&mut rest)?;
        let version = u16::from_le_bytes(field(&mut rest)?);
        let packing = match u16::from_le_bytes(field(&mut rest)?) {
            0 => Packing::Zlib { version },
            1 => Packing::Zstd { version },
            other => bail!("its compression method is {other}, and hipwheel reads 0 (zlib) and 1 (zstd)"),
        };
        let narrow = |rest: &mut Region| field(rest).map(|bytes| u64::from(u32::from_le_bytes(bytes)));
        let (total, raw_size) = match version {
            1 => (None, narrow(&mut rest)?),
            2 => (Some(narrow(&mut rest)?), narrow(&mut rest)?),
            3 => (Some(number(&mut rest)?), number(&mut rest)?),
            _ => bail!("its compressed format has version {version}, and hipwheel reads 1 to 3"),
        };
        let hash = field(&mut rest)?;
        allowance.take(raw_size).ok().with_context(|| {
            format!("it claims to expand to {}, which is past the limit for its library", ByteSize(raw_size))
        })?;
        reading.expand(raw_size)?;

        let header_size = rest.stream_position()?;
        let payload_size = match total {
            Some(total) if (header_size..=rest.size()).contains(&total) => total - header_size,
            Some(total) => bail!("it claims {total} bytes, and the section has {} left", rest.size()),
            // Version 1 does not say where it ends; only the decoder knows.
            None => {
                let _room = Room::wait_for(raw_size);
                let mut input = BufReader::new(rest.after(header_size)?);
                io::copy(&mut decoder(packing, &mut input)?.take(raw_size + 1), &mut io::sink())?;
                input.stream_position()?
            }
        };
        let payload = rest.part(header_size, payload_size)?;
        Ok((Self { packing, payload, raw_size, hash }, header_size + payload_size))
    }

    fn read(&self, reading: &Reading) -> Result<Bundle> {
        interrupt::check()?;
        reading.keep(2 * size_of::<Bundle>())?;
        let is_plain = self.packing == Packing::Plain;
        let _room = (!is_plain).then(|| Room::wait_for(self.raw_size));
        let mut input = BufReader::with_capacity(if is_plain { 1 << 12 } else { 1 << 16 }, self.payload);
        let md5 = (!is_plain).then(Md5::new);
        let mut stream = Stream { inner: decoder(self.packing, &mut input)?, position: 0, md5 };
        let (entries, _) = read_header(&mut stream, self.raw_size)?;
        let mut code_objects = Vec::new();
        for entry in entries.iter().filter(|entry| entry.size > 0) {
            let Some(architecture) = architecture_of(&entry.id) else { continue };
            let blame = format!("the code for {architecture} is corrupt");
            let object = match reading.depth {
                Depth::Listing => Ok(CodeObject::listed(architecture, entry.size, reading)?),
                _ if is_plain => {
                    CodeObject::named(architecture, self.payload.part(entry.offset, entry.size)?, reading)
                }
                _ => {
                    stream.skip_to(entry.offset)?;
                    CodeObject::named(architecture, Spool::fill(&mut stream, entry.size)?.region(), reading)
                }
            };
            code_objects.push(object.context(blame)?);
        }
        if !is_plain {
            stream.skip_to(self.raw_size)?;
            ensure!(
                stream.read(&mut [0])? == 0,
                "it expands past the {} bytes that it claims",
                self.raw_size
            );
            let intact = stream.md5.take().is_some_and(|md5| md5.finalize()[..8] == self.hash);
            ensure!(intact, "its contents do not match its hash");
            drop(stream);
            ensure!(
                input.stream_position()? == self.payload.size(),
                "it ends before the size that it claims"
            );
        }
        Ok(Bundle { packing: self.packing, code_objects })
    }
}

fn decoder<'a>(packing: Packing, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match packing {
        Packing::Plain => Box::new(input),
        Packing::Zlib { .. } => Box::new(flate2::bufread::ZlibDecoder::new(input)),
        Packing::Zstd { .. } => Box::new(zstd::Decoder::with_buffer(input)?.single_frame()),
    })
}

/// An uncompressed bundle going by.
struct Stream<'a> {
    inner: Box<dyn Read + 'a>,
    position: u64,
    md5: Option<Md5>,
}

impl Stream<'_> {
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        let gap = offset - self.position;
        io::copy(&mut self.take(gap), &mut io::sink())?;
        ensure!(
            self.position == offset,
            "it ends after {} bytes, and claims at least {offset}",
            self.position
        );
        Ok(())
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.position += count as u64;
        self.md5.iter_mut().for_each(|md5| md5.update(&buffer[..count]));
        Ok(count)
    }
}

struct Entry {
    id: String,
    offset: u64,
    size: u64,
}

/// Gives the entries by offset, and the header's size. They lie within `available` and do not overlap.
fn read_header(input: &mut dyn Read, available: u64) -> Result<(Vec<Entry>, u64)> {
    ensure!(field(input)? == *PLAIN_MAGIC, "it does not start as a bundle does");
    let count = number(input)?;
    ensure!((1..=MAX_ENTRIES).contains(&count), "it claims {count} entries, and may have 1 to {MAX_ENTRIES}");
    let mut header_size = 32;
    let mut entries = Vec::new();
    for _ in 0..count {
        let (offset, size, id_size) = (number(input)?, number(input)?, number(input)?);
        ensure!(id_size <= MAX_ID_BYTES, "an id claims {id_size} bytes, and the limit is {MAX_ID_BYTES}");
        let mut id = vec![0; id_size as usize];
        input.read_exact(&mut id).context("its header cannot be read")?;
        let id = printable(&id);
        if offset.checked_add(size).is_none_or(|end| end > available) {
            bail!("{id} claims {size} bytes at offset {offset}, and there are only {available}");
        }
        header_size += 24 + id_size;
        entries.push(Entry { id, offset, size });
    }
    ensure!(header_size <= available, "its header is larger than the {available} bytes that it claims");
    entries.sort_by_key(|entry| entry.offset);
    let mut end = header_size;
    for entry in entries.iter().filter(|entry| entry.size > 0) {
        ensure!(entry.offset >= end, "{} overlaps what comes before it", entry.id);
        end = entry.offset + entry.size;
    }
    Ok((entries, header_size))
}

fn field<const N: usize>(input: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).context("its header cannot be read")?;
    Ok(bytes)
}

fn number(input: &mut dyn Read) -> Result<u64> {
    field(input).map(u64::from_le_bytes)
}

/// Gives the target id in `<kind>-<triple>-<target id>`. Compilers differ in how many parts the triple has.
fn architecture_of(id: &str) -> Option<String> {
    let start = ["-gfx", "-amdgcnspirv"].iter().find_map(|mark| id.find(mark)).or_else(|| id.find('-'));
    (!id.starts_with("host-")).then(|| id[start.map_or(0, |dash| dash + 1)..].to_owned())
}

#[cfg(test)]
mod tests;
