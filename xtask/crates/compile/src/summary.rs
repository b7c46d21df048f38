//! What one build compiled and reused, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hipwheel_support::text::join;
use hipwheel_support::ui;
use serde::Serialize;

use super::cache::entry::Name;

const SLOWEST: usize = 3;
const FILES_NAMED: usize = 3;
const BYPASSED: &str =
    "no HIP file is split by GPU, cached or shared by shards: none went through hipwheel's launcher";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    /// Units that ran a compiler, unsplit ones included.
    pub compiled: usize,
    /// Those of `compiled` that were one architecture of one file.
    pub device_compiled: usize,
    /// Units that came from the cache.
    pub reused: usize,
    /// Those of `reused` that came from the remote cache.
    pub downloaded: usize,
    /// Summed over all slots.
    pub seconds_compiling: f64,
    /// What the reused units took when they were compiled.
    pub seconds_saved: f64,
    pub slowest: Vec<FileTime>,
    pub units: Vec<Unit>,
    /// What was not split, cached or shared, and why.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct FileTime {
    pub file: String,
    pub seconds: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unit {
    pub file: String,
    /// `None` for the host pass, and for a file that is compiled in one piece.
    pub architecture: Option<String>,
    pub outcome: Outcome,
    /// The time it took, or took when it was compiled.
    pub seconds: f64,
    /// Why it missed, or was not split.
    pub reason: Option<String>,
    /// Why a file with device code is one unit, unless `--plain` asked for that.
    pub not_split: Option<String>,
    /// Likewise, why the result was not kept.
    pub not_cached: Option<String>,
    #[serde(skip)]
    pub(crate) span: Option<Span>,
    #[serde(skip)]
    pub(crate) entries: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Compiled,
    Reused,
    Downloaded,
    /// Compiled in one piece although it has device code, or handed to the compiler as it came.
    Unsplit,
}

/// When a unit held which slot, counted from the start of Ninja.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub slot: usize,
    pub start: Duration,
    pub length: Duration,
}

impl Unit {
    pub(crate) fn pass(&self) -> &str {
        let whole = if self.outcome == Outcome::Unsplit { "unsplit" } else { "host" };
        self.architecture.as_deref().unwrap_or(whole)
    }
}

impl Summary {
    /// `left` are the files that a shard left to the last job, each with the reason.
    pub(crate) fn of(mut units: Vec<Unit>, left: &[(String, String)]) -> Self {
        units.sort_by(|a, b| (&a.file, a.pass()).cmp(&(&b.file, b.pass())));
        let (ran, reused): (Vec<&Unit>, Vec<&Unit>) =
            units.iter().partition(|unit| matches!(unit.outcome, Outcome::Compiled | Outcome::Unsplit));
        let total = |units: &[&Unit]| {
            units.iter().fold(0.0, |sum, unit| sum + (unit.seconds * 1000.0).round()) / 1000.0
        };
        let mut slowest: Vec<FileTime> = (ran.chunk_by(|a, b| a.file == b.file))
            .map(|passes| FileTime { file: passes[0].file.clone(), seconds: total(passes) })
            .collect();
        slowest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        slowest.truncate(SLOWEST);
        Self {
            compiled: ran.len(),
            device_compiled: ran.iter().filter(|unit| unit.architecture.is_some()).count(),
            reused: reused.len(),
            downloaded: reused.iter().filter(|unit| unit.outcome == Outcome::Downloaded).count(),
            seconds_compiling: total(&ran),
            seconds_saved: total(&reused),
            slowest,
            warnings: warnings(&units, left),
            units,
        }
    }

    /// Adds what an earlier step of the same build compiled.
    pub fn after(mut self, earlier: Self) -> Self {
        let ends = earlier.units.iter().filter_map(|unit| unit.span).map(|span| span.start + span.length);
        let end = ends.max().unwrap_or_default();
        self.units.iter_mut().filter_map(|unit| unit.span.as_mut()).for_each(|span| span.start += end);
        let mut warnings = [earlier.warnings, self.warnings].concat();
        warnings.dedup();
        Self { warnings, ..Self::of([earlier.units, self.units].concat(), &[]) }
    }

    /// For a build that never reached the launcher's server.
    pub(crate) fn bypassed(why: impl std::fmt::Display) -> Self {
        Self { warnings: vec![format!("no file was split by GPU or cached: {why}")], ..Self::default() }
    }

    /// Tells whether a HIP file came through the launcher, in a build that splits them.
    pub fn has_device_code(&self) -> bool {
        self.units.iter().any(|unit| unit.architecture.is_some() || unit.not_split.is_some())
    }

    /// For a build that must have compiled device code.
    pub fn expect_device_code(&mut self) {
        if self.warnings.is_empty() && !self.has_device_code() {
            self.warnings.push(BYPASSED.to_owned());
        }
    }

    pub fn print(&self, explain: bool) {
        if explain {
            let missed: Vec<&Unit> = self.units.iter().filter(|it| it.outcome == Outcome::Compiled).collect();
            for alike in missed.chunk_by(|a, b| (&a.file, &a.reason) == (&b.file, &b.reason)) {
                let (file, reason) = (&alike[0].file, alike[0].reason.as_deref().unwrap_or_default());
                let passes = join(alike.iter().map(|unit| unit.pass()), " ");
                ui::status("Missed", format_args!("{file} ({passes}): {reason}"));
            }
        }
        self.warnings.iter().for_each(ui::warn);
        let remote = (self.downloaded > 0).then(|| format!(" ({} from the remote cache)", self.downloaded));
        ui::status(
            "Units",
            format_args!(
                "{} compiled, {} reused{}; {:.1} s of compiling, {:.1} s saved",
                self.compiled,
                self.reused,
                remote.unwrap_or_default(),
                self.seconds_compiling,
                self.seconds_saved
            ),
        );
        if !self.slowest.is_empty() {
            let times = self.slowest.iter().map(|it| format!("{} {:.1} s", it.file, it.seconds));
            ui::status("Slowest", join(times, ", "));
        }
    }
}

/// One for each cause, with the first few of its files.
fn warnings(units: &[Unit], left: &[(String, String)]) -> Vec<String> {
    let mut causes = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for Unit { file, not_split, not_cached, .. } in units {
        let found = match (not_split.as_deref(), not_cached.as_deref()) {
            (Some(first), Some(second)) if first == second => {
                [Some(("not split by GPU and not cached", first)), None]
            }
            (first, second) => {
                [first.map(|it| ("not split by GPU", it)), second.map(|it| ("not cached", it))]
            }
        };
        for cause in found.into_iter().flatten() {
            causes.entry(cause).or_default().insert(file);
        }
    }
    for (file, why) in left {
        causes.entry(("not shared by the shards, but left to the last job", why)).or_default().insert(file);
    }
    let warning = |((what, why), files): ((&str, &str), BTreeSet<&str>)| {
        let more = (files.len() > FILES_NAMED).then(|| format!(" and {} more", files.len() - FILES_NAMED));
        let verb = if files.len() == 1 { "is" } else { "are" };
        format!(
            "{}{} {verb} {what}: {why}",
            join(files.iter().take(FILES_NAMED), ", "),
            more.unwrap_or_default()
        )
    };
    causes.into_iter().map(warning).collect()
}
