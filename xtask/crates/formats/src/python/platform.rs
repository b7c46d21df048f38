//! Platform tags, and the manylinux policy behind them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::binary::{Format, Linkage, SymbolVersion};

/// This has the N of each `manylinux_2_N` that has a policy.
const POLICIES: [u16; 16] = [5, 12, 17, 24, 26, 27, 28, 31, 34, 35, 36, 37, 38, 39, 40, 41];
/// A version that no policy allows comes from a system newer than all of them.
const AFTER_POLICIES: u16 = POLICIES[POLICIES.len() - 1] + 1;

/// This has, for each family of symbol versions on x86-64, the policies that raise it, each with its newest version.
const CEILINGS: [(&str, &[(u16, &str)]); 5] = [
    (
        "GLIBCXX",
        &[
            (5, "3.4.8"),
            (12, "3.4.13"),
            (17, "3.4.19"),
            (24, "3.4.22"),
            (27, "3.4.24"),
            (31, "3.4.28"),
            (34, "3.4.29"),
            (35, "3.4.30"),
            (39, "3.4.33"),
        ],
    ),
    (
        "CXXABI",
        &[
            (5, "1.3.1"),
            (12, "1.3.3"),
            (17, "1.3.7"),
            (24, "1.3.10"),
            (27, "1.3.11"),
            (31, "1.3.12"),
            (34, "1.3.13"),
            (39, "1.3.15"),
        ],
    ),
    ("GCC", &[(5, "4.2.0"), (12, "4.3.0"), (17, "4.8.0"), (27, "7.0.0"), (35, "12.0.0"), (39, "14.0.0")]),
    ("ZLIB", &[(12, "1.2.2.4"), (17, "1.2.5.2"), (27, "1.2.9"), (37, "1.2.12")]),
    ("LIBATOMIC", &[(24, "1.2")]),
];

/// These are the libraries that every manylinux system has.
const SYSTEM_LIBRARIES: &str = "libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 \
    libnsl.so.1 libanl.so.1 libresolv.so.2 libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libGL.so.1 \
    libX11.so.6 libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 libglib-2.0.so.0 libgobject-2.0.so.0 \
    libgthread-2.0.so.0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlatformTag {
    /// This is `manylinux_2_N_x86_64`, by its N.
    Manylinux(u16),
    /// This is `linux_x86_64`, which promises nothing and is refused by the public index.
    Linux,
    Windows,
}

impl PlatformTag {
    /// Orders Linux tags: a larger one installs on fewer systems.
    pub fn age(self) -> u16 {
        if let Self::Manylinux(minor) = self { minor } else { u16::MAX }
    }

    /// Gives the oldest tag that a library meets, and the evidence, such as `GLIBC_2.34 from libc.so.6`.
    pub fn required_by(linkage: &Linkage) -> Result<(Self, String)> {
        let machine = linkage.machine;
        ensure!(machine == "x86_64", "it is built for {machine}, and hipwheel makes only x86-64 wheels");
        if linkage.format == Format::Pe {
            return Ok((Self::Windows, "a Windows library".to_owned()));
        }
        let Floor { minor, evidence } = Floor::required_by(linkage, |_| false);
        let policy = |minor| POLICIES.into_iter().find(|policy| *policy >= minor).unwrap_or(minor);
        Ok((minor.map_or(Self::Linux, |minor| Self::Manylinux(policy(minor))), evidence))
    }
}

/// The oldest manylinux that a library loads on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Floor {
    /// This is the N of `manylinux_2_N`. It is `None` where the library is tied to one build of glibc.
    pub minor: Option<u16>,
    pub evidence: String,
}

impl Floor {
    /// A library that is `bundled` brings its own symbol versions, so those ask nothing of the system.
    pub fn required_by(linkage: &Linkage, bundled: impl Fn(&str) -> bool) -> Self {
        let from_system = |library: &str| first_policy_with(library).filter(|_| !bundled(library));
        // The numbering of libgcc's versions differs between processors.
        let comparable =
            |version: &SymbolVersion| linkage.machine == "x86_64" || !version.name.starts_with("GCC_");
        let versions =
            linkage.versions.iter().filter(|it| from_system(&it.library).is_some() && comparable(it));
        let mut needs: Vec<(Option<u16>, String)> = versions
            .map(|it| (first_policy_allowing(&it.name), format!("{} from {}", it.name, it.library)))
            .collect();
        needs.extend(linkage.needed.iter().filter_map(|name| Some((Some(from_system(name)?), name.clone()))));
        let minor = needs.iter().try_fold(POLICIES[0], |floor, (minor, _)| Some(floor.max((*minor)?)));
        let mut causes: Vec<String> =
            needs.into_iter().filter(|need| need.0 == minor).map(|need| need.1).collect();
        causes.sort();
        causes.dedup();
        let evidence = match minor {
            Some(minor) if minor == POLICIES[0] => "nothing newer than glibc 2.5".to_owned(),
            _ => causes.join(", "),
        };
        Self { minor, evidence }
    }
}

/// Gives the first manylinux that promises `library`, if any does.
pub fn first_policy_with(library: &str) -> Option<u16> {
    let loader = library.starts_with("ld-linux") || library.starts_with("ld64.so.");
    match library {
        "libexpat.so.1" => Some(12),
        "libmvec.so.1" => Some(24),
        _ => (loader || SYSTEM_LIBRARIES.split(' ').any(|known| known == library)).then_some(POLICIES[0]),
    }
}

/// Gives the first manylinux that allows a symbol version, such as `GLIBCXX_3.4.21`.
pub fn first_policy_allowing(version: &str) -> Option<u16> {
    let (family, rest) = version.split_once('_').unwrap_or((version, ""));
    let ceilings = CEILINGS.iter().find(|(name, _)| *name == family).map(|(_, ceilings)| *ceilings);
    Some(match (version, numbers(rest).as_deref(), ceilings) {
        ("GLIBC_PRIVATE", ..) => return None,
        ("GLIBC_ABI_DT_RELR", ..) => 36,
        ("CXXABI_TM_1", ..) => 17,
        ("CXXABI_FLOAT128", ..) => 24,
        (_, Some([2, minor, ..]), _) if family == "GLIBC" => *minor,
        (_, Some(wanted), Some(ceilings)) => {
            let allows = |newest: &str| numbers(newest).is_some_and(|newest| wanted <= &newest[..]);
            ceilings.iter().find(|(_, newest)| allows(newest)).map_or(AFTER_POLICIES, |(policy, _)| *policy)
        }
        _ if family == "GLIBC" => AFTER_POLICIES,
        _ => POLICIES[0],
    })
}

fn numbers(dotted: &str) -> Option<Vec<u16>> {
    dotted.split('.').map(|part| part.parse::<u16>().ok()).collect()
}

/// Gives the newest glibc version that a library names, such as `2.34`.
pub fn glibc_floor(linkage: &Linkage) -> Option<&str> {
    let dotted = linkage.versions.iter().filter_map(|version| version.name.strip_prefix("GLIBC_"));
    dotted.filter_map(|text| Some((numbers(text)?, text))).max().map(|(_, text)| text)
}

impl FromStr for PlatformTag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        match lower.strip_suffix("_x86_64").unwrap_or(&lower) {
            "win_amd64" => Some(Self::Windows),
            "linux" => Some(Self::Linux),
            "manylinux1" => Some(Self::Manylinux(5)),
            "manylinux2010" => Some(Self::Manylinux(12)),
            "manylinux2014" => Some(Self::Manylinux(17)),
            other => {
                other.strip_prefix("manylinux_2_").and_then(|minor| minor.parse().ok()).map(Self::Manylinux)
            }
        }
        .ok_or_else(|| format!("`{text}` is not a platform tag such as manylinux_2_28_x86_64"))
    }
}

impl fmt::Display for PlatformTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manylinux(minor) => write!(f, "manylinux_2_{minor}_x86_64"),
            Self::Linux => f.write_str("linux_x86_64"),
            Self::Windows => f.write_str("win_amd64"),
        }
    }
}

hipwheel_support::serde_as_text!(PlatformTag, "a platform tag such as manylinux_2_28_x86_64");

#[cfg(test)]
mod tests {
    use super::*;

    fn needing(names: &str) -> Linkage {
        let version = |name: &str| {
            let library = if name.starts_with("GLIBC_") { "libc.so.6" } else { "libstdc++.so.6" };
            SymbolVersion { library: library.to_owned(), name: name.to_owned() }
        };
        Linkage {
            versions: names.split_whitespace().map(version).collect(),
            ..Linkage::empty(Format::Elf, "x86_64")
        }
    }

    #[test]
    fn the_newest_need_sets_the_tag() {
        for (names, tag) in [
            ("", "manylinux_2_5"),
            ("GLIBC_2.4 CXXABI_1.3.9", "manylinux_2_24"),
            ("GLIBC_2.9 GLIBC_2.32", "manylinux_2_34"),
            ("GLIBC_2.14 GLIBCXX_3.4.30", "manylinux_2_35"),
            ("GLIBC_ABI_DT_RELR", "manylinux_2_36"),
            ("GLIBCXX_3.4.99", "manylinux_2_42"),
            ("GLIBCXX_3.4.99 GLIBC_2.57", "manylinux_2_57"),
            ("GLIBC_PRIVATE", "linux"),
        ] {
            assert_eq!(PlatformTag::required_by(&needing(names)).unwrap().0, tag.parse().unwrap(), "{names}");
        }
    }

    #[test]
    fn a_bundled_library_asks_nothing_of_the_system() {
        let floor =
            Floor::required_by(&needing("GLIBC_2.17 GLIBCXX_3.4.30"), |name| name == "libstdc++.so.6");
        assert_eq!(floor, Floor { minor: Some(17), evidence: "GLIBC_2.17 from libc.so.6".to_owned() });
    }

    #[test]
    fn another_processor_is_refused() {
        let error = PlatformTag::required_by(&Linkage::empty(Format::Elf, "aarch64")).unwrap_err();
        assert!(error.to_string().contains("aarch64"));
    }
}
