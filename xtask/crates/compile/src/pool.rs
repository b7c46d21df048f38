//! A fixed number of slots, given to the longest waiting work first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One pass over one file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UnitId {
    /// Tells apart two compiles of one source file.
    pub object: String,
    pub file: String,
    /// `None` for the host pass, and for a file that is compiled in one piece.
    pub architecture: Option<String>,
}

pub struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    free: Vec<usize>,
    /// By order of arrival.
    waiting: BTreeMap<u64, Option<UnitId>>,
    /// The slot for each who has stopped waiting.
    granted: HashMap<u64, usize>,
    arrivals: u64,
    times: HashMap<UnitId, Duration>,
    /// The longest pass of each object, which stands in for its passes that have never run.
    longest: HashMap<String, Duration>,
    closed: bool,
}

pub struct Slot<'a> {
    pool: &'a Pool,
    pub number: usize,
}

impl State {
    /// Work of unknown length goes first, as it may be the longest.
    fn estimate(&self, unit: Option<&UnitId>) -> Duration {
        let known = unit.and_then(|unit| self.times.get(unit).or_else(|| self.longest.get(&unit.object)));
        known.copied().unwrap_or(Duration::MAX)
    }

    fn grant(&mut self) {
        while let Some(&number) = self.free.last() {
            let rank =
                |(ticket, unit): (&u64, &Option<UnitId>)| (self.estimate(unit.as_ref()), Reverse(*ticket));
            let Some((_, Reverse(ticket))) = self.waiting.iter().map(rank).max() else { return };
            self.free.pop();
            self.waiting.remove(&ticket);
            self.granted.insert(ticket, number);
        }
    }
}

impl Pool {
    pub fn new(slots: usize) -> Self {
        let state = State { free: (0..slots).rev().collect(), ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub(crate) fn learn(&self, unit: &UnitId, time: Duration) {
        let mut state = self.state.lock().unwrap();
        state.times.insert(unit.clone(), time);
        let longest = state.longest.entry(unit.object.clone()).or_default();
        *longest = time.max(*longest);
    }

    /// Waits for a slot. There is none once the pool is closed.
    pub(crate) fn acquire(&self, unit: Option<UnitId>) -> Option<Slot<'_>> {
        let mut state = self.state.lock().unwrap();
        state.arrivals += 1;
        let ticket = state.arrivals;
        state.waiting.insert(ticket, unit);
        state.grant();
        let mut state =
            self.changed.wait_while(state, |it| !it.closed && !it.granted.contains_key(&ticket)).unwrap();
        let number = state.granted.remove(&ticket).filter(|_| !state.closed)?;
        Some(Slot { pool: self, number })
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
        state.grant();
        self.pool.changed.notify_all();
    }
}

/// One job for each core, as far as the memory goes.
pub(crate) fn default_jobs() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(read);
    jobs_for(cores, &read("/proc/meminfo"), &limits)
}

fn jobs_for(cores: usize, meminfo: &str, limits: &[String]) -> usize {
    const BYTES_PER_JOB: u64 = 3 << 29;
    let available = meminfo.lines().find_map(|line| {
        Some(line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
    });
    let memory = limits.iter().filter_map(|limit| limit.trim().parse().ok()).chain(available).min();
    memory.map_or(cores, |bytes| (bytes / BYTES_PER_JOB).clamp(1, cores as u64) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(object: &str, architecture: &str) -> UnitId {
        UnitId { object: object.into(), file: object.into(), architecture: Some(architecture.into()) }
    }

    fn wait_for_queue(pool: &Pool, length: usize) {
        while pool.state.lock().unwrap().waiting.len() < length {
            std::thread::yield_now();
        }
    }

    #[test]
    fn unknown_work_goes_first_and_then_the_longest() {
        let (pool, order) = (&Pool::new(1), &Mutex::new(Vec::new()));
        for (object, seconds) in [("short", 1), ("long", 9), ("middle", 5)] {
            pool.learn(&unit(object, "gfx90a"), Duration::from_secs(seconds));
        }
        std::thread::scope(|scope| {
            let _busy = pool.acquire(None);
            let units = [("short", "gfx90a"), ("middle", "gfx90a"), ("long", "gfx942"), ("new", "gfx90a")];
            for (place, (object, architecture)) in units.into_iter().enumerate() {
                scope.spawn(move || {
                    let _slot = pool.acquire(Some(unit(object, architecture)));
                    order.lock().unwrap().push(object);
                });
                wait_for_queue(pool, place + 1);
            }
        });
        assert_eq!(*order.lock().unwrap(), ["new", "long", "middle", "short"]);
    }

    #[test]
    fn closing_turns_away_those_who_wait() {
        let pool = Pool::new(1);
        let _busy = pool.acquire(None);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| pool.acquire(None).is_some());
            wait_for_queue(&pool, 1);
            pool.close();
            assert!(!waiter.join().unwrap());
        });
    }

    #[test]
    fn memory_limits_the_jobs() {
        let meminfo = "MemTotal: 99999999 kB\nMemAvailable:    8388608 kB\n";
        assert_eq!(jobs_for(64, meminfo, &["max\n".into()]), 5);
        assert_eq!(jobs_for(2, meminfo, &[]), 2);
        assert_eq!(jobs_for(64, meminfo, &["1000000\n".into()]), 1);
        assert_eq!(jobs_for(64, "", &[String::new()]), 64);
    }
}
