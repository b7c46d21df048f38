//! Every planned GPU has code in every bundle: a kernel whose bundle lacks it fails only when it is launched.

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::subject::{NativeFile, Subject};
use crate::audit::{Finding, Rule};
use crate::binary::{Binary, in_gpu_order};
use crate::rocm::{Architecture, Backend, Coverage, GpuTarget};

const RULE: Rule = Rule::MissingArchitecture;
const FIX: &str = "build every source file for the whole list; look for a HIP_ARCHITECTURES property or an \
                   --offload-arch flag that replaces it";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in subject.libraries.iter().filter(|library| library.has_device_code()) {
        let planned = planned(subject, library);
        if library.binary.kpack {
            if !planned.is_empty() {
                let message =
                    "its device code is in separate kpack files, so its architectures were not checked";
                findings.push(Finding::warning(
                    RULE,
                    library.path(),
                    message,
                    "check the kpack files by other means",
                ));
            }
        } else if planned.is_empty() {
            let held = library.binary.architectures();
            let held = held.iter().filter_map(|id| id.parse().ok()).collect();
            if let Some(gaps) = gaps(library.binary, &held) {
                findings.push(Finding::warning(
                    RULE,
                    library.path(),
                    format!("its bundles disagree: {gaps}"),
                    FIX,
                ));
            }
        } else if let Some(gaps) = gaps(library.binary, &planned) {
            let message =
                format!("planned, and {gaps}; it holds {}", library.binary.architectures().join(" "));
            findings.push(Finding::error(RULE, library.path(), message, FIX));
        }
    }
}

fn planned(subject: &Subject<'_>, library: &NativeFile<'_>) -> BTreeSet<GpuTarget> {
    let recorded =
        library.record.iter().flat_map(|record| &record.architectures).filter_map(Architecture::amd);
    // One that names no target, and stands for none, is held to what every selected HIP target plans.
    let targets: Vec<_> = match (library.target, library.recorded_target()) {
        (Some(own), _) => vec![own],
        (None, None) if subject.backend_of(library) == Some(Backend::Hip) => {
            subject.targets.iter().copied().filter(|target| target.backend == Backend::Hip).collect()
        }
        (None, _) => Vec::new(),
    };
    let in_all = |gpu: &&GpuTarget| targets.iter().all(|target| target.gpus().any(|it| it == *gpu));
    let selected = targets.iter().flat_map(|target| target.gpus()).filter(in_all);
    recorded.chain(selected).chain(&subject.expected.gpus).cloned().collect()
}

/// Which of `wanted` some bundles lack, in words.
fn gaps(binary: &Binary, wanted: &BTreeSet<GpuTarget>) -> Option<String> {
    // Nearly all bundles hold the same list, so each list is judged once.
    let mut lists: BTreeMap<Vec<&str>, usize> = BTreeMap::new();
    for bundle in &binary.code.bundles {
        *lists.entry(bundle.code_objects.iter().map(|it| it.architecture.as_str()).collect()).or_default() +=
            1;
    }
    let mut by_lacking: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for gpu in wanted {
        let lacking =
            lists.iter().filter(|(list, _)| gpu.coverage(*list) != Coverage::Full).map(|(_, count)| count);
        by_lacking.entry(lacking.sum()).or_default().push(gpu.to_string());
    }
    by_lacking.remove(&0);
    let describe = |(lacking, gpus): (&usize, &Vec<String>)| {
        let gpus = in_gpu_order(gpus.iter().map(String::as_str)).join(" ");
        match binary.code.bundles.len() {
            all if all == *lacking => format!("absent from the library: {gpus}"),
            all => format!("absent from {lacking} of its {all} bundles: {gpus}"),
        }
    };
    (!by_lacking.is_empty()).then(|| by_lacking.iter().rev().map(describe).collect::<Vec<_>>().join("; "))
}
