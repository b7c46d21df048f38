//! Makes each platform's wheel, and delivers it.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::write::Packer;
use super::{assemble, base, libraries};
use crate::plan::Plan;
use crate::python::WheelName;
use crate::source::Snapshot;
use crate::support::files::{self, file_name};
use crate::support::ui;
use crate::toolchain;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "wheel")]
#[command(next_help_heading = "Packaging")]
pub struct Options {
    /// Run the project's wheel backend from the Python that is there, and install nothing for it
    #[arg(long)]
    pub no_isolation: bool,
}

/// Gives the wheels, which wait under `.hipwheel/` until [`deliver`] moves them. The caller holds the lock.
pub fn package(
    plan: &Plan,
    snapshot: &Snapshot,
    libs: &[PathBuf],
    options: &Options,
    toolchain: &toolchain::Options,
) -> Result<Vec<PathBuf>> {
    let staging = plan.places.staging();
    fs_err::create_dir_all(&staging)?;
    let packer = Packer::new(&staging)?;
    let platforms = libraries::gather(plan, libs)?;
    let mut recorded =
        platforms.values().flatten().filter_map(|library| library.record.as_ref()?.source_digest.as_ref());
    if recorded.next().is_some_and(|digest| *digest != snapshot.digest()) {
        ui::warn("the source has changed since the libraries were built");
    }

    // The backend is one Python process, so it runs beside the compression.
    let (base, compressed) = std::thread::scope(|scope| {
        let base = scope.spawn(|| base::base_wheel(plan, snapshot, options, toolchain));
        let compress =
            |libraries: &Vec<_>| assemble::compress_libraries(&packer, &plan.project().package, libraries);
        let compressed = platforms.values().map(compress).collect::<Result<Vec<_>>>();
        (base.join().unwrap_or_else(|_| Err(anyhow!("making the base wheel failed"))), compressed)
    });
    let (base, folder) = (base?, files::fresh_folder(plan.places.state().join("wheels"))?);
    let platforms = platforms.iter().zip(compressed?);
    platforms
        .map(|((os, libraries), members)| {
            assemble::assemble(plan, &base, *os, libraries, members, &packer, &folder)
        })
        .collect()
}

/// Moves a wheel into `folder`. Uploaders take the whole folder, so an earlier wheel that differs only in its
/// glibc floor goes.
pub fn deliver(wheel: &Path, folder: &Path) -> Result<PathBuf> {
    let (name, path) = (WheelName::of(wheel)?, folder.join(file_name(wheel)));
    fs_err::create_dir_all(folder)?;
    if std::fs::rename(wheel, &path).is_err() {
        files::publish_copy(folder, wheel, &path)?;
    }
    for (earlier, other) in WheelName::all_in(folder) {
        if other != name
            && other.os() == name.os()
            && (WheelName { platform: name.platform.clone(), ..other }) == name
        {
            ui::status("Replacing", file_name(&earlier));
            files::remove(&earlier)?;
        }
    }
    Ok(path)
}
