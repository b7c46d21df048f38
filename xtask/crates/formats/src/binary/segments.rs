//! What glibc's loader refuses in a file's program headers.

use std::fmt;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

const PAGE: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoadFault {
    /// glibc 2.41 and later refuse to `dlopen` such a library.
    ExecutableStack {
        /// It has no `PT_GNU_STACK` header, which on x86 means the same.
        by_default: bool,
    },
    NoSegments,
    Misaligned,
    /// It is aligned to the page, but not as its header claims.
    MisalignedForOldGlibc,
    Truncated,
    OutOfOrder,
    DynamicNotLoaded,
}

impl fmt::Display for LoadFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExecutableStack { by_default: false } => {
                "it asks for an executable stack, and glibc 2.41 and later refuse to load such a library"
            }
            Self::ExecutableStack { by_default: true } => {
                "it has no GNU_STACK header, which asks for an executable stack, and glibc 2.41 and later refuse \
                 to load such a library"
            }
            Self::NoSegments => "it has no segment to load, or no dynamic section",
            Self::Misaligned => "a segment's address and its offset in the file are not aligned to the same page",
            Self::MisalignedForOldGlibc => {
                "a segment is not aligned as its header claims, and glibc before 2.35 refuses that"
            }
            Self::Truncated => "a segment runs past the end of the file",
            Self::OutOfOrder => "its segments are not in the order of their addresses",
            Self::DynamicNotLoaded => "its dynamic section lies outside the segments that are loaded",
        })
    }
}

pub(super) fn load_faults<Elf: FileHeader<Endian = Endianness>>(
    header: &Elf,
    endian: Endianness,
    segments: &[Elf::ProgramHeader],
    file_size: u64,
    is_program: bool,
) -> Vec<LoadFault> {
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(endian) == kind);
    let mut faults = Vec::new();
    if of_type(elf::PT_LOAD).next().is_none() || (!is_program && of_type(elf::PT_DYNAMIC).next().is_none()) {
        return vec![LoadFault::NoSegments];
    }
    let is_x86 = [elf::EM_X86_64, elf::EM_386].contains(&header.e_machine(endian));
    match of_type(elf::PT_GNU_STACK).next_back() {
        // The kernel starts a program, and gives it whatever stack it asks for.
        _ if is_program => {}
        Some(stack) if stack.p_flags(endian).0 & elf::PF_X.0 != 0 => {
            faults.push(LoadFault::ExecutableStack { by_default: false });
        }
        None if is_x86 => faults.push(LoadFault::ExecutableStack { by_default: true }),
        _ => {}
    }

    let place = |segment: &Elf::ProgramHeader| -> [u64; 4] {
        let (offset, size) = segment.file_range(endian);
        [segment.p_vaddr(endian).into(), segment.p_memsz(endian).into(), offset, size]
    };
    // The loader reserves the addresses from the first segment's start to the last one's end.
    let loaded: Vec<_> = of_type(elf::PT_LOAD).map(place).collect();
    let end_of = |[address, size, ..]: [u64; 4]| address.saturating_add(size).div_ceil(PAGE);
    let reserved = loaded[0][0] / PAGE..=end_of(loaded[loaded.len() - 1]);
    let fits = |it: &[u64; 4]| reserved.contains(&(it[0] / PAGE)) && reserved.contains(&end_of(*it));
    faults.extend((!is_program && !loaded.iter().all(fits)).then_some(LoadFault::OutOfOrder));
    for segment in of_type(elf::PT_LOAD) {
        let ([address, _, offset, in_file], align) = (place(segment), segment.p_align(endian).into());
        let distance = address.wrapping_sub(offset);
        if distance % PAGE != 0 {
            faults.push(LoadFault::Misaligned);
        } else if !is_program && (align % PAGE != 0 || distance & align.wrapping_sub(1) != 0) {
            faults.push(LoadFault::MisalignedForOldGlibc);
        }
        faults.extend(
            (in_file > 0 && offset.saturating_add(in_file) > file_size).then_some(LoadFault::Truncated),
        );
    }
    if let Some([address, ..]) = of_type(elf::PT_DYNAMIC).next().map(place)
        && !loaded.iter().any(|[start, _, _, size]| address.wrapping_sub(*start) < *size)
    {
        faults.push(LoadFault::DynamicNotLoaded);
    }
    faults.sort();
    faults.dedup();
    faults
}
