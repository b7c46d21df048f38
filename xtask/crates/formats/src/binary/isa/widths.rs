//! How many vector registers each opcode writes. The figures are what LLVM 22 disassembles; where the
//! processors of one instruction set differ, the largest stands.

use super::Isa::{self, *};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Vop1,
    Vop2,
    /// These are the opcodes that have no short form.
    Vop3,
    Packed,
    /// This is the local data share.
    Shared,
    /// These are the flat, global, scratch and buffer instructions.
    Memory,
}

pub fn registers_written(isa: Isa, unit: Unit, opcode: u32) -> u8 {
    match unit {
        Unit::Vop1 => vop1(isa, opcode),
        Unit::Vop2 => match (isa, opcode) {
            (Gfx9, 4) | (Gfx12 | Gfx125, 2 | 6 | 13 | 14 | 23 | 31 | 35 | 36 | 40..=42) => 2,
            _ => 1,
        },
        Unit::Vop3 => vop3(isa, opcode),
        Unit::Packed => packed(isa, opcode),
        Unit::Shared => shared(isa, opcode),
        Unit::Memory => memory(isa, opcode),
    }
}

/// An atomic writes its registers only when it is asked for the old value.
pub(crate) fn is_atomic(isa: Isa, opcode: u32) -> bool {
    match isa {
        Gfx9 => opcode >= 64,
        Gfx10 => opcode >= 48,
        _ => matches!(opcode, 51..=82 | 85 | 86 | 88..=92),
    }
}

fn vop1(isa: Isa, opcode: u32) -> u8 {
    match (isa, opcode) {
        (_, 0 | 2) | (Gfx9, 82) => 0,
        (_, 4 | 16 | 22..=26) | (Gfx9, 37 | 38 | 40 | 49 | 50 | 56 | 86 | 87) => 2,
        (Gfx9, _) => 1,
        (_, 47..=49 | 52 | 61 | 62) | (Gfx12 | Gfx125, 29 | 110 | 111) => 2,
        _ => 1,
    }
}

fn vop3(isa: Isa, opcode: u32) -> u8 {
    match (isa, opcode) {
        (Gfx9, 649) => 0,
        (Gfx9, 460 | 479 | 481 | 483 | 485 | 486 | 488 | 489 | 520 | 569 | 570 | 575) => 2,
        (Gfx9, 640..=644 | 655..=658) => 2,
        (Gfx9, 487) => 4,
        (Gfx9, 594..=597 | 600..=607) => 6,
        (Gfx9, 608..=611) => 16,
        (Gfx9, 598 | 599) => 32,
        (Gfx9, _) => 1,
        (_, 864) | (Gfx12 | Gfx125, 640..=649) => 0,
        (Gfx10, 332 | 352..=360 | 366 | 368 | 370..=372 | 374 | 375 | 767 | 768 | 769) => 2,
        (Gfx10, 373) => 4,
        (Gfx10, _) => 1,
        (_, 532 | 552 | 568 | 570 | 571 | 765..=767 | 807..=811 | 815 | 828..=834) => 2,
        (_, 573) => 4,
        (Gfx125, 575 | 594 | 664 | 665 | 692 | 693 | 703..=710 | 762 | 763 | 792..=795) => 2,
        (Gfx125, 578 | 717..=728) => 3,
        (Gfx125, 579 | 671 | 672 | 680 | 681 | 683 | 684) => 4,
        (Gfx125, 673 | 682 | 685 | 711 | 712 | 714 | 715) => 8,
        (Gfx125, 713 | 716) => 16,
        _ => 1,
    }
}

fn packed(isa: Isa, opcode: u32) -> u8 {
    match (isa, opcode) {
        (Gfx9, 44 | 89) => 0,
        (Gfx9, 0..=43 | 88) => 1,
        (Gfx9, 48..=51 | 111) | (Gfx125, 31 | 40 | 41) => 2,
        (Gfx9, 45 | 53 | 54 | 57..=62 | 66 | 67 | 69 | 74 | 77 | 82 | 87 | 90 | 95 | 97 | 98 | 101) => 4,
        (Gfx9, 103 | 106 | 107 | 109 | 112..=115 | 120..=123) => 4,
        (Gfx9, 110) => 8,
        (Gfx9, 64 | 72 | 80 | 93 | 99 | 104) => 32,
        (Gfx9, _) | (Gfx125, 136) => 16,
        (
            Gfx12 | Gfx125,
            66 | 67 | 82 | 83 | 97 | 99 | 100 | 103 | 104 | 110..=113 | 119..=122 | 132..=135,
        ) => 4,
        (_, 64..) | (Gfx125, 51) => 8,
        _ => 1,
    }
}

fn shared(isa: Isa, opcode: u32) -> u8 {
    match (isa, opcode) {
        (_, 46 | 47 | 55 | 56 | 96..=109 | 112..=118 | 124..=126) => 2,
        (_, 110 | 111 | 119 | 120 | 255) | (Gfx125, 252) => 4,
        (_, 254) | (Gfx9, 225) | (Gfx125, 251) => 3,
        (_, 32..=62) | (Gfx9, 63 | 86..=91 | 182 | 189 | 190) | (Gfx10, 85) => 1,
        (Gfx9, 224 | 226 | 227) => 2,
        (Gfx9, _) => 0,
        (_, 121 | 162..=167 | 170 | 171 | 173 | 177..=179 | 205) | (Gfx12, 168 | 169 | 224 | 225) => 1,
        (Gfx12 | Gfx125, 226 | 250 | 253) => 2,
        _ => 0,
    }
}

fn memory(isa: Isa, opcode: u32) -> u8 {
    match (isa, opcode) {
        (_, 0..=3) => opcode as u8 + 1,
        (Gfx10, 8..=12 | 22 | 32..=38 | 48..=64) => 1,
        (Gfx10, 13 | 80..=96) => 2,
        (Gfx10, 15) => 3,
        (Gfx10, 14) => 4,
        (Gfx10, _) => 0,
        (_, 8 | 9 | 16..=20) => 1,
        (_, 10 | 11 | 21) => 2,
        (_, 22) => 3,
        (_, 23) => 4,
        (Gfx9, 32..=37 | 64 | 65..=78 | 82) => 1,
        (Gfx9, 79..=81 | 96..=108) => 2,
        (Gfx9, _) => 0,
        (_, 30..=35 | 38 | 40 | 51..=64 | 80..=82 | 86 | 89 | 90 | 112 | 128) => 1,
        (_, 65..=77 | 85 | 88 | 91 | 92 | 113 | 115 | 129) => 2,
        (_, 116 | 130) => 3,
        (_, 87 | 114 | 131) => 4,
        (Gfx12 | Gfx125, 83) => 32,
        _ => 0,
    }
}
