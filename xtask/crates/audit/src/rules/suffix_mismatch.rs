//! The loader picks a library by its suffix, so the suffix is the HIP version that it was built with. The
//! ROCm libraries that it needs are those of that version.

use hipwheel_formats::binary::Linkage;
use hipwheel_formats::rocm::sonames;
use hipwheel_formats::rocm::suffix::{Version, rocm_digits};

use hipwheel_support::text::join;

use crate::subject::{NativeFile, Subject};
use crate::{Finding, Rule};

/// The candidates for ROCm 7.0 called their HIP 6.5, while its libraries took their new major numbers.
const IN_BETWEEN: Version = Version { major: 6, minor: 5 };
const FIX: &str = "name it after the major and minor of `hipconfig --version`, never after the ROCm release";

const FIX_SONAME: &str = "build it with AMD's SDK of that HIP version; waive the rule if it is only for the \
                          distribution that built it";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        findings.extend(check_suffix(library).or_else(|| check_sonames(subject, library)));
    }
}

fn check_suffix(library: &NativeFile<'_>) -> Option<Finding> {
    let digits = rocm_digits(library.member.file_name()).filter(|it| !it.is_empty())?;
    let recorded = library.record.as_ref().and_then(|record| record.hip);
    let named = Version::from_tag(&digits);
    let claim = named.map_or(format!("its suffix is rocm{digits}"), |it| {
        format!("its suffix rocm{digits} means HIP {it}")
    });
    let message = match recorded.filter(|hip| hip.tag() != digits) {
        Some(hip) => format!("{claim}, and it was built with HIP {hip}, whose suffix is rocm{}", hip.tag()),
        None => format!("{claim}, and it needs {}", other_runtime(&library.binary.linkage, named?)?),
    };
    Some(Finding::error(Rule::SuffixMismatch, library.path(), message, FIX))
}

/// This is only a warning, since the library does load on the distribution that built it.
fn check_sonames(subject: &Subject<'_>, library: &NativeFile<'_>) -> Option<Finding> {
    // A target that is never released is built for its own toolchain alone.
    if library.target.is_some_and(|target| !target.release) {
        return None;
    }
    let needed = &library.binary.linkage.needed;
    let recorded = library.record.as_ref().and_then(|record| record.hip).map(|hip| hip.tag());
    let version =
        recorded.or(rocm_digits(library.member.file_name())).and_then(|tag| Version::from_tag(&tag));
    let (major, minor) = match version {
        Some(IN_BETWEEN) => return None,
        Some(Version { major, minor }) => (major, Some(minor)),
        None => (needed.iter().find_map(|name| name.strip_prefix("libamdhip64.so.")?.parse().ok())?, None),
    };
    let outside = needed.iter().filter(|name| !subject.lowercase_names.contains(&name.to_lowercase()));
    let (own, amds): (Vec<_>, Vec<_>) =
        outside.filter_map(|name| Some((name, sonames::in_place_of(name, major, minor)?))).unzip();
    let message = format!(
        "it needs {}, and AMD's release of HIP {} has {}, so it does not load there",
        join(&own, " and "),
        version.map_or(major.to_string(), |version| version.to_string()),
        join(amds, " and ")
    );
    (!own.is_empty()).then(|| Finding::warning(Rule::SuffixMismatch, library.path(), message, FIX_SONAME))
}

/// Gives a runtime, or a symbol version of one, that HIP `named` does not have.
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
