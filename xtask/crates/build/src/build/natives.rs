//! What happens to each native file that a build made, whichever driver made it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_formats::binary::BinaryKind;
use hipwheel_formats::python::archive::{Archive, installed_path};
use hipwheel_formats::rocm::Os;
use hipwheel_support::places;
use hipwheel_toolchain::engine::INSIDE;
use hipwheel_toolchain::toolchain::OpenToolchain;

use super::runner::Build;
use crate::artifact::collect::Found;
use crate::repair::{Editor, clean_runpaths};

/// The native files of a backend's wheel, each named by its path in the finished wheel.
pub struct Unpacked {
    pub files: Vec<Found>,
    /// The wheel also has GPU code objects that are files of their own.
    pub has_loose_code: bool,
}

/// Finds them by their first bytes, whatever they are called. A library for another OS is only data.
pub fn unpack(wheel: &Path, folder: &Path, os: Os) -> Result<Unpacked> {
    let archive = Archive::open(wheel)?;
    let mut unpacked = Unpacked { files: Vec::new(), has_loose_code: false };
    for (index, member) in archive.members.iter().enumerate() {
        // A file that only has the name of a library is the audit's to report.
        let head = archive.head(member, BinaryKind::HEAD)?;
        let kind = BinaryKind::detect(member, &head).unwrap_or_default();
        unpacked.has_loose_code |= matches!(kind, Some(BinaryKind::Loose(_)));
        if kind == Some(BinaryKind::Host) && head.starts_with(b"MZ") == (os == Os::Windows) {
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
pub fn finish(build: &Build, opened: &OpenToolchain, files: &[Found]) -> Result<()> {
    let on_host = [build.run.places.state(), places::home()?];
    let own: Vec<PathBuf> =
        on_host.into_iter().filter(|_| opened.environment.is_host()).chain([INSIDE.into()]).collect();
    let editor = Editor::new(build.run.places.log("patchelf.toolchain"), &build.run.options.toolchain);
    let files = Vec::from_iter(files.iter().map(|it| (it.name.as_str(), it.path.as_path())));
    clean_runpaths(&files, &own, &|sha256| build.run.snapshot.holds(sha256), &editor)
}
