//! The sonames of the libraries in AMD's own releases. A distribution may combine other versions.

use super::suffix::Version;

/// Each library has the N of its `.so.N` under HIP 6, and under HIP 7.
const MAJORS: [(&str, [u16; 2]); 14] = [
    ("libhipblas", [2, 3]),
    ("libhipblaslt", [0, 1]),
    ("libhipfft", [0, 0]),
    ("libhiprand", [1, 1]),
    ("libhiprtc", [6, 7]),
    ("libhipsolver", [0, 1]),
    ("libhipsparse", [1, 4]),
    ("libMIOpen", [1, 1]),
    ("librccl", [1, 1]),
    ("librocblas", [4, 5]),
    ("librocfft", [0, 0]),
    ("librocrand", [1, 1]),
    ("librocsolver", [0, 0]),
    ("librocsparse", [1, 1]),
];
/// A later release may have raised any of those numbers.
const NEWEST_KNOWN: Version = Version { major: 7, minor: 2 };

/// Gives the soname that AMD's release of a HIP version has in place of `needed`, if that differs.
pub fn in_place_of(needed: &str, major: u16, minor: Option<u16>) -> Option<String> {
    let (library, number) = needed.split_once(".so.")?;
    let (_, numbers) = MAJORS.iter().find(|(name, _)| *name == library)?;
    let (amds, number) = (*numbers.get(usize::from(major.checked_sub(6)?))?, number.parse::<u16>().ok()?);
    let is_known = Version { major, minor: minor.unwrap_or(u16::MAX) } <= NEWEST_KNOWN;
    (number < amds || (number > amds && is_known)).then(|| format!("{library}.so.{amds}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_may_have_a_higher_number_and_never_a_lower_one() {
        assert_eq!(in_place_of("libhipblaslt.so.1", 6, None).as_deref(), Some("libhipblaslt.so.0"));
        assert_eq!(in_place_of("libhipblas.so.4", 7, Some(2)).as_deref(), Some("libhipblas.so.3"));
        assert_eq!(in_place_of("libhipblas.so.2", 7, Some(15)).as_deref(), Some("libhipblas.so.3"));
        for (needed, major, minor) in [
            ("libhipblas.so.4", 7, Some(15)),
            ("libhipblas.so.4", 7, None),
            ("libhipblas.so.0", 5, Some(7)),
            ("libhipblas.so.3", 8, Some(0)),
            ("libhipblas.so", 6, Some(4)),
        ] {
            assert_eq!(in_place_of(needed, major, minor), None, "{needed}");
        }
    }
}
