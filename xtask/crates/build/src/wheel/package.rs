//! Makes a plan's wheels, and delivers them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::{Plan, WheelPlan};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::join;
use hipwheel_support::ui;

use super::assemble::{self, Assembly};
use super::finish;
use super::parts::{self, Parts};
use super::write::Packer;
use crate::artifact::Artifact;
use crate::artifact::record::Record;
use crate::build::{self, Options};
use crate::source::Snapshot;

const TELL_APART: &str =
    "give each its own name: set `wheel.per: target`, with a `wheel.local` such as \"rocm{rocm}\"";

/// Gives the wheels, which wait under `.hipwheel/` until [`deliver`] moves them. The caller holds the lock.
pub fn package(
    plan: &Plan,
    snapshot: &Snapshot,
    libs: &[PathBuf],
    options: &Options,
) -> Result<Vec<PathBuf>> {
    snapshot.pyproject(plan).map_or(Ok(()), |pyproject| plan.check_pythons(&pyproject))?;
    let all = parts::gather(plan, snapshot, libs)?;
    let folder = files::fresh_folder(plan.places.state().join("wheels"))?;
    let mut made: Vec<(&WheelPlan, WheelName, PathBuf)> = Vec::new();
    for parts in &all {
        let wheel = &parts.wheel;
        let serves = |(other, name, _): &(&WheelPlan, WheelName, _)| {
            other.is_sibling_of(wheel) && wheel.is_served_by(name)
        };
        if parts.built.wheel.is_none() && made.iter().any(serves) {
            continue;
        }
        let path = make(plan, snapshot, parts, options, &folder)?;
        let name = WheelName::of(&path)?;
        if let Some((other, ..)) = made.iter().find(|(_, other, _)| replaces(&name, other)) {
            return Err(anyhow!("the wheels of {} and {} are both called {name}", other.id, wheel.id)
                .hint(TELL_APART));
        }
        ensure!(
            wheel.is_served_by(&name),
            anyhow!("{name} does not install on the Python of {}", wheel.id)
                .hint("an extension module is built for each Python only with `driver: pep517`")
        );
        made.push((wheel, name, path));
    }
    Ok(made.into_iter().map(|(.., path)| path).collect())
}

fn make(
    plan: &Plan,
    snapshot: &Snapshot,
    parts: &Parts,
    options: &Options,
    folder: &Path,
) -> Result<PathBuf> {
    let staging = plan.places.staging();
    fs_err::create_dir_all(&staging)?;
    let packer = &Packer::new(&staging)?;
    let values = &parts.values();
    let names = parts.built.libraries.iter().map(|library| library.name.clone()).collect();
    // A base wheel's own native files replace its members too. Their records stay out of the wheel.
    let base = || match &parts.built.wheel {
        Some(wheel) => Ok(Artifact { wheel: Some(wheel.clone()), libraries: Vec::new() }),
        None => {
            build::check_source(plan, snapshot, &parts.wheel.base)?;
            build::base_wheel(
                &parts.wheel.base.clone().completed(values, names),
                &plan.places,
                snapshot,
                options,
            )
        }
    };
    // The backend is one Python process, so it runs beside the compression.
    let (base, members) = std::thread::scope(|scope| {
        let base = scope.spawn(base);
        let members = assemble::compress_libraries(packer, &plan.project().package, &parts.built.libraries);
        (base.join().unwrap_or_else(|_| Err(anyhow!("making the base wheel failed"))), members)
    });
    let base = &base?;
    if let Some(made) = &base.wheel {
        snapshot.warn_of_ignored_modules(&Archive::open(&made.path)?.members);
    }
    let assembly = Assembly { plan, parts, base, packer };
    finish::finish(&assembly, assembly.write(members?, folder)?, &options.toolchain)
}

/// Whether the two are one wheel to an installer: they differ at most in their glibc floor.
fn replaces(name: &WheelName, other: &WheelName) -> bool {
    other.os() == name.os() && WheelName { platform: name.platform.clone(), ..other.clone() } == *name
}

/// Moves a wheel into `folder`. Uploaders take the whole folder, so an earlier wheel that differs only in its
/// glibc floor goes.
pub fn deliver(plan: &Plan, wheel: &Path, folder: &Path) -> Result<PathBuf> {
    let (name, path) = (WheelName::of(wheel)?, folder.join(file_name(wheel)));
    let mut earlier = WheelName::all_in(folder);
    earlier.retain(|(_, other)| replaces(&name, other));
    for (other, _) in &earlier {
        let (theirs, ours) = (gpu_targets_in(other), gpu_targets_in(wheel));
        if !theirs.is_empty() && !ours.is_empty() && theirs.is_disjoint(&ours) {
            let why = format!(
                "the wheel of {} replaces that of {}, {}",
                join(ours, " and "),
                join(theirs, " and "),
                file_name(other)
            );
            ui::advise(&Fault::new(why).hint(TELL_APART));
        }
    }
    finish::deliver_debug_files(plan, wheel)?;
    files::move_file(wheel, &path)?;
    for (other, _) in earlier.iter().filter(|(_, other)| *other != name) {
        ui::status("Replacing", file_name(other));
        files::remove(other)?;
    }
    Ok(path)
}

fn gpu_targets_in(wheel: &Path) -> BTreeSet<String> {
    let records = Archive::open(wheel).and_then(|mut wheel| Record::all_in(&mut wheel)).unwrap_or_default();
    records
        .into_iter()
        .filter(|record| record.backend != Backend::Cpu)
        .filter_map(|record| record.target)
        .collect()
}
