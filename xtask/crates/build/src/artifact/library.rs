//! A native file of an artifact. In `output/`, its record and its checksum lie beside it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::rocm::Os;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::ui;
use rayon::prelude::*;

use super::collect::Found;
use super::record::{self, Record};
use crate::repair::Dependency;

/// Follows a library's name, in the format that `sha256sum --check` reads.
const CHECKSUM_SUFFIX: &str = ".sha256";

#[derive(Clone)]
pub struct Library {
    pub name: String,
    pub path: PathBuf,
    pub sha256: String,
    pub linkage: Linkage,
    /// A library that something else built may have none.
    pub record: Option<Record>,
}

impl Library {
    /// Reads the files, and refuses one that its record does not describe.
    pub(crate) fn read_all(found: Vec<Found>) -> Result<Vec<Self>> {
        found.into_par_iter().map(|it| Self::read(files::sha256_file(&it.path)?, it)).collect()
    }

    /// Reads a file whose hash is already known.
    pub(super) fn read(sha256: String, Found { name, path }: Found) -> Result<Self> {
        let record = Record::beside(&path)?;
        if let Some(record) = &record {
            ensure!(
                (&record.library, &record.sha256) == (&name, &sha256),
                anyhow!("{} is not the file that its record describes", path.display())
                    .hint("build it again")
            );
        }
        let linkage =
            Linkage::of_file(&path).with_context(|| format!("cannot read the library {}", path.display()))?;
        if let Some(record) = record.as_ref().filter(|it| it.target.is_some() && it.os != linkage.format.os())
        {
            bail!("{} is recorded for {}, and is not a {} library", path.display(), record.os, record.os);
        }
        Ok(Self { name, path, sha256, linkage, record })
    }

    pub fn os(&self) -> Os {
        self.linkage.format.os()
    }

    /// Gives its path in the wheel: where the backend had put it, or else in the package.
    pub fn member(&self, package: &str) -> String {
        let own = self.record.as_ref().and_then(|record| record.path.clone());
        own.unwrap_or_else(|| format!("{}/{}", package.replace('.', "/"), self.name))
    }

    /// Tells whether all that is to be bundled for it still lies beside it.
    pub(crate) fn has_its_bundle(&self) -> bool {
        let mut needs = self.record.iter().flat_map(|record| &record.bundle);
        needs.all(|need| {
            self.path.parent().is_some_and(|folder| matches!(need.stored_in(folder), Ok(Some(_))))
        })
    }
}

/// A native file that is ready to be stored.
pub struct BuiltLibrary {
    pub path: PathBuf,
    pub record: Record,
    pub bundle: Vec<Dependency>,
}

impl BuiltLibrary {
    /// Copies it into `folder`. The record comes first and holds the hash, so a process that is killed between the
    /// two leaves no library that passes for another.
    pub fn store(&self, folder: &Path, staging: &Path) -> Result<Found> {
        let (record, path) = (&self.record, folder.join(&self.record.library));
        let earlier = Record::beside(&path).ok().flatten().and_then(|earlier| earlier.target);
        if let Some(other) = earlier.filter(|other| Some(other) != record.target.as_ref()) {
            ui::warn(format_args!("{} replaces the one that {other} built", record.library));
        }
        self.bundle.iter().try_for_each(|dependency| dependency.store(folder, staging))?;
        let write =
            |path: &Path, bytes: &[u8]| files::publish(staging, path, |file| Ok(file.write_all(bytes)?));
        write(&Record::path_beside(&path), &record.to_json())?;
        files::publish_copy(staging, &self.path, &path)?;
        let checksum = format!("{}  {}\n", record.sha256, record.library);
        write(&folder.join(format!("{}{CHECKSUM_SUFFIX}", record.library)), checksum.as_bytes())?;
        ui::status("Collected", &record.library);
        Ok(Found { name: record.library.clone(), path })
    }
}

/// Gives the readable records in `folder`: first those of `target`, then the others.
pub(crate) fn records_in(folder: &Path, target: &str) -> (Vec<Record>, Vec<Record>) {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| file_name(path).ends_with(record::SUFFIX));
    let read = |path: PathBuf| {
        let record = Record::parse(&std::fs::read(&path).ok()?).ok()?;
        (file_name(&path) == format!("{}{}", record.library, record::SUFFIX)).then_some(record)
    };
    let mut records: Vec<Record> = paths.filter_map(read).collect();
    records.sort_by(|a, b| a.library.cmp(&b.library));
    records.into_iter().partition(|record| record.target.as_deref() == Some(target))
}

/// Takes the libraries of `target` out of a folder that it may share with other targets.
pub(crate) fn withdraw(folder: &Path, target: &str) -> Result<()> {
    let (own, others) = records_in(folder, target);
    for record in &own {
        for need in record.bundle.iter().filter(|it| !others.iter().any(|other| other.bundle.contains(it))) {
            need.withdraw(folder)?;
        }
        for suffix in ["", CHECKSUM_SUFFIX, record::SUFFIX] {
            files::remove(&folder.join(format!("{}{suffix}", record.library)))?;
        }
    }
    Ok(())
}
