//! The version in a library's file name, and the ways in which people and tools write it. The rules are
//! the loader's; kernels/tests/selection_cases.json holds both to them.

use std::fmt;

use super::{Backend, HipVersion};

/// A HIP or CUDA version, ordered as numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
}

impl From<HipVersion> for Version {
    fn from(HipVersion { major, minor }: HipVersion) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Gives the leading digits of `text`, and the rest.
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

impl Version {
    pub fn tag(self) -> String {
        format!("{}{}", self.major, self.minor)
    }

    /// Reads the digits of a file name back: 64 is 6.4, 714 is 7.14, 1014 is 10.14.
    pub fn from_tag(tag: &str) -> Option<Self> {
        let two_digit_major = tag.len() >= 3 && tag.starts_with(['1', '2', '3', '4', '5']);
        let (major, minor) = tag.split_at_checked(if two_digit_major { 2 } else { 1 })?;
        // No version is written 702, and reading it as 7.2 would give two names to one version.
        Self::from_reported(&format!("{major}.{minor}")).filter(|version| version.tag() == tag)
    }

    /// Reads what a tool reports, of which only major and minor can be trusted.
    pub fn from_reported(text: &str) -> Option<Self> {
        Self::leading(text.trim()).map(|(version, _)| version)
    }

    /// Reads what a user typed: dotted (7.14, 7.14.0a1) or compact (714).
    pub(crate) fn from_override(text: &str) -> Option<Self> {
        let Some((version, rest)) = Self::leading(text.trim()) else { return Self::from_tag(text.trim()) };
        let is_patch = |patch: &str| {
            patch.starts_with(|c: char| c.is_ascii_digit())
                && patch.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
        };
        (rest.is_empty() || rest.strip_prefix('.').is_some_and(is_patch)).then_some(version)
    }

    fn leading(text: &str) -> Option<(Self, &str)> {
        let (major, rest) = split_digits(text);
        let (minor, rest) = split_digits(rest.strip_prefix('.')?);
        let version = Self { major: major.parse().ok()?, minor: minor.parse().ok()? };
        (major.len() <= 2 && !major.starts_with('0') && minor.len() <= 3).then_some((version, rest))
    }
}

/// A file name that the loader knows as a GPU library: `lib<name>_rocm714.so`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LibraryName<'a> {
    pub name: &'a str,
    pub backend: Backend,
    pub version: Version,
}

impl<'a> LibraryName<'a> {
    pub fn parse(file: &'a str, extension: &str) -> Option<Self> {
        let (name, suffix) = file.strip_prefix("lib")?.strip_suffix(extension)?.rsplit_once('_')?;
        let (backend, tag) = match suffix.split_at_checked(4)? {
            ("rocm", tag) => (Backend::Hip, tag),
            ("cuda", tag) => (Backend::Cuda, tag),
            _ => return None,
        };
        Some(Self { name, backend, version: Version::from_tag(tag)? })
    }
}

/// Gives the digits after `rocm` in any project's file name: empty for `libx_rocm.so`, and `None` for a name that is
/// not a ROCm library's. ROCm's own host libraries, such as `librocm_smi64.so`, are not.
pub fn rocm_digits(file: &str) -> Option<String> {
    let lower = file.to_lowercase();
    ["_rocm", "-rocm"].iter().flat_map(|mark| lower.match_indices(mark)).find_map(|(at, mark)| {
        let (digits, rest) = split_digits(&lower[at + mark.len()..]);
        let ends = rest.starts_with('.') || (!digits.is_empty() && rest.starts_with(['_', '-']));
        ends.then(|| digits.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rocm_names_are_told_from_names_that_mention_rocm() {
        for (file, digits) in [
            ("libx_rocm714.so", Some("714")),
            ("X_ROCm72.DLL", Some("72")),
            ("libx_rocm64_debug.so.1", Some("64")),
            ("libx-rocm.so", Some("")),
            ("librocm_smi64.so", None),
            ("libx_rocm_helpers.so", None),
            ("libx_cpu.so", None),
        ] {
            assert_eq!(rocm_digits(file).as_deref(), digits, "{file}");
        }
    }
}
