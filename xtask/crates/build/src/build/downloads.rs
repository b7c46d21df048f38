//! `project.downloads`: pinned archives, which are fetched once and unpacked into each copy of the source.

use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use hipwheel_plan::matrix::archive::ArchiveUrl;
use hipwheel_support::files;
use hipwheel_toolchain::toolchain::download;

use super::runner::Build;

/// An archive that unpacks to more is refused.
const MOST_BYTES: ByteSize = ByteSize::gib(16);
const MOST_MEMBERS: usize = 1_000_000;

pub(crate) fn unpack_all(build: &Build) -> Result<()> {
    for entry in &build.spec.downloads {
        let url = ArchiveUrl::pinned(&entry.url, &entry.sha256)?;
        let archive = download::fetch(&url, &build.run.options.toolchain)?;
        let scratch = files::fresh_folder(build.workspace.folder.join("download"))?;
        let place = || {
            unpack(&archive, &scratch)?;
            let names = fs_err::read_dir(&scratch)?.collect::<Result<Vec<_>, _>>()?;
            let top = match &names[..] {
                [only] if only.file_type()?.is_dir() => only.path(),
                _ => scratch.clone(),
            };
            refuse_outward_links(&top)?;
            let mut into = build.workspace.source.clone();
            for part in &entry.into.under(Path::new("")) {
                into.push(part);
                ensure!(!into.is_symlink(), "`into` leads through the link {}", part.display());
            }
            fs_err::create_dir_all(&into)?;
            merge(&top, &into)
        };
        place().with_context(|| format!("cannot unpack {url}"))?;
        files::remove(&scratch)?;
    }
    Ok(())
}

/// Tells the format by the first bytes, since many URLs have no file name.
fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let mut file = BufReader::new(fs_err::File::open(archive)?);
    let stream: Box<dyn Read> = match file.fill_buf()? {
        [b'P', b'K', 3, 4, ..] => {
            let mut zip = zip::ZipArchive::new(file)?;
            let sizes = (0..zip.len()).map(|index| Ok(zip.by_index_raw(index)?.size()));
            let bytes = sizes.collect::<Result<Vec<_>>>()?.into_iter().fold(0, u64::saturating_add);
            check_size(zip.len(), bytes)?;
            return Ok(zip.extract(folder)?);
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(file, true)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        head if head.get(257..262) == Some(b"ustar") => Box::new(file),
        _ => bail!("it is neither a zip file nor a tar file"),
    };
    let (mut tar, mut bytes) = (tar::Archive::new(stream), 0_u64);
    for (index, member) in tar.entries()?.enumerate() {
        let mut member = member?;
        bytes = bytes.saturating_add(member.size());
        check_size(index + 1, bytes)?;
        let name = member.path()?.into_owned();
        let is_inside =
            name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "its member {} lies outside the archive's folder", name.display());
        member.unpack_in(folder)?;
        // With its own mode, a read-only folder could take no files.
        #[cfg(unix)]
        if member.header().entry_type().is_dir() && !folder.join(&name).is_symlink() {
            fs_err::set_permissions(folder.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
    }
    Ok(())
}

fn check_size(members: usize, bytes: u64) -> Result<()> {
    ensure!(members <= MOST_MEMBERS, "it has more than {MOST_MEMBERS} members");
    ensure!(bytes <= MOST_BYTES.0, "it unpacks to more than {MOST_BYTES}");
    Ok(())
}

/// On the host, a build that wrote through such a link would change the user's own files.
fn refuse_outward_links(top: &Path) -> Result<()> {
    let real_top = dunce::canonicalize(top)?;
    for entry in walkdir::WalkDir::new(&real_top).min_depth(1) {
        let entry = entry?;
        let Ok(target) = std::fs::read_link(entry.path()) else { continue };
        let stays = match dunce::canonicalize(entry.path()) {
            Ok(real) => real.starts_with(&real_top),
            Err(_) => target.components().filter(|it| *it == Component::ParentDir).count() < entry.depth(),
        };
        let name = entry.path().strip_prefix(&real_top)?.display();
        ensure!(
            stays && !target.has_root(),
            "its link {name} leads out of the archive, to {}",
            target.display()
        );
    }
    Ok(())
}

/// Moves all that `from` holds into `to`. A file replaces one of the same name, and no link is followed.
fn merge(from: &Path, to: &Path) -> Result<()> {
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        let place = to.join(entry.file_name());
        if entry.file_type()?.is_dir() && place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            merge(&entry.path(), &place)?;
        } else {
            files::remove(&place)?;
            fs_err::rename(entry.path(), place)?;
        }
    }
    Ok(())
}
