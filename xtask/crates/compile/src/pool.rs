//! A fixed number of slots, given to the longest file first, as far as the memory goes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// Other programs may give memory back, so work that waits for it looks again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Where a file stands in the queue. All its work has one turn, so that it is finished before the next is begun, and a
/// build that is stopped loses little.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Turn {
    /// This is the time of its longest unit. A file of unknown length goes first, as it may be the longest.
    pub time: Option<Duration>,
    /// Of two files with the same time, the lower number goes first.
    pub number: usize,
}

/// What a piece of work is expected to need.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Demand {
    pub turn: Turn,
    pub memory: u64,
    /// Nothing else may run beside it.
    pub is_alone: bool,
}

pub struct Pool {
    state: Mutex<State>,
    changed: Condvar,
    free_memory: fn() -> u64,
}

#[derive(Default)]
struct State {
    free: Vec<usize>,
    /// The key is the order of arrival.
    waiting: BTreeMap<u64, Demand>,
    /// This has the slot of each who has stopped waiting.
    granted: HashMap<u64, usize>,
    running: HashMap<usize, Demand>,
    arrivals: u64,
    /// This is the most memory that was free since nothing ran.
    budget: u64,
    closed: bool,
}

pub struct Slot<'a> {
    pool: &'a Pool,
    pub number: usize,
}

impl State {
    /// Work that has just started has yet to take its memory, so both the budget and what is really free count.
    fn has_room(&mut self, demand: Demand, free_memory: fn() -> u64) -> bool {
        if self.running.values().any(|it| it.is_alone) || demand.is_alone {
            return self.running.is_empty();
        }
        if demand.memory == 0 {
            return true;
        }
        let (free, promised) = (free_memory(), self.running.values().map(|it| it.memory).sum::<u64>());
        self.budget = if promised == 0 { free } else { self.budget.max(free) };
        promised == 0 || demand.memory <= free.min(self.budget.saturating_sub(promised))
    }

    /// Tells whether anyone got a slot. Nothing overtakes work that waits for memory, or it might wait for ever.
    fn grant(&mut self, free_memory: fn() -> u64) -> bool {
        let before = self.granted.len();
        while let Some(&number) = self.free.last() {
            let rank = |(ticket, it): &(&u64, &Demand)| {
                (it.is_alone, it.turn.time.unwrap_or(Duration::MAX), Reverse((it.turn.number, **ticket)))
            };
            let Some((&ticket, &demand)) = self.waiting.iter().max_by_key(rank) else { break };
            if !self.has_room(demand, free_memory) {
                break;
            }
            self.free.pop();
            self.waiting.remove(&ticket);
            self.granted.insert(ticket, number);
            self.running.insert(number, demand);
        }
        self.granted.len() > before
    }
}

impl Pool {
    pub fn new(slots: usize) -> Self {
        let state = State { free: (0..slots).rev().collect(), ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new(), free_memory: crate::machine::free_memory }
    }

    /// Waits for a slot. There is none once the pool is closed.
    pub(crate) fn acquire(&self, demand: Demand) -> Option<Slot<'_>> {
        let mut state = self.state.lock().unwrap();
        state.arrivals += 1;
        let ticket = state.arrivals;
        state.waiting.insert(ticket, demand);
        while !state.closed {
            if state.grant(self.free_memory) {
                self.changed.notify_all();
            }
            if let Some(number) = state.granted.remove(&ticket) {
                return Some(Slot { pool: self, number });
            }
            state = self.changed.wait_timeout(state, LOOK_AGAIN).unwrap().0;
        }
        None
    }

    pub fn close(&self) {
        self.state.lock().unwrap().closed = true;
        self.changed.notify_all();
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock().unwrap();
        state.free.push(self.number);
        state.running.remove(&self.number);
        state.grant(self.pool.free_memory);
        self.pool.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_for_queue(pool: &Pool, length: usize) {
        while pool.state.lock().unwrap().waiting.len() < length {
            std::thread::yield_now();
        }
    }

    #[test]
    fn unknown_files_go_first_in_their_order_and_then_the_longest() {
        let (pool, order) = (&Pool::new(1), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            let _busy = pool.acquire(Demand::default());
            let waiting = [(Some(1), 1), (Some(5), 2), (Some(9), 3), (None, 5), (None, 4)];
            for (place, (seconds, number)) in waiting.into_iter().enumerate() {
                scope.spawn(move || {
                    let turn = Turn { time: seconds.map(Duration::from_secs), number };
                    let _slot = pool.acquire(Demand { turn, ..Demand::default() });
                    order.lock().unwrap().push(number);
                });
                wait_for_queue(pool, place + 1);
            }
        });
        assert_eq!(*order.lock().unwrap(), [4, 5, 3, 2, 1]);
    }

    #[test]
    fn closing_turns_away_those_who_wait() {
        let pool = Pool::new(1);
        let _busy = pool.acquire(Demand::default());
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| pool.acquire(Demand::default()).is_some());
            wait_for_queue(&pool, 1);
            pool.close();
            assert!(!waiter.join().unwrap());
        });
    }

    /// Counts how many of `demands` start, where the first `running` of them already have.
    fn started(demands: &[Demand], running: usize, free_memory: fn() -> u64) -> usize {
        let mut state = State { free: (0..8).collect(), ..State::default() };
        state.waiting.extend((0..).zip(demands[..running].iter().copied()));
        state.grant(|| 10);
        state.waiting.extend((10..).zip(demands[running..].iter().copied()));
        state.grant(free_memory);
        state.running.len()
    }

    #[test]
    fn memory_limits_what_runs_but_one_always_does() {
        let needs = |memory| Demand { memory, ..Demand::default() };
        assert_eq!(started(&[needs(3); 6], 0, || 10), 3);
        assert_eq!(started(&[needs(1); 9], 0, || 10), 8);
        assert_eq!(started(&[needs(99); 2], 0, || 10), 1);
        assert_eq!(started(&[needs(3); 3], 1, || 2), 1);
        assert_eq!(started(&[needs(6); 3], 1, || 20), 3);
    }

    #[test]
    fn what_must_be_alone_waits_for_the_others_and_they_for_it() {
        let (alone, other) = (Demand { is_alone: true, ..Demand::default() }, Demand::default());
        assert_eq!(started(&[other, alone, other], 1, || 10), 1);
        assert_eq!(started(&[alone, other, other], 1, || 10), 1);
    }
}
