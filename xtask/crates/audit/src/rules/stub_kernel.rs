//! A kernel that does work on one GPU does work on the others. `binary::stub` recognises one that does none.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use hipwheel_formats::binary::{
    CodeObject, KernelId, Stub, StubKernel, in_gpu_order, plain_name, short_name,
};
use hipwheel_support::text::join;

use crate::finding::some_of;
use crate::subject::Subject;
use crate::units::Source;
use crate::{Finding, KernelSite, Rule};

const FIX: &str = "port the branch that these GPUs compile, or take them off the list; waive the rule if the host \
                   never launches these kernels there";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let bundles = library.binary.code.bundles.iter();
        let stubs =
            bundles.flat_map(|bundle| real_elsewhere(&bundle.code_objects.iter().collect::<Vec<_>>()));
        findings.extend(describe(library.path(), &stubs.collect::<Vec<_>>()));
    }
    for unit in subject.units.iter().filter(|unit| unit.source == Source::Loose) {
        let objects: Vec<_> =
            unit.files.iter().filter_map(|it| it.code()).flat_map(|code| &code.loose).collect();
        findings.extend(describe(unit.path, &real_elsewhere(&objects)));
    }
}

/// Gives the stubs, each with its target id, whose kernel is real only on other GPUs.
fn real_elsewhere<'a>(objects: &[&'a CodeObject]) -> Vec<(&'a str, &'a StubKernel)> {
    let rosters = || objects.iter().filter_map(|it| Some((it.architecture.as_str(), it.roster.as_ref()?)));
    let mut stubs: Vec<_> =
        rosters().flat_map(|(gpu, it)| it.stubs.iter().map(move |stub| (gpu, stub))).collect();
    // rocPRIM compiles variants of a kernel for different GPUs, and launches the right one itself.
    stubs.retain(|(_, stub)| !plain_name(&stub.symbol).starts_with("rocprim::"));
    if stubs.is_empty() {
        return stubs;
    }
    let mut real: HashMap<KernelId, BTreeSet<&str>> =
        stubs.iter().map(|(_, it)| (it.id, BTreeSet::new())).collect();
    for (gpu, roster) in rosters() {
        let own: HashSet<KernelId> = roster.stubs.iter().map(|stub| stub.id).collect();
        for id in roster.ids.iter().filter(|id| !own.contains(id)) {
            real.get_mut(id).map(|gpus| gpus.insert(gpu));
        }
    }
    stubs.retain(|(gpu, stub)| !real[&stub.id].is_empty() && !real[&stub.id].contains(gpu));
    stubs
}

fn describe(path: &str, stubs: &[(&str, &StubKernel)]) -> Option<Finding> {
    stubs.first()?;
    let mut kernels: BTreeMap<(Stub, KernelId), (&str, BTreeSet<&str>)> = BTreeMap::new();
    for (gpu, stub) in stubs {
        kernels.entry((stub.kind, stub.id)).or_insert((&stub.symbol, BTreeSet::new())).1.insert(gpu);
    }
    let mut kinds: BTreeMap<(Stub, String), BTreeSet<String>> = BTreeMap::new();
    let mut sites = Vec::new();
    for ((kind, _), (symbol, gpus)) in kernels {
        sites.extend(gpus.iter().map(|gpu| KernelSite::once(gpu, symbol)));
        let names = kinds.entry((kind, in_gpu_order(gpus).join(" "))).or_default();
        // A template can have thousands of instances.
        names.insert(if stubs.len() > 50 { plain_name(symbol) } else { short_name(symbol) });
    }
    sites.sort();
    let parts = kinds.iter().take(8).map(|((kind, gpus), names)| {
        let verb = match (kind, names.len()) {
            (Stub::Empty, 1) => "is empty",
            (Stub::Empty, _) => "are empty",
            (Stub::Traps, 1) => "only traps",
            (Stub::Traps, _) => "only trap",
        };
        format!("on {gpus}, {} {verb}", some_of(names))
    });
    let message = format!("kernels that do work on other GPUs do none here: {}", join(parts, "; "));
    Some(Finding::warning(Rule::StubKernel, path, message, FIX).at(sites))
}
