//! Base wheel and libraries in, one platform's wheel out.

use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use zip::ZipArchive;

use super::libraries::Library;
use super::sbom;
use super::write::{Member, Packer};
use crate::artifact::record;
use crate::binary::{Format, Linkage, is_native_name};
use crate::plan::Plan;
use crate::python::{PlatformTag, WheelName};
use crate::rocm::Os;
use crate::support::error::Hint;
use crate::support::files::{self, file_name};
use crate::support::text::{did_you_mean, join};
use crate::support::ui;

pub fn member_names(archive: &ZipArchive<impl Read + Seek>) -> Result<Vec<String>> {
    Ok(archive.file_names().map(|name| name.map(String::from)).collect::<Result<_, _>>()?)
}

/// Compresses the libraries, largest first so that no core is left with a big one at the end.
pub fn compress_libraries(packer: &Packer, package: &str, libraries: &[Library]) -> Result<Vec<Member>> {
    let mut sized = libraries
        .iter()
        .map(|library| Ok((fs_err::metadata(&library.path)?.len(), library)))
        .collect::<Result<Vec<_>>>()?;
    sized.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let compress = |(size, library): (u64, &Library)| {
        let name = format!("{}/{}", package.replace('.', "/"), library.name);
        let member = packer.compress(name, fs_err::File::open(&library.path)?, size, true)?;
        ensure!(
            hex::encode(member.sha256) == library.sha256,
            "{} changed while it was packed",
            library.path.display()
        );
        Ok(member)
    };
    sized.into_iter().par_bridge().map(compress).collect()
}

/// Writes the wheel into `folder`. `members` are the compressed `libraries`.
pub fn assemble(
    plan: &Plan,
    base: &Path,
    os: Os,
    libraries: &[Library],
    mut members: Vec<Member>,
    packer: &Packer,
    folder: &Path,
) -> Result<PathBuf> {
    let mut name = WheelName::of(base)?;
    let mut archive = ZipArchive::new(BufReader::new(fs_err::File::open(base)?))?;
    let names = member_names(&archive)?;
    let dist_info = names
        .iter()
        .filter_map(|name| name.strip_suffix("/WHEEL"))
        .find(|it| it.ends_with(".dist-info") && !it.contains('/'));
    let dist_info = dist_info.context("the base wheel has no .dist-info/WHEEL")?;
    check_package(plan, &names)?;

    let ours: Vec<String> = members.iter().map(|member| member.name.to_lowercase()).collect();
    let rewritten = ["WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s"].map(|file| format!("{dist_info}/{file}"));
    let mut needs: Vec<(String, Linkage)> =
        libraries.iter().map(|it| (it.name.clone(), it.linkage.clone())).collect();
    let mut has_extension = false;
    for member in names
        .iter()
        .filter(|it| !it.ends_with('/') && !rewritten.contains(it) && !ours.contains(&it.to_lowercase()))
    {
        if is_native_name(member) {
            let (linkage, is_extension) = read_native(&mut archive, member, &plan.places.staging())?;
            if (linkage.format == Format::Pe) != (os == Os::Windows) {
                ensure!(
                    !is_extension,
                    anyhow!("the base wheel's extension module {member} is not for {os}")
                        .hint(format!("make the {os} wheel on {os}"))
                );
                ui::warn(format_args!("{member} of the base wheel is not for {os}, and is left out"));
                continue;
            }
            has_extension |= is_extension;
            needs.push((member.clone(), linkage));
        }
        let file = archive.by_name(member)?;
        let (size, executable) = (file.size(), file.unix_mode().is_some_and(|mode| mode & 0o100 != 0));
        members.push(packer.compress(member.clone(), file, size, executable)?);
    }
    if !has_extension {
        (name.python, name.abi) = ("py3".to_owned(), "none".to_owned());
    }
    name.platform = platform(plan, os, &needs)?.to_string();

    let wheel_file = std::io::read_to_string(archive.by_name(&rewritten[0])?)?;
    members.push(packer.text(rewritten[0].clone(), retag(&wheel_file, &name).as_bytes())?);
    for record in libraries.iter().filter_map(|library| library.record.as_ref()) {
        let path = format!("{dist_info}/{}/{}{}", record::WHEEL_FOLDER, record.library, record::SUFFIX);
        members.push(packer.text(path, &record.to_json())?);
    }
    let package = plan.project().package.replace('.', "/");
    let paths: Vec<String> = libraries.iter().map(|library| format!("{package}/{}", library.name)).collect();
    let listed = libraries.iter().zip(&paths).map(|(it, path)| sbom::Library {
        path,
        sha256: &it.sha256,
        record: it.record.as_ref(),
    });
    let document = sbom::document(&name.distribution, &name.version, &listed.collect::<Vec<_>>());
    members.push(packer.text(format!("{dist_info}/sboms/hipwheel.cdx.json"), &document)?);

    let path = folder.join(name.to_string());
    files::publish(&plan.places.staging(), &path, |file| packer.write(members, dist_info, file))?;
    Ok(path)
}

/// Libraries in a package that the wheel lacks would install, and never be found.
fn check_package(plan: &Plan, names: &[String]) -> Result<()> {
    let package = &plan.project().package;
    let top = package.split('.').next().unwrap_or(package);
    let folders =
        names.iter().filter_map(|name| Some(name.split_once('/')?.0)).filter(|folder| !folder.contains('.'));
    let folders: std::collections::BTreeSet<&str> = folders.collect();
    if folders.contains(top) {
        return Ok(());
    }
    let holds = if folders.is_empty() { "no package".to_owned() } else { join(&folders, ", ") };
    let why =
        format!("the base wheel has no package `{top}`; it holds {holds}{}", did_you_mean(top, folders));
    Err(plan.file.error_at("project/package", why))
}

/// A member's linkage, and whether Python can import it.
fn read_native(
    archive: &mut ZipArchive<impl Read + Seek>,
    member: &str,
    scratch: &Path,
) -> Result<(Linkage, bool)> {
    let mut copy = tempfile::NamedTempFile::new_in(scratch)?;
    std::io::copy(&mut archive.by_name(member)?, &mut copy)?;
    let linkage =
        Linkage::of_file(copy.path()).with_context(|| format!("cannot read {member} of the base wheel"))?;
    let name = file_name(Path::new(member));
    let is_tagged =
        name.ends_with(".pyd") || [".cpython-", ".abi3.", ".pypy"].iter().any(|mark| name.contains(mark));
    let exports_module = || -> Result<bool> {
        use object::{Object, ObjectSymbol};
        let data = object::ReadCache::new(copy.reopen()?);
        let entry = format!("PyInit_{}", name.split('.').next().unwrap_or_default());
        Ok(object::File::parse(&data)?.dynamic_symbols().any(|symbol| symbol.name() == Ok(&entry)))
    };
    Ok((linkage, is_tagged || exports_module()?))
}

/// The oldest tag that every library meets, or the matrix's own if they meet that.
fn platform(plan: &Plan, os: Os, needs: &[(String, Linkage)]) -> Result<PlatformTag> {
    if os == Os::Windows {
        return Ok(PlatformTag::Windows);
    }
    let age = |tag: PlatformTag| if let PlatformTag::Manylinux(minor) = tag { minor } else { u16::MAX };
    let required = needs
        .iter()
        .map(|(name, linkage)| Ok((name, PlatformTag::required_by(linkage).with_context(|| name.clone())?)));
    let required = required.collect::<Result<Vec<_>>>()?;
    let (library, (needed, evidence)) =
        required.into_iter().max_by_key(|(_, (tag, _))| age(*tag)).context("no library")?;
    match plan.project().wheel.platform.filter(|pinned| *pinned != PlatformTag::Windows) {
        Some(pinned) => {
            ensure!(
                age(pinned) >= age(needed),
                anyhow!("the matrix pins the platform {pinned}, and {library} needs {needed} ({evidence})")
                    .hint("build it in an older toolchain, or raise `project.wheel.platform`")
            );
            Ok(pinned)
        }
        None => Ok(needed),
    }
}

pub fn retag(wheel_file: &str, name: &WheelName) -> String {
    let is_ours =
        |line: &str| ["tag:", "root-is-purelib:"].iter().any(|key| line.to_lowercase().starts_with(key));
    let kept = wheel_file.lines().filter(|line| !line.is_empty() && !is_ours(line)).map(str::to_owned);
    let tags = name.tags().into_iter().map(|tag| format!("Tag: {tag}"));
    join(kept.chain(["Root-Is-Purelib: false".to_owned()]).chain(tags), "\n") + "\n"
}
