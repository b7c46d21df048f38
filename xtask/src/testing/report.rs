//! What each wheel's tests have shown for each GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::text::join;
use serde::Serialize;

/// From the least that a test can show to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Failed,
    NotTested,
    OnlyLoaded,
    Emulated,
    Hardware,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::NotTested => "not tested",
            Self::OnlyLoaded => "only loaded",
            Self::Emulated => "ran emulated",
            Self::Hardware => "ran on hardware",
        })
    }
}

/// A row for each wheel, by its file name.
#[derive(Debug, Default)]
pub struct Report {
    pub wheels: Vec<(String, BTreeMap<GpuTarget, Verdict>)>,
}

#[derive(Serialize)]
pub struct Cell<'a> {
    wheel: &'a str,
    gpu: &'a GpuTarget,
    result: String,
}

/// For each wheel, its GPUs grouped by verdict.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (wheel, row) in self.wheels.iter().filter(|(_, row)| !row.is_empty()) {
            writeln!(f, "{wheel}")?;
            for verdict in BTreeSet::from_iter(row.values()).into_iter().rev() {
                let gpus = self.gpus().into_iter().filter(|gpu| row.get(gpu) == Some(verdict));
                writeln!(f, "  {verdict:<16} {}", join(gpus, " "))?;
            }
        }
        Ok(())
    }
}

impl Report {
    /// Every GPU of any wheel, oldest first.
    pub fn gpus(&self) -> Vec<&GpuTarget> {
        let mut gpus: Vec<&GpuTarget> = self.wheels.iter().flat_map(|(_, row)| row.keys()).collect();
        gpus.sort_by_key(|gpu| (gpu.processor().len(), *gpu));
        gpus.dedup();
        gpus
    }

    pub fn cells(&self) -> Vec<Cell<'_>> {
        let rows = self.wheels.iter();
        rows.flat_map(|(wheel, row)| {
            row.iter().map(move |(gpu, it)| Cell { wheel, gpu, result: it.to_string() })
        })
        .collect()
    }
}
