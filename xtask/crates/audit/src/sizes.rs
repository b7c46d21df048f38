//! Where the bytes of a wheel or library go, and what would save some: the data behind `inspect --sizes`.
//!
//! A saving is measured by compressing the bytes in question, so it is close to what a rebuild gives.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use flate2::{Compression, write::DeflateEncoder};
use hipwheel_formats::binary::{Region, Spool, in_gpu_order, printable};
use hipwheel_formats::python::archive::Archive;
use hipwheel_support::text::counted;
use hipwheel_support::{files, interrupt};
use object::{Object, ObjectSection, ReadCache};
use rayon::prelude::*;
use serde::Serialize;

use super::inventory::Entry;

/// The text lists this many of the largest files.
const LISTED: usize = 15;
/// A plain bundle starts on a page of its section.
const PAGE: u64 = 4096;
const PLAIN_BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

#[derive(Debug, Serialize)]
pub struct Sizes {
    /// This is the wheel's or the library's file name.
    pub name: String,
    pub size: u64,
    /// The largest comes first.
    pub files: Vec<File>,
    /// This counts the uncompressed bytes of device code.
    pub gpus: BTreeMap<String, u64>,
    /// Each is the number of bytes by which `size` would shrink.
    pub savings: Savings,
}

#[derive(Debug, Default, Serialize)]
pub struct File {
    pub path: String,
    /// This is its size in the wheel. The other sizes are unpacked.
    pub packed: u64,
    pub size: u64,
    /// This is the size of the fat binary as it lies in the file, compressed or not.
    pub device_code: u64,
    pub symbols: u64,
    pub debug: u64,
    pub savings: Savings,
}

#[derive(Debug, Default, Serialize)]
pub struct Savings {
    pub compressed_bundles: u64,
    pub strip: u64,
}

impl Sizes {
    /// `libraries` is the inventory of `path`, whose reading has held it to the limits.
    pub fn measure(path: &Path, libraries: &[Entry]) -> Result<Self> {
        let (spool, name) = (Spool::open(path)?, files::file_name(path));
        let size = spool.region().size();
        let mut files = Vec::new();
        if libraries.iter().any(|library| library.wheel.is_none()) {
            files.push(File { path: name.clone(), packed: size, size, ..File::default() });
            files[0].measure(spool.region(), false)?;
        } else {
            let archive = Archive::open(path)?;
            let hosts: BTreeSet<&String> =
                libraries.iter().filter(|it| it.is_host()).map(|it| &it.path).collect();
            let members = archive.members.par_iter().map(|path| {
                let (entry, path) = (archive.entry(path)?, printable(path.as_bytes()));
                let mut file = File { path, packed: entry.packed, size: entry.size, ..File::default() };
                if hosts.contains(&file.path) {
                    let unpacked = archive.read(entry, |content| Spool::fill(content, entry.size))?;
                    file.measure(unpacked.region(), true)
                        .with_context(|| format!("cannot read {}", file.path))?;
                }
                Ok(file)
            });
            files = members.collect::<Result<_>>()?;
        }
        files.sort_by(|a, b| (b.packed, &a.path).cmp(&(a.packed, &b.path)));
        let mut gpus = BTreeMap::new();
        for (gpu, size) in libraries.iter().flat_map(|library| &library.code_sizes) {
            *gpus.entry(gpu.clone()).or_default() += size;
        }
        let savings = Savings {
            compressed_bundles: files.iter().map(|file| file.savings.compressed_bundles).sum(),
            strip: files.iter().map(|file| file.savings.strip).sum(),
        };
        Ok(Self { name, size, files, gpus, savings })
    }
}

impl File {
    fn measure(&mut self, bytes: Region<'_>, in_wheel: bool) -> Result<()> {
        let data = ReadCache::new(bytes);
        // A code object or an archive of them is not host code, and has none of these parts.
        let Ok(parsed) = object::File::parse(&data) else { return Ok(()) };
        if !matches!(parsed.kind(), object::ObjectKind::Dynamic | object::ObjectKind::Executable)
            || parsed.architecture() == object::Architecture::Unknown
        {
            return Ok(());
        }
        let cost = |part: Region<'_>| if in_wheel { deflated(part) } else { Ok(part.size()) };
        for section in parsed.sections() {
            interrupt::check()?;
            let (offset, size) = section.file_range().unwrap_or_default();
            let part = bytes.part(offset, size)?;
            match section.name().unwrap_or_default() {
                ".hip_fatbin" | ".hip_fat" => {
                    self.device_code += size;
                    if let Some(compressed) = as_compressed_bundles(part)? {
                        self.savings.compressed_bundles += cost(part)?.saturating_sub(compressed);
                    }
                    continue;
                }
                ".symtab" | ".strtab" => self.symbols += size,
                name if name.starts_with(".debug_") => self.debug += size,
                _ => continue,
            }
            self.savings.strip += cost(part)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn deflated(part: Region<'_>) -> Result<u64> {
    let mut encoder = DeflateEncoder::new(Counter::default(), Compression::new(5));
    io::copy(&mut BufReader::with_capacity(1 << 18, part), &mut encoder)?;
    Ok(encoder.finish()?.0)
}

/// Gives the section's size under `--offload-compress`, or `None` where it has no plain bundle.
fn as_compressed_bundles(section: Region<'_>) -> Result<Option<u64>> {
    let mut starts = Vec::new();
    for offset in (0..section.size()).step_by(PAGE as usize) {
        if section.after(offset)?.head(PLAIN_BUNDLE.len() as u64)? == PLAIN_BUNDLE {
            starts.push(offset);
        }
    }
    let Some(&first) = starts.first() else { return Ok(None) };
    let mut total = Counter(first);
    for (start, end) in starts.iter().zip(starts[1..].iter().copied().chain([section.size()])) {
        // As clang does it: the GPUs' code is much alike, and lies far apart.
        let mut encoder = zstd::Encoder::new(&mut total, 3)?;
        encoder.long_distance_matching(true)?;
        encoder.set_pledged_src_size(Some(end - start))?;
        io::copy(&mut section.part(*start, end - start)?, &mut encoder)?;
        encoder.finish()?;
    }
    Ok(Some(total.0))
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |size: u64| if size == 0 { "-".to_owned() } else { ByteSize(size).to_string() };
        writeln!(f, "{} takes {}\n", self.name, ByteSize(self.size))?;
        let mut row = |cells: [String; 5], label: &str| {
            cells.iter().try_for_each(|cell| write!(f, "{cell:>12} "))?;
            writeln!(f, " {label}")
        };
        row(["packed", "unpacked", "device code", "symbols", "debug data"].map(String::from), "file")?;
        let sum = |files: &[File]| {
            let each = files.iter().map(|it| [it.packed, it.size, it.device_code, it.symbols, it.debug]);
            each.fold([0; 5], |all, one| std::array::from_fn(|index| all[index] + one[index])).map(shown)
        };
        let (largest, rest) = self.files.split_at(self.files.len().min(LISTED));
        largest.chunks(1).try_for_each(|file| row(sum(file), &file[0].path))?;
        if !rest.is_empty() {
            row(sum(rest), &counted(rest.len(), "other file"))?;
        }
        if self.files.len() > 1 {
            row(sum(&self.files), "in all")?;
        }
        if !self.gpus.is_empty() {
            writeln!(f, "\nDevice code by GPU, uncompressed")?;
        }
        for gpu in in_gpu_order(self.gpus.keys().map(String::as_str)) {
            writeln!(f, "{:>12}  {gpu}", shown(self.gpus[&gpu]))?;
        }
        let savings = [
            (self.savings.compressed_bundles, "Compressed bundles (`hip-flags: [--offload-compress]`)"),
            (self.savings.strip, "Stripping (`wheel.strip: true`, or `hipwheel repair`)"),
        ];
        for (saving, how) in savings {
            match saving {
                0 => write!(f, "\n{how} would save nothing.")?,
                _ => {
                    write!(f, "\n{how} would save about {} ({}%).", shown(saving), saving * 100 / self.size)?
                }
            }
        }
        Ok(())
    }
}
