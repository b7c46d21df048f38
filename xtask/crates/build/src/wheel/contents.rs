//! The members of a wheel in the making, and where the bytes of each are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::binary::{
    BinaryKind, Format, Linkage, is_library_name, is_module_name, is_native_name,
};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::{Archive, base_name, installed_path, is_plain_path};
use hipwheel_formats::rocm::Os;
use hipwheel_support::error::Hint;
use hipwheel_support::{files, interrupt, ui};
use rayon::prelude::*;

use crate::artifact::record::{self, Record};
use crate::repair::Dependency;

/// A native file from a build. It replaces the backend's member of the same path, or is added.
pub struct BuiltFile {
    /// This is its path in the backend's wheel, with `.data/platlib/` and `.data/purelib/` left out.
    pub path: String,
    pub file: PathBuf,
    pub record: Option<Record>,
    /// These are the libraries that the build found for it.
    pub bundle: Vec<Dependency>,
}

impl BuiltFile {
    /// Takes from `folder` the libraries that the record lists for bundling. Repair reports those that are gone.
    pub fn new(path: String, file: PathBuf, record: Option<Record>, folder: &Path) -> Result<Self> {
        let mut bundle = Vec::new();
        for need in record.iter().flat_map(|record| &record.bundle) {
            let stored = need.stored_in(folder).hint("build it again");
            bundle
                .extend(stored.with_context(|| format!("cannot bundle {}, which {path} needs", need.name))?);
        }
        Ok(Self { path, file, record, bundle })
    }
}

pub struct Contents {
    pub(super) name: WheelName,
    pub(super) os: Os,
    pub(super) dist_info: String,
    /// This is the wheel that it started from.
    pub(super) archive: Archive,
    /// This has every member but RECORD, the native files and their records.
    pub(super) members: BTreeMap<String, MemberData>,
    pub(super) natives: Vec<Native>,
    pub(super) scratch: PathBuf,
}

pub(super) enum MemberData {
    /// This is the archive's member of this path.
    Archived(String),
    Bytes(Vec<u8>),
}

/// A library, an extension module or a program.
#[derive(Clone)]
pub(super) struct Native {
    pub path: String,
    /// It is only read. An edit gives another file.
    pub file: PathBuf,
    /// These are the tables of the file as it was built.
    pub linkage: Linkage,
    pub executable: bool,
    pub is_edited: bool,
    /// This is the archive's member that it was unpacked from, or that it replaces.
    pub archived: Option<String>,
    pub record: Option<Record>,
    /// These are the libraries that its build found for it.
    pub stored: Vec<Dependency>,
    /// This is what it is a copy of, if repair added it.
    pub bundled: Option<Dependency>,
}

impl Native {
    pub fn read(path: String, file: PathBuf) -> Result<Self> {
        Ok(Self {
            linkage: Linkage::of_file(&file)?,
            path,
            file,
            executable: true,
            is_edited: false,
            archived: None,
            record: None,
            stored: Vec::new(),
            bundled: None,
        })
    }

    pub fn name(&self) -> &str {
        base_name(&self.path)
    }
}

impl Contents {
    /// Starts from a backend's wheel and the files that builds made for `os`. `scratch` is an empty folder.
    pub(crate) fn from_artifacts(
        backend: &Path,
        built: Vec<BuiltFile>,
        os: Os,
        scratch: &Path,
    ) -> Result<Self> {
        let mut contents = Self::open(backend, os, scratch)?;
        // All that is installed into site-packages lies at the top, so that libraries end up beside their package.
        contents.move_members(|path| installed_path(path).to_owned())?;
        let mut has_added = false;
        for BuiltFile { path, file, record, bundle } in built {
            let mut native = Native { record, stored: bundle, ..Native::read(path, file)? };
            // Letter case does not tell names apart on Windows.
            let is_same = |it: &&String| os == Os::Windows && it.eq_ignore_ascii_case(&native.path);
            let replaced = contents.members.keys().find(is_same).unwrap_or(&native.path).clone();
            match contents.members.remove(&replaced) {
                Some(MemberData::Archived(member)) => {
                    native.executable = contents.archive.entry(&member)?.executable;
                    native.archived = Some(member);
                }
                _ => has_added = true,
            }
            contents.natives.push(native);
        }
        // What is damaged or foreign stays as it is, and is the audit's to report.
        for (path, native) in contents.unpack()? {
            let Ok(native) = native else { continue };
            if native.linkage.format.os() == os && native.linkage.machine == "x86_64" {
                contents.adopt(native);
            } else if native.linkage.format.os() != os && has_added && is_native_name(&path) {
                // The backend made this wheel to receive libraries, and may have done so on another OS.
                ensure!(
                    !is_module_name(&path) && !native.linkage.is_extension_module(native.name()),
                    anyhow!("the base wheel's extension module {path} is not for {os}")
                        .hint(format!("make the {os} wheel on {os}"))
                );
                ui::warn(format_args!("{path} of the base wheel is not for {os}, and is left out"));
                contents.members.remove(&path);
            }
        }
        contents.replace_links()?;
        Ok(contents)
    }

    /// Starts from any Linux wheel, which is only read. `None` means that it has no Linux library or program.
    pub fn from_wheel(wheel: &Path, scratch: &Path) -> Result<Option<Self>> {
        let mut contents = Self::open(wheel, Os::Linux, scratch)?;
        let mut faults = Vec::new();
        for (path, native) in contents.unpack()? {
            let is_for_windows = is_native_name(&path) && !path.to_lowercase().contains(".so");
            let fault = match native {
                _ if is_for_windows => continue,
                Err(error) => format!("is damaged: {}", error.root_cause()),
                Ok(it) if it.linkage.format == Format::Pe && !is_library_name(&path) => continue,
                Ok(Native { linkage: Linkage { format, machine, .. }, .. })
                    if (format, machine) != (Format::Elf, "x86_64") =>
                {
                    format!("is built for {} on {machine}, and hipwheel repairs only x86_64", format.os())
                }
                Ok(it) if it.linkage.needed.iter().any(|name| name.starts_with("libc.musl")) => {
                    "is built for musl, and hipwheel repairs only manylinux wheels".to_owned()
                }
                Ok(native) => {
                    contents.adopt(native);
                    continue;
                }
            };
            faults.push((path, fault));
        }
        if let Some((path, fault)) = faults.first() {
            let needs_it = |it: &&Native| it.linkage.needed.iter().any(|name| name == base_name(path));
            let needer =
                contents.natives.iter().find(needs_it).map(|it| format!(", which {} needs,", it.path));
            bail!("{path}{} {fault}", needer.unwrap_or_default());
        }
        contents.attach_records()?;
        contents.replace_links()?;
        Ok(Some(contents).filter(|it| !it.natives.is_empty()))
    }

    fn open(wheel: &Path, os: Os, scratch: &Path) -> Result<Self> {
        let (name, archive) = (WheelName::from_path(wheel)?, Archive::open(wheel)?);
        ensure!(!archive.repeats_a_name(), "{name} holds two members of one name");
        let (dist_info, mut members) = (archive.dist_info.clone(), BTreeMap::new());
        for path in &archive.members {
            ensure!(is_plain_path(path), "the path of {} is not a plain relative one", path.escape_debug());
            members.insert(path.clone(), MemberData::Archived(path.clone()));
        }
        for listing in ["RECORD", "RECORD.jws", "RECORD.p7s"] {
            members.remove(&format!("{dist_info}/{listing}"));
        }
        Ok(Self { name, os, dist_info, archive, members, natives: Vec::new(), scratch: scratch.to_owned() })
    }

    /// Unpacks the members that are native by their first bytes, or should be by their names.
    fn unpack(&self) -> Result<Vec<(String, Result<Native>)>> {
        let unpack = |(path, source): (&String, &MemberData)| {
            interrupt::check()?;
            let MemberData::Archived(member) = source else { return Ok(None) };
            let entry = self.archive.entry(member)?;
            if entry.is_link || path.ends_with(".debug") {
                return Ok(None);
            }
            let native = match BinaryKind::detect(path, &self.archive.head(member, BinaryKind::HEAD)?) {
                Ok(Some(BinaryKind::Host)) => {
                    let file = self.scratch.join(files::fingerprint(path));
                    self.archive.extract(member, &file)?;
                    let (executable, archived) = (entry.executable, Some(member.clone()));
                    Native::read(path.clone(), file).map(|native| Native { executable, archived, ..native })
                }
                Err(error) if is_native_name(path) => Err(error),
                _ => return Ok(None),
            };
            Ok(Some((path.clone(), native)))
        };
        self.members.par_iter().filter_map(|member| unpack(member).transpose()).collect()
    }

    /// Makes `native` the member of its path.
    pub(super) fn adopt(&mut self, native: Native) {
        self.members.remove(&native.path);
        self.natives.retain(|other| other.path != native.path);
        self.natives.push(native);
    }

    /// A record that is unreadable, or is of another file, stays a plain member for the audit to report.
    fn attach_records(&mut self) -> Result<()> {
        for native in &mut self.natives {
            let folder = format!("{}/{}", self.dist_info, record::WHEEL_FOLDER);
            for key in [native.path.as_str(), base_name(&native.path)] {
                let path = format!("{folder}/{key}{}", record::SUFFIX);
                if self.members.contains_key(&path)
                    && let Ok(record) = Record::parse(self.archive.text(&path)?.as_bytes())
                    && path.ends_with(&record.path_in_wheel())
                    && record.sha256 == files::sha256_file(&native.file)?
                {
                    self.members.remove(&path);
                    native.record = Some(record);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Gives every member the path that `moved` makes of its present one.
    pub(super) fn move_members(&mut self, moved: impl Fn(&str) -> String) -> Result<()> {
        for (path, source) in std::mem::take(&mut self.members) {
            let is_free = self.members.insert(moved(&path), source).is_none();
            ensure!(is_free, "two members of the wheel would be named {}", moved(&path));
        }
        self.natives.iter_mut().for_each(|native| native.path = moved(&native.path));
        Ok(())
    }

    pub(super) fn text(&self, path: &str) -> Result<String> {
        match self.members.get(path).with_context(|| format!("the wheel has no {path}"))? {
            MemberData::Archived(member) => self.archive.text(member),
            MemberData::Bytes(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
        }
    }

    /// Reads a file of `.dist-info`.
    pub(super) fn metadata(&self, name: &str) -> Result<String> {
        self.text(&format!("{}/{name}", self.dist_info))
    }

    pub(super) fn set_metadata(&mut self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.members.insert(format!("{}/{name}", self.dist_info), MemberData::Bytes(bytes.into()));
    }

    /// Gives all that `find` finds in the Python files. It gets the path and the text of each.
    pub(super) fn search_python(
        &self,
        find: impl Fn(&str, &str) -> Vec<String> + Sync,
    ) -> Result<BTreeSet<String>> {
        let sources = self.members.par_iter().filter(|(path, _)| path.ends_with(".py"));
        let found = sources.map(|(path, _)| Ok(find(path, &self.text(path)?))).collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Gives those of `names` with which a string in the Python files ends, as it would for `ctypes`.
    pub(super) fn named_in_python(&self, names: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        self.search_python(|_, text| {
            let is_quoted = |name: &&String| {
                text.match_indices(*name).any(|(at, _)| text[at + name.len()..].starts_with(['"', '\'']))
            };
            names.iter().filter(is_quoted).cloned().collect()
        })
    }
}
