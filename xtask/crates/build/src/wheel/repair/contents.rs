//! The wheel to repair, with its Linux libraries and programs unpacked.

use std::collections::BTreeSet;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hipwheel_formats::binary::{Depth, Format, Linkage, Spool, is_library_name};
use hipwheel_support::interrupt;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::repair::{Dependency, Edit};
use crate::wheel::read::{Wheel, base_name};
use crate::wheel::write::{Member, Packer};

/// For a text file that is read whole.
const MAX_TEXT: u64 = 64 << 20;

/// A file of the wheel.
#[derive(Debug, Clone)]
pub struct Entry {
    pub path: String,
    pub sha256: [u8; 32],
    /// Where it points, if it is a symbolic link.
    pub link: Option<String>,
}

/// A Linux library or program.
#[derive(Debug, Clone)]
pub struct Native {
    /// In the repaired wheel.
    pub path: String,
    /// Before any change. It is only read.
    pub file: PathBuf,
    pub size: u64,
    pub sha256: String,
    pub executable: bool,
    pub linkage: Linkage,
    /// The input has no such file to copy.
    pub is_new: bool,
    pub bundled: Option<Dependency>,
    pub edit: Edit,
}

impl Native {
    pub fn name(&self) -> &str {
        base_name(&self.path)
    }
}

pub struct Contents {
    input: Spool,
    pub dist_info: String,
    pub requires: Vec<String>,
    /// What is taken out of here is left out of the repaired wheel.
    pub entries: Vec<Entry>,
    pub natives: Vec<Native>,
}

impl Contents {
    pub fn unpack(path: &Path, scratch: &Path) -> Result<Self> {
        // This holds the archive to the reader's limits, and opens only METADATA.
        let listing = Wheel::read_some(path, Depth::Listing, &|path| path.ends_with(".dist-info/METADATA"))?;
        ensure!(!listing.repeats_a_name, "it holds two members of one name");
        let input = Spool::open(path)?;
        let archive = ZipArchive::new(input.region())?;
        let mut members: Vec<_> = listing.members.iter().enumerate().collect();
        members.sort_by_key(|(_, member)| std::cmp::Reverse(member.size));
        let read = members.into_iter().par_bridge().map_with(archive, |archive, (index, member)| {
            interrupt::check()?;
            let is_plain =
                !member.path.contains('\\') && member.path.split('/').all(|it| !["", ".."].contains(&it));
            ensure!(is_plain, "the path of {} is not a plain relative one", member.path);
            unpack_one(archive, &member.path, &scratch.join(format!("member-{index}")))
                .with_context(|| format!("cannot read {}", member.path))
        });
        let mut all: Vec<_> = read.collect::<Result<_>>()?;
        all.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        let (entries, natives): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let mut faults = Vec::new();
        let sound: Vec<Native> = std::iter::zip(&entries, natives)
            .filter_map(|(entry, native)| native?.map_err(|fault| faults.push((entry, fault))).ok())
            .collect();
        if let Some((entry, fault)) = faults.first() {
            let name = base_name(&entry.path);
            let needer = sound.iter().find(|it| it.linkage.needed.iter().any(|needed| needed == name));
            let needer = needer.map(|it| format!(", which {} needs,", it.path)).unwrap_or_default();
            bail!("{}{needer} {fault}", entry.path);
        }
        Ok(Self {
            input,
            requires: listing.requirements(),
            dist_info: listing.dist_info,
            entries,
            natives: sound,
        })
    }

    /// The members that `wanted` picks, each with its bytes.
    pub fn read(
        &self,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<impl Iterator<Item = Result<(&Entry, Vec<u8>)>>> {
        let mut archive = ZipArchive::new(self.input.region())?;
        Ok(self.entries.iter().filter(move |entry| wanted(&entry.path)).map(move |entry| {
            let (mut file, mut bytes) = (archive.by_name(&entry.path)?, Vec::new());
            ensure!(file.size() <= MAX_TEXT, "{} is larger than the limit of 64 MiB", entry.path);
            file.read_to_end(&mut bytes)?;
            Ok((entry, bytes))
        }))
    }

    /// A file of `.dist-info`.
    pub fn metadata(&self, name: &str) -> Result<Option<String>> {
        let path = format!("{}/{name}", self.dist_info);
        let found = self.read(|it| it == path)?.next().transpose()?;
        Ok(found.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The input's other members, as they are.
    pub fn copy_except(&self, written: &BTreeSet<String>, packer: &Packer) -> Result<Vec<Member>> {
        let mut archive = ZipArchive::new(self.input.region())?;
        let record = ["RECORD", "RECORD.jws", "RECORD.p7s"].map(|name| format!("{}/{name}", self.dist_info));
        let kept = self.entries.iter().filter(|it| !written.contains(&it.path) && !record.contains(&it.path));
        kept.map(|entry| packer.copy(&mut archive, &entry.path, entry.sha256)).collect()
    }
}

/// A file that should be a library, or else what is wrong with it.
type Unpacked = Option<Result<Native, String>>;

fn unpack_one(
    archive: &mut ZipArchive<impl Read + std::io::Seek>,
    path: &str,
    copy: &Path,
) -> Result<(Entry, Unpacked)> {
    let member = archive.by_name(path)?;
    let (size, is_link) = (member.size(), member.is_symlink());
    let executable = member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
    let (mut source, mut block) = (member.take(size.saturating_add(1)), Vec::new());
    (&mut source).take(4096).read_to_end(&mut block)?;
    let link = is_link.then(|| String::from_utf8_lossy(&block).into_owned());
    let is_elf = Format::of(&block) == Some(Format::Elf);
    // Object files and code objects for a GPU are ELF too.
    let is_device_code = is_elf && matches!(block.get(18..20), Some([224 | 190, 0]));
    let is_loadable = is_elf && matches!(block.get(16..18), Some([2 | 3, 0] | [0, 2 | 3]));
    let is_script =
        ["INPUT", "GROUP", "/*"].iter().any(|it| block.trim_ascii_start().starts_with(it.as_bytes()));
    let is_named = is_library_name(path) && !path.to_lowercase().ends_with(".dll") && !is_link && !is_script;
    let is_native = (is_loadable || is_named) && !is_device_code && !path.ends_with(".debug");

    let mut out = is_native.then(|| fs_err::File::create(copy).map(BufWriter::new)).transpose()?;
    let (mut hasher, mut total) = (Sha256::new(), 0);
    while !block.is_empty() {
        hasher.update(&block);
        total += block.len() as u64;
        out.as_mut().map(|out| out.write_all(&block)).transpose()?;
        block.clear();
        (&mut source).take(1 << 18).read_to_end(&mut block)?;
    }
    ensure!(total == size, "it does not have the size that it claims");
    out.map(|mut out| out.flush()).transpose()?;
    let entry = Entry { path: path.to_owned(), sha256: hasher.finalize().into(), link };
    let native = is_native.then(|| match Linkage::of_file(copy) {
        Err(error) => Err(format!("is damaged: {}", error.root_cause())),
        Ok(it) if (it.format, it.machine) != (Format::Elf, "x86_64") => Err(format!(
            "is built for {} on {}, and hipwheel repairs only x86_64",
            it.format.os(),
            it.machine
        )),
        Ok(it) if it.needed.iter().any(|name| name.starts_with("libc.musl")) => {
            Err("is built for musl, and hipwheel repairs only manylinux wheels".to_owned())
        }
        Ok(linkage) => Ok(Native {
            path: path.to_owned(),
            file: copy.to_owned(),
            size,
            sha256: hex::encode(entry.sha256),
            executable,
            linkage,
            is_new: false,
            bundled: None,
            edit: Edit::default(),
        }),
    });
    Ok((entry, native))
}
