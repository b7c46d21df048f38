//! Device code is optimised, unless the matrix asks otherwise. `binary::unoptimised` recognises code that is not.

use std::collections::BTreeSet;

use hipwheel_formats::binary::{in_gpu_order, plain_name};
use hipwheel_plan::matrix::Variables;

use crate::finding::some_of;
use crate::subject::Subject;
use crate::wheel::Member;
use crate::{Finding, KernelSite, Rule};

const FIX: &str = "find what drops -O from the HIP flags, such as a CMAKE_HIP_FLAGS_RELEASE of the project's own, or \
                   add -O3 to `hip-flags`; for a debug build, set `build-type: Debug`";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let finding = if subject.expected.is_release { Finding::error } else { Finding::warning };
    for member in &subject.wheel.members {
        let mut sites = BTreeSet::new();
        for object in member.code().into_iter().flat_map(|code| code.code_objects()) {
            let kernels = object.roster.iter().flat_map(|roster| &roster.unoptimised);
            sites.extend(kernels.map(|symbol| KernelSite::once(&object.architecture, symbol)));
        }
        if sites.is_empty() || is_asked_for(subject, member) {
            continue;
        }
        let message = format!(
            "kernels were compiled without optimisation (-O0) for {}, and keep every variable in scratch memory: {}",
            in_gpu_order(sites.iter().map(|site| site.architecture.as_str())).join(" "),
            some_of(sites.iter().map(|site| plain_name(&site.kernel)).collect::<BTreeSet<_>>())
        );
        findings.push(finding(Rule::Unoptimised, &member.path, message, FIX).at(Vec::from_iter(sites)));
    }
}

/// A file's own record and target speak for it. For a file with neither, any of the wheel's does.
fn is_asked_for(subject: &Subject<'_>, member: &Member) -> bool {
    let own = subject.library(&member.path).filter(|file| file.record.is_some());
    let files = own.map_or_else(|| Vec::from_iter(&subject.libraries), |file| vec![file]);
    let mut recorded = files.iter().filter_map(|file| file.record.as_ref()?.settings.as_ref());
    let mut planned = subject.expected.builds.iter().filter(|build| {
        own.and_then(|file| file.recorded_target()).is_none_or(|name| name == build.target.name)
    });
    // A record holds only hashes of these options, so they count only where the matrix is at hand.
    recorded.any(asks_for_debug)
        || planned.any(|build| {
            let of_backend = build.pep517().into_iter().flat_map(|it| [&it.env, &it.config_settings]);
            let mut options = [&build.target.cmake, &build.target.env].into_iter().chain(of_backend);
            asks_for_debug(&build.settings()) || options.any(asks_for_debug)
        })
}

fn asks_for_debug(settings: &Variables) -> bool {
    settings.iter().any(|(name, value)| {
        let (name, lower) = (name.to_lowercase().replace('_', "-"), value.to_lowercase());
        let last_level = value.split_whitespace().rfind(|word| word.starts_with("-O"));
        (name.ends_with("build-type") && lower == "debug")
            || lower.contains("build_type=debug")
            || lower.contains("buildtype=debug")
            || last_level == Some("-O0")
    })
}
