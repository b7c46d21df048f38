//! A process can have only one HIP runtime, and PyTorch or the system already brings one.

use hipwheel_formats::provided::runtime_in;

use crate::subject::Subject;
use crate::{Finding, Rule};

const FIX: &str = "start again from the wheel that the backend made: `hipwheel repair` adds no runtime to it, and \
                   auditwheel needs --exclude 'libamdhip64*' --exclude 'libhsa-runtime64*'";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        if let Some(runtime) = library.names().find_map(runtime_in) {
            let message = format!(
                "it is a copy of the {runtime} runtime; a process that also loads PyTorch's or the system's may crash"
            );
            findings.push(Finding::warning(Rule::BundledRuntime, library.path(), message, FIX));
        }
    }
}
