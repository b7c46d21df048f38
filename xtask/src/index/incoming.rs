//! Checks a wheel that is to be added, and finds out what it fits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hipwheel_audit::inventory::Inventory;
use hipwheel_build::artifact::record::Record;
use hipwheel_formats::binary::{in_gpu_order, printable};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::{Archive, is_plain_path, top_level_name};
use hipwheel_formats::python::metadata::{self, Metadata};
use hipwheel_formats::rocm::Backend;
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_support::text::join;
use pep440_rs::{Version, VersionSpecifiers};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::entry::{self, Entry, project_of};
use super::html::{Link, encode};

/// The front page shows no more of a wheel's summary.
const MAX_SUMMARY: usize = 200;

pub(super) struct Incoming {
    pub path: PathBuf,
    pub name: String,
    pub project: String,
    pub version: Version,
    pub entry: Entry,
    /// These are the bytes of its METADATA.
    pub metadata: Vec<u8>,
}

impl Incoming {
    /// `base_url` ends in a slash, or is empty. With `offers_metadata`, the link says that METADATA lies beside it.
    pub fn read(path: &Path, base_url: &str, offers_metadata: bool) -> Result<Self> {
        let (name, archive) = (WheelName::from_path(path)?, Archive::open(path)?);
        let fields = Metadata::parse(&archive.metadata("METADATA")?);
        let version = check_name(&name, &archive, &fields).hint("give it the name that it was built with")?;
        check_members(&archive).context("it is damaged").hint("build or download it again")?;
        let python = fields.get("Requires-Python").unwrap_or_default();
        let is_valid = python.parse::<VersionSpecifiers>().is_ok();
        ensure!(is_valid, "its Requires-Python, `{}`, is no list of versions", printable(python.as_bytes()));

        let href = format!("{base_url}{}#sha256={}", encode(&name.to_string()), files::sha256_file(path)?);
        let mut link = Link::new(href, name.to_string());
        link.set(entry::REQUIRES_PYTHON, python.to_owned());
        let metadata = archive.head(&format!("{}/METADATA", archive.dist_info), u64::MAX)?;
        if offers_metadata {
            // The second is PEP 658's name for it, which older installers look for.
            for attribute in ["data-core-metadata", "data-dist-info-metadata"] {
                link.set(attribute, format!("sha256={}", files::sha256(&metadata)));
            }
        }
        describe(&mut link, path, &archive, &fields)?;
        let (project, entry) = (project_of(&name.distribution), Entry::new(link));
        Ok(Self { path: path.to_owned(), name: name.to_string(), project, version, entry, metadata })
    }
}

/// Holds the file's name to what the wheel says of itself, and gives its version.
fn check_name(name: &WheelName, archive: &Archive, fields: &Metadata) -> Result<Version> {
    let is_plain = name.to_string().chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
    let has_build_number = name.build.as_ref().is_none_or(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let version = name.version.parse::<Version>().ok();
    let version = version
        .filter(|_| is_plain && has_build_number && metadata::is_name(&name.distribution))
        .context("installers would pass over a wheel of this name")?;
    let of_folder = archive.dist_info.trim_end_matches(".dist-info").rsplit_once('-').unwrap_or_default();
    let of_fields = (fields.get("Name").unwrap_or_default(), fields.get("Version").unwrap_or_default());
    for (source, (project, stated)) in [("METADATA", of_fields), (".dist-info folder", of_folder)] {
        ensure!(
            project_of(project) == project_of(&name.distribution)
                && stated.parse().ok().as_ref() == Some(&version),
            "it is named as {} {version}, and its {source} is that of {}",
            name.distribution,
            printable(format!("{project} {stated}").as_bytes())
        );
    }
    let wheel = archive.metadata("WHEEL")?.to_lowercase();
    let stated =
        BTreeSet::from_iter(wheel.lines().filter_map(|line| line.strip_prefix("tag:")).flat_map(expanded));
    let named = BTreeSet::from_iter(expanded(&entry::tags(name).join("-")));
    ensure!(
        stated.is_empty() || named.is_subset(&stated),
        "its name has the tags {}, and its WHEEL file has {}",
        join(named, " "),
        printable(join(stated, " ").as_bytes())
    );
    Ok(version)
}

/// Gives each tag that a set such as `py2.py3-none-any` stands for.
fn expanded(tags: &str) -> Vec<String> {
    let Ok(name) = WheelName::from_path(format!("a-1-{}.whl", tags.trim()).as_ref()) else {
        return Vec::new();
    };
    let with_platform = |platform: &str| WheelName { platform: platform.to_owned(), ..name.clone() }.tags();
    name.platform.split('.').flat_map(with_platform).collect()
}

/// Unpacks each member, which checks its CRC, and holds it to the hash that RECORD gives for it.
fn check_members(archive: &Archive) -> Result<()> {
    ensure!(!archive.repeats_a_name(), "it holds two members of one name");
    let (record, mut hashes) = (archive.metadata("RECORD")?, BTreeMap::new());
    for row in
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record.as_bytes()).records()
    {
        let row = row?;
        if let Some(hash) =
            row.get(1).and_then(|it| it.strip_prefix("sha256=")).filter(|_| !row[0].ends_with('/'))
        {
            ensure!(
                archive.entry(&row[0]).is_ok(),
                "RECORD lists {}, and it is missing",
                printable(row[0].as_bytes())
            );
            hashes.insert(row[0].to_owned(), hash.trim_end_matches('=').to_owned());
        }
    }
    archive.members.par_iter().try_for_each(|path| {
        let (shown, mut hasher) = (printable(path.as_bytes()), Sha256::new());
        ensure!(is_plain_path(path), "the path of {shown} is not a plain relative one");
        let read = archive.read(archive.entry(path)?, |content| Ok(std::io::copy(content, &mut hasher)?));
        read.map_err(|error| anyhow!("cannot unpack {shown}: {error:#}"))?;
        let actual = URL_SAFE_NO_PAD.encode(hasher.finalize());
        ensure!(hashes.get(path).is_none_or(|it| *it == actual), "{shown} is not the file that RECORD lists");
        Ok(())
    })
}

/// Notes what the wheel fits: by its records, or by its device code if something else built it.
fn describe(link: &mut Link, path: &Path, archive: &Archive, fields: &Metadata) -> Result<()> {
    let records = Record::all_in(archive)?;
    let runtime = |record: &Record| match record.backend {
        Backend::Hip => record.rocm.map(|release| format!("ROCm {}", release.series())),
        Backend::Cuda => Some("CUDA".to_owned()),
        Backend::Cpu => records.iter().all(|it| it.backend == Backend::Cpu).then(|| "CPU".to_owned()),
    };
    link.set(entry::RUNTIMES, join(BTreeSet::from_iter(records.iter().filter_map(runtime)), ","));

    let mut gpus = Vec::from_iter(records.iter().flat_map(|it| &it.architectures).map(ToString::to_string));
    if gpus.is_empty() {
        // What cannot be read is the audit's to report.
        let libraries = Inventory::of_wheel(path).unwrap_or_default().libraries;
        gpus.extend(libraries.into_iter().flat_map(|library| library.architectures));
    }
    link.set(entry::GPUS, in_gpu_order(gpus.iter().map(String::as_str)).join(","));

    let built_with = records.iter().find_map(|record| record.torch_version.as_deref());
    link.set(entry::TORCH, torch_of(&fields.requirements(), built_with).unwrap_or_default());
    let packages = BTreeSet::from_iter(archive.members.iter().filter_map(|it| top_level_name(it)));
    link.set(entry::PACKAGES, join(packages, ","));
    link.set(entry::SUMMARY, fields.get("Summary").unwrap_or_default().chars().take(MAX_SUMMARY).collect());
    Ok(())
}

/// Gives the series that the wheel is bound to, or else the range that it requires.
fn torch_of(requirements: &[String], built_with: Option<&str>) -> Option<String> {
    let series = |version: &Version| join(version.release().iter().take(2), ".");
    let (mut pinned, mut range, mut is_required) = (None, Vec::new(), false);
    for (name, rest) in requirements.iter().map(|it| metadata::split_name(it)) {
        let Ok(versions) = rest.trim_matches([' ', '(', ')']).parse::<VersionSpecifiers>() else { continue };
        is_required |= name.eq_ignore_ascii_case("torch");
        for it in versions.iter().filter(|_| name.eq_ignore_ascii_case("torch")) {
            match (it.operator().to_string().as_str(), it.version().release().len()) {
                ("==" | "===", 2..) | ("~=", 3..) => pinned = Some(series(it.version())),
                _ => range.push(it.to_string()),
            }
        }
    }
    if is_required && range.is_empty() {
        range.push("any".to_owned());
    }
    let built_with = built_with.and_then(|it| it.parse().ok()).map(|it| series(&it));
    // With `torch-abi: stable`, the range starts at the version that it was built with.
    let is_open =
        built_with.as_ref().is_none_or(|built| range.iter().any(|it| it.starts_with(&format!(">={built}"))));
    pinned.or(if is_open { Some(range.join(",")) } else { built_with })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_is_bound_to_its_pytorch_unless_it_requires_that_or_later() {
        for (requires, built_with, torch) in [
            ("torch==2.13.*", None, "2.13"),
            ("Torch (~=2.13.1)", None, "2.13"),
            ("torch>=2.4", Some("2.13.0+rocm7.2"), "2.13"),
            ("torch>=2.12", Some("2.12.1+rocm7.2"), ">=2.12"),
            ("torch>=2.4,<3", None, ">=2.4,<3"),
            ("torch==2.13.*; extra == 'x'", None, ""),
            ("torch", None, "any"),
            ("torchvision==0.20.*", None, ""),
        ] {
            assert_eq!(torch_of(&[requires.to_owned()], built_with).unwrap(), torch, "{requires}");
        }
    }
}
