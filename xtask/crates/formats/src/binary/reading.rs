//! What all the readers of one wheel or file share: how deep to read, and the limits on time and memory.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use rayon::prelude::*;

use super::printable;
use super::region::MAX_IN_MEMORY;

/// Compressed device code may expand to the larger of a size and a multiple of its input's size.
const MAX_EXPANSION: (u64, u64) = (2 << 30, 1000);
/// Each target id is compared with each other one, and gets a column in a grid.
const MAX_TARGETS: usize = 256;
/// zstd refuses a larger window.
const MAX_WINDOW: u64 = 128 << 20;

/// Tells how many members, and how many bundles, are read at once. It stops at four, so memory does not grow with the
/// number of cores.
pub fn workers() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// It reads enough to say what is there.
    Listing,
    /// It also reads each kernel's resources.
    Kernels,
    /// This is what the audit needs: it decodes the instructions, and hashes every member of a wheel.
    Full,
}

#[derive(Debug)]
pub struct Reading {
    pub depth: Depth,
    expansion: Allowance,
    memory: Allowance,
    /// A kernel has the same name on every GPU, and some names take kilobytes.
    names: Mutex<HashSet<Arc<str>>>,
    targets: Mutex<HashSet<String>>,
}

impl Reading {
    pub fn new(depth: Depth, input_size: u64) -> Self {
        let memory = if depth == Depth::Kernels { 256 << 20 } else { 64 << 20 };
        Self {
            depth,
            expansion: Allowance::to_expand(input_size),
            memory: Allowance::new(memory),
            names: Mutex::default(),
            targets: Mutex::default(),
        }
    }

    /// Call it before `bytes` of device code are expanded or decoded.
    pub(super) fn expand(&self, bytes: u64) -> Result<()> {
        self.expansion
            .take(bytes)
            .map_err(|limit| anyhow!("the device code expands past the limit of {limit}"))
    }

    /// Call it for what stays in memory until the whole input is read.
    pub(super) fn keep(&self, bytes: usize) -> Result<()> {
        let taken = self.memory.take(bytes as u64);
        taken.map_err(|limit| anyhow!("the lists of code objects and kernels are past the limit of {limit}"))
    }

    pub(super) fn count_target(&self, id: &str) -> Result<()> {
        let mut targets = self.targets.lock().expect("no holder panics");
        if !id.is_empty() && !targets.contains(id) {
            ensure!(
                targets.len() < MAX_TARGETS,
                "the device code is for more than the limit of {MAX_TARGETS} GPUs"
            );
            targets.insert(id.to_owned());
        }
        Ok(())
    }

    pub(super) fn name(&self, bytes: &[u8]) -> Result<Arc<str>> {
        let name = printable(bytes);
        let mut names = self.names.lock().expect("no holder panics");
        if let Some(known) = names.get(name.as_str()) {
            return Ok(known.clone());
        }
        self.keep(name.len() + 64)?;
        let name = Arc::<str>::from(name);
        names.insert(name.clone());
        Ok(name)
    }
}

#[derive(Debug)]
pub(super) struct Allowance {
    limit: u64,
    left: AtomicU64,
}

impl Allowance {
    fn new(limit: u64) -> Self {
        Self { limit, left: limit.into() }
    }

    pub(crate) fn to_expand(input_size: u64) -> Self {
        Self::new(MAX_EXPANSION.0.max(input_size.saturating_mul(MAX_EXPANSION.1)))
    }

    /// The error is the limit.
    pub fn take(&self, bytes: u64) -> Result<(), ByteSize> {
        let taken =
            self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        taken.map(drop).map_err(|_| ByteSize(self.limit))
    }
}

/// Reads `items` on the threads that all files share. The error is that of the first item that has one.
pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    read: impl Fn(usize, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    static DECODERS: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
        rayon::ThreadPoolBuilder::new().num_threads(workers()).build().expect("a few threads can be started")
    });
    if let [only] = items {
        return Ok(vec![read(0, only)?]);
    }
    // Items after a failed one are not read, and those before it are, so every run blames the same item.
    let failed = AtomicU64::new(u64::MAX);
    let read = |(index, item)| {
        let result = (index as u64 <= failed.load(Ordering::Relaxed)).then(|| read(index, item))?;
        Some(result.inspect_err(|_| _ = failed.fetch_min(index as u64, Ordering::Relaxed)))
    };
    DECODERS
        .install(|| items.par_iter().enumerate().filter_map(read).collect::<Vec<_>>())
        .into_iter()
        .collect()
}

/// Memory for one decompressor's window and one code object. Large ones take turns.
pub(super) struct Room(u64);

static FREE_ROOM: (Mutex<u64>, Condvar) = (Mutex::new(MAX_WINDOW + MAX_IN_MEMORY), Condvar::new());

impl Room {
    pub(crate) fn wait_for(raw_size: u64) -> Self {
        let bytes = raw_size.min(MAX_WINDOW) + raw_size.min(MAX_IN_MEMORY);
        let free = FREE_ROOM.0.lock().expect("no holder panics");
        *FREE_ROOM.1.wait_while(free, |free| *free < bytes).expect("no holder panics") -= bytes;
        Self(bytes)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        *FREE_ROOM.0.lock().expect("no holder panics") += self.0;
        FREE_ROOM.1.notify_all();
    }
}
