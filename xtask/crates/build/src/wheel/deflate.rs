//! Deflate in chunks, so that one large library keeps every core busy.
//!
//! A chunk's bytes depend only on its content and on the window before it, never on the number of cores.

use anyhow::{Result, ensure};
use flate2::{Compress, Compression, FlushCompress, Status};

pub(crate) const CHUNK: usize = 256 << 10;
/// This is how far back deflate can refer.
pub(crate) const WINDOW: usize = 32 << 10;
/// This is the part of a chunk that is compressed on trial.
const SAMPLE: usize = 8 << 10;

/// This level comes within a hundredth of the size that level 6 gives, and is faster.
const THOROUGH: u32 = 5;
const QUICK: u32 = 2;
const STORE: u32 = 0;

/// Gives a piece of a deflate stream. `before` is the content that precedes `chunk`, or the end of it.
pub fn piece(before: &[u8], chunk: &[u8], is_last: bool) -> Result<Vec<u8>> {
    deflate(before, chunk, level_for(chunk)?, is_last)
}

/// Device code is often compressed already, and a thorough search finds no more in it than a quick one.
fn level_for(chunk: &[u8]) -> Result<u32> {
    if chunk.len() < WINDOW + SAMPLE {
        return Ok(THOROUGH);
    }
    let spread = spread(chunk);
    if spread < 16 {
        return Ok(THOROUGH);
    }
    // Bytes of all values can still repeat, as in a table. zstd looks through a whole chunk very quickly.
    let (before, sample) = chunk.split_at(chunk.len() - SAMPLE);
    Ok(match deflate(before, sample, QUICK, true)?.len() * 100 / SAMPLE {
        99.. if spread >= 230 && zstd::bulk::compress(chunk, 1)?.len() * 100 >= chunk.len() * 99 => STORE,
        55.. => QUICK,
        _ => THOROUGH,
    })
}

/// Gives 1 where all bytes are alike, and up to 255 where they are random. One in so many pairs of bytes is equal.
fn spread(chunk: &[u8]) -> u64 {
    let mut counts = [0_u64; 256];
    // An odd step, so that it meets every byte of an instruction or a number.
    chunk.iter().step_by(31).for_each(|byte| counts[usize::from(*byte)] += 1);
    counts.iter().sum::<u64>().pow(2) / counts.iter().map(|count| count * count).sum::<u64>()
}

fn deflate(before: &[u8], chunk: &[u8], level: u32, is_last: bool) -> Result<Vec<u8>> {
    let mut encoder = Compress::new(Compression::new(level), false);
    if !before.is_empty() {
        encoder.set_dictionary(&before[before.len().saturating_sub(WINDOW)..])?;
    }
    let mut piece = Vec::with_capacity(chunk.len() + chunk.len() / 8 + 64);
    // `Sync` ends the piece on a whole byte, so that the next one can follow it.
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::Sync };
    let status = encoder.compress_vec(chunk, &mut piece, flush)?;
    let is_whole = if is_last { status == Status::StreamEnd } else { piece.len() < piece.capacity() };
    ensure!(is_whole && encoder.total_in() == chunk.len() as u64, "deflate needed more room than it may");
    Ok(piece)
}

#[cfg(test)]
pub(super) mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    pub(crate) fn noise(length: usize) -> Vec<u8> {
        (0_u64..).flat_map(|index| Sha256::digest(index.to_le_bytes())).take(length).collect()
    }

    #[test]
    fn only_what_cannot_shrink_is_stored() {
        assert_eq!(level_for(&noise(CHUNK)).unwrap(), STORE);
        let half_zeros = [vec![0; CHUNK / 2], noise(CHUNK / 2)].concat();
        for (chunk, at_most) in [(noise(30_001).repeat(8), 40_000), (half_zeros, CHUNK * 51 / 100)] {
            assert!(piece(&[], &chunk, true).unwrap().len() < at_most);
        }
    }
}
