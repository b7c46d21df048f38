//! What happens to each native file that a build made, whichever driver made it.

use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::target::Build;
use crate::artifact::collect::Found;
use crate::artifact::device_code::{self, DeviceCode};
use crate::binary::{Binary, Kind};
use crate::engine::INSIDE;
use crate::python::archive::{Archive, installed_path};
use crate::rocm::Backend;
use crate::support::files::{self, file_name, slashed};
use crate::support::{places, process};
use crate::toolchain::{Entered, patchelf};

/// The native files of a backend's wheel, each named by its path in the finished wheel.
pub struct Unpacked {
    pub files: Vec<Found>,
    /// The wheel also has GPU code objects that are files of their own.
    pub has_loose_code: bool,
}

/// Finds them by their first bytes, whatever they are called.
pub fn unpack(wheel: &Path, folder: &Path) -> Result<Unpacked> {
    let mut archive = Archive::open(wheel)?;
    let mut unpacked = Unpacked { files: Vec::new(), has_loose_code: false };
    for (index, member) in archive.members.clone().iter().enumerate() {
        // A file that only has the name of a library is the audit's to report.
        let kind = Kind::of(member, &archive.head(member, Kind::HEAD)?).unwrap_or_default();
        unpacked.has_loose_code |= matches!(kind, Some(Kind::Loose(_)));
        if kind == Some(Kind::Host) {
            let path = folder.join(index.to_string());
            archive.extract(member, &path)?;
            unpacked.files.push(Found { name: installed_path(member).to_owned(), path });
        }
    }
    unpacked.files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(unpacked)
}

/// Takes the build's own folders out of the runpaths. A file that found another of `files` through one of them
/// gets a path from its own folder instead.
pub fn finish(build: &Build, entered: &Entered, files: &[Found]) -> Result<()> {
    let on_host = [build.plan.places.state(), places::home()?];
    let own: Vec<PathBuf> =
        on_host.into_iter().filter(|_| entered.environment.is_host()).chain([INSIDE.into()]).collect();
    let is_own = |runpath: &String| {
        !runpath.starts_with(['/', '$']) || own.iter().any(|it| Path::new(runpath).starts_with(it))
    };
    for file in files {
        // What cannot be read is reported later. patchelf damages a library that refers to kpack archives.
        let Ok(Binary { linkage, kpack: false, .. }) = Binary::of_file(&file.path) else { continue };
        if !linkage.runpaths.iter().any(is_own) || build.snapshot.holds(&files::sha256_file(&file.path)?) {
            continue;
        }
        let mut kept: Vec<String> = Vec::new();
        let siblings =
            files.iter().filter(|other| linkage.needed.contains(&file_name(Path::new(&other.name))));
        let to_siblings = siblings.map(|other| from_origin(&file.name, &other.name));
        for runpath in linkage.runpaths.iter().filter(|it| !is_own(it)).cloned().chain(to_siblings) {
            if !kept.contains(&runpath) {
                kept.push(runpath);
            }
        }
        let log = build.plan.places.log("patchelf.toolchain");
        let mut command = Command::new(patchelf::program(log, &build.options.toolchain)?);
        match kept.is_empty() {
            true => command.arg("--remove-rpath"),
            // Unlike a RUNPATH, an RPATH also serves the libraries that this one needs.
            false => command
                .args(has_rpath(&file.path)?.then_some("--force-rpath"))
                .args(["--set-rpath", &kept.join(":")]),
        };
        command.arg(&file.path);
        process::capture(command)?.success(&format!("editing the runpath of {}", file.name))?;
    }
    Ok(())
}

fn has_rpath(path: &Path) -> Result<bool> {
    use object::read::elf::{Dyn, ElfFile64};
    let data = object::ReadCache::new(fs_err::File::open(path)?.into_parts().0);
    let file = ElfFile64::<object::Endianness, _>::parse(&data)?;
    let entries = file
        .elf_section_table()
        .dynamic(file.endian(), &data)?
        .map(|(entries, _)| entries)
        .unwrap_or_default();
    Ok(entries.iter().any(|entry| entry.d_tag(file.endian()) == object::elf::DT_RPATH))
}

/// The runpath by which the file at `from` finds the one at `to`.
fn from_origin(from: &str, to: &str) -> String {
    let folders = |path| Vec::from_iter(Path::new(path).parent().into_iter().flat_map(Path::components));
    let (from, to) = (folders(from), folders(to));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let steps = from[shared..].iter().map(|_| Component::ParentDir).chain(to[shared..].iter().copied());
    slashed(&[Component::Normal("$ORIGIN".as_ref())].into_iter().chain(steps).collect::<PathBuf>())
}

/// Holds each file that has device code to the target's GPUs. One that the project ships ready-made is not the
/// target's work.
pub fn require_gpus(build: &Build, files: &[Found]) -> Result<Vec<DeviceCode>> {
    let mut all = Vec::new();
    for file in files {
        let code = DeviceCode::of(&file.name, &file.path)?;
        if code.exists() && !build.snapshot.holds(&files::sha256_file(&file.path)?) {
            code.require(build.target.gpus(), &build.plan.file.matrix.audit)?;
        }
        all.push(code);
    }
    Ok(all)
}

/// Like [`require_gpus`], and a HIP target must have device code somewhere.
pub fn require_device_code(build: &Build, files: &[Found], has_loose_code: bool) -> Result<()> {
    let all = require_gpus(build, files)?;
    if build.target.backend == Backend::Hip && !has_loose_code {
        device_code::require_some(&all, &build.plan.file.matrix.audit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::from_origin;

    #[test]
    fn a_sibling_is_found_from_the_files_own_folder() {
        assert_eq!(from_origin("a.so", "b.so"), "$ORIGIN");
        assert_eq!(from_origin("p/x/a.so", "p/lib/b.so"), "$ORIGIN/../lib");
    }
}
