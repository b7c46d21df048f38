//! Decodes AMD GPU instructions, as far as following a value from register to register needs: how long each
//! one is, which vector registers it writes, and where it may jump.

mod widths;

use widths::Unit;

/// The instruction sets that have DPP. gfx8 shares the encodings of gfx9.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isa {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
    Gfx125,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Move,
    /// It truncates, rounds, or takes the floor or the ceiling, so the result is a float that is a whole number.
    Round,
    FloatToInteger,
    IntegerToFloat,
}

/// An operation on one vector register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Input {
    pub operation: Operation,
    pub register: u8,
    /// The register is read from another lane.
    pub dpp: bool,
}

/// Vector registers that an instruction overwrites.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Write {
    pub first: u8,
    pub count: u8,
    pub input: Option<Input>,
}

/// Distances are in words, from the next instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(i16),
    Jump(i16),
    /// It is an end, a call or a computed jump, so what follows inherits nothing that is known.
    Leave,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instruction {
    pub words: usize,
    pub writes: [Write; 2],
    pub flow: Flow,
}

const LITERAL: u32 = 255;
const LITERAL_64: u32 = 254;
const SDWA: u32 = 249;

/// These first source operands say that a DPP word follows.
pub const DPP: [u8; 3] = [250, 233, 234];

fn selects_dpp(operand: u32) -> bool {
    operand == DPP[0] as u32 || operand == DPP[1] as u32 || operand == DPP[2] as u32
}

fn bits(word: u32, high: u32, low: u32) -> u32 {
    (word >> low) & ((1 << (high - low + 1)) - 1)
}

fn sized(words: usize) -> Instruction {
    Instruction { words, writes: [Write::default(); 2], flow: Flow::Next }
}

fn writing(words: usize, first: u32, count: u8, input: Option<Input>) -> Instruction {
    Instruction { writes: [Write { first: first as u8, count, input }, Write::default()], ..sized(words) }
}

/// Gives `operand` as the input of `operation`, if it is a vector register or takes one from the DPP word.
fn input(operation: Option<Operation>, operand: u32, dpp_word: u32) -> Option<Input> {
    let dpp = selects_dpp(operand);
    let register = if dpp { dpp_word as u8 } else { operand.checked_sub(256)? as u8 };
    Some(Input { operation: operation?, register, dpp })
}

impl Isa {
    /// Gives the instruction set of a processor such as `gfx90a` or `gfx11-generic`.
    pub fn from_processor(processor: &str) -> Option<Self> {
        let number = processor.strip_prefix("gfx")?;
        let major = match number.split_once('-') {
            Some((major, _)) => major,
            None => number.get(..number.len().checked_sub(2)?)?,
        };
        match major {
            "8" | "9" => Some(Self::Gfx9),
            "10" => Some(Self::Gfx10),
            "11" => Some(Self::Gfx11),
            "12" if number.starts_with("125") || number.starts_with("12-5") => Some(Self::Gfx125),
            "12" => Some(Self::Gfx12),
            _ => None,
        }
    }

    /// Decodes the instruction at the start of `code`, unless it is cut short or of no known encoding.
    pub fn decode(self, code: &[u32]) -> Option<Instruction> {
        let word = |index: usize| code.get(index).copied().unwrap_or(0);
        let words = [*code.first()?, word(1), word(2)];
        let instruction = match words[0] >> 30 {
            0 | 1 => self.short_vector(words),
            2 => self.scalar(words[0]),
            _ => self.long(words)?,
        };
        (instruction.words <= code.len()).then_some(instruction)
    }

    /// Gives the words of the one literal that `operands` may share.
    fn literal(self, operands: &[u32]) -> usize {
        if self == Self::Gfx125 && operands.contains(&LITERAL_64) {
            return 2;
        }
        operands.contains(&LITERAL).into()
    }

    fn operation(self, vop1: u32) -> Option<Operation> {
        match (vop1, self) {
            (1, _) => Some(Operation::Move),
            (3 | 7 | 8 | 21, _) => Some(Operation::FloatToInteger),
            (4 | 5 | 6 | 22, _) => Some(Operation::IntegerToFloat),
            (23..=26, _) | (28..=31, Self::Gfx9) => Some(Operation::Round),
            (33..=36, _) if self > Self::Gfx9 => Some(Operation::Round),
            _ => None,
        }
    }

    /// Decodes VOP1, VOP2 and VOPC.
    fn short_vector(self, [word, next, _]: [u32; 3]) -> Instruction {
        let (opcode, target, operand) = (bits(word, 30, 25), bits(word, 24, 17), bits(word, 8, 0));
        let extra = match (self, opcode) {
            // The multiply-adds that always carry a constant.
            (Self::Gfx9, 23 | 24 | 36 | 37) | (Self::Gfx10, 32 | 33) => 1,
            (Self::Gfx125, 35 | 36) => 2,
            (_, 44 | 45 | 55 | 56) if self > Self::Gfx9 => 1,
            _ if operand == SDWA || selects_dpp(operand) => 1,
            _ => self.literal(&[operand]),
        };
        match opcode {
            62 => sized(1 + extra),
            63 => {
                let opcode = bits(word, 16, 9);
                let input = input(self.operation(opcode), operand, next);
                let mut instruction =
                    writing(1 + extra, target, widths::registers_written(self, Unit::Vop1, opcode), input);
                let swaps = opcode == if self == Self::Gfx9 { 81 } else { 101 };
                instruction.writes[1] = Write { first: operand as u8, count: swaps.into(), input: None };
                instruction
            }
            _ => writing(1 + extra, target, widths::registers_written(self, Unit::Vop2, opcode), None),
        }
    }

    fn scalar(self, word: u32) -> Instruction {
        let operands = [bits(word, 7, 0), bits(word, 15, 8)];
        let renumbered = self >= Self::Gfx11;
        match word >> 23 {
            // SOPP
            0x17f => {
                let flow = match (renumbered, bits(word, 22, 16)) {
                    (false, 1) | (true, 48) => Flow::Leave,
                    (false, 2) | (true, 32) => Flow::Jump(word as i16),
                    (false, 4..=9 | 23..=26) | (true, 33..=42) => Flow::Branch(word as i16),
                    _ => Flow::Next,
                };
                Instruction { flow, ..sized(1) }
            }
            // SOP1, with s_setpc and s_swappc
            0x17d => {
                let flow = match (self, bits(word, 15, 8)) {
                    (Self::Gfx9, 29 | 30) | (Self::Gfx10, 32 | 33) => Flow::Leave,
                    (_, 72 | 73) if renumbered => Flow::Leave,
                    _ => Flow::Next,
                };
                Instruction { flow, ..sized(1 + self.literal(&operands[..1])) }
            }
            // SOPC
            0x17e => sized(1 + self.literal(&operands)),
            // SOPK, of which only s_setreg_imm32_b32 has a second word
            0x160..=0x17c => {
                let set_register = match self {
                    Self::Gfx9 => 20,
                    Self::Gfx10 => 21,
                    _ => 19,
                };
                sized(1 + usize::from(bits(word, 27, 23) == set_register))
            }
            // SOP2, with s_fmaak_f32 and s_fmamk_f32
            _ if renumbered && matches!(bits(word, 29, 23), 69 | 70) => sized(2),
            _ => sized(1 + self.literal(&operands)),
        }
    }

    /// Decodes the encodings whose first two bits are set.
    fn long(self, words: [u32; 3]) -> Option<Instruction> {
        use Isa::*;
        let [word, second, _] = words;
        let flag = |word, bit| bits(word, bit, bit) == 1;
        // From gfx90a on, a load may go to the accumulators, which are other registers.
        let memory = |length, opcode, target, returns: bool| {
            let silent = (widths::is_atomic(self, opcode) && !returns) || (self == Gfx9 && flag(second, 23));
            writing(
                length,
                target,
                if silent { 0 } else { widths::registers_written(self, Unit::Memory, opcode) },
                None,
            )
        };
        // Typed buffers and images move up to four registers; to count too many can only hide a fault.
        let sampled = |length, target| writing(length, target, 4, None);
        Some(match (self, word >> 24) {
            (Gfx9, 0xd3) if flag(word, 23) => self.packed(words),
            (Gfx9, 0xd0..=0xd3) => self.vop3(words),
            (Gfx9, 0xc0..=0xc7) => sized(2),
            (Gfx9, 0xd4..=0xd7) | (Gfx10, 0xc8..=0xcb) => writing(1, bits(word, 25, 18), 1, None),
            (Gfx11 | Gfx12 | Gfx125, 0xc8..=0xcb) => self.dual(words),
            (Gfx10 | Gfx11 | Gfx12 | Gfx125, 0xcc) => self.packed(words),
            (Gfx11 | Gfx12, 0xcd) => writing(2, word, 1, None),
            (Gfx11 | Gfx12, 0xce) => writing(1, word, 1, None),
            (Gfx125, 0xcf) => {
                let write = |first: u32| Write { first: first as u8, count: 1, input: None };
                Instruction { writes: [write(words[2]), write(words[2] >> 24)], ..sized(3) }
            }
            (_, 0xd4..=0xd7) => self.vop3(words),
            (Gfx9, 0xda | 0xdb) => sized(2),
            (_, 0xd8..=0xdb) => {
                let opcode = if self == Gfx9 { bits(word, 24, 17) } else { bits(word, 25, 18) };
                writing(2, second >> 24, widths::registers_written(self, Unit::Shared, opcode), None)
            }
            (Gfx9 | Gfx10 | Gfx11, 0xdc..=0xdf) => {
                let returns = flag(word, if self == Gfx11 { 14 } else { 16 });
                memory(2, bits(word, 24, 18), second >> 24, returns)
            }
            (Gfx9 | Gfx10 | Gfx11, 0xe0..=0xe3) => memory(2, bits(word, 24, 18), second >> 8, flag(word, 14)),
            (Gfx9 | Gfx10 | Gfx11, 0xe8..=0xeb) | (Gfx9, 0xf0..=0xf3) => sampled(2, second >> 8),
            (Gfx10, 0xf0..=0xf3) => sampled(2 + bits(word, 2, 1) as usize, second >> 8),
            (Gfx11, 0xf0..=0xf3) => sampled(2 + bits(word, 0, 0) as usize, second >> 8),
            (Gfx12 | Gfx125, 0xc4..=0xc7 | 0xec..=0xef) => {
                memory(3, bits(word, 21, 14), second, flag(second, 20))
            }
            (Gfx12 | Gfx125, 0xd0..=0xd3 | 0xe4..=0xe7) => sampled(3, second),
            (Gfx10 | Gfx11 | Gfx12 | Gfx125, 0xf4..=0xfb) => sized(2),
            _ => return None,
        })
    }

    /// Gives the length of a VOP3 or VOP3P instruction with this second word.
    fn three_operand_length(self, second: u32) -> usize {
        let operands = [bits(second, 8, 0), bits(second, 17, 9), bits(second, 26, 18)];
        match self {
            Self::Gfx9 => 2,
            _ if self >= Self::Gfx11 && selects_dpp(operands[0]) => 3,
            _ => 2 + self.literal(&operands),
        }
    }

    fn vop3(self, [word, second, third]: [u32; 3]) -> Instruction {
        let (length, opcode) = (self.three_operand_length(second), bits(word, 25, 16));
        let first_vop1 = if self == Self::Gfx9 { 320 } else { 384 };
        match opcode {
            // Comparisons write scalar registers.
            0..=255 => sized(length),
            256..=319 => {
                writing(length, word, widths::registers_written(self, Unit::Vop2, opcode - 256), None)
            }
            _ if (first_vop1..first_vop1 + 128).contains(&opcode) => {
                let opcode = opcode - first_vop1;
                let input = input(self.operation(opcode), bits(second, 8, 0), third);
                writing(length, word, widths::registers_written(self, Unit::Vop1, opcode), input)
            }
            _ => writing(length, word, widths::registers_written(self, Unit::Vop3, opcode), None),
        }
    }

    /// Decodes VOP3P, which includes the matrix instructions.
    fn packed(self, [word, second, _]: [u32; 3]) -> Instruction {
        let opcode = bits(word, if self >= Self::Gfx12 { 23 } else { 22 }, 16);
        let count = widths::registers_written(self, Unit::Packed, opcode);
        let to_accumulators = self == Self::Gfx9 && count >= 4 && bits(word, 15, 15) == 1;
        writing(self.three_operand_length(second), word, if to_accumulators { 0 } else { count }, None)
    }

    /// Decodes VOPD, which is two operations at once.
    fn dual(self, [word, second, _]: [u32; 3]) -> Instruction {
        let opcodes = [bits(word, 25, 22), bits(word, 21, 17)];
        let operands = [bits(word, 8, 0), bits(second, 8, 0)];
        let x = second >> 24;
        // The two targets differ in parity, so the second one's last bit is not stored.
        let targets = [x, bits(second, 23, 17) << 1 | (!x & 1)];
        let write = |half: usize| Write {
            first: targets[half] as u8,
            count: 1,
            input: input((opcodes[half] == 8).then_some(Operation::Move), operands[half], 0),
        };
        let constant = opcodes.iter().any(|opcode| matches!(opcode, 1 | 2));
        let words = 2 + if constant { 1 } else { self.literal(&operands) };
        Instruction { words, writes: [write(0), write(1)], flow: Flow::Next }
    }
}
