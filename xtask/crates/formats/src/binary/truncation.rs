//! Finds floats that lose their fraction on the way to another lane.
//!
//! A compiler that types the DPP builtins as `int` converts a float to an integer, moves it, and converts it
//! back. The last instruction alone proves nothing, since a real integer is converted by the same one. So
//! each value is followed from where it was made, through copies and along every branch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::isa::{self, Flow, Isa, Operation, Write};

pub(super) const MAX_FUNCTION_BYTES: u64 = 16 << 20;
const MAX_BRANCH_TARGETS: usize = 100_000;
/// Each pass carries what is known once more around the loops.
const MAX_PASSES: usize = 16;

/// What a code object's instructions showed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scan {
    /// This counts the truncating lane moves, by the symbol of the kernel or function.
    pub truncations: BTreeMap<Arc<str>, usize>,
    /// Some code could not be followed.
    pub incomplete: bool,
}

/// Counts the truncating lane moves in one function, or `None` if it cannot be decoded.
pub(super) fn count_in(isa: Isa, code: &[u8]) -> Option<usize> {
    if !may_use_dpp(code) {
        return Some(0);
    }
    let code: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let mut at_targets: BTreeMap<usize, Registers> = BTreeMap::new();
    for _ in 0..MAX_PASSES {
        let (mut faults, mut settled) = (BTreeSet::new(), true);
        let (mut at, mut next_target, mut registers) = (0, 0, Registers::default());
        while at < code.len() {
            if at >= next_target {
                if let Some(arriving) = at_targets.get(&at) {
                    registers.merge(arriving);
                }
                next_target = at_targets.range(at + 1..).next().map_or(usize::MAX, |(target, _)| *target);
            }
            let instruction = isa.decode(&code[at..])?;
            if registers.apply(instruction.writes) {
                faults.insert(at);
            }
            at += instruction.words;
            if let Flow::Branch(distance) | Flow::Jump(distance) = instruction.flow {
                let target = at.wrapping_add_signed(distance.into());
                settled &= !at_targets.entry(target).or_default().merge(&registers) || distance >= 0;
                next_target = next_target.min(target);
            }
            if matches!(instruction.flow, Flow::Jump(_) | Flow::Leave) {
                registers = Registers::default();
            }
            if at_targets.len() > MAX_BRANCH_TARGETS {
                return None;
            }
        }
        if settled {
            return Some(faults.len());
        }
    }
    None
}

/// Tells whether any word is shaped like VOP1 or VOP3 with DPP. This quick look spares most functions the decoder.
fn may_use_dpp(code: &[u8]) -> bool {
    memchr::memchr3_iter(isa::DPP[0], isa::DPP[1], isa::DPP[2], code).any(|at| {
        at % 4 == 0
            && at + 4 <= code.len()
            && code[at + 1] & 1 == 0
            && (code[at + 3] >> 1 == 0x3f || (at > 0 && code[at - 1] >> 2 == 0x35))
    })
}

/// This marks a float that was rounded on purpose, so that converting it loses nothing.
const WHOLE: u8 = 1;
/// This marks an integer that was a float with a fraction.
const TRUNCATED: u8 = 2;
/// This marks such an integer after a lane move.
const MOVED: u8 = 4;

/// What each vector register may hold, on any path to here.
#[derive(Clone)]
struct Registers([u8; 256]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; 256])
    }
}

impl Registers {
    /// Tells whether anything was added.
    fn merge(&mut self, other: &Self) -> bool {
        let before = self.0;
        if before != other.0 {
            self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
        }
        self.0 != before
    }

    /// Tells whether the instruction turns a truncated float from another lane back into a float.
    fn apply(&mut self, writes: [Write; 2]) -> bool {
        // Both halves of a dual instruction read before either writes.
        let results = [self.result(writes[0]), self.result(writes[1])];
        for (write, (value, _)) in writes.iter().zip(results) {
            let first = usize::from(write.first);
            self.0[first..256.min(first + usize::from(write.count))].fill(value);
        }
        results[0].1
    }

    fn result(&self, write: Write) -> (u8, bool) {
        let Some(input) = write.input else { return (0, false) };
        let held = self.0[usize::from(input.register)];
        let held = if input.dpp && held & TRUNCATED != 0 { held | MOVED } else { held };
        match input.operation {
            Operation::Move => (held, false),
            Operation::Round => (WHOLE, false),
            Operation::FloatToInteger => (if held & WHOLE == 0 { TRUNCATED } else { 0 }, false),
            Operation::IntegerToFloat => (0, held & MOVED != 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Isa; 5] = [Isa::Gfx9, Isa::Gfx10, Isa::Gfx11, Isa::Gfx12, Isa::Gfx125];
    /// This is `v_cvt_i32_f32 v1, v0`.
    const TO_INTEGER: &[u32] = &[0x7e02_1100];
    /// This is `v_cvt_f32_i32_dpp v1, v1 row_shl:8`.
    const BACK_FROM_LANE: &[u32] = &[0x7e02_0afa, 0xff09_0801];
    /// This is `v_mov_b32 v1, 0`.
    const OVERWRITE: &[u32] = &[0x7e02_0280];

    fn count(isa: Isa, instructions: &[&[u32]]) -> Option<usize> {
        count_in(isa, &instructions.concat().into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    }

    #[test]
    fn only_a_value_that_was_a_float_counts() {
        for isa in ALL {
            assert_eq!(count(isa, &[TO_INTEGER, BACK_FROM_LANE]), Some(1));
            assert_eq!(count(isa, &[BACK_FROM_LANE]), Some(0));
            assert_eq!(count(isa, &[TO_INTEGER, OVERWRITE, BACK_FROM_LANE]), Some(0));
        }
    }

    #[test]
    fn a_separate_lane_move_counts_and_a_plain_copy_does_not() {
        let (lane_move, copy, back) = (&[0x7e04_02fa, 0xff09_0801], &[0x7e04_0301], &[0x7e04_0b02]);
        for isa in ALL {
            assert_eq!(count(isa, &[TO_INTEGER, lane_move, back]), Some(1));
            assert_eq!(count(isa, &[lane_move, TO_INTEGER, copy, back]), Some(0));
        }
    }

    #[test]
    fn a_float_rounded_on_purpose_is_an_integer() {
        assert_eq!(count(Isa::Gfx9, &[&[0x7e00_3d00], TO_INTEGER, BACK_FROM_LANE]), Some(0));
        assert_eq!(count(Isa::Gfx11, &[&[0x7e00_4700], TO_INTEGER, BACK_FROM_LANE]), Some(0));
    }

    #[test]
    fn a_constant_is_not_an_instruction() {
        // v_mov_b32 v2, 0x7e020afa, then s_nop 1, whose low byte would name v1
        assert_eq!(count(Isa::Gfx9, &[TO_INTEGER, &[0x7e04_02ff, 0x7e02_0afa], &[0xbf80_0001]]), Some(0));
    }

    #[test]
    fn a_wide_load_overwrites_all_its_registers_and_a_store_none() {
        let (load_v0_to_v3, store) = (&[0xdc5c_8000, 0x007f_0004], &[0xdc7c_8000, 0x007f_0004]);
        assert_eq!(count(Isa::Gfx9, &[TO_INTEGER, load_v0_to_v3, BACK_FROM_LANE]), Some(0));
        assert_eq!(count(Isa::Gfx9, &[TO_INTEGER, store, BACK_FROM_LANE]), Some(1));
    }

    #[test]
    fn values_follow_branches() {
        let (maybe_skip_one, skip_two, loop_back) = (&[0xbf84_0001], &[0xbf82_0002], &[0xbf84_fffc]);
        assert_eq!(count(Isa::Gfx9, &[TO_INTEGER, maybe_skip_one, OVERWRITE, BACK_FROM_LANE]), Some(1));
        assert_eq!(count(Isa::Gfx9, &[TO_INTEGER, skip_two, BACK_FROM_LANE, OVERWRITE]), Some(0));
        assert_eq!(count(Isa::Gfx9, &[BACK_FROM_LANE, TO_INTEGER, loop_back]), Some(1));
    }

    #[test]
    fn code_that_cannot_be_decoded_is_not_called_clean() {
        assert_eq!(count(Isa::Gfx9, &[&[0xffff_ffff], BACK_FROM_LANE]), None);
        assert_eq!(count(Isa::Gfx9, &[&BACK_FROM_LANE[..1]]), None);
    }
}
