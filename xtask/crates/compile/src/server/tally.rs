//! What the launchers of one build have reported.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::history::History;
use super::secrets::Secrets;
use crate::cache::Origin;
use crate::cache::entry::Name;
use crate::protocol::{Outcome, Report};
use crate::summary::{self, Span, Summary, Unit};
use crate::task::{Stage, UnitId};

#[derive(Default)]
pub struct Tally {
    pub reports: Vec<Report>,
    pub spans: HashMap<UnitId, Vec<Span>>,
    /// This has what each slot is doing, and since when.
    pub running: HashMap<usize, (UnitId, Instant)>,
    /// These files of the cache were written or read.
    pub entries: BTreeSet<Name>,
    pub warnings: BTreeSet<String>,
    pub stubs: usize,
    pub failures: usize,
}

impl Tally {
    pub fn progress(&self) -> String {
        let done = format!("{} units done", self.reports.len());
        let Some((unit, since)) = self.running.values().min_by_key(|(_, since)| since) else { return done };
        let gpu = unit.architecture.as_ref().map(|gpu| format!(" ({gpu})")).unwrap_or_default();
        format!("{done}; the slowest one running is {}{gpu}, for {} s", unit.file, since.elapsed().as_secs())
    }

    /// `history` explains the misses, and then takes this build in.
    pub fn summary(mut self, history: &mut History, secrets: &Secrets) -> Summary {
        let device_spans =
            self.spans.iter().filter(|(unit, _)| unit.architecture.is_some()).flat_map(|it| it.1);
        let unsplit: usize = self.reports.iter().map(|it| it.gpus_at_once).sum();
        let [front_ends, code_generations] = [Stage::FrontEnd, Stage::CodeGeneration].map(|half| {
            unsplit + device_spans.clone().filter(|it| [half, Stage::Whole].contains(&it.stage)).count()
        });

        let (mut units, mut left) = (Vec::new(), Vec::new());
        let clean = |text: Option<String>| text.map(|text| secrets.redact(&text));
        for report in &mut self.reports {
            report.flags.iter_mut().for_each(|flag| *flag = secrets.redact(flag));
            let spans = self.spans.remove(&report.unit).unwrap_or_default();
            let spent = spans.iter().map(|span| span.length).sum::<Duration>().as_millis() as u64;
            let explained =
                |reason: &Option<String>| reason.clone().or_else(|| Some(history.explain(report)));
            let (outcome, reason, milliseconds) = match &report.outcome {
                Outcome::Reused { origin: Origin::Local, milliseconds } => {
                    (summary::Outcome::Reused, None, *milliseconds)
                }
                Outcome::Reused { origin: Origin::Remote, milliseconds } => {
                    (summary::Outcome::Downloaded, None, *milliseconds)
                }
                Outcome::Shared { reason, milliseconds } => {
                    (summary::Outcome::Shared, explained(reason), *milliseconds)
                }
                Outcome::Compiled { .. } if report.not_split.is_some() => {
                    (summary::Outcome::Unsplit, report.not_split.clone(), spent)
                }
                Outcome::Compiled { reason } => (summary::Outcome::Compiled, explained(reason), spent),
                Outcome::Unsplit { reason } => (summary::Outcome::Unsplit, Some(reason.clone()), spent),
                Outcome::Left { reason } => {
                    left.push((report.unit.file.clone(), secrets.redact(reason)));
                    continue;
                }
            };
            units.push(Unit {
                file: report.unit.file.clone(),
                architecture: report.unit.architecture.clone(),
                outcome,
                seconds: milliseconds as f64 / 1000.0,
                reason: clean(reason),
                not_split: clean(report.not_split.take()),
                not_cached: clean(report.not_cached.take()),
                front_end_of: report.front_end_of.take(),
                code_of: report.code_of.take(),
                spans,
            });
        }
        self.reports.into_iter().for_each(|report| history.record(report));
        let summary = Summary::from_units(units, &left);
        Summary {
            front_ends,
            code_generations,
            warnings: self.warnings.into_iter().chain(summary.warnings).collect(),
            entries: self.entries,
            stubs: self.stubs,
            failures: self.failures,
            ..summary
        }
    }
}
