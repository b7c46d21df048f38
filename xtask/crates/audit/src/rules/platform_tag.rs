//! The wheel loads on every system that its tag invites.

use std::collections::{BTreeMap, BTreeSet};

use hipwheel_formats::binary::Format;
use hipwheel_formats::provided::{Signs, links_pytorch, provider};
use hipwheel_formats::python::PlatformTag;
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::python::platform::{Floor, first_policy_with};
use hipwheel_support::text::join;

use crate::subject::{NativeFile, Subject};
use crate::wheel::Wheel;
use crate::{Finding, Rule};

const RULE: Rule = Rule::PlatformTag;
const MACHINES: [&str; 9] =
    ["x86_64", "i686", "aarch64", "armv7l", "ppc64le", "ppc64", "s390x", "riscv64", "loongarch64"];
/// They come with Visual Studio and may not be redistributed.
const DEBUG_RUNTIMES: [&str; 4] =
    ["ucrtbased.dll", "vcruntime140d.dll", "vcruntime140_1d.dll", "msvcp140d.dll"];

/// What one tag promises.
struct Promise<'a> {
    tag: &'a str,
    /// It is `None` for `any`, and for systems that hipwheel does not know.
    system: Option<(Format, &'static str)>,
    glibc: Option<u16>,
}

impl<'a> Promise<'a> {
    fn parse(tag: &'a str) -> Self {
        let linux = MACHINES.iter().find_map(|machine| Some((tag.strip_suffix(machine)?, *machine)));
        let (system, family) = match (tag, linux) {
            ("win_amd64", _) => (Some((Format::Pe, "x86_64")), None),
            ("win_arm64", _) => (Some((Format::Pe, "aarch64")), None),
            ("win32", _) => (Some((Format::Pe, "i686")), None),
            (_, Some((family, machine))) if family.contains("linux") => {
                (Some((Format::Elf, machine)), Some(family))
            }
            _ => (None, None),
        };
        let glibc = match family.map(|family| family.trim_end_matches('_').parse()) {
            Some(Ok(PlatformTag::Manylinux(minor))) => Some(minor),
            _ => None,
        };
        Self { tag, system, glibc }
    }
}

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let platforms = subject.wheel.platforms();
    findings.extend(check_name(subject.wheel, &platforms));
    // The boldest promise comes first, and a library is blamed only for the first one that it breaks.
    let mut promises: Vec<Promise> = platforms.iter().map(|tag| Promise::parse(tag)).collect();
    promises.sort_by_key(|promise| promise.glibc.unwrap_or(u16::MAX));
    let sonames = subject.libraries.iter().filter_map(|library| library.binary.linkage.soname.as_deref());
    let bundled: BTreeSet<&str> =
        subject.wheel.members.iter().map(|it| it.file_name()).chain(sonames).collect();
    let has_pytorch = subject.libraries.iter().any(|library| links_pytorch(&library.binary.linkage));
    for library in &subject.libraries {
        findings.extend(promises.iter().find_map(|promise| check_promise(library, promise, &bundled)));
        findings.extend(check_needs(subject, library, &bundled, has_pytorch));
    }
}

fn check_name(wheel: &Wheel, platforms: &[String]) -> Option<Finding> {
    let name = &wheel.file_name;
    if platforms.is_empty() {
        let message = "its name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl, so it has no platform tag";
        return Some(Finding::error(RULE, name, message, "give it back the name that it was built with"));
    }
    let text = String::from_utf8_lossy(wheel.metadata("WHEEL")?).to_lowercase();
    let tags = text.lines().filter_map(|line| line.strip_prefix("tag:")?.trim().rsplit('-').next());
    let declared: BTreeSet<&str> = tags.flat_map(|tags| tags.split('.')).collect();
    if declared != platforms.iter().map(String::as_str).collect() {
        let inside = if declared.is_empty() { "none".to_owned() } else { join(&declared, " ") };
        let message =
            format!("its name has the tag {}, and its WHEEL file has {inside}", platforms.join(" "));
        let fix =
            "give the file the name that fits its WHEEL file, and then change the tag with `wheel tags`";
        // Installers go by the name. `pip check` and uv read the file later, and accept a tag that holds anywhere.
        let holds_anywhere = |tag: &&str| {
            let is_same_system = |named: &String| Promise::parse(named).system == Promise::parse(tag).system;
            *tag == "any" || (tag.starts_with("linux_") && platforms.iter().all(is_same_system))
        };
        let finding = if declared.iter().any(holds_anywhere) { Finding::warning } else { Finding::error };
        return Some(finding(RULE, name, message, fix));
    }
    let bare = platforms.iter().find(|tag| tag.starts_with("linux_"))?;
    let message = format!("the tag {bare} promises no glibc version, and the public index refuses it");
    Some(Finding::warning(
        RULE,
        name,
        message,
        "give it a manylinux tag before it is published, as `hipwheel repair` does",
    ))
}

fn check_promise(
    library: &NativeFile<'_>,
    promise: &Promise<'_>,
    bundled: &BTreeSet<&str>,
) -> Option<Finding> {
    let (linkage, tag) = (&library.binary.linkage, promise.tag);
    let broken = |message: String, fix: &str| Some(Finding::error(RULE, library.path(), message, fix));
    let machine = linkage.machine;
    if promise.system != Some((linkage.format, machine)) {
        let os = if linkage.format == Format::Pe { "Windows" } else { "Linux" };
        let message = format!("it is built for {os} on {machine}, and the wheel's tag is {tag}");
        return broken(message, "make one wheel for each platform, tagged for it");
    }
    if tag.starts_with("musllinux") && linkage.needed.iter().any(|name| name == "libc.so.6") {
        return broken(
            format!("it needs glibc, and the wheel's tag is {tag}"),
            "give the wheel a manylinux tag",
        );
    }
    let promised = promise.glibc?;
    let Floor { minor, evidence } = Floor::required_by(linkage, |name| bundled.contains(name));
    match minor {
        Some(minor) if minor <= promised => None,
        Some(minor) => broken(
            format!("it needs manylinux_2_{minor} ({evidence}), and the wheel's tag is {tag}"),
            &format!("tag the wheel manylinux_2_{minor}_{machine} or newer, or build on an older system"),
        ),
        None => broken(
            format!("it needs {evidence}, which {tag} does not promise"),
            "use only glibc's public symbols",
        ),
    }
}

/// Reports the needed libraries that nothing brings.
fn check_needs(
    subject: &Subject<'_>,
    library: &NativeFile<'_>,
    bundled: &BTreeSet<&str>,
    has_pytorch: bool,
) -> Vec<Finding> {
    let linkage = &library.binary.linkage;
    let is_met = |name: &str| {
        let by_platform = match linkage.format {
            Format::Pe => subject.lowercase_names.contains(&name.to_lowercase()),
            Format::Elf => {
                bundled.contains(name) || first_policy_with(name).is_some() || name.starts_with("libc.musl")
            }
        };
        by_platform
            || provider(name, &linkage.runpaths, has_pytorch).is_some()
            || subject.expected.settings.provided.iter().any(|pattern| pattern.matches(name))
    };
    // A build knows where it found each library, and its record lists those that no required package holds.
    let built = library.record.as_ref().filter(|record| record.source_digest.is_some());
    let signs = |name: &str| match built {
        Some(record) if record.bundle.iter().any(|need| need.name == name) => Signs::default(),
        _ => Signs::find(name, &linkage.runpaths, &subject.requires),
    };
    let (assumed, unmet): (Vec<&String>, Vec<&String>) =
        linkage.needed.iter().filter(|name| !is_met(name)).partition(|name| signs(name).any());
    // A system's libraries have a version in their names. Those of packages seldom do.
    let doubtful =
        assumed.iter().find(|name| built.is_none() && name.contains(".so.") && !signs(name).runpath);
    if let Some(name) = doubtful.filter(|_| unmet.is_empty()) {
        let message =
            format!("it needs {name}, and only the name suggests that a required package brings it");
        let fix = "run `hipwheel repair` where the wheel was built; if the package holds it, list it in \
                   `audit.provided` or --provided";
        return vec![Finding::warning(RULE, library.path(), message, fix)];
    }
    let mut by_cause: BTreeMap<(&str, &str), Vec<&String>> = BTreeMap::new();
    for name in unmet {
        by_cause.entry(cause_and_fix(name, linkage.format)).or_default().push(name);
    }
    let finding = |((cause, fix), names): ((&str, &str), Vec<&String>)| {
        Finding::error(RULE, library.path(), format!("it needs {cause}: {}", join(names, ", ")), fix)
    };
    by_cause.into_iter().map(finding).collect()
}

/// `hipwheel repair` is named only for the libraries that it bundles.
fn cause_and_fix(needed: &str, format: Format) -> (&'static str, &'static str) {
    let lower = needed.to_lowercase();
    match format {
        Format::Pe if DEBUG_RUNTIMES.contains(&lower.as_str()) || lower.starts_with("python3") => {
            ("the debug runtime", "build it with a release build type")
        }
        Format::Pe => (
            "a DLL that is not in the wheel, and is not part of Windows, Python or a GPU runtime",
            "put the DLL in the wheel or link it statically; if users have it, list it in `audit.provided` or --provided",
        ),
        Format::Elf if base_name(needed).starts_with("libpython3") => (
            "Python's own library, which many Pythons lack and no wheel may carry",
            "link it without libpython: with CMake use Python::Module and not Python::Python, or run \
             `patchelf --remove-needed` on it",
        ),
        Format::Elf if needed.contains('/') => (
            "a library by its path on the build machine",
            "link it with -L and -l, or put the file's name in place of the path with `patchelf --replace-needed`",
        ),
        Format::Elf => (
            "a library that is not in the wheel, the manylinux policy, a GPU runtime or a required package",
            "put it in the wheel (`hipwheel repair` does) or link it statically; if users have it, list it in \
             `audit.provided` or --provided",
        ),
    }
}
