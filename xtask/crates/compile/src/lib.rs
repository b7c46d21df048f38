//! Compiles nothing twice: one unit of work for each file and architecture, in one pool, behind a cache.
//!
//! A [`launcher`] runs in front of each compiler command. It sees the toolchain's files, so it plans the
//! passes, makes their keys and runs them. The [`server`] stays in this process and owns what they share.

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only builds on Linux use the cache"))]
pub mod cache;
#[cfg(target_os = "linux")]
mod install;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the launcher writes notes"))]
pub mod journal;
#[cfg(target_os = "linux")]
pub mod launcher;
#[cfg(target_os = "linux")]
mod linked;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the server schedules compiles"))]
mod machine;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the server schedules compiles"))]
mod pool;
#[cfg(target_os = "linux")]
mod protocol;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the launcher shares work"))]
mod relatives;
#[cfg(target_os = "linux")]
pub mod run;
#[cfg(target_os = "linux")]
mod server;
#[cfg_attr(not(target_os = "linux"), path = "direct.rs")]
mod session;
#[cfg(target_os = "linux")]
mod settings;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the launcher takes a part"))]
mod shard;
#[cfg(target_os = "linux")]
mod shims;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the server counts units"))]
mod summary;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the server schedules compiles"))]
mod task;
mod trace;
mod wiring;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};

use self::cache::entry::{FORMAT, Name};
pub use self::session::Session;
pub use self::shard::{Compile, Division, Shard};
pub use self::summary::Summary;
pub use self::wiring::{HipWiring, Wired, Wiring};
use hipwheel_plan::matrix::TimeLimit;
use hipwheel_support::places::Places;
use hipwheel_support::{files, interrupt, ui};

/// This is the first argument that makes this binary the launcher.
pub const LAUNCH: &str = "--compiler-launcher";

/// This many compiles may be under way for each job, and the pool holds them back. Only among files that Ninja has
/// started can the longest go first. Links wait in the pool too.
#[cfg(target_os = "linux")]
const COMMANDS_PER_JOB: usize = 4;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "compile")]
#[command(next_help_heading = "Building")]
pub struct Options {
    /// How many compilers run at once [default: one for each core, as far as the memory goes]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Compile each file in one run, with no cache. The result has the same bytes
    #[arg(long)]
    pub plain: bool,
    /// Say why each unit was not in the cache, and what GPUs shared
    #[arg(long)]
    pub explain: bool,
    /// Write a trace of the compiles, for Perfetto [default: .hipwheel/timings.json]
    #[arg(long, value_name = "FILE")]
    pub timings: Option<Option<PathBuf>>,
    /// Stop after this time, such as 5h30m, with exit code 75. The next run goes on from the finished units
    #[arg(long, value_name = "TIME")]
    pub time_limit: Option<TimeLimit>,
}

impl Options {
    fn jobs(&self) -> usize {
        self.jobs.map_or_else(machine::default_jobs, NonZeroUsize::get)
    }

    /// Makes `--time-limit` count from now.
    pub fn start_clock(&self) {
        self.time_limit.iter().for_each(|limit| interrupt::request_after(limit.duration()));
    }

    pub fn write_timings(&self, places: &Places, targets: &[(&str, &Summary)]) -> Result<()> {
        if let Some(chosen) = &self.timings {
            let path =
                chosen.as_deref().map_or(Ok(places.state().join("timings.json")), std::path::absolute)?;
            files::write(&path, serde_json::to_vec(&trace::trace(targets.iter().copied()))?)?;
            ui::status("Timings", path.display());
        }
        Ok(())
    }
}

/// Gives the file that lists the entries which the last build used.
pub fn used_file(places: &Places) -> PathBuf {
    places.state().join(format!("cache-entries-v{FORMAT}.json"))
}

/// Gives the entries that the last build to use any compiled or reused in this checkout.
pub fn used_by_last_build(places: &Places) -> Result<BTreeSet<Name>> {
    let path = used_file(places);
    if !path.exists() {
        return Ok(BTreeSet::new());
    }
    serde_json::from_slice(&fs_err::read(&path)?).with_context(|| format!("cannot read {}", path.display()))
}
