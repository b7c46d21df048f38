//! Each GPU's code has every kernel that the host registers. `binary::registration` finds those that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use hipwheel_formats::binary::short_name;
use hipwheel_support::text::join;

use crate::finding::some_of;
use crate::subject::Subject;
use crate::{Finding, KernelSite, Rule};

const FIX: &str = "the host is compiled without macros such as __gfx942__, so they must not decide which kernels \
                   exist: move the #if into the kernel's body, or choose the template's arguments at run time; \
                   waive the rule if the host checks the GPU before it launches these kernels";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in subject.libraries.iter().filter(|library| !library.binary.missing_kernels.is_empty()) {
        let mut by_gpus: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let mut sites = Vec::new();
        for kernel in &library.binary.missing_kernels {
            by_gpus.entry(kernel.architectures.join(" ")).or_default().insert(short_name(&kernel.symbol));
            sites.extend(kernel.architectures.iter().map(|gpu| KernelSite::once(gpu, &kernel.symbol)));
        }
        let gaps = by_gpus
            .iter()
            .take(8)
            .map(|(gpus, names)| format!("the code for {gpus} lacks {}", some_of(names)));
        let message =
            format!("the host registers kernels that some GPUs cannot launch: {}", join(gaps, "; "));
        findings.push(Finding::error(Rule::MissingKernel, library.path(), message, FIX).at(sites));
    }
}
