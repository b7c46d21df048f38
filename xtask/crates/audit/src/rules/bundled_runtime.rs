//! A process can have only one HIP runtime, and PyTorch or the system already brings one.

use hipwheel_formats::provided::runtime_in;

use crate::subject::Subject;
use crate::{Finding, Rule};

const FIX: &str = "leave it out and use the user's ROCm: `hipwheel repair` does, and auditwheel needs \
                   --exclude 'libamdhip64*' --exclude 'libhsa-runtime64*'";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let mut names =
            std::iter::once(library.member.file_name()).chain(library.binary.linkage.soname.as_deref());
        if let Some(runtime) = names.find_map(runtime_in) {
            let message = format!(
                "it is a copy of the {runtime} runtime; a process that also loads PyTorch's or the system's may crash"
            );
            findings.push(Finding::warning(Rule::BundledRuntime, library.path(), message, FIX));
        }
    }
}
