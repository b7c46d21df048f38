//! A code object names its GPU in two places: a number in the ELF header, and the target in a note.

use hipwheel_support::files::sha256;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::relatives;

/// This is the offset of the lowest byte of `e_flags`.
const NUMBER: usize = 48;
const TARGET: &str = "amdgcn-amd-amdhsa-";
/// Every GPU that has a twin has a name of this length.
const NAME_LENGTH: usize = 7;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Twin {
    /// It is the same for all GPUs that get the same code.
    pub class: String,
    processor: String,
    number: u8,
}

impl Twin {
    /// `code` is the probe's.
    pub fn from_probe(gpu: &str, code: &[u8]) -> Option<Self> {
        let blank = Self { class: String::new(), processor: "-".repeat(NAME_LENGTH), number: 0 };
        let class = format!("{} {}", relatives::first_twin(gpu), sha256(blank.relabel(code)?));
        Some(Self { class, processor: relatives::processor(gpu).to_owned(), number: code[NUMBER] })
    }

    /// Gives a twin's code with this GPU's label. A build id would be a hash of the old label, and code
    /// that was not optimised holds the old GPU's number as data.
    pub fn relabel(&self, code: &[u8]) -> Option<Vec<u8>> {
        let holds = |name: &&str| memmem::find(code, name.as_bytes()).is_some();
        let name =
            name_in(code).filter(|_| ![".note.gnu.build-id", "__oclc_ISA_version"].iter().any(holds))?;
        let mut code = code.to_vec();
        *code.get_mut(NUMBER)? = self.number;
        code[name].copy_from_slice(self.processor.as_bytes().get(..NAME_LENGTH)?);
        Some(code)
    }
}

/// Gives the processor that a code object was made for.
pub fn label_of(code: &[u8]) -> Option<&str> {
    std::str::from_utf8(&code[name_in(code)?]).ok()
}

fn name_in(code: &[u8]) -> Option<std::ops::Range<usize>> {
    let mut starts = memmem::find_iter(code, TARGET).map(|at| at + TARGET.len());
    // The triple's last part is empty, or `unknown` in newer compilers.
    let start = starts.next().and_then(|at| Some(at + memchr::memchr(b'-', &code[at..])? + 1));
    let start = start.filter(|at| code.starts_with(b"\x7fELF") && at + NAME_LENGTH <= code.len())?;
    starts.next().is_none().then_some(start..start + NAME_LENGTH)
}

/// Tells whether a module has a second label, or assembly that could differ between twins. The assembler has symbols
/// for the GPU's number, and each of those and each directive starts with a dot.
pub fn are_told_apart(module: &str) -> bool {
    let has_directive = |at: usize| {
        let line = module[at..].lines().next().unwrap_or_default();
        let assembly = line.split('"').nth(1).unwrap_or_default();
        assembly.split('.').skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
    };
    // Sampling an image needs another wait on gfx1150 than on gfx1153.
    [TARGET, "@llvm.amdgcn.image."].iter().any(|it| module.contains(it))
        || memmem::find_iter(module.as_bytes(), " asm ").any(has_directive)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(number: u8, rest: &str) -> Vec<u8> {
        [&b"\x7fELF"[..], &[0; 44], &[number], rest.as_bytes()].concat()
    }

    #[test]
    fn only_code_with_one_label_is_relabelled() {
        let (first, second) =
            (code(1, "amdgcn-amd-amdhsa--gfx1030!"), code(2, "amdgcn-amd-amdhsa--gfx1036!"));
        let twin = Twin::from_probe("gfx1036", &second).unwrap();
        assert_eq!(twin.class, Twin::from_probe("gfx1030", &first).unwrap().class);
        assert_eq!((twin.relabel(&first), label_of(&first)), (Some(second), Some("gfx1030")));
        for rest in ["", "amdgcn-amd-amdhsa--gfx1", &"amdgcn-amd-amdhsa--gfx1030".repeat(2)] {
            assert_eq!(twin.relabel(&code(1, rest)), None);
        }
    }

    #[test]
    fn plain_instructions_tell_no_twins_apart() {
        assert!(!are_told_apart("call void asm sideeffect \"v_mul_f32 $0, 2.0\", \"=v\"(float %a.b)"));
        assert!(are_told_apart("call void asm \"s_nop .amdgcn.gfx_generation_stepping\", \"\"()"));
        assert!(are_told_apart("call float @llvm.amdgcn.image.sample.2d.f32.f32(i32 1)"));
        assert!(are_told_apart("module asm \".if 1\""));
    }
}
