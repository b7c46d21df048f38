//! Moves finished wheels, and their debug files, to where the user finds them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::{PlatformTag, WheelName};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::{counted, join};
use hipwheel_support::ui;

use super::sbom;
use crate::artifact::record::Record;

pub(super) const TELL_APART: &str =
    "give each its own name: set `wheel.per: target`, with a `wheel.local` such as \"rocm{rocm}\"";

/// Tells whether the two are one wheel to an installer: they differ at most in their glibc floor.
pub(super) fn replaces(name: &WheelName, other: &WheelName) -> bool {
    let is_of_glibc =
        |it: &WheelName| it.platform.ends_with("_x86_64") && it.platform.parse::<PlatformTag>().is_ok();
    let but_for_platform = WheelName { platform: name.platform.clone(), ..other.clone() };
    name == other || is_of_glibc(name) && is_of_glibc(other) && but_for_platform == *name
}

/// Moves a wheel into `folder`. Uploaders take the whole folder, so the wheel that hipwheel made earlier of the
/// same targets goes, even if its glibc floor was another.
pub fn deliver(plan: &Plan, wheel: &Path, folder: &Path) -> Result<PathBuf> {
    let (name, ours, mut stale) =
        (WheelName::from_path(wheel)?, gpu_targets_in(wheel).unwrap_or_default(), Vec::new());
    for (path, other) in WheelName::all_in(folder).into_iter().filter(|(_, other)| replaces(&name, other)) {
        let Some(theirs) = gpu_targets_in(&path) else { continue };
        if other != name && theirs == ours {
            stale.push(path);
        } else if other == name && !theirs.is_empty() && !ours.is_empty() && theirs.is_disjoint(&ours) {
            let why = format!(
                "the wheel of {} replaces that of {}, {name}",
                join(&ours, " and "),
                join(theirs, " and ")
            );
            ui::advise(&Fault::new(why).hint(TELL_APART));
        }
    }
    let path = move_into(wheel, folder, &plan.places.debug())?;
    for other in stale {
        ui::status("Replacing", file_name(&other));
        files::remove(&other)?;
    }
    Ok(path)
}

/// Moves a wheel into `folder`. Its debug files replace those of an earlier wheel of that name under `debug`.
pub fn move_into(wheel: &Path, folder: &Path, debug: &Path) -> Result<PathBuf> {
    let (from, to) =
        (wheel.with_extension("debug"), debug.join(wheel.file_stem().context("a wheel needs a name")?));
    files::remove(&to)?;
    let mut count = 0;
    for entry in walkdir::WalkDir::new(&from).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        files::publish_copy(&to, entry.path(), &to.join(entry.path().strip_prefix(&from)?))?;
        count += 1;
    }
    if count > 0 {
        ui::status(
            "Stripped",
            format_args!("{}; the debug data is in {}", counted(count, "file"), to.display()),
        );
    }
    files::remove(&from)?;

    let path = folder.join(file_name(wheel));
    files::move_file(wheel, &path)?;
    Ok(path)
}

/// Gives `None` for a file that hipwheel did not make.
fn gpu_targets_in(wheel: &Path) -> Option<BTreeSet<String>> {
    let archive = Archive::open(wheel).ok().filter(|it| it.metadata(sbom::FILE).is_ok())?;
    let records = Record::all_in(&archive).ok()?.into_iter();
    Some(records.filter(|record| record.backend != Backend::Cpu).filter_map(|record| record.target).collect())
}
