//! What is fetched or made once under `HIPWHEEL_HOME`, and shared by every checkout.
//!
//! Each thing has two locks. A process that uses it holds one of them, shared, until that process ends, and
//! `clean` waits for that. The other is held while the thing is made.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use hipwheel_support::files::{self, Partial, file_name};
use hipwheel_support::{places, ui};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// This starts the name of a folder that nothing takes for whole.
pub const PARTIAL: &str = ".partial-";
/// A finished folder holds this file, which lists the others.
const SEAL: &str = ".hipwheel-seal";

static IN_USE: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// Whoever removes the thing of this name takes this lock first.
pub fn lock_of(name: &str) -> Result<PathBuf> {
    Ok(places::home()?.join("locks").join(name.trim_start_matches(PARTIAL)))
}

/// Keeps `clean` from removing the thing of this name until this process ends.
pub(super) fn hold(name: &str, what: &str) -> Result<()> {
    let mut in_use = IN_USE.lock().expect("locking does not panic");
    if let Entry::Vacant(entry) = in_use.entry(lock_of(name)?) {
        let lock = files::lock_shared(entry.key(), what)?;
        entry.insert(lock);
    }
    Ok(())
}

/// Gives what `find` finds, or else calls `make`, while no other process makes the thing of this name.
pub(super) fn once<T>(
    name: &str,
    what: &str,
    find: impl Fn() -> Option<T>,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    hold(name, what)?;
    if let Some(found) = find() {
        return Ok(found);
    }
    let _making = files::lock(&lock_of(&format!("{name}.making"))?, what)?;
    find().map_or_else(make, Ok)
}

/// Has `make` fill the folder `path`, unless it is whole. Either way it gives what `make` gave.
pub(super) fn folder<T: Serialize + DeserializeOwned>(
    path: &Path,
    what: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    once(&file_name(path), what, || sealed(path), || remake(path, what, make))
}

/// Gives the note that [`remake`] left, if every file of the folder is still as it was then.
pub(super) fn sealed<T: DeserializeOwned>(path: &Path) -> Option<T> {
    is_intact(path, &path.join(SEAL))
}

/// Has `make` fill an empty folder, and seals it. A folder is made where it will lie, since programs in it may
/// hold its path.
pub(super) fn remake<T: Serialize>(path: &Path, what: &str, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let file = path.join(SEAL);
    if file.exists() {
        ui::warn(format_args!("not using {what} in {}, which has changed since it was made", path.display()));
    }
    files::remove(&file)?;
    let partial = Partial::new(path.to_owned())?;
    let note = make()?;
    seal(path, &file, &note)?;
    partial.keep();
    Ok(note)
}

/// Writes `note` to `file`, followed by a line for each file under `folder`. Python's bytecode does not count.
pub(super) fn seal(folder: &Path, file: &Path, note: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_string(note)?;
    for entry in walkdir::WalkDir::new(folder).into_iter().filter_entry(|it| it.file_name() != "__pycache__")
    {
        let entry = entry?;
        let name = entry.path().strip_prefix(folder)?.to_str().filter(|name| !name.contains('\n'));
        if let Some(name) = name.filter(|_| !entry.file_type().is_dir()) {
            text.extend(["\n", &stamp(entry.path()).unwrap_or_default(), " ", name]);
        }
    }
    files::write(file, text)
}

/// Gives the note in `file`, if the files that it lists are unchanged.
pub(super) fn is_intact<T: DeserializeOwned>(folder: &Path, file: &Path) -> Option<T> {
    let text = std::fs::read_to_string(file).ok()?;
    let mut lines = text.split('\n');
    let note = serde_json::from_str(lines.next()?).ok()?;
    for line in lines {
        let (expected, name) = line.split_once(' ')?;
        if stamp(&folder.join(name))? != expected {
            return None;
        }
    }
    Some(note)
}

/// The date is in whole seconds, and a link has none, since an archive of the store keeps no more.
fn stamp(path: &Path) -> Option<String> {
    let found = path.symlink_metadata().ok()?;
    let date = found.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    Some(format!("{}:{}", found.len(), if found.is_symlink() { 0 } else { date }))
}
