//! kpack archives, into which AMD's builds move a library's code objects.
//!
//! An archive starts with `KPAK`, a version and the offset of a MessagePack table. The table's `toc` maps
//! `library#N`, the library's Nth fat binary, to its GPUs and the number of each one's code object.

use std::collections::BTreeMap;
use std::fmt;
use std::io::BufReader;

use anyhow::{Context, Result, bail, ensure};
use hipwheel_support::interrupt;
use serde::Deserialize;
use serde::de::{Error, MapAccess, Visitor};

use super::code_object::{self, CodeObject};
use super::msgpack::{self, Bounded};
use super::reading::{Room, in_parallel};
use super::region::{Region, Spool};
use super::{Depth, DeviceCode, Reading, printable};

pub(crate) const MAGIC: &[u8; 4] = b"KPAK";
const MAX_TABLE_BYTES: u64 = 8 << 20;
const MAX_CODE_OBJECTS: usize = 100_000;
const MAX_REFERENCE_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
struct Table<'a> {
    #[serde(borrow)]
    toc: Toc<'a>,
    compression_scheme: Option<&'a str>,
    blobs: Option<Bounded<Blob, MAX_CODE_OBJECTS>>,
    zstd_offset: Option<u64>,
    zstd_size: Option<u64>,
}

/// The `toc`, with one row for each code object: its fat binary, its GPU and its entry.
struct Toc<'a>(Vec<(&'a str, &'a str, Entry)>);

impl<'de: 'a, 'a> Deserialize<'de> for Toc<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Toc(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Toc<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of libraries")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, gpus)) = map.next_entry::<&str, BTreeMap<&str, Entry>>()? {
            self.0.extend(gpus.into_iter().map(|(gpu, entry)| (key, gpu, entry)));
            if self.0.len() > MAX_CODE_OBJECTS {
                return Err(A::Error::custom(format!(
                    "it is past the limit of {MAX_CODE_OBJECTS} code objects"
                )));
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
struct Entry {
    ordinal: Option<usize>,
    original_size: Option<u64>,
}

#[derive(Deserialize)]
struct Blob {
    offset: u64,
    size: u64,
}

/// Gives the name under which a library's code is found in the archives, from its `.rocm_kpack_ref` section.
pub(crate) fn read_reference(section: Region<'_>) -> Result<String> {
    #[derive(Deserialize)]
    struct Reference<'a> {
        kernel_name: &'a str,
    }
    Ok(printable(msgpack::parse::<Reference>(&section.head(MAX_REFERENCE_BYTES)?)?.kernel_name.as_bytes()))
}

pub(crate) fn read_archive(file: Region<'_>, reading: &Reading) -> Result<DeviceCode> {
    let header = file.part(0, 16)?.head(16)?;
    let version = u32::from_le_bytes(header[4..8].try_into()?);
    ensure!(header.starts_with(MAGIC), "it does not start as a kpack archive does");
    ensure!(version == 1, "it has version {version}, and hipwheel reads 1");
    let table = file.after(u64::from_le_bytes(header[8..].try_into()?)).context("its table")?;
    ensure!(table.size() <= MAX_TABLE_BYTES, "its table is larger than the limit of 8 MiB");
    let bytes = table.contents()?;
    let table: Table = msgpack::parse(&bytes).context("its table cannot be read")?;
    let (blobs, compressed) = table.blobs(file)?;

    let mut toc: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (key, gpu, _) in &table.toc.0 {
        ensure!(gpu.len() <= 256 && key.len() <= 4096, "a name in its table is too long");
        reading.keep(key.len() + gpu.len() + 128)?;
        toc.entry(printable(key.as_bytes())).or_default().push(printable(gpu.as_bytes()));
    }
    let loose = in_parallel(&table.toc.0, |_, (key, gpu, entry)| {
        let [key, gpu] = [key, gpu].map(|name| printable(name.as_bytes()));
        let read = entry.read(&gpu, blobs.as_deref(), compressed, reading);
        read.with_context(|| format!("the code of {key} for {gpu}"))
    })?;
    Ok(DeviceCode { loose, kpack_toc: toc, ..DeviceCode::default() })
}

impl Table<'_> {
    /// Gives the stored code objects by their numbers, if the table says where they are, and whether they are
    /// compressed.
    fn blobs<'a>(&self, file: Region<'a>) -> Result<(Option<Vec<Region<'a>>>, bool)> {
        match self.compression_scheme.unwrap_or("none") {
            "none" => {
                let Some(blobs) = &self.blobs else { return Ok((None, false)) };
                let parts = blobs.0.iter().map(|blob| file.part(blob.offset, blob.size));
                Ok((Some(parts.collect::<Result<_>>()?), false))
            }
            "zstd-per-kernel" => {
                let place = self.zstd_offset.zip(self.zstd_size);
                Ok((place.map(|(offset, size)| frames(file.part(offset, size)?)).transpose()?, true))
            }
            other => bail!(
                "its compression is {:?}, and hipwheel reads none and zstd-per-kernel",
                printable(other.as_bytes())
            ),
        }
    }
}

/// Reads a count, and then each frame after its size.
fn frames(stored: Region<'_>) -> Result<Vec<Region<'_>>> {
    let number = |at| anyhow::Ok(u32::from_le_bytes(stored.part(at, 4)?.head(4)?[..].try_into()?));
    let (count, mut at) = (number(0)?, 4);
    ensure!(
        count as usize <= MAX_CODE_OBJECTS,
        "it claims {count} code objects, and the limit is {MAX_CODE_OBJECTS}"
    );
    let frame = |_| {
        let frame = stored.part(at + 4, number(at)?.into())?;
        at += 4 + frame.size();
        Ok(frame)
    };
    (0..count).map(frame).collect()
}

impl Entry {
    fn read(
        &self,
        gpu: &str,
        blobs: Option<&[Region<'_>]>,
        compressed: bool,
        reading: &Reading,
    ) -> Result<CodeObject> {
        interrupt::check()?;
        let unopened = |size| {
            let mut object = CodeObject::listed(gpu.to_owned(), size, reading)?;
            object.scan.incomplete = reading.depth == Depth::Full;
            Ok(object)
        };
        let Some((blobs, ordinal)) = blobs.zip(self.ordinal) else {
            return unopened(self.original_size.unwrap_or(0));
        };
        let blob = *blobs
            .get(ordinal)
            .with_context(|| format!("it is number {ordinal}, and there are {}", blobs.len()))?;
        let in_frame = || zstd::zstd_safe::get_frame_content_size(&blob.head(18).ok()?).ok()?;
        let size = if compressed { self.original_size.or_else(in_frame) } else { Some(blob.size()) };
        let size = size.context("nothing gives its size")?;
        reading.expand(size.saturating_add(blob.size()))?;
        if reading.depth == Depth::Listing {
            return unopened(size);
        }
        let _room = Room::wait_for(size);
        let spool = match compressed {
            true => Some(Spool::fill(
                &mut zstd::Decoder::with_buffer(BufReader::new(blob))?.single_frame(),
                size,
            )?),
            false => None,
        };
        let code = spool.as_ref().map_or(blob, Spool::region);
        // The format lets an archive hold any kind of payload.
        if code.head(4)? == code_object::MAGIC[..4] {
            CodeObject::named(gpu.to_owned(), code, reading)
        } else {
            unopened(size)
        }
    }
}
