//! The time and the memory that each stage of each unit took when it last ran. They order and fill the pool.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::machine::BYTES_PER_JOB;
use crate::pool::{Demand, Turn};
use crate::task::{Cost, Stage, UnitId};

/// A file that has never been compiled is expected to need as much as the largest of this many before it.
const RECENT: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Costs {
    /// The key is the object, and each record starts with its architecture.
    objects: HashMap<String, Vec<(Option<String>, Stage, Cost)>>,
    recent_peaks: VecDeque<u64>,
    /// A file keeps the turn that it got when this build first met it.
    #[serde(skip)]
    turns: HashMap<String, Turn>,
}

impl Costs {
    pub fn learn(&mut self, unit: &UnitId, stage: Stage, cost: Cost) {
        if stage == Stage::Preprocess {
            return;
        }
        let records = self.objects.entry(unit.object.clone()).or_default();
        records.retain(|(architecture, its, _)| (architecture, *its) != (&unit.architecture, stage));
        records.push((unit.architecture.clone(), stage, cost));
        self.recent_peaks.push_front(cost.memory);
        self.recent_peaks.truncate(RECENT);
    }

    /// The file's other GPUs stand in for one that has never run. Planning is short, and preprocessing is small.
    pub fn demand(&mut self, task: Option<&(UnitId, Stage)>) -> Demand {
        let Some((unit, stage)) = task else { return Demand::default() };
        let (records, number) = (self.objects.get(&unit.object).into_iter().flatten(), self.turns.len() + 1);
        let time = records.clone().map(|it| Duration::from_millis(it.2.milliseconds)).max();
        let turn = *self.turns.entry(unit.object.clone()).or_insert(Turn { time, number });
        if *stage == Stage::Preprocess {
            return Demand { turn, ..Demand::default() };
        }
        let alike = records.filter(|it| it.1 == *stage);
        let own = alike.clone().filter(|it| it.0 == unit.architecture);
        let memory = own.map(|it| it.2.memory).max().or(alike.map(|it| it.2.memory).max());
        let memory = memory.or(self.recent_peaks.iter().copied().max()).unwrap_or(BYTES_PER_JOB);
        Demand { turn, memory, is_alone: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(object: &str, gpu: &str) -> UnitId {
        UnitId { object: object.into(), file: object.into(), architecture: Some(gpu.into()) }
    }

    #[test]
    fn a_units_own_peak_counts_then_its_files_then_any() {
        let mut costs = Costs::default();
        let memory =
            |costs: &mut Costs, object, gpu| costs.demand(Some(&(unit(object, gpu), Stage::Whole))).memory;
        assert_eq!(memory(&mut costs, "a", "gfx90a"), BYTES_PER_JOB);
        for (object, gpu, memory) in [("a", "gfx90a", 2), ("a", "gfx942", 5), ("b", "gfx90a", 9)] {
            costs.learn(&unit(object, gpu), Stage::Whole, Cost { milliseconds: 1, memory });
        }
        assert_eq!(memory(&mut costs, "a", "gfx90a"), 2);
        assert_eq!(memory(&mut costs, "a", "gfx1100"), 5);
        assert_eq!(memory(&mut costs, "c", "gfx90a"), 9);
    }

    #[test]
    fn all_of_a_files_work_has_the_turn_that_it_began_with() {
        let (mut costs, cost) = (Costs::default(), Cost { milliseconds: 7, memory: 1 });
        let turn =
            |costs: &mut Costs, object, stage| costs.demand(Some(&(unit(object, "gfx90a"), stage))).turn;
        costs.learn(&unit("old", "gfx942"), Stage::Whole, cost);
        let first = turn(&mut costs, "new", Stage::Preprocess);
        costs.learn(&unit("new", "gfx90a"), Stage::FrontEnd, cost);
        assert_eq!(
            turn(&mut costs, "old", Stage::FrontEnd),
            Turn { time: Some(Duration::from_millis(7)), number: 2 }
        );
        assert_eq!(
            [first, turn(&mut costs, "new", Stage::CodeGeneration)],
            [Turn { time: None, number: 1 }; 2]
        );
    }
}
