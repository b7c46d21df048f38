//! Writes a wheel's contents, with the records and the bill of materials that describe its native files.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hipwheel_support::{files, interrupt};
use rayon::prelude::*;

use super::contents::{Contents, MemberData, Native};
use super::sbom;
use super::write::{Member, Packer};

impl Contents {
    /// Writes the wheel into `folder`, and gives its path. Its debug files wait beside it, so that a wheel that is
    /// held back cannot replace those of a delivered one.
    pub fn write(mut self, packer: &Packer, folder: &Path) -> Result<PathBuf> {
        // The largest come first, so that no core is left with a big one at the end.
        self.natives.sort_by_cached_key(|native| Reverse(files::stamp(&native.file).map(|(size, _)| size)));
        let natives = self.natives.iter().par_bridge().map(|native| Ok((self.pack(native, packer)?, native)));
        let mut natives = natives.collect::<Result<Vec<_>>>()?;
        natives.sort_by_key(|(_, native)| &native.path);

        let (mut texts, mut listed) =
            (vec![("WHEEL".to_owned(), self.wheel_file()?.into_bytes())], Vec::new());
        for (member, native) in &natives {
            let sha256 = hex::encode(member.sha256);
            if let Some(mut record) = native.record.clone() {
                if record.sha256 != sha256 {
                    ensure!(native.is_edited, "{} changed while it was packed", native.file.display());
                    record.built_sha256.get_or_insert(std::mem::replace(&mut record.sha256, sha256.clone()));
                }
                record.path = record.path.and(Some(native.path.clone()));
                texts.push((record.path_in_wheel(), record.to_json()));
            }
            listed.push((*native, sha256));
        }
        let earlier = self.metadata(sbom::FILE).unwrap_or_default();
        texts.push((sbom::FILE.to_owned(), sbom::document(&self.name, &listed, &earlier)));
        let mut members = Vec::from_iter(natives.into_iter().map(|(member, _)| member));
        texts.into_iter().for_each(|(name, bytes)| self.set_metadata(&name, bytes));

        let others = std::mem::take(&mut self.members).into_par_iter().map(|(path, source)| {
            interrupt::check()?;
            match source {
                MemberData::Bytes(bytes) => packer.text(path, &bytes),
                MemberData::Archived(member) => {
                    packer.copy(path, &self.archive, &member).with_context(|| format!("cannot pack {member}"))
                }
            }
        });
        members.extend(others.collect::<Result<Vec<_>>>()?);
        let (path, debug) = (folder.join(self.name.to_string()), self.debug_folder());
        drop(self.archive);
        files::publish(&self.scratch, &path, |file| packer.write(members, &self.dist_info, file))?;
        if debug.exists() {
            files::remove(&path.with_extension("debug"))?;
            fs_err::rename(debug, path.with_extension("debug"))?;
        }
        Ok(path)
    }

    /// Takes the archive's member where that has the same bytes, since it is compressed already.
    fn pack(&self, native: &Native, packer: &Packer) -> Result<Member> {
        interrupt::check()?;
        let size = fs_err::metadata(&native.file)?.len();
        if let Some(archived) = native.archived.as_ref().filter(|_| !native.is_edited)
            && self.archive.entry(archived)?.size == size
        {
            let member = packer.copy(native.path.clone(), &self.archive, archived)?;
            let sha256 = match &native.record {
                Some(record) => record.sha256.clone(),
                None => files::sha256_file(&native.file)?,
            };
            if hex::encode(member.sha256) == sha256 {
                return Ok(member);
            }
        }
        packer.file(native.path.clone(), &native.file, native.executable)
    }
}
