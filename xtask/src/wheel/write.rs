//! The one place that decides a wheel's bytes: member order, times, modes, compression and RECORD.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use tempfile::SpooledTempFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::deflate::{Sums, deflate};
use crate::usage;

/// A compressed member stays in memory up to this size, and goes to a temporary file beyond it.
const IN_MEMORY: usize = 256 << 10;
/// Within a hundredth of the size that level 6 gives, and faster.
const LEVEL: i64 = 5;
const ON_EVERY_CORE_FROM: u64 = 1 << 20;
/// Zip64 has to be asked for before a member is written, and deflate may grow it a little.
const ZIP64_FROM: u64 = 0xF000_0000;

/// A compressed member, as a zip of its own. Making these is the part that runs in parallel.
pub struct Member {
    pub name: String,
    pub sha256: [u8; 32],
    size: u64,
    zip: SpooledTempFile,
}

pub struct Packer<'a> {
    time: DateTime,
    scratch: &'a Path,
}

impl<'a> Packer<'a> {
    /// Every member gets the time SOURCE_DATE_EPOCH or, without one, the earliest that a zip can hold.
    pub fn new(scratch: &'a Path) -> Result<Self> {
        let epoch = std::env::var("SOURCE_DATE_EPOCH").ok().filter(|text| !text.trim().is_empty());
        Ok(Self { time: epoch.map_or(Ok(DateTime::DEFAULT), |text| zip_time(&text))?, scratch })
    }

    pub fn compress(
        &self,
        name: String,
        mut content: impl Read,
        size: u64,
        executable: bool,
    ) -> Result<Member> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .compression_level(Some(LEVEL))
            .last_modified_time(self.time)
            .system(zip::System::Unix)
            .unix_permissions(if executable { 0o755 } else { 0o644 })
            .large_file(size >= ZIP64_FROM);
        let mut zip = ZipWriter::new(tempfile::spooled_tempfile_in(IN_MEMORY, self.scratch));
        if (ON_EVERY_CORE_FROM..ZIP64_FROM).contains(&size) {
            zip.start_file(
                &name,
                options.compression_method(CompressionMethod::Stored).compression_level(None),
            )?;
            let sums = deflate(content, LEVEL as u32, &mut zip)?;
            return Ok(Member {
                name,
                sha256: sums.sha256,
                size: sums.size,
                zip: as_deflated(zip.finish()?, &sums)?,
            });
        }
        zip.start_file(&name, options)?;
        let (mut hasher, mut size, mut block) = (Sha256::new(), 0, Vec::new());
        // Whole blocks, since deflate's output depends on how its input is cut.
        while content.by_ref().take(1 << 20).read_to_end(&mut block)? > 0 {
            hasher.update(&block);
            zip.write_all(&block)?;
            size += block.len() as u64;
            block.clear();
        }
        Ok(Member { name, sha256: hasher.finalize().into(), size, zip: zip.finish()? })
    }

    pub fn file(&self, name: String, path: &Path, executable: bool) -> Result<Member> {
        self.compress(name, fs_err::File::open(path)?, fs_err::metadata(path)?.len(), executable)
    }

    /// Takes a member of another wheel as it is, still compressed.
    pub fn copy(&self, member: zip::read::ZipFile<'_, impl Read>, sha256: [u8; 32]) -> Result<Member> {
        let (name, size) = (member.name()?.into_owned(), member.size());
        let executable = member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
        let mut zip = ZipWriter::new(tempfile::spooled_tempfile_in(IN_MEMORY, self.scratch));
        zip.raw_copy_file_touch(member, self.time, Some(if executable { 0o755 } else { 0o644 }))?;
        Ok(Member { name, sha256, size, zip: zip.finish()? })
    }

    pub fn text(&self, name: String, bytes: &[u8]) -> Result<Member> {
        self.compress(name, bytes, bytes.len() as u64, false)
    }

    /// Writes the members by name, with `dist_info` last and RECORD at its end.
    pub fn write(&self, mut members: Vec<Member>, dist_info: &str, file: &mut File) -> Result<()> {
        let prefix = format!("{dist_info}/");
        members.sort_by(|a, b| {
            (a.name.starts_with(&prefix), &a.name).cmp(&(b.name.starts_with(&prefix), &b.name))
        });
        let record_name = format!("{prefix}RECORD");
        let mut record = csv::Writer::from_writer(Vec::new());
        let mut seen = BTreeSet::new();
        for Member { name, sha256, size, .. } in &members {
            ensure!(seen.insert(name), "two members of the wheel would be named {name}");
            record.write_record([
                name,
                &format!("sha256={}", URL_SAFE_NO_PAD.encode(sha256)),
                &size.to_string(),
            ])?;
        }
        record.write_record([&record_name, "", ""])?;
        members.push(self.text(record_name, &record.into_inner()?)?);

        let mut zip = ZipWriter::new(BufWriter::with_capacity(1 << 20, file));
        for member in members {
            zip.merge_archive(ZipArchive::new(BufReader::new(member.zip))?)?;
        }
        zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(())
    }
}

/// The zip crate takes no data that is deflated already. So that is stored, and its two headers are corrected.
fn as_deflated(mut zip: SpooledTempFile, sums: &Sums) -> Result<SpooledTempFile> {
    let central = ZipArchive::new(&mut zip)?.central_directory_start();
    let size = u32::try_from(sums.size)?.to_le_bytes();
    // From "version needed" on, the central header has the fields of the local one.
    for start in [4, central + 6] {
        for (offset, value) in [(0, &[20, 0][..]), (4, &[8, 0]), (10, &sums.crc.to_le_bytes()), (18, &size)] {
            zip.seek(SeekFrom::Start(start + offset))?;
            zip.write_all(value)?;
        }
    }
    Ok(zip)
}

fn zip_time(epoch: &str) -> Result<DateTime> {
    let wrong = || usage!("SOURCE_DATE_EPOCH: `{epoch}` is not a number of seconds from 1970 to 2107");
    let moment = epoch
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| jiff::Timestamp::from_second(seconds).ok())
        .ok_or_else(wrong)?;
    let utc = jiff::tz::Offset::UTC.to_datetime(moment);
    if utc.year() < 1980 {
        return Ok(DateTime::DEFAULT);
    }
    let [month, day, hour, minute, second] =
        [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(i8::unsigned_abs);
    DateTime::from_date_and_time(utc.year().unsigned_abs(), month, day, hour, minute, second)
        .map_err(|_| wrong())
}
