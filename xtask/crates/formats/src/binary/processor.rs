//! The GPU that a code object's ELF header names.

/// This lists the processors by the low byte of `e_flags`, from 0x20 on. A dash is a number that is not known to be in
/// use.
const PROCESSORS: &str = "600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 \
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a \
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950 \
    - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - - 1153 12-generic 1251 - - - - 9-4-generic";

/// Gives an id such as `gfx90a:xnack-`. It is `None` for a GPU that is newer than this list.
pub(crate) fn target_id(version: u8, flags: u32) -> Option<String> {
    let number =
        PROCESSORS.split(' ').nth(((flags & 0xff) as usize).checked_sub(0x20)?).filter(|it| *it != "-")?;
    let feature = |name: &str, shift: u32, old_bit: u32| match (version, flags >> shift & 3) {
        // Before version 4 a feature had one bit, which is also clear on a GPU that lacks the feature.
        (..4, _) if flags & old_bit != 0 => format!(":{name}+"),
        (4.., 2) => format!(":{name}-"),
        (4.., 3) => format!(":{name}+"),
        _ => String::new(),
    };
    Some(format!("gfx{number}{}{}", feature("sramecc", 10, 0x200), feature("xnack", 8, 0x100)))
}
