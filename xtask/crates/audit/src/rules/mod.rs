//! One module for each rule.

mod abi3;
mod bundled_runtime;
mod code_object_version;
mod dpp_float_truncation;
mod duplicate_library;
mod metadata;
mod missing_architecture;
mod missing_kernel;
mod missing_library;
mod native_cpu;
mod no_device_code;
mod platform_tag;
mod python_tag;
mod record;
mod runpath;
mod second_runtime;
mod size;
mod stub_kernel;
mod suffix_mismatch;
mod torch_abi;
mod unlinked;
mod unloadable;
mod unoptimised;
mod unreadable;

use super::Finding;
use super::subject::Subject;

pub fn check(subject: &Subject<'_>) -> Vec<Finding> {
    let rules = [
        unreadable::check,
        no_device_code::check,
        missing_library::check,
        // It looks at the findings of the three above.
        missing_architecture::check,
        missing_kernel::check,
        stub_kernel::check,
        code_object_version::check,
        suffix_mismatch::check,
        dpp_float_truncation::check,
        unoptimised::check,
        unloadable::check,
        unlinked::check,
        platform_tag::check,
        python_tag::check,
        abi3::check,
        torch_abi::check,
        bundled_runtime::check,
        second_runtime::check,
        duplicate_library::check,
        runpath::check,
        native_cpu::check,
        record::check,
        metadata::check,
        size::check,
    ];
    let mut findings = Vec::new();
    rules.iter().for_each(|rule| rule(subject, &mut findings));
    findings
}
