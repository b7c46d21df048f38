//! One wheel's audit as people read it: the verdict, a grid of files and GPUs, and the findings by cause.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use hipwheel_formats::binary::in_gpu_order;
use hipwheel_formats::rocm::{Coverage, GpuTarget, processor};
use hipwheel_support::text::counted;

use super::grid::Grid;
use super::subject::Subject;
use super::units::{Source, Unit};
use super::{Finding, Severity, passes, wanted};

/// The text shows this many messages for one cause. `--json` has them all.
const MAX_MESSAGES: usize = 8;
const MAX_FILES: usize = 4;

#[derive(Debug, Clone)]
pub struct Report {
    /// This is the wheel's file name.
    pub wheel: String,
    /// There is one for each file and fault. Errors come first, and waived ones last.
    pub findings: Vec<Finding>,
    pub grid: Grid,
}

impl Report {
    pub fn passes(&self) -> bool {
        passes(&self.findings)
    }

    /// Gives a text such as `failed: 40 errors, 2 warnings (3 causes)`.
    pub fn verdict(&self) -> String {
        let all = &self.findings;
        let open = |severity| all.iter().filter(|it| it.waived.is_none() && it.severity == severity).count();
        let waived = all.iter().filter(|finding| finding.waived.is_some()).count();
        let unwaived = causes(all).iter().filter(|cause| cause.first().waived.is_none()).count();
        format!(
            "{}: {}, {}{}{}",
            if self.passes() { "passed" } else { "failed" },
            counted(open(Severity::Error), "error"),
            counted(open(Severity::Warning), "warning"),
            if unwaived < all.len() - waived {
                format!(" ({})", counted(unwaived, "cause"))
            } else {
                String::new()
            },
            if waived > 0 { format!(", {waived} waived") } else { String::new() }
        )
    }

    /// Gives the grid, and then the findings by cause.
    pub fn details(&self) -> String {
        let grid = self.grid.to_string();
        let mut parts = Vec::from_iter((!grid.is_empty()).then(|| grid.trim_end().to_owned()));
        parts.extend(causes(&self.findings).iter().map(ToString::to_string));
        parts.join("\n\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = format!("{} {}", self.wheel, self.verdict());
        let mut parts = vec![verdict.clone()];
        parts.extend(Some(self.details()).filter(|details| !details.is_empty()));
        // A long log is read from its end.
        parts.extend((!self.findings.is_empty()).then_some(verdict));
        f.write_str(&parts.join("\n\n"))
    }
}

/// The findings of one rule that one fix cures.
#[derive(Debug)]
pub struct Cause<'a>(Vec<&'a Finding>);

pub fn causes(findings: &[Finding]) -> Vec<Cause<'_>> {
    let key = |it: &&Finding| (it.rule.to_string(), it.level(), it.waived.clone(), it.fix.clone());
    grouped(findings, key).into_iter().map(Cause).collect()
}

/// Gives the groups in the order of their first items.
fn grouped<T, Key: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Key,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

impl<'a> Cause<'a> {
    /// It has the rule, the severity, the fix and the waiver of them all.
    pub fn first(&self) -> &'a Finding {
        self.0[0]
    }

    /// Gives the one file's path, or the number of files.
    pub fn subject(&self) -> String {
        match self.0.iter().map(|finding| &finding.library).collect::<BTreeSet<_>>().len() {
            1 => self.first().library.clone(),
            files => counted(files, "file"),
        }
    }

    /// Gives each message with the files that it is about, both cut short where there are many.
    pub fn evidence(&self) -> Vec<(String, Vec<String>)> {
        let groups = grouped(self.0.iter().copied(), |finding| finding.message.clone());
        let (shown, rest) = groups.split_at(groups.len().min(MAX_MESSAGES));
        let files = |findings: &[&Finding]| {
            let shown = if findings.len() > MAX_FILES + 1 { MAX_FILES } else { findings.len() };
            let more = (shown < findings.len()).then(|| format!("and {} more", findings.len() - shown));
            findings[..shown].iter().map(|finding| finding.library.clone()).chain(more).collect()
        };
        let more = (!rest.is_empty())
            .then(|| ("more of this kind, which --json lists".into(), files(&rest.concat())));
        shown.iter().map(|findings| (findings[0].message.clone(), files(findings))).chain(more).collect()
    }
}

impl fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, subject) = (self.first(), self.subject());
        write!(f, "{}[{}] {subject}", first.level(), first.rule)?;
        for (message, files) in self.evidence() {
            write!(f, "\n  {message}")?;
            if subject != first.library {
                files.iter().try_for_each(|file| write!(f, "\n    {file}"))?;
            }
        }
        match &first.waived {
            Some(reason) => write!(f, "\n  reason: {reason}"),
            None => write!(f, "\n  fix: {}", first.fix),
        }
    }
}

/// Gives a row for each unit of device code, and a column for each GPU that one of them holds or should.
pub(super) fn grid(subject: &Subject<'_>) -> Grid {
    let units: Vec<_> = subject.units.iter().map(|unit| (unit, wanted::by_unit(subject, unit))).collect();
    let asked: BTreeSet<String> = units.iter().flat_map(|(_, gpus)| gpus).map(ToString::to_string).collect();
    let held: BTreeSet<String> =
        subject.units.iter().flat_map(Unit::held).map(|id| processor(&id).to_owned()).collect();
    let unasked = held.iter().filter(|id| !asked.iter().any(|asked| processor(asked) == id.as_str()));
    let columns = in_gpu_order(unasked.chain(&asked).map(String::as_str));
    let mut names: HashMap<String, usize> = HashMap::new();
    subject.units.iter().for_each(|unit| *names.entry(unit.label()).or_default() += 1);
    let row = |(unit, wanted): &(&Unit<'_>, wanted::GpuSet)| {
        let label = if names[&unit.label()] > 1 { unit.path.to_owned() } else { unit.label() };
        (label, columns.iter().map(|id| cell(unit, wanted, id).to_owned()).collect())
    };
    Grid { rows: units.iter().map(row).collect(), columns }.condensed()
}

fn cell(unit: &Unit<'_>, wanted: &wanted::GpuSet, id: &str) -> &'static str {
    let Ok(gpu) = id.parse::<GpuTarget>() else {
        return if unit.lists.keys().any(|ids| ids.contains(id)) { "yes" } else { "-" };
    };
    let is_blas = matches!(unit.source, Source::KernelFiles(_));
    match unit.count() {
        all if all == unit.count_with(&gpu, Coverage::None) && wanted.contains(&gpu) => "MISSING",
        all if all == unit.count_with(&gpu, Coverage::None) => "-",
        all if all == unit.count_with(&gpu, Coverage::Full) || (is_blas && unit.serves(&gpu)) => "yes",
        _ => "partly",
    }
}
