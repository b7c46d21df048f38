//! One part of a target's architectures.

use std::fmt;
use std::str::FromStr;

use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::plan::Target;
use hipwheel_support::usage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shard {
    /// From 1.
    number: usize,
    count: usize,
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

    /// This shard's architectures, and the others'. Dealing them out in sorted order makes the parts
    /// independent of the list's order, and spreads each family, whose members take about as long.
    pub fn divide<'a>(self, all: impl IntoIterator<Item = &'a GpuTarget>) -> (Vec<String>, Vec<String>) {
        let mut all: Vec<&GpuTarget> = all.into_iter().collect();
        all.sort();
        let (mut mine, mut others) = (Vec::new(), Vec::new());
        for (place, gpu) in all.into_iter().enumerate() {
            (if place % self.count + 1 == self.number { &mut mine } else { &mut others })
                .push(gpu.to_string());
        }
        (mine, others)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        (text.split_once('/').and_then(parse))
            .filter(|shard| (1..=shard.count).contains(&shard.number))
            .ok_or("expected K/N with K from 1 to N, such as 2/4")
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

    #[test]
    fn the_shards_cover_the_list_once_and_evenly_in_any_order() {
        let names = ["gfx1030", "gfx1100", "gfx1101", "gfx90a:xnack+", "gfx90a:xnack-", "gfx942", "gfx950"];
        let all = names.map(|name| name.parse::<GpuTarget>().unwrap());
        for count in 1..10 {
            let mut covered = Vec::new();
            for shard in (1..=count).map(|number| Shard { number, count }) {
                let (mine, others) = shard.divide(&all);
                assert_eq!(mine, shard.divide(all.iter().rev()).0);
                assert!(mine.len() <= all.len().div_ceil(count) && mine.len() + others.len() == all.len());
                covered.extend(mine);
            }
            covered.sort();
            assert_eq!(covered, names);
        }
    }

    #[test]
    fn only_a_part_of_a_whole_parses() {
        assert_eq!("2/4".parse(), Ok(Shard { number: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "1", "a/b", "-1/2", "1/2/3", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
