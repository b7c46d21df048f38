//! One machine's part of a build. Every shard works the division out alone, from the names and sizes of the files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use hipwheel_plan::plan::Target;
use hipwheel_support::usage;
use serde::{Deserialize, Serialize};

use crate::relatives;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// It counts from 1.
    number: usize,
    count: usize,
}

/// A file that the build compiles.
pub struct Compile {
    /// This is the value of its `-o`.
    pub object: String,
    pub source_bytes: u64,
    pub is_hip: bool,
}

/// Where a HIP file stands among the others.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub rank: usize,
    /// Its GPUs go to several shards. Its host code embeds them all, so that is left to the last job.
    pub is_divided: bool,
}

/// What one shard compiles of a HIP file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Part {
    All,
    /// The list may be empty.
    Devices(Vec<String>),
}

/// What the launchers of a shard are told.
#[derive(Debug, Clone)]
pub struct Division {
    pub(crate) shard: Shard,
    /// The key is the object. Without a list, each file finds its place among those of its folder.
    pub(crate) places: Option<BTreeMap<String, Place>>,
}

impl Shard {
    /// Refuses a selection in which no target can be sharded.
    pub fn check(self, targets: &[Target]) -> anyhow::Result<()> {
        if !cfg!(target_os = "linux") {
            return Err(usage!("--shard {self} needs the compile cache, which only builds on Linux have"));
        }
        if targets.iter().all(|target| target.gpus().next().is_none()) {
            return Err(usage!("--shard {self}: the selected targets have no device code for AMD GPUs"));
        }
        Ok(())
    }

    /// Divides a build whose compiles are known. Gives the objects that this shard has to ask for.
    pub fn divide(self, mut compiles: Vec<Compile>) -> (Vec<String>, Division) {
        compiles.sort_by(|a, b| {
            (b.is_hip, b.source_bytes).cmp(&(a.is_hip, a.source_bytes)).then(a.object.cmp(&b.object))
        });
        let sizes = Vec::from_iter(compiles.iter().filter(|it| it.is_hip).map(|it| it.source_bytes));
        let total = sizes.iter().sum();
        let (mut goals, mut places) = (Vec::new(), BTreeMap::new());
        for (rank, Compile { object, source_bytes, is_hip }) in compiles.into_iter().enumerate() {
            if is_hip && self.divides(source_bytes, total, sizes.len()) {
                places.insert(object.clone(), Place { rank, is_divided: true });
                goals.push(object);
            } else if self.has_turn(rank) {
                goals.push(object);
            }
        }
        (goals, Division { shard: self, places: Some(places) })
    }

    /// Divides a build whose compiles only show as it runs.
    pub fn divide_by_folder(self) -> Division {
        Division { shard: self, places: None }
    }

    /// Tells whether a file is too much for one shard. Its size is all that every shard knows of its cost.
    pub(crate) fn divides(self, bytes: u64, bytes_of_all: u64, files: usize) -> bool {
        files < self.count || bytes.saturating_mul(self.count as u64) > bytes_of_all + bytes_of_all / 2
    }

    fn has_turn(self, turn: usize) -> bool {
        turn % self.count + 1 == self.number
    }

    /// Twins stay together, and so do neighbours in the sorted list, which often share a front end.
    pub(crate) fn part(self, Place { rank, is_divided }: Place, gpus: &[String]) -> Part {
        let groups = BTreeSet::from_iter(gpus.iter().map(|gpu| relatives::first_twin(gpu)));
        if !is_divided || groups.len() < 2 {
            return if self.has_turn(rank) { Part::All } else { Part::Devices(Vec::new()) };
        }
        let is_mine = |gpu: &&String| {
            let group = groups.range(..relatives::first_twin(gpu)).count();
            self.has_turn(rank + group * self.count / groups.len())
        };
        Part::Devices(gpus.iter().filter(is_mine).cloned().collect())
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Some(Self {
                number: number.trim().parse().ok()?,
                count: count.trim().parse::<u16>().ok()?.into(),
            })
        };
        (text.split_once('/').and_then(parse))
            .filter(|shard| (1..=shard.count).contains(&shard.number))
            .ok_or("expected K/N with K from 1 to N and N up to 65535, such as 2/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives each shard's units, as `FILE GPU`, for HIP files of these sizes.
    fn units(sizes: &[u64], gpus: &str, count: usize) -> Vec<Vec<String>> {
        let gpus = Vec::from_iter(gpus.split(' ').map(String::from));
        let of_shard = |number| {
            let compile = |(at, size): (usize, &u64)| Compile {
                object: at.to_string(),
                source_bytes: *size,
                is_hip: true,
            };
            let mut compiles = Vec::from_iter(sizes.iter().enumerate().map(compile));
            compiles.rotate_left(number % sizes.len());
            let (goals, Division { shard, places }) = Shard { number, count }.divide(compiles);
            let mut units = Vec::new();
            for object in goals {
                let passes = match places.as_ref().unwrap().get(&object).map(|it| shard.part(*it, &gpus)) {
                    Some(Part::Devices(own)) => own,
                    _ => [&gpus[..], &["host".to_owned()]].concat(),
                };
                units.extend(passes.iter().map(|pass| format!("{object} {pass}")));
            }
            units
        };
        (1..=count).map(of_shard).collect()
    }

    #[test]
    fn each_device_unit_is_in_one_shard_for_any_count() {
        for sizes in [&[5][..], &[1, 900, 1], &[7; 11]] {
            for count in 1..14 {
                let mut all =
                    units(sizes, "gfx90a:xnack+ gfx90a:xnack- gfx1030 gfx1036 gfx1100", count).concat();
                all.retain(|it| !it.ends_with("host"));
                assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (sizes.len() * 5, sizes.len() * 5));
            }
        }
    }

    #[test]
    fn many_files_are_dealt_out_whole_and_evenly() {
        let lengths = units(&Vec::from_iter(200..600), "gfx90a gfx1100", 8).into_iter().map(|it| it.len());
        assert_eq!(Vec::from_iter(lengths), [150; 8]);
    }

    #[test]
    fn a_dominant_file_is_divided_and_twins_stay_together() {
        let mut shards = units(&[1, 900, 1], "gfx1030 gfx1100 gfx1036 gfx942", 3);
        shards.iter_mut().for_each(|units| units.retain(|it| it.starts_with('1')));
        assert_eq!(shards, [&["1 gfx1030", "1 gfx1036"][..], &["1 gfx1100"], &["1 gfx942"]]);
    }

    #[test]
    fn only_a_part_of_a_whole_parses() {
        assert_eq!("2/4".parse(), Ok(Shard { number: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "1", "a/b", "-1/2", "1/2/3", "", "1/99999999999999999"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
