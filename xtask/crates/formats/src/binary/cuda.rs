//! The architectures in NVIDIA's fat binaries. Only the headers are read.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};

use super::region::Region;

/// These bytes are 0xba55ed50, version 1, and the size of the header.
pub(crate) const MAGIC: &[u8; 8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const ENTRY_HEADER: u64 = 48;
const MAX_ENTRIES: usize = 1024;
const MAX_ARCHITECTURES: usize = 256;

/// Prints as nvcc names it: `sm_90a` is machine code, and `compute_90` is PTX, which the driver compiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaArchitecture {
    prefix: Prefix,
    number: u32,
    suffix: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prefix {
    Sm,
    Compute,
    Lto,
}

impl fmt::Display for CudaArchitecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.prefix {
            Prefix::Sm => "sm",
            Prefix::Compute => "compute",
            Prefix::Lto => "lto",
        };
        write!(f, "{prefix}_{}{}", self.number, self.suffix)
    }
}

/// Reads every fat binary of a `.nv_fatbin` section or a `.fatbin` file.
pub(crate) fn read_fat_binaries(section: Region<'_>) -> Result<BTreeSet<CudaArchitecture>> {
    let (mut all, mut end) = (BTreeSet::new(), 0);
    while let Some(start) = section.skip_zeros(end)? {
        let read = read_one(section.after(start)?);
        let (architectures, size) =
            read.with_context(|| format!("the CUDA fat binary at offset {start:#x}"))?;
        add(&mut all, architectures)?;
        end = start + size;
    }
    Ok(all)
}

pub(super) fn add(
    all: &mut BTreeSet<CudaArchitecture>,
    more: impl IntoIterator<Item = CudaArchitecture>,
) -> Result<()> {
    all.extend(more);
    ensure!(
        all.len() <= MAX_ARCHITECTURES,
        "it names more than the limit of {MAX_ARCHITECTURES} CUDA architectures"
    );
    Ok(())
}

/// Gives the fat binary at the start of `rest`, and the bytes that it takes.
pub(super) fn read_one(rest: Region<'_>) -> Result<(Vec<CudaArchitecture>, u64)> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte));
    let header = rest.part(0, 16)?.head(16)?;
    ensure!(header.starts_with(MAGIC), "it does not start as one does");
    let body = rest.part(16, number(&header[8..]))?;
    let (mut architectures, mut at) = (Vec::new(), 0);
    for _ in 0..MAX_ENTRIES {
        if at == body.size() {
            return Ok((architectures, 16 + at));
        }
        let entry = body.part(at, ENTRY_HEADER)?.head(ENTRY_HEADER)?;
        let (header_size, flags) = (number(&entry[4..8]), number(&entry[40..48]));
        ensure!(header_size >= ENTRY_HEADER, "an entry's header claims only {header_size} bytes");
        at += header_size + body.part(at + header_size, number(&entry[8..16]))?.size();
        let prefix = match number(&entry[..2]) {
            1 => Prefix::Compute,
            2 => Prefix::Sm,
            8 => Prefix::Lto,
            _ => continue,
        };
        let suffix = ["", "a", "f", "a"][(flags >> 20 & 3) as usize];
        architectures.push(CudaArchitecture { prefix, number: number(&entry[28..32]) as u32, suffix });
    }
    anyhow::bail!("it has more than the limit of {MAX_ENTRIES} entries")
}
