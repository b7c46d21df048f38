//! The loader picks a library by its suffix, so the suffix is the HIP version that it was built with.

use hipwheel_formats::binary::Linkage;
use hipwheel_formats::rocm::suffix::{Version, rocm_digits};

use crate::subject::Subject;
use crate::{Finding, Rule};

/// The candidates for ROCm 7.0 called their HIP 6.5, while its libraries took their new major numbers.
const IN_BETWEEN: Version = Version { major: 6, minor: 5 };
const FIX: &str = "name it after the major and minor of `hipconfig --version`, never after the ROCm release";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let Some(digits) = rocm_digits(library.member.file_name()).filter(|it| !it.is_empty()) else {
            continue;
        };
        let recorded = library.record.as_ref().and_then(|record| record.hip);
        let (linkage, named) = (&library.binary.linkage, Version::from_tag(&digits));
        let claim = named.map_or(format!("its suffix is rocm{digits}"), |it| {
            format!("its suffix rocm{digits} means HIP {it}")
        });

        if let Some(hip) = recorded.filter(|hip| hip.tag() != digits) {
            let message =
                format!("{claim}, and it was built with HIP {hip}, whose suffix is rocm{}", hip.tag());
            findings.push(Finding::error(Rule::SuffixMismatch, library.path(), message, FIX));
        } else if let Some(needed) = named.and_then(|named| other_runtime(linkage, named)) {
            let message = format!("{claim}, and it needs {needed}");
            findings.push(Finding::error(Rule::SuffixMismatch, library.path(), message, FIX));
        } else if let Some(needed) =
            named.filter(|_| recorded.is_none()).and_then(|it| other_hipblas(linkage, it))
        {
            let message =
                format!("{claim}, and it needs {needed}, which AMD ships with another major version");
            findings.push(Finding::warning(Rule::SuffixMismatch, library.path(), message, FIX));
        }
    }
}

/// A runtime, or a symbol version of one, that HIP `named` does not have.
fn other_runtime(linkage: &Linkage, named: Version) -> Option<&str> {
    let disagrees = |needed: &&String| {
        let lower = needed.to_lowercase();
        let major = |text: Option<&str>| text?.split('.').next()?.parse::<u16>().ok();
        let linux = major(lower.strip_prefix("libamdhip64.so."));
        // Windows SDKs have kept or taken a neighbouring major's name for the DLL.
        let windows = major(lower.strip_prefix("amdhip64_"));
        linux.is_some_and(|major| major != named.major && (named, major) != (IN_BETWEEN, 7))
            || windows.is_some_and(|major| major.abs_diff(named.major) > 1)
    };
    let too_new = |name: &&String| {
        let since = name.strip_prefix("hip_").and_then(Version::from_reported);
        since.is_some_and(|since| since > named && named != IN_BETWEEN)
    };
    let mut versions = linkage.versions.iter().map(|version| &version.name);
    linkage.needed.iter().find(disagrees).or_else(|| versions.find(too_new)).map(String::as_str)
}

/// Some libraries reach the runtime only through hipBLAS. Distributions mix versions, so this is a hint.
fn other_hipblas(linkage: &Linkage, named: Version) -> Option<&str> {
    let direct = linkage.needed.iter().any(|name| name.starts_with("libamdhip64"));
    linkage.needed.iter().map(String::as_str).filter(|_| !direct).find(|name| match *name {
        "libhipblas.so.2" => named.major != 6,
        "libhipblas.so.3" => named < IN_BETWEEN,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use hipwheel_formats::binary::Format;

    #[test]
    fn the_runtimes_name_is_trusted_only_as_far_as_it_follows_hip() {
        for (tag, needed, flagged) in [
            ("64", "libamdhip64.so.6", false),
            ("715", "libamdhip64.so.7", false),
            ("65", "libamdhip64.so.7", false),
            ("64", "libamdhip64.so.7", true),
            ("100", "libamdhip64.so.7", true),
            ("64", "amdhip64_7.dll", false),
            ("70", "amdhip64_6.dll", false),
            ("70", "amdhip64.dll", false),
            ("100", "AMDHIP64_7.DLL", true),
        ] {
            let linkage =
                Linkage { needed: vec![needed.to_owned()], ..Linkage::empty(Format::Elf, "x86_64") };
            assert_eq!(
                other_runtime(&linkage, Version::from_tag(tag).unwrap()).is_some(),
                flagged,
                "{tag} {needed}"
            );
        }
    }
}
