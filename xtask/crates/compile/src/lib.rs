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
#[cfg_attr(
    not(any(target_os = "linux", test)),
    expect(dead_code, reason = "only the server schedules compiles")
)]
mod pool;
#[cfg(target_os = "linux")]
mod protocol;
#[cfg(target_os = "linux")]
mod server;
#[cfg_attr(not(target_os = "linux"), path = "direct.rs")]
mod session;
#[cfg(target_os = "linux")]
mod settings;
mod shard;
#[cfg(target_os = "linux")]
mod shims;
mod summary;
mod trace;
mod wiring;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};

use self::cache::entry::{FORMAT, Name};
pub use self::session::Session;
pub use self::shard::Shard;
pub use self::summary::Summary;
pub use self::wiring::{HipWiring, Wired, Wiring};
use hipwheel_support::places::Places;
use hipwheel_support::{files, ui};

/// The first argument that makes this binary the launcher.
pub const LAUNCH: &str = "--compiler-launcher";

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "compile")]
#[command(next_help_heading = "Building")]
pub struct Options {
    /// How many compilers run at once [default: from the cores and the memory]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Compile each file in one run, with no cache. The result has the same bytes
    #[arg(long)]
    pub plain: bool,
    /// Say why each unit was not in the cache
    #[arg(long)]
    pub explain: bool,
    /// Write a trace of the compiles, for Perfetto [default: .hipwheel/timings.json]
    #[arg(long, value_name = "FILE")]
    pub timings: Option<Option<PathBuf>>,
}

impl Options {
    fn jobs(&self) -> usize {
        self.jobs.map_or_else(pool::default_jobs, NonZeroUsize::get)
    }

    /// Keeps what a run leaves besides its libraries: the trace, and the list of the entries that it used.
    pub fn conclude(&self, places: &Places, targets: &[(&str, &Summary)]) -> Result<()> {
        let units = targets.iter().flat_map(|(_, summary)| &summary.units);
        let used: BTreeSet<&Name> = units.flat_map(|unit| &unit.entries).collect();
        if !used.is_empty() {
            files::write(&used_file(places), serde_json::to_vec(&used)?)?;
        }
        if let Some(chosen) = &self.timings {
            let path =
                chosen.as_deref().map_or(Ok(places.state().join("timings.json")), std::path::absolute)?;
            files::write(&path, serde_json::to_vec(&trace::trace(targets.iter().copied()))?)?;
            ui::status("Timings", path.display());
        }
        Ok(())
    }
}

fn used_file(places: &Places) -> PathBuf {
    places.state().join(format!("cache-entries-v{FORMAT}.json"))
}

/// The entries that the last build to use any compiled or reused in this checkout.
pub fn used_by_last_build(places: &Places) -> Result<BTreeSet<Name>> {
    let path = used_file(places);
    if !path.exists() {
        return Ok(BTreeSet::new());
    }
    serde_json::from_slice(&fs_err::read(&path)?).with_context(|| format!("cannot read {}", path.display()))
}
