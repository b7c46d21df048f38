//! A ROCm library holds device code.

use hipwheel_formats::provided;
use hipwheel_formats::rocm::Backend;
use hipwheel_formats::rocm::suffix::rocm_digits;

use super::missing_architecture::FIX_UNREAD;
use crate::subject::{NativeFile, Subject};
use crate::units::Source;
use crate::wheel::{Body, Member};
use crate::{Finding, Rule};

const FIX: &str = "build it with the HIP back end: check that the project reads the CMake option that chooses \
                   it, and that its sources have the language HIP";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let of_hip: Vec<&NativeFile> = subject
        .libraries
        .iter()
        .filter(|library| subject.backend_of(library) == Some(Backend::Hip))
        .collect();
    let is_code_file = |member: &&Member| matches!(member.body, Body::Loose(..));
    let has_code_files =
        subject.units.iter().any(|it| it.source == Source::Loose && it.files.iter().any(is_code_file));
    let has_code = |own: &NativeFile| {
        own.has_device_code() || subject.libraries.iter().any(|it| it.has_device_code() && own.bundles(it))
    };
    for library in subject.libraries.iter().filter(|library| !library.has_device_code()) {
        // One target can make several libraries, and only one of them need hold kernels.
        let has_sibling = of_hip
            .iter()
            .any(|other| has_code(other) && other.recorded_target() == library.recorded_target());
        let has_loader = of_hip.iter().any(|other| {
            other.binary.loads_device_code() && other.recorded_target() == library.recorded_target()
        });
        let is_hip = subject.backend_of(library) == Some(Backend::Hip);
        let calls_rocm = library.binary.linkage.needed.iter().any(|name| provided::is_rocm(name));
        let named = "it is named as a ROCm library, and holds no device code";
        findings.push(match rocm_digits(library.member.file_name()) {
            // Its kernels are the wheel's loose code objects, which `missing-architecture` checks.
            _ if has_code_files && calls_rocm => continue,
            digits if library.binary.loads_device_code() && (digits.is_some() || (is_hip && !has_sibling)) => {
                let message = "it compiles or loads kernels when it runs, and hipwheel cannot tell for which GPUs";
                Finding::warning(Rule::NoDeviceCode, library.path(), message, FIX_UNREAD)
            }
            digits if has_code_files && (digits.is_some() || (is_hip && !has_sibling)) => Finding::warning(
                Rule::NoDeviceCode,
                library.path(),
                "it holds no device code and is not linked to ROCm, but it may load the wheel's loose code objects",
                FIX,
            ),
            Some(_) if is_hip && has_sibling && library.recorded_target().is_some() => Finding::warning(
                Rule::NoDeviceCode,
                library.path(),
                format!("{named}; another library of its target does"),
                FIX,
            ),
            // Bindings, and libraries that compile their kernels when they run, are named like this.
            Some(digits) if digits.is_empty() && calls_rocm && library.record.is_none() => Finding::warning(
                Rule::NoDeviceCode,
                library.path(),
                format!("{named}; it does call ROCm"),
                FIX,
            ),
            Some(_) => Finding::error(Rule::NoDeviceCode, library.path(), named, FIX),
            None if is_hip && !has_sibling && !has_loader => {
                let message =
                    "it is a HIP target's library, and none of that target's libraries holds device code";
                Finding::error(Rule::NoDeviceCode, library.path(), message, FIX)
            }
            None => continue,
        });
    }
}
