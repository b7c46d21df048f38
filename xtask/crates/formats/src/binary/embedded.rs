//! Device code that a library keeps as data, for `hipModuleLoadData`. Only a search finds it.

use anyhow::{Context, Result, ensure};

use super::code_object::{self, CodeObject};
use super::region::Region;
use super::{DeviceCode, Reading, bundle, cuda};

const MAGICS: [&[u8]; 4] = [code_object::MAGIC, bundle::PLAIN_MAGIC, bundle::COMPRESSED_MAGIC, cuda::MAGIC];
/// One section may have this many places that start like device code, whether or not they are.
const MAX_CANDIDATES: usize = 500_000;
/// A program that handles device code has its magic numbers as constants, but only a few times.
const MAX_DECOYS: usize = 10_000;

pub fn search(section: Region<'_>, reading: &Reading, code: &mut DeviceCode) -> Result<()> {
    let (mut end, mut decoys) = (0, 0);
    for (offset, magic) in section.find(&MAGICS, MAX_CANDIDATES)? {
        if offset < end {
            continue;
        }
        let size = read(MAGICS[magic], section.after(offset)?, reading, code);
        match size
            .with_context(|| format!("the device code that is embedded at offset {offset:#x} of a section"))?
        {
            Some(size) => end = offset + size,
            None => decoys += 1,
        }
        ensure!(
            decoys <= MAX_DECOYS,
            "more than the limit of {MAX_DECOYS} places only look like device code"
        );
    }
    Ok(())
}

/// Gives the bytes that it takes, or `None` for something that only starts like device code.
fn read(magic: &[u8], rest: Region<'_>, reading: &Reading, code: &mut DeviceCode) -> Result<Option<u64>> {
    if magic == cuda::MAGIC {
        let Ok((architectures, size)) = cuda::read_one(rest) else { return Ok(None) };
        cuda::add(&mut code.cuda, architectures)?;
        Ok(Some(size))
    } else if magic == code_object::MAGIC {
        let Some(size) = code_object::extent(rest) else { return Ok(None) };
        code.loose.push(CodeObject::loose(rest.part(0, size)?, reading)?);
        Ok(Some(size))
    } else {
        let Some((bundle, size)) = bundle::read_embedded(rest, reading)? else { return Ok(None) };
        code.add_loose(bundle);
        Ok(Some(size))
    }
}
