//! The GPUs that each unit of device code must serve.

use std::collections::BTreeSet;

use hipwheel_formats::provided;
use hipwheel_formats::rocm::{Architecture, Backend, GpuTarget, processor};

use super::subject::{NativeFile, Subject};
use super::units::{Source, Unit};
use crate::wheel::Body;

pub type GpuSet = BTreeSet<GpuTarget>;

pub(crate) fn by_unit(subject: &Subject<'_>, unit: &Unit<'_>) -> GpuSet {
    let is_only_embedded = || unit.files.iter().all(|member| matches!(member.body, Body::Library(_)));
    match unit.source {
        Source::KernelFiles(_) => {
            Some(by_wheel(subject)).filter(|gpus| !gpus.is_empty()).unwrap_or_else(|| own_gpus(subject))
        }
        Source::Loose if !is_only_embedded() => by_wheel(subject),
        _ => {
            let libraries = unit.files.iter().filter_map(|member| subject.library(&member.path));
            libraries.flat_map(|library| by_library(subject, library)).collect()
        }
    }
}

/// Gives every GPU that a record, a selected target or `--arch` names.
pub(crate) fn by_wheel(subject: &Subject<'_>) -> GpuSet {
    let selected = subject.targets.iter().flat_map(|target| target.gpus());
    subject
        .libraries
        .iter()
        .flat_map(recorded)
        .chain(selected)
        .chain(&subject.expected.gpus)
        .cloned()
        .collect()
}

fn recorded<'a>(library: &'a NativeFile<'_>) -> impl Iterator<Item = &'a GpuTarget> {
    library.record.iter().flat_map(|record| &record.architectures).filter_map(Architecture::amd)
}

fn by_library(subject: &Subject<'_>, library: &NativeFile<'_>) -> GpuSet {
    // One that names no target, and stands for none, is held to what every selected HIP target plans.
    let targets: Vec<_> = match (library.target, library.recorded_target()) {
        (Some(own), _) => vec![own],
        (None, None) if subject.backend_of(library) == Some(Backend::Hip) => {
            subject.targets.iter().copied().filter(|target| target.backend() == Backend::Hip).collect()
        }
        (None, _) => Vec::new(),
    };
    let in_all = |gpu: &&GpuTarget| targets.iter().all(|target| target.gpus().any(|it| it == *gpu));
    let selected = targets.iter().flat_map(|target| target.gpus()).filter(in_all);
    let needers = subject.libraries.iter().filter(|needer| needer.bundles(library));
    recorded(library)
        .chain(needers.flat_map(recorded))
        .chain(selected)
        .chain(&subject.expected.gpus)
        .cloned()
        .collect()
}

/// Gives the GPUs that the wheel's own files have code for. The ROCm libraries that it carries are built for many
/// more.
fn own_gpus(subject: &Subject<'_>) -> GpuSet {
    let is_own = |unit: &&Unit<'_>| match unit.source {
        Source::KernelFiles(_) => false,
        _ => !unit.files.iter().all(|member| provided::is_copy_of_rocm(member.file_name())),
    };
    let ids = subject.units.iter().filter(is_own).flat_map(Unit::held);
    ids.filter(|id| id.starts_with("gfx")).filter_map(|id| processor(&id).parse().ok()).collect()
}
