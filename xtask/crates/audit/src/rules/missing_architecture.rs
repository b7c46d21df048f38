//! Every GPU that was asked for has code wherever it needs some: a kernel that lacks it fails only when it is launched.

use std::collections::BTreeMap;

use hipwheel_formats::binary::{LooseKind, in_gpu_order};
use hipwheel_formats::provided;
use hipwheel_formats::rocm::{Coverage, GpuTarget};
use hipwheel_support::text::counted;

use crate::subject::{NativeFile, Subject};
use crate::units::{Blas, Source, Unit};
use crate::wanted::{self, GpuSet};
use crate::wheel::Body;
use crate::{Finding, Rule, Severity};

const RULE: Rule = Rule::MissingArchitecture;
const FIX: &str = "build every source file for the whole list; look for a HIP_ARCHITECTURES property or an \
                   --offload-arch flag that replaces it";
const FIX_LOOSE: &str = "build the code objects for the whole list; waive the rule if the package compiles its \
                         kernels when it runs, or if they are only a fast path for some GPUs";

pub(super) const FIX_UNREAD: &str = "test it on each GPU, and then waive the rule";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    if subject.units.is_empty() {
        let finding = no_code_at_all(subject, findings);
        return findings.extend(finding);
    }
    let archived = archived_ids(subject);
    for unit in &subject.units {
        let mut wanted = wanted::by_unit(subject, unit);
        match unit.source {
            Source::FatBinaries => findings.extend(fat_binaries(unit, &wanted)),
            Source::Kpack if unit.lists.is_empty() => findings.extend(no_archive(unit, &wanted)),
            Source::Kpack if wanted.is_empty() => findings.extend(fat_binaries(unit, &wanted)),
            Source::Kpack => {
                // A GPU that no archive has is reported once, with the loose code.
                wanted.retain(|gpu| gpu.coverage(&archived) == Coverage::Full);
                findings.extend(fat_binaries(unit, &wanted).filter(|_| !wanted.is_empty()));
            }
            Source::Loose => findings.extend(loose(unit, &wanted)),
            Source::KernelFiles(blas) => findings.extend(kernel_files(unit, blas, &wanted)),
        }
    }
}

fn archived_ids(subject: &Subject<'_>) -> Vec<String> {
    let archives = subject.wheel.members.iter().filter_map(|member| match &member.body {
        Body::Loose(LooseKind::Kpack, code) => Some(code),
        _ => None,
    });
    in_gpu_order(archives.flat_map(|code| &code.loose).map(|object| object.architecture.as_str()))
}

fn listed<'a>(gpus: impl IntoIterator<Item = &'a GpuTarget>) -> Option<String> {
    let ids: Vec<String> = gpus.into_iter().map(ToString::to_string).collect();
    (!ids.is_empty()).then(|| in_gpu_order(ids.iter().map(String::as_str)).join(" "))
}

fn no_code_at_all(subject: &Subject<'_>, earlier: &[Finding]) -> Option<Finding> {
    // For a target's library another rule says the same, and a matrix may already waive that one.
    let explains = |finding: &Finding| {
        (finding.severity == Severity::Error || finding.fix == FIX_UNREAD)
            && [Rule::Unreadable, Rule::NoDeviceCode, Rule::MissingLibrary].contains(&finding.rule)
    };
    if subject.expected.gpus.is_empty() && earlier.iter().any(explains) {
        return None;
    }
    let gpus = listed(&wanted::by_wheel(subject))?;
    let cannot_tell = |file: &NativeFile<'_>, evidence: &str| {
        format!(
            "hipwheel cannot tell whether the wheel runs on {gpus}: {} {evidence}, and no code for an AMD GPU is in a \
             format that hipwheel reads",
            file.path()
        )
    };
    if let Some(file) = subject.libraries.iter().find(|file| file.binary.loads_device_code()) {
        let message = cannot_tell(file, "compiles or loads kernels when it runs");
        return Some(Finding::warning(RULE, &subject.wheel.file_name, message, FIX_UNREAD));
    }
    let message = match subject.libraries.iter().find(|file| provided::links_hip(&file.binary.linkage)) {
        Some(file) => cannot_tell(file, "is linked to HIP"),
        None => format!("missing code for {gpus}: the wheel holds no code for any AMD GPU"),
    };
    let fix = "build its kernels for these GPUs; waive the rule if the package compiles them when it runs";
    Some(Finding::error(RULE, &subject.wheel.file_name, message, fix))
}

fn no_archive(unit: &Unit<'_>, wanted: &GpuSet) -> Option<Finding> {
    let gpus = listed(wanted)?;
    let message = format!(
        "missing code for {gpus}: its device code was moved to kpack archives, and the wheel has none"
    );
    let fix = "put the .kpack files in the wheel; waive the rule if another package brings them";
    Some(Finding::error(RULE, unit.path, message, fix))
}

fn fat_binaries(unit: &Unit<'_>, wanted: &GpuSet) -> Option<Finding> {
    let held = unit.held();
    if wanted.is_empty() {
        let gaps = gaps(unit, &held.iter().filter_map(|id| id.parse().ok()).collect())?;
        return Some(Finding::warning(RULE, unit.path, format!("its bundles disagree: {gaps}"), FIX));
    }
    let message = format!("required code is {}; it holds {}", gaps(unit, wanted)?, held.join(" "));
    Some(Finding::error(RULE, unit.path, message, FIX))
}

/// Says in words which of `wanted` some fat binaries lack.
fn gaps(unit: &Unit<'_>, wanted: &GpuSet) -> Option<String> {
    let mut by_lacking: BTreeMap<usize, Vec<&GpuTarget>> = BTreeMap::new();
    for gpu in wanted {
        by_lacking.entry(unit.count() - unit.count_with(gpu, Coverage::Full)).or_default().push(gpu);
    }
    by_lacking.remove(&0);
    let describe = |(lacking, gpus): (usize, Vec<&GpuTarget>)| {
        Some(match unit.count() {
            all if all == lacking => format!("absent from the library: {}", listed(gpus)?),
            all => format!("absent from {lacking} of its {all} bundles: {}", listed(gpus)?),
        })
    };
    let gaps: Vec<String> = by_lacking.into_iter().rev().filter_map(describe).collect();
    (!gaps.is_empty()).then(|| gaps.join("; "))
}

fn loose(unit: &Unit<'_>, wanted: &GpuSet) -> Option<Finding> {
    let with = |coverage| listed(wanted.iter().filter(|gpu| unit.count_with(gpu, coverage) > 0));
    let holding = format!(
        "the loose, embedded and kpack code objects ({}) are for {}",
        counted(unit.files.len(), "file"),
        unit.held().join(" ")
    );
    if let Some(gpus) = with(Coverage::None) {
        return Some(Finding::error(
            RULE,
            unit.path,
            format!("missing code for {gpus}: {holding}"),
            FIX_LOOSE,
        ));
    }
    let message = format!(
        "{} is served only under some settings of xnack or sramecc: {holding}",
        with(Coverage::Partial)?
    );
    Some(Finding::warning(
        RULE,
        unit.path,
        message,
        "build them without the feature, or for both of its settings",
    ))
}

fn kernel_files(unit: &Unit<'_>, blas: Blas, wanted: &GpuSet) -> Vec<Finding> {
    let name = blas.name();
    let folder = format!("{}/library", name.to_lowercase());
    let fix = format!(
        "copy the files of each GPU from the SDK's lib/{folder} to {folder} beside the library, or leave {name} out of the wheel"
    );
    // A generic target has members that ROCm's libraries were never built for.
    let lacking =
        wanted.iter().filter(|gpu| !unit.serves(gpu) && !gpu.members().iter().any(|it| unit.serves(it)));
    let has_no_kernels_for = |gpu: &&GpuTarget| {
        let old = ["gfx7", "gfx8", "gfx900", "gfx906", "gfx90c", "gfx9-g", "gfx10"];
        blas == Blas::Hipblaslt && old.iter().any(|start| gpu.processor().starts_with(start))
    };
    let (unsupported, missing): (Vec<_>, Vec<_>) = lacking.partition(has_no_kernels_for);
    let holding = match unit.lists.is_empty() {
        true => format!("none of its kernel files are in {folder}"),
        false => {
            let mut served = unit.held();
            served.retain(|id| id.parse().is_ok_and(|gpu| unit.serves(&gpu)));
            format!(
                "its kernel files are complete for {}",
                if served.is_empty() { "no GPU".into() } else { served.join(" ") }
            )
        }
    };
    let error = match listed(missing) {
        Some(gpus) => Some(format!("the wheel carries {name} without kernels for {gpus}: {holding}")),
        None => (wanted.is_empty() && unit.files.is_empty())
            .then(|| format!("the wheel carries {name}, and {holding}")),
    };
    let warning = listed(unsupported).map(|gpus| {
        let message = format!("the wheel carries {name}, which AMD does not build for {gpus}");
        Finding::warning(
            RULE,
            unit.path,
            message,
            "call hipBLAS on these GPUs, and then waive the rule for the library",
        )
    });
    error.map(|message| Finding::error(RULE, unit.path, message, fix)).into_iter().chain(warning).collect()
}
