//! What a release gains and loses.

mod kernels;
mod lists;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use hipwheel_formats::binary::{CodeObject, Depth, in_gpu_order};
use hipwheel_formats::python::archive::installed_path;
use hipwheel_formats::rocm::{Coverage, GpuTarget};
use hipwheel_support::text::counted;
use hipwheel_support::{interrupt, ui};
use serde::Serialize;

use super::units::Unit;
use crate::wheel::{Body, Wheel};
use kernels::KernelChange;
use lists::ListChange;

/// This stands for all the files that hold only device code. Their names often change from one release to the next.
const LOOSE: &str = "(loose code objects)";

#[derive(Debug, Serialize)]
pub struct Diff {
    /// A library or a GPU was lost.
    pub lost: bool,
    /// A kernel vanished or got worse.
    pub kernels_regressed: bool,
    pub old_size: u64,
    pub new_size: u64,
    /// These are the libraries that changed.
    pub libraries: Vec<Change>,
    /// The worst comes first.
    pub kernels: Vec<KernelChange>,
    /// These are the `Requires-Dist` values, and `Requires-Python`.
    pub requirements: ListChange,
    pub tags: ListChange,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    pub status: Status,
    pub old_size: Option<u64>,
    pub new_size: Option<u64>,
    pub gained_architectures: Vec<String>,
    pub lost_architectures: Vec<String>,
    /// Its device code is now in kpack archives.
    pub moved_to_kpack: bool,
    /// These are the libraries that it needs.
    pub needed: ListChange,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Gained,
    Lost,
    Changed,
}

/// A library, or a wheel's loose code as a whole.
#[derive(Default)]
struct Part<'a> {
    path: &'a str,
    size: u64,
    architectures: Vec<String>,
    kpack: bool,
    needed: BTreeSet<String>,
    objects: Vec<&'a CodeObject>,
}

impl Diff {
    /// Unless `needs_kernels`, wheels whose kernels cannot be read are compared without them.
    pub fn between(old: &Path, new: &Path, needs_kernels: bool) -> Result<Self> {
        let read = |depth| -> Result<_> {
            Ok((Wheel::read(old, depth)?.require_readable()?, Wheel::read(new, depth)?.require_readable()?))
        };
        let (old, new) = read(Depth::Kernels).or_else(|error| {
            interrupt::check()?;
            if needs_kernels {
                return Err(error);
            }
            read(Depth::Listing).inspect(|_| ui::warn(format!("the kernels are not compared: {error:#}")))
        })?;
        let (before, after) = (parts(&old), parts(&new));
        let (mut libraries, mut kernels) = (Vec::new(), Vec::new());
        for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            libraries.extend(Change::between(before.get(key), after.get(key)));
            if let Some((old, new)) = before.get(key).zip(after.get(key)) {
                kernels.extend(kernels::between(new.path, &old.objects, &new.objects));
            }
        }
        kernels::rank(&mut kernels);
        Ok(Self {
            lost: libraries.iter().any(|it| it.status == Status::Lost || !it.lost_architectures.is_empty()),
            kernels_regressed: kernels.iter().any(KernelChange::is_regression),
            old_size: old.size,
            new_size: new.size,
            libraries,
            kernels,
            requirements: ListChange::between(&lists::requirements(&old), &lists::requirements(&new)),
            tags: ListChange::between(&lists::tags(&old), &lists::tags(&new)),
        })
    }
}

/// Gives the parts by installed path, without the hash that a repair tool puts in a bundled library's name.
fn parts(wheel: &Wheel) -> BTreeMap<String, Part<'_>> {
    let archived = Unit::archived_ids(wheel);
    let (mut parts, mut loose) = (BTreeMap::new(), Part { path: LOOSE, ..Part::default() });
    for member in &wheel.members {
        match &member.body {
            Body::Library(binary) => {
                let path = installed_path(&member.path);
                let key =
                    without_hash(path).filter(|key| path.contains(".libs/") && !parts.contains_key(key));
                let needed = binary.linkage.needed.iter();
                let part = Part {
                    path: &member.path,
                    size: member.size,
                    architectures: archived
                        .get(member.path.as_str())
                        .cloned()
                        .unwrap_or_else(|| binary.architectures()),
                    kpack: binary.kpack,
                    needed: needed.map(|name| without_hash(name).unwrap_or_else(|| name.clone())).collect(),
                    objects: binary.code.code_objects().collect(),
                };
                parts.insert(key.unwrap_or_else(|| path.to_owned()), part);
            }
            Body::Loose(_, code) if code.is_for_amd() => {
                loose.size += member.size;
                loose.objects.extend(code.code_objects());
            }
            _ => {}
        }
    }
    loose.architectures = in_gpu_order(loose.objects.iter().map(|object| object.architecture.as_str()));
    parts.extend((!loose.objects.is_empty()).then(|| (LOOSE.to_owned(), loose)));
    parts
}

fn without_hash(path: &str) -> Option<String> {
    let (stem, rest) = path.rsplit_once('-')?;
    let (hash, extension) = rest.split_once('.')?;
    (hash.len() >= 8 && hex::decode(hash).is_ok()).then(|| format!("{stem}.{extension}"))
}

/// Gives the GPUs that `these` serve and `those` do not. A generic target counts as its members.
fn served_only_by(these: &[String], those: &[String]) -> Vec<String> {
    let only = |id: &String| match id.parse::<GpuTarget>() {
        Ok(target) => {
            let unserved = target.members().into_iter().filter(|gpu| gpu.coverage(those) != Coverage::Full);
            unserved.map(|gpu| gpu.to_string()).collect()
        }
        Err(_) => Vec::from_iter((!those.contains(id)).then(|| id.clone())),
    };
    let ids: Vec<String> = these.iter().flat_map(only).collect();
    in_gpu_order(ids.iter().map(String::as_str))
}

impl Change {
    fn between(old: Option<&Part<'_>>, new: Option<&Part<'_>>) -> Option<Self> {
        let [before, after] = [old, new].map(|entry| entry.map_or(&[][..], |entry| &entry.architectures));
        let change = Self {
            path: new.or(old)?.path.to_owned(),
            status: match (old, new) {
                (None, _) => Status::Gained,
                (_, None) => Status::Lost,
                _ => Status::Changed,
            },
            old_size: old.map(|entry| entry.size),
            new_size: new.map(|entry| entry.size),
            gained_architectures: served_only_by(after, before),
            lost_architectures: served_only_by(before, after),
            moved_to_kpack: old.zip(new).is_some_and(|(old, new)| new.kpack && !old.kpack),
            needed: old
                .zip(new)
                .map(|(old, new)| ListChange::between(&old.needed, &new.needed))
                .unwrap_or_default(),
        };
        (change.old_size != change.new_size || before != after || !change.needed.is_empty()).then_some(change)
    }
}

fn size_change(old: u64, new: u64) -> String {
    if old == new {
        return format!("{}, as before", ByteSize(new));
    }
    let sign = if new > old { '+' } else { '-' };
    format!("{} -> {} ({sign}{})", ByteSize(old), ByteSize(new), ByteSize(old.abs_diff(new)))
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for change in &self.libraries {
            let (path, old, new) = (&change.path, change.old_size.unwrap_or(0), change.new_size.unwrap_or(0));
            match change.status {
                Status::Gained => writeln!(f, "gained   {path}  {}", ByteSize(new))?,
                Status::Lost => writeln!(f, "lost     {path}  {}", ByteSize(old))?,
                Status::Changed => writeln!(f, "changed  {path}  {}", size_change(old, new))?,
            }
            for (verb, gpus) in
                [("gained", &change.gained_architectures), ("lost", &change.lost_architectures)]
            {
                if !gpus.is_empty() {
                    writeln!(f, "           GPUs {verb}: {}", gpus.join(" "))?;
                }
            }
            change.needed.write("           needs", f)?;
            if change.moved_to_kpack {
                writeln!(f, "           its device code moved to kpack archives")?;
            }
        }
        kernels::write(&self.kernels, f)?;
        writeln!(f, "wheel    {}", size_change(self.old_size, self.new_size))?;
        self.requirements.write("           requirements", f)?;
        self.tags.write("           tags", f)?;
        let regressed = self.kernels.iter().filter(|change| change.is_regression());
        let regressed: BTreeSet<_> = regressed.map(|change| (&change.library, &change.symbol)).collect();
        if !regressed.is_empty() {
            writeln!(f, "{} vanished or got worse.", counted(regressed.len(), "kernel"))?;
        }
        f.write_str(if self.lost {
            "A library or a GPU was lost."
        } else {
            "No library and no GPU was lost."
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_lost_only_when_nothing_serves_it() {
        let list = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
        for (old, new, lost) in [
            ("gfx1200 gfx1201", "gfx12-generic", ""),
            ("gfx12-generic", "gfx1200", "gfx1201"),
            ("gfx90a:xnack-", "gfx90a", ""),
            ("gfx90a", "gfx90a:xnack-", "gfx90a"),
            ("gfx90a amdgcnspirv", "gfx90a", "amdgcnspirv"),
        ] {
            assert_eq!(served_only_by(&list(old), &list(new)).join(" "), lost, "{old} to {new}");
        }
    }
}
