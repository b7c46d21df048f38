//! One module for each rule.

mod dpp_float_truncation;
mod missing_architecture;
mod missing_library;
mod native_cpu;
mod no_device_code;
mod platform_tag;
mod python_tag;
mod record;
mod runpath;
mod size;
mod suffix_mismatch;
mod unreadable;

use super::Finding;
use super::subject::Subject;

pub fn check(subject: &Subject<'_>) -> Vec<Finding> {
    let rules = [
        unreadable::check,
        no_device_code::check,
        missing_architecture::check,
        missing_library::check,
        suffix_mismatch::check,
        dpp_float_truncation::check,
        platform_tag::check,
        python_tag::check,
        runpath::check,
        native_cpu::check,
        record::check,
        size::check,
    ];
    let mut findings = Vec::new();
    rules.iter().for_each(|rule| rule(subject, &mut findings));
    findings
}
