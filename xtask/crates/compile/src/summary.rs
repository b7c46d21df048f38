//! What one build compiled and reused, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hipwheel_support::text::{counted, join};
use hipwheel_support::ui;
use serde::Serialize;

use super::cache::entry::Name;
use super::task::Stage;

const SLOWEST: usize = 3;
const FILES_NAMED: usize = 3;
const BYPASSED: &str =
    "no HIP file is split by GPU, cached or shared by shards: none went through hipwheel's launcher";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    /// This counts the units that ran a compiler, unsplit ones included.
    pub compiled: usize,
    /// This counts those of `compiled` that were one architecture of one file.
    pub device_compiled: usize,
    /// These units were made from another GPU's result.
    pub shared: usize,
    /// These count the halves of device compiles that really ran. A compile in one piece runs both.
    pub front_ends: usize,
    pub code_generations: usize,
    /// This counts the units that came from the cache.
    pub reused: usize,
    /// This counts those of `reused` that came from the remote cache.
    pub downloaded: usize,
    /// This is summed over all slots.
    pub seconds_compiling: f64,
    /// This is what the reused and shared units took when they were compiled.
    pub seconds_saved: f64,
    pub slowest: Vec<FileTime>,
    pub units: Vec<Unit>,
    /// This says what was not split, cached or shared, and why.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) entries: BTreeSet<Name>,
    #[serde(skip)]
    pub(crate) stubs: usize,
    #[serde(skip)]
    pub(crate) failures: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct FileTime {
    pub file: String,
    pub seconds: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unit {
    pub file: String,
    /// It is `None` for the host pass, and for a file that is compiled in one piece.
    pub architecture: Option<String>,
    pub outcome: Outcome,
    /// This is the time it took, or took when it was compiled.
    pub seconds: f64,
    /// This says why it missed, or was not split.
    pub reason: Option<String>,
    /// This says why a file with device code is one unit, unless `--plain` asked for that.
    pub not_split: Option<String>,
    /// This says why the result was not kept, with the same exception.
    pub not_cached: Option<String>,
    /// These name the other GPU whose front end or code it has used.
    pub front_end_of: Option<String>,
    pub code_of: Option<String>,
    #[serde(skip)]
    pub(crate) spans: Vec<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Compiled,
    /// Its code is a twin's, with a new label.
    Shared,
    Reused,
    Downloaded,
    /// It was compiled in one piece although it has device code, or handed to the compiler as it came.
    Unsplit,
}

/// The time for which a stage of a unit held a slot, counted from the start of Ninja.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub stage: Stage,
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
    pub(crate) fn from_units(mut units: Vec<Unit>, left: &[(String, String)]) -> Self {
        units.sort_by(|a, b| (&a.file, a.pass()).cmp(&(&b.file, b.pass())));
        let (ran, saved): (Vec<&Unit>, Vec<&Unit>) =
            units.iter().partition(|unit| matches!(unit.outcome, Outcome::Compiled | Outcome::Unsplit));
        let total = |units: &[&Unit]| {
            units.iter().fold(0.0, |sum, unit| sum + (unit.seconds * 1000.0).round()) / 1000.0
        };
        let mut slowest: Vec<FileTime> = (ran.chunk_by(|a, b| a.file == b.file))
            .map(|passes| FileTime { file: passes[0].file.clone(), seconds: total(passes) })
            .collect();
        slowest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        slowest.truncate(SLOWEST);
        let count = |outcome| saved.iter().filter(|unit| unit.outcome == outcome).count();
        let spent: Duration = units.iter().flat_map(|unit| &unit.spans).map(|span| span.length).sum();
        Self {
            compiled: ran.len(),
            device_compiled: ran.iter().filter(|unit| unit.architecture.is_some()).count(),
            shared: count(Outcome::Shared),
            reused: count(Outcome::Reused) + count(Outcome::Downloaded),
            downloaded: count(Outcome::Downloaded),
            seconds_compiling: spent.as_millis() as f64 / 1000.0,
            seconds_saved: total(&saved),
            slowest,
            warnings: warnings(&units, left),
            units,
            ..Self::default()
        }
    }

    /// Adds what an earlier step of the same build compiled.
    pub fn after(mut self, earlier: Self) -> Self {
        let ends = earlier.units.iter().flat_map(|unit| &unit.spans).map(|span| span.start + span.length);
        let end = ends.max().unwrap_or_default();
        self.units.iter_mut().flat_map(|unit| &mut unit.spans).for_each(|span| span.start += end);
        let mut warnings = [earlier.warnings, self.warnings].concat();
        warnings.dedup();
        Self {
            warnings,
            front_ends: earlier.front_ends + self.front_ends,
            code_generations: earlier.code_generations + self.code_generations,
            ..Self::from_units([earlier.units, self.units].concat(), &[])
        }
    }

    pub fn has_counts(&self) -> bool {
        !self.units.is_empty() || self.front_ends > 0
    }

    /// Tells whether a shard's build may have failed only for lack of the other shards' objects.
    pub fn lacks_only_stubs(&self) -> bool {
        self.stubs > 0 && self.failures == 0
    }

    /// Gives the summary for a build that never reached the launcher's server.
    pub(crate) fn bypassed(why: impl std::fmt::Display) -> Self {
        Self { warnings: vec![format!("no file was split by GPU or cached: {why}")], ..Self::default() }
    }

    /// Tells whether a HIP file came through the launcher, in a build that splits them.
    pub fn has_device_code(&self) -> bool {
        self.front_ends + self.stubs > 0
            || self.units.iter().any(|unit| unit.architecture.is_some() || unit.not_split.is_some())
    }

    /// Adds a warning if no device code came through the launcher, unless there is a warning already.
    pub fn expect_device_code(&mut self) {
        if self.warnings.is_empty() && !self.has_device_code() {
            self.warnings.push(BYPASSED.to_owned());
        }
    }

    pub fn print(&self, explain: bool) {
        if explain {
            self.print_alike("Missed", |it| it.reason.clone().filter(|_| it.outcome == Outcome::Compiled));
            self.print_alike("Shared", |it| match (&it.code_of, &it.front_end_of) {
                (Some(twin), _) => Some(format!("the code of {twin}")),
                (None, other) => other.as_ref().map(|gpu| format!("the front end of {gpu}")),
            });
        }
        self.warnings.iter().for_each(ui::warn);
        let shared = (self.shared > 0).then(|| format!(" {} shared,", self.shared));
        let remote = (self.downloaded > 0).then(|| format!(" ({} from the remote cache)", self.downloaded));
        let halves = [(self.front_ends, "front end"), (self.code_generations, "code generation")];
        let halves = (self.device_compiled + self.shared > 0)
            .then(|| format!("; {}", join(halves.map(|(count, name)| counted(count, name)), ", ")));
        ui::status(
            "Units",
            format_args!(
                "{} compiled,{} {} reused{}; {:.1} s of compiling, {:.1} s saved{}",
                self.compiled,
                shared.unwrap_or_default(),
                self.reused,
                remote.unwrap_or_default(),
                self.seconds_compiling,
                self.seconds_saved,
                halves.unwrap_or_default()
            ),
        );
        if !self.slowest.is_empty() {
            let times = self.slowest.iter().map(|it| format!("{} {:.1} s", it.file, it.seconds));
            ui::status("Slowest", join(times, ", "));
        }
    }

    /// Prints one line for the units of a file that have the same `remark`.
    fn print_alike(&self, verb: &str, remark: impl Fn(&Unit) -> Option<String>) {
        let mut passes = BTreeMap::<(&str, String), Vec<&str>>::new();
        for (unit, text) in self.units.iter().filter_map(|unit| Some((unit, remark(unit)?))) {
            passes.entry((&unit.file, text)).or_default().push(unit.pass());
        }
        for ((file, text), passes) in passes {
            ui::status(verb, format_args!("{file} ({}): {text}", passes.join(" ")));
        }
    }
}

/// Gives one warning for each cause, with the first few of its files.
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
