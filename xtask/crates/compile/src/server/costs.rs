//! The time and the memory that each stage of each unit took when it last ran. They order and fill the pool.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::machine::BYTES_PER_JOB;
use crate::pool::Demand;
use crate::task::{Cost, Stage, UnitId};

/// A file that has never been compiled is expected to need as much as the largest of this many before it.
const RECENT: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Costs {
    /// The key is the object, and each record starts with its architecture.
    objects: HashMap<String, Vec<(Option<String>, Stage, Cost)>>,
    recent_peaks: VecDeque<u64>,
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

    /// The file's other GPUs stand in for one that has never run. Preprocessing and planning are short and small.
    pub fn demand(&self, task: Option<&(UnitId, Stage)>) -> Demand {
        let Some((unit, stage)) = task.filter(|(_, stage)| *stage != Stage::Preprocess) else {
            return Demand::default();
        };
        let alike = self.objects.get(&unit.object).into_iter().flatten().filter(|it| it.1 == *stage);
        let own = alike.clone().filter(|it| it.0 == unit.architecture);
        let costs: Vec<_> = if own.clone().next().is_some() { own.collect() } else { alike.collect() };
        let memory = costs.iter().map(|it| it.2.memory).max();
        Demand {
            time: costs.iter().map(|it| Duration::from_millis(it.2.milliseconds)).max(),
            memory: memory.or(self.recent_peaks.iter().copied().max()).unwrap_or(BYTES_PER_JOB),
            is_alone: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_units_own_record_counts_then_its_files_then_any() {
        let unit = |object: &str, gpu: &str| UnitId {
            object: object.into(),
            file: object.into(),
            architecture: Some(gpu.into()),
        };
        let expect = |costs: &Costs, object, gpu| {
            let Demand { time, memory, .. } = costs.demand(Some(&(unit(object, gpu), Stage::Whole)));
            (time.map(|it| it.as_millis()), memory)
        };
        let mut costs = Costs::default();
        assert_eq!(expect(&costs, "a", "gfx90a"), (None, BYTES_PER_JOB));
        for (object, gpu, size) in [("a", "gfx90a", 2), ("a", "gfx942", 5), ("b", "gfx90a", 9)] {
            costs.learn(&unit(object, gpu), Stage::Whole, Cost { milliseconds: size, memory: size });
        }
        assert_eq!(expect(&costs, "a", "gfx90a"), (Some(2), 2));
        assert_eq!(expect(&costs, "a", "gfx1100"), (Some(5), 5));
        assert_eq!(expect(&costs, "c", "gfx90a"), (None, 9));
    }
}
