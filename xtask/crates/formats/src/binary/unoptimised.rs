//! Recognises a kernel that was compiled with `-O0`.
//!
//! Such a kernel copies its arguments to the stack, and first turns each stack address into a flat one. It reads the
//! base of private memory for that, and keeps both null pointers in registers: -1, and a zeroed pair whose halves it
//! then copies. From `-O1` on, these constants are folded into the instructions that use them.

use super::isa::Isa;

/// The conversion follows the loads of the arguments.
const PROLOGUE_BYTES: usize = 2048;
/// These are the operands for the base of private memory. gfx1250 has two of its own.
const BASES: [u8; 3] = [237, 230, 231];
const ZERO: u8 = 128;
const MINUS_ONE: u8 = 193;

pub(super) fn is_unoptimised(isa: Isa, code: &[u8]) -> bool {
    let code = &code[..code.len().min(PROLOGUE_BYTES)];
    let words = code.as_chunks::<4>().0;
    let (move_32, move_64) = if isa == Isa::Gfx10 { (3, 4) } else { (0, 1) };
    // Gives the target register of a scalar move.
    let moved = |word: &[u8; 4], opcode: u8, source: u8| {
        (word[3] == 0xbe && word[2] >= 0x80 && word[..2] == [source, opcode]).then_some(word[2] & 0x7f)
    };
    let reads_base = memchr::memchr3_iter(BASES[0], BASES[1], BASES[2], code).any(|at| {
        let reads = |word| moved(word, move_64, code[at]).or(moved(word, move_32, code[at])).is_some();
        at % 4 == 0 && words.get(at / 4).is_some_and(reads)
    });
    let copies_zero = |window: &[[u8; 4]]| {
        let Some(low) = moved(&window[0], move_64, ZERO) else { return false };
        window[1..].iter().any(|word| moved(word, move_32, low + 1).is_some())
    };
    reads_base
        && words.iter().any(|word| moved(word, move_32, MINUS_ONE).is_some())
        && words.windows(4).any(copies_zero)
}
