//! Recognises a kernel that can do no work, because its body was compiled away for one GPU.

use super::isa::{Flow, Isa};

/// No stub is larger. Most of this is for the header that preloads a kernel's arguments.
const MAX_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stub {
    Empty,
    Traps,
}

impl Stub {
    /// A function is a stub if it only computes in registers: it calls nothing, and stores nothing.
    pub(super) fn detect(isa: Isa, code: &[u8]) -> Option<Self> {
        if code.is_empty() || code.len() > MAX_BYTES {
            return None;
        }
        let code: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        let trap = if isa >= Isa::Gfx11 { 0xbf90 } else { 0xbf92 };
        let (mut at, mut stub) = (0, Self::Empty);
        while at < code.len() {
            let (word, instruction) = (code[at], isa.decode(&code[at..])?);
            let loads_scalars = match isa {
                Isa::Gfx9 => word >> 26 == 0x30 && word >> 18 & 0xff <= 4,
                _ => word >> 26 == 0x3d && (isa >= Isa::Gfx11 || word >> 18 & 0xff <= 4),
            };
            let calls = instruction.flow == Flow::Leave && word >> 23 != 0x17f;
            if calls || (word >> 30 == 3 && !loads_scalars) {
                return None;
            }
            if word >> 16 == trap {
                stub = Self::Traps;
            }
            at += instruction.words;
        }
        Some(stub)
    }
}
