//! The kernels that appeared, vanished or got worse.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use hipwheel_formats::binary::{CodeObject, Kernel, demangle, in_gpu_order};
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::text::counted;
use serde::Serialize;

/// The text lists this many of each status.
const LISTED: usize = 25;
/// Past this many bytes of names, a kernel is shown by its symbol.
const MAX_NAME_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Serialize)]
pub struct KernelChange {
    pub library: String,
    pub name: String,
    pub symbol: String,
    pub status: Status,
    /// These are the GPUs on which it changed in this way.
    pub architectures: Vec<String>,
    pub old: Option<Usage>,
    pub new: Option<Usage>,
}

impl KernelChange {
    pub(crate) fn is_regression(&self) -> bool {
        self.status != Status::Appeared
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Vanished,
    Worse,
    Appeared,
}

/// What makes a kernel slow, or keeps it from launching.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Usage {
    pub scratch: u32,
    pub dynamic_stack: bool,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub hostcall: bool,
}

impl Usage {
    /// Where several kernels have one symbol, the worst of each figure counts.
    fn add(&mut self, kernel: &Kernel) {
        self.scratch = self.scratch.max(kernel.scratch);
        self.dynamic_stack |= kernel.dynamic_stack;
        self.vgpr_spills = self.vgpr_spills.max(kernel.vgpr_spills);
        self.sgpr_spills = self.sgpr_spills.max(kernel.sgpr_spills);
        self.hostcall |= kernel.hostcall;
    }

    /// Tells how much worse it is than `old`, gravest figure first. All are zero if it is not worse.
    fn rise_from(self, old: Self) -> [u32; 5] {
        [
            (self.hostcall && !old.hostcall).into(),
            self.scratch.saturating_sub(old.scratch),
            (self.dynamic_stack && !old.dynamic_stack).into(),
            self.vgpr_spills.saturating_sub(old.vgpr_spills),
            self.sgpr_spills.saturating_sub(old.sgpr_spills),
        ]
    }
}

/// The kernels' usage, by target id and then by symbol.
struct Kernels<'a>(BTreeMap<&'a str, HashMap<&'a str, Usage>>);

impl<'a> Kernels<'a> {
    fn new(objects: &[&'a CodeObject]) -> Self {
        let mut all: BTreeMap<&str, HashMap<&str, Usage>> = BTreeMap::new();
        // SPIR-V and bitcode have no version, and their kernels are not known.
        for object in objects.iter().filter(|object| object.version.is_some()) {
            let kernels = all.entry(&object.architecture).or_default();
            for kernel in &object.kernels {
                kernels.entry(without_unit_id(&kernel.symbol)).or_default().add(kernel);
            }
        }
        Self(all)
    }

    /// Gives its code for the GPUs that `id` serves: under the same id, or else under a generic or a narrower one.
    fn serving(&self, id: &str) -> Vec<&HashMap<&'a str, Usage>> {
        if let Some(same) = self.0.get(id) {
            return vec![same];
        }
        let Ok(gpu) = id.parse::<GpuTarget>() else { return Vec::new() };
        let overlaps = |other: GpuTarget| other.may_run_on(&gpu) || gpu.may_run_on(&other);
        self.0
            .iter()
            .filter(|(other, _)| other.parse().is_ok_and(overlaps))
            .map(|(_, kernels)| kernels)
            .collect()
    }
}

/// Under `-fgpu-rdc` a static kernel's symbol ends in a hash of its source's path and flags.
fn without_unit_id(symbol: &str) -> &str {
    [".intern.", "__intern__", ".static."]
        .iter()
        .find_map(|mark| symbol.split_once(mark))
        .map_or(symbol, |it| it.0)
}

/// Gives the changes in one library. A GPU that it gained or lost as a whole is reported elsewhere.
pub fn between(library: &str, old: &[&CodeObject], new: &[&CodeObject]) -> Vec<KernelChange> {
    let (old, new) = (Kernels::new(old), Kernels::new(new));
    let mut changes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (id, kernels) in &old.0 {
        let now = new.serving(id);
        for (symbol, before) in kernels.iter().filter(|_| !now.is_empty()) {
            let after = now.iter().filter_map(|it| it.get(symbol)).max_by_key(|it| it.rise_from(*before));
            let status = match after {
                None => Status::Vanished,
                Some(after) if after.rise_from(*before) != [0; 5] => Status::Worse,
                Some(_) => continue,
            };
            let figures = after.map(|after| (*before, *after)).unzip();
            changes.entry((*symbol, status, figures)).or_default().push(id);
        }
    }
    for (id, kernels) in &new.0 {
        let before = old.serving(id);
        for symbol in
            kernels.keys().filter(|it| !before.is_empty() && !before.iter().any(|old| old.contains_key(*it)))
        {
            changes.entry((*symbol, Status::Appeared, (None, None))).or_default().push(id);
        }
    }
    let change = |((symbol, status, (old, new)), ids): ((&str, _, _), Vec<&str>)| KernelChange {
        library: library.to_owned(),
        name: String::new(),
        symbol: symbol.to_owned(),
        status,
        architectures: in_gpu_order(ids),
        old,
        new,
    };
    changes.into_iter().map(change).collect()
}

/// Sorts the changes, worst first, and gives them their names.
pub fn rank(changes: &mut [KernelChange]) {
    changes.sort_by_key(|it| (it.status, Reverse(it.new.zip(it.old).map(|(new, old)| new.rise_from(old)))));
    let mut spent = 0;
    for change in changes {
        change.name = if spent < MAX_NAME_BYTES { demangle(&change.symbol) } else { change.symbol.clone() };
        spent += change.name.len();
    }
}

pub fn write(changes: &[KernelChange], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for same in changes.chunk_by(|a, b| a.status == b.status) {
        same.iter().take(LISTED).try_for_each(|change| writeln!(f, "{change}"))?;
        if same.len() > LISTED {
            writeln!(
                f,
                "         and {} of this kind, which --json lists",
                counted(same.len() - LISTED, "more change")
            )?;
        }
    }
    Ok(())
}

impl fmt::Display for KernelChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Vanished => "vanished",
            Status::Worse => "worse",
            Status::Appeared => "appeared",
        };
        let cut = if self.name.chars().count() > 200 { "..." } else { "" };
        write!(
            f,
            "{status:9}{:.200}{cut}\n           in {}, on {}",
            self.name,
            self.library,
            self.architectures.join(" ")
        )?;
        let Some((old, new)) = self.old.zip(self.new) else { return Ok(()) };
        let figures = [
            "it now needs hostcall".to_owned(),
            format!("scratch {} -> {} bytes", old.scratch, new.scratch),
            "it now needs a dynamic stack".to_owned(),
            format!("VGPR spills {} -> {}", old.vgpr_spills, new.vgpr_spills),
            format!("SGPR spills {} -> {}", old.sgpr_spills, new.sgpr_spills),
        ];
        let risen = figures.into_iter().zip(new.rise_from(old)).filter(|(_, rise)| *rise > 0);
        write!(f, ": {}", risen.map(|(text, _)| text).collect::<Vec<_>>().join(", "))
    }
}
