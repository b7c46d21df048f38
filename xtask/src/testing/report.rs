//! What each wheel's tests have shown for each GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::text::{counted, join};
use serde::{Serialize, Serializer};

/// The terminal shows this many kernels of a list, and this much of each name. The JSON has them whole.
const MAX_LISTED: usize = 20;
const MAX_NAME: usize = 200;

/// What a test has shown, in order from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Failed,
    /// The machine lacks the GPU, and no emulator has it.
    NoEmulator,
    NotTested,
    OnlyLoaded,
    /// It ran emulated, with the configuration of a GPU that has the same instruction set.
    Derived,
    Emulated,
    Hardware,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::NoEmulator => "no emulator",
            Self::NotTested => "not tested",
            Self::OnlyLoaded => "only loaded",
            Self::Derived => "ran emulated (derived)",
            Self::Emulated => "ran emulated",
            Self::Hardware => "ran on hardware",
        })
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A wheel's own kernels for one GPU, under the names that `inspect --kernels` gives them.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Kernels {
    pub launched: BTreeSet<String>,
    pub never_launched: BTreeSet<String>,
    /// The log cannot tell whether these were launched, or only captured in a graph.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unconfirmed: BTreeSet<String>,
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.launched.len() + self.never_launched.len() + self.unconfirmed.len();
        write!(f, "{} of {} launched", self.launched.len(), counted(all, "kernel"))
    }
}

/// What the tests have shown for one wheel and GPU.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    #[serde(rename = "result")]
    pub verdict: Verdict,
    /// This is `None` where no log of launches could be held against the wheel's kernels.
    pub kernels: Option<Kernels>,
    /// This is the GPU whose configuration the emulator was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub derived_from: Option<String>,
    /// These two are set after a failure. The kernel need not be the wheel's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_launch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_log: Option<String>,
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, kernels: None, derived_from: None, last_launch: None, launch_log: None }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verdict.fmt(f)
    }
}

impl Outcome {
    /// A GPU that was tested several times gets the least of the verdicts, and every kernel that any run launched.
    pub(super) fn merge(self, other: Self) -> Self {
        let (mut least, other) = if other.verdict < self.verdict { (other, self) } else { (self, other) };
        if let Some((own, other)) = least.kernels.as_mut().zip(other.kernels) {
            own.launched.extend(other.launched);
            own.unconfirmed = &(&own.unconfirmed | &other.unconfirmed) - &own.launched;
            own.never_launched = &(&own.never_launched - &own.launched) - &own.unconfirmed;
        }
        least
    }

    /// Gives what there is to say beyond the verdict, as labels with their texts. A list is cut after `limit` names.
    pub fn details(&self, limit: usize) -> Vec<(&'static str, String)> {
        let short = |name: &String| match name.char_indices().nth(MAX_NAME) {
            Some((end, _)) => format!("{}...", &name[..end]),
            None => name.clone(),
        };
        let mut details =
            Vec::from_iter(self.kernels.iter().map(|kernels| ("own kernels", kernels.to_string())));
        details.extend(self.derived_from.iter().map(|gpu| ("derived from", gpu.clone())));
        details.extend(self.last_launch.iter().map(|name| ("last launch", short(name))));
        details.extend(self.launch_log.iter().map(|path| ("launch log", path.clone())));
        let lists = self
            .kernels
            .iter()
            .flat_map(|it| [("never launched", &it.never_launched), ("unconfirmed", &it.unconfirmed)]);
        for (label, names) in lists {
            details.extend(names.iter().take(limit).map(|name| (label, short(name))));
            if names.len() > limit {
                details.push((label, format!("and {} more, which --json lists", names.len() - limit)));
            }
        }
        details
    }
}

/// A row for each wheel, by its file name.
#[derive(Debug, Default)]
pub struct Report {
    pub wheels: Vec<(String, BTreeMap<GpuTarget, Outcome>)>,
}

#[derive(Serialize)]
pub struct Cell<'a> {
    pub wheel: &'a str,
    pub gpu: &'a GpuTarget,
    #[serde(flatten)]
    pub outcome: &'a Outcome,
}

/// For each wheel, the details of each GPU come first. Its GPUs follow, grouped by verdict.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (wheel, row) in self.wheels.iter().filter(|(_, row)| !row.is_empty()) {
            writeln!(f, "{wheel}")?;
            let outcomes =
                Vec::from_iter(self.gpus().into_iter().filter_map(|gpu| Some((gpu, row.get(gpu)?))));
            for (gpu, outcome) in &outcomes {
                let details = outcome.details(MAX_LISTED);
                if !details.is_empty() {
                    writeln!(f, "  on {gpu}")?;
                }
                let mut before = "";
                for (label, text) in details {
                    writeln!(f, "    {:<15} {text}", if label == before { "" } else { label })?;
                    before = label;
                }
            }
            for verdict in BTreeSet::from_iter(row.values().map(|it| it.verdict)).into_iter().rev() {
                let gpus = outcomes.iter().filter(|(_, it)| it.verdict == verdict).map(|(gpu, _)| gpu);
                writeln!(f, "  {verdict:<23} {}", join(gpus, " "))?;
            }
        }
        Ok(())
    }
}

impl Report {
    /// Gives every GPU of any wheel, oldest first.
    pub fn gpus(&self) -> Vec<&GpuTarget> {
        let mut gpus: Vec<&GpuTarget> = self.wheels.iter().flat_map(|(_, row)| row.keys()).collect();
        gpus.sort_by_key(|gpu| (gpu.processor().len(), *gpu));
        gpus.dedup();
        gpus
    }

    pub fn cells(&self) -> Vec<Cell<'_>> {
        let rows = self.wheels.iter();
        rows.flat_map(|(wheel, row)| row.iter().map(move |(gpu, outcome)| Cell { wheel, gpu, outcome }))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(verdict: Verdict, launched: &str, never: &str) -> Outcome {
        let names = |text: &str| text.split_whitespace().map(str::to_owned).collect();
        let kernels =
            Kernels { launched: names(launched), never_launched: names(never), ..Kernels::default() };
        Outcome { kernels: Some(kernels), ..verdict.into() }
    }

    #[test]
    fn several_runs_give_the_least_verdict_and_every_launch() {
        let all = outcome(Verdict::Hardware, "a", "b c d").merge(outcome(Verdict::Failed, "b", "a c d"));
        assert_eq!(all.verdict, Verdict::Failed);
        let texts = Vec::from_iter(all.details(1).into_iter().map(|(_, text)| text));
        assert_eq!(texts, ["2 of 4 kernels launched", "c", "and 1 more, which --json lists"]);
    }
}
