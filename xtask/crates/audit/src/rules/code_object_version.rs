//! The runtime that a library is meant for can load its code objects.

use hipwheel_formats::binary::in_gpu_order;
use hipwheel_formats::provided;
use hipwheel_formats::rocm::RocmRelease;
use hipwheel_formats::rocm::suffix::{Version, rocm_digits};

use crate::subject::{NativeFile, Subject};
use crate::wheel::Member;
use crate::{Finding, Rule};

/// This has each code object version, with the first HIP and the first ROCm release that load it.
const SINCE: [(u8, Version, &str); 3] = [
    (4, Version { major: 4, minor: 1 }, "4.1"),
    (5, Version { major: 5, minor: 0 }, "5.0"),
    (6, Version { major: 6, minor: 3 }, "6.3"),
];

/// The runtime that a file is meant for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct HipRuntime {
    /// This is the newest code object version that it loads.
    loads: u8,
    /// Follows "it".
    evidence: String,
}

impl HipRuntime {
    /// Gives `None` for a runtime that loads every version in [`SINCE`], since it may load later ones too.
    fn before(is_older: impl Fn(Version, &str) -> bool, evidence: String) -> Option<Self> {
        let (first_refused, ..) = SINCE.iter().find(|(_, hip, release)| is_older(*hip, release))?;
        Some(Self { loads: first_refused - 1, evidence })
    }

    fn of_name(member: &Member) -> Option<Self> {
        let named = Version::from_tag(&rocm_digits(member.file_name())?)?;
        Self::before(|hip, _| named < hip, format!("is named for HIP {named}"))
    }

    fn of_library(library: &NativeFile<'_>) -> Option<Self> {
        let by_record = library.record.as_ref().and_then(|record| match (record.hip, record.rocm) {
            (Some(built), _) => {
                Self::before(|hip, _| Version::from(built) < hip, format!("is recorded for HIP {built}"))
            }
            (None, Some(built)) => Self::before(
                |_, release| release.parse::<RocmRelease>().is_ok_and(|release| built < release),
                format!("is recorded for ROCm {built}"),
            ),
            (None, None) => None,
        });
        let by_link = library.binary.linkage.needed.iter().find_map(|needed| {
            let major: u16 = needed.strip_prefix("libamdhip64.so.")?.split('.').next()?.parse().ok()?;
            Self::before(|hip, _| major < hip.major, format!("needs {needed}"))
        });
        [Self::of_name(library.member), by_record, by_link].into_iter().flatten().min_by_key(|it| it.loads)
    }
}

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    // Loose code is at fault only if none of the libraries that call ROCm can load it.
    let calls_rocm = |library: &&NativeFile<'_>| {
        subject.backend_of(library) == Some(hipwheel_formats::rocm::Backend::Hip)
            || library.binary.linkage.needed.iter().any(|name| provided::is_rocm(name))
    };
    let loaders: Option<Vec<HipRuntime>> =
        subject.libraries.iter().filter(calls_rocm).map(HipRuntime::of_library).collect();
    let newest = loaders.and_then(|runtimes| runtimes.into_iter().max());
    let newest =
        newest.map(|it| HipRuntime { evidence: format!("is for a library that {}", it.evidence), ..it });

    for member in &subject.wheel.members {
        let Some(code) = member.code() else { continue };
        let runtime = match subject.library(&member.path) {
            Some(library) => HipRuntime::of_library(library),
            None => HipRuntime::of_name(member).or_else(|| newest.clone()),
        };
        let Some(HipRuntime { loads, evidence }) = runtime else { continue };
        let too_new = || code.code_objects().filter(|object| object.version > Some(loads));
        let Some(version) = too_new().filter_map(|object| object.version).max() else { continue };
        let gpus = in_gpu_order(too_new().map(|object| object.architecture.as_str())).join(" ");
        let since = SINCE.iter().find(|(known, ..)| *known == version);
        let needs = since.map_or("a later runtime".to_owned(), |(.., release)| format!("ROCm {release}"));
        let message = format!(
            "it {evidence}, and its code for {gpus} has code object version {version}, which needs {needs}"
        );
        let fix = format!(
            "compile with -mcode-object-version={loads} and without generic targets, or use the compiler of that ROCm release"
        );
        findings.push(Finding::error(Rule::CodeObjectVersion, &member.path, message, fix));
    }
}
