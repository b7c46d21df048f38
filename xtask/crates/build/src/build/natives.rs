//! What happens to each native file that a build made, whichever driver made it.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::binary::{Kind, Linkage};
use hipwheel_formats::python::archive::{Archive, installed_path};
use hipwheel_formats::python::runpath::{Place, place_of};
use hipwheel_formats::rocm::Os;
use hipwheel_support::files::{self, file_name, slashed};
use hipwheel_support::places;
use hipwheel_toolchain::engine::INSIDE;
use hipwheel_toolchain::toolchain::Entered;

use super::runner::Build;
use crate::artifact::collect::Found;
use crate::repair::{Edit, Editor};

/// The native files of a backend's wheel, each named by its path in the finished wheel.
pub struct Unpacked {
    pub files: Vec<Found>,
    /// The wheel also has GPU code objects that are files of their own.
    pub has_loose_code: bool,
}

/// Finds them by their first bytes, whatever they are called. A library for another OS is only data.
pub fn unpack(wheel: &Path, folder: &Path, os: Os) -> Result<Unpacked> {
    let mut archive = Archive::open(wheel)?;
    let mut unpacked = Unpacked { files: Vec::new(), has_loose_code: false };
    for (index, member) in archive.members.clone().iter().enumerate() {
        // A file that only has the name of a library is the audit's to report.
        let head = archive.head(member, Kind::HEAD)?;
        let kind = Kind::of(member, &head).unwrap_or_default();
        unpacked.has_loose_code |= matches!(kind, Some(Kind::Loose(_)));
        if kind == Some(Kind::Host) && head.starts_with(b"MZ") == (os == Os::Windows) {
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
    let on_host = [build.run.places.state(), places::home()?];
    let own: Vec<PathBuf> =
        on_host.into_iter().filter(|_| entered.environment.is_host()).chain([INSIDE.into()]).collect();
    let is_own = |runpath: &String| {
        // Without isolation, the build environment is wherever the caller keeps it.
        let is_environment = runpath.contains("/site-packages/") && place_of(runpath) == Place::Build;
        !runpath.starts_with(['/', '$'])
            || is_environment
            || own.iter().any(|it| Path::new(runpath).starts_with(it))
    };
    let editor = Editor::new(build.run.places.log("patchelf.toolchain"), &build.run.options.toolchain);
    for file in files {
        // What cannot be read is reported later.
        let Ok(linkage) = Linkage::of_file(&file.path) else { continue };
        if !linkage.runpaths.iter().any(is_own) || build.run.snapshot.holds(&files::sha256_file(&file.path)?)
        {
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
        let (edit, edited) =
            (Edit { runpaths: Some(kept), ..Edit::default() }, file.path.with_file_name(".edited"));
        editor
            .apply(&edit, &file.path, &edited)
            .with_context(|| format!("cannot edit the runpath of {}", file.name))?;
        fs_err::set_permissions(&edited, fs_err::metadata(&file.path)?.permissions())?;
        fs_err::rename(&edited, &file.path)?;
    }
    Ok(())
}

/// The runpath by which the file at `from` finds the one at `to`.
fn from_origin(from: &str, to: &str) -> String {
    let folders = |path| Vec::from_iter(Path::new(path).parent().into_iter().flat_map(Path::components));
    let (from, to) = (folders(from), folders(to));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let steps = from[shared..].iter().map(|_| Component::ParentDir).chain(to[shared..].iter().copied());
    slashed(&[Component::Normal("$ORIGIN".as_ref())].into_iter().chain(steps).collect::<PathBuf>())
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
