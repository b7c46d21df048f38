//! Deflates one large file on every core. It is cut into pieces of a fixed size, so the result does not depend
//! on the number of cores.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use flate2::{Compress, Compression, Crc, FlushCompress};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

const PIECE: usize = 256 << 10;
/// How many pieces are in memory at once.
const BATCH: usize = 16;
/// How far back deflate can refer.
const WINDOW: usize = 32 << 10;
/// A final block with nothing in it.
const END: [u8; 2] = [3, 0];

/// Of the bytes that were read.
pub struct Sums {
    pub sha256: [u8; 32],
    pub crc: u32,
    pub size: u64,
}

pub fn deflate(mut content: impl Read, level: u32, out: &mut impl Write) -> Result<Sums> {
    let (mut hasher, mut crc, mut size) = (Sha256::new(), Crc::new(), 0);
    let mut bytes = Vec::with_capacity(WINDOW + PIECE * BATCH);
    loop {
        bytes.drain(..bytes.len().saturating_sub(WINDOW));
        let start = bytes.len();
        if content.by_ref().take((PIECE * BATCH) as u64).read_to_end(&mut bytes)? == 0 {
            out.write_all(&END)?;
            return Ok(Sums { sha256: hasher.finalize().into(), crc: crc.sum(), size });
        }
        let compress = |at: usize| {
            piece(&bytes[at.saturating_sub(WINDOW)..at], &bytes[at..bytes.len().min(at + PIECE)], level)
        };
        let (pieces, ()) = rayon::join(
            || (start..bytes.len()).into_par_iter().step_by(PIECE).map(compress).collect::<Result<Vec<_>>>(),
            || {
                hasher.update(&bytes[start..]);
                crc.update(&bytes[start..]);
            },
        );
        size += (bytes.len() - start) as u64;
        pieces?.iter().try_for_each(|piece| out.write_all(piece))?;
    }
}

/// Blocks that end on a whole byte, and may refer to the bytes `before`.
fn piece(before: &[u8], bytes: &[u8], level: u32) -> Result<Vec<u8>> {
    let level = if looks_random(bytes) { 0 } else { level };
    let mut compressor = Compress::new(Compression::new(level), false);
    if !before.is_empty() {
        compressor.set_dictionary(before)?;
    }
    let mut out = Vec::with_capacity(bytes.len() + bytes.len() / 4 + 1024);
    compressor.compress_vec(bytes, &mut out, FlushCompress::Sync)?;
    ensure!(
        compressor.total_in() == bytes.len() as u64 && out.len() < out.capacity(),
        "deflate ran out of room"
    );
    Ok(out)
}

/// Compressed device code is the slowest input for deflate, which then saves nothing. zstd tells that quickly.
fn looks_random(bytes: &[u8]) -> bool {
    // A sample rules out most pieces, at a small part of the cost.
    let stays =
        |bytes: &[u8]| zstd::bulk::compress(bytes, 1).is_ok_and(|it| it.len() * 100 >= bytes.len() * 99);
    stays(&bytes[..bytes.len().min(4096)]) && stays(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_and_any_content_comes_back() {
        let noise: Vec<u8> = (0u32..20_000).flat_map(|it| Sha256::digest(it.to_le_bytes())).collect();
        let mixed = [&b"kernel ".repeat(600_000), &noise[..], &noise[..9000].repeat(9)].concat();
        for length in [0, 1, PIECE, PIECE * BATCH, PIECE * BATCH + 1, mixed.len()] {
            let (bytes, mut packed, mut unpacked) = (&mixed[..length], Vec::new(), Vec::new());
            let sums = deflate(bytes, 5, &mut packed).unwrap();
            flate2::read::DeflateDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == bytes, "{length}");
            assert_eq!((sums.size, sums.sha256), (length as u64, Sha256::digest(bytes).into()));
            assert!(packed.len() < noise.len() + 40_000);
        }
    }
}
