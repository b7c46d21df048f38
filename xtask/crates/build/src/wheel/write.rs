//! The one place that decides a wheel's bytes: member order, times, modes, compression and RECORD.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hipwheel_formats::python::archive::{Archive, Entry};
use hipwheel_support::{files, usage};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use zip::{DateTime, ZipWriter};

use super::deflate::{self, CHUNK, WINDOW};

/// This is how much of a member is in memory at a time.
const BATCH: usize = 16 * CHUNK;

/// A member that is compressed and waits in its packer's spool.
pub(super) struct Member {
    pub name: String,
    pub sha256: [u8; 32],
    size: u64,
    crc: u32,
    executable: bool,
    /// This says where the parts of its deflate stream lie in the spool.
    parts: Vec<Range<u64>>,
}

pub struct Packer {
    time: DateTime,
    /// This is a temporary file with the compressed bytes of all members.
    spool: Mutex<File>,
    /// These are the files that were compressed before it was known what they would be called.
    ahead: Mutex<BTreeMap<PathBuf, Member>>,
}

impl Packer {
    /// Every member gets the time SOURCE_DATE_EPOCH or, without one, the earliest that a zip can hold.
    pub fn new(scratch: &Path) -> Result<Self> {
        let epoch = std::env::var("SOURCE_DATE_EPOCH").ok().filter(|text| !text.trim().is_empty());
        let time = epoch.map_or(Ok(DateTime::DEFAULT), |text| zip_time(&text))?;
        let spool = tempfile::tempfile_in(scratch)
            .with_context(|| format!("cannot write in {}", scratch.display()))?;
        Ok(Self { time, spool: Mutex::new(spool), ahead: Mutex::default() })
    }

    /// Runs `work`, which leaves cores idle, and until it ends compresses `files` for [`Packer::file`].
    pub(super) fn meanwhile<T>(&self, mut files: Vec<&Path>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        files.sort_by_cached_key(|file| Reverse(files::stamp(file).map(|(size, _)| size)));
        let is_done = AtomicBool::new(false);
        let compress = |file: &Path| {
            // An error comes again when the file is asked for.
            if !is_done.load(Ordering::Relaxed)
                && let Ok(member) = self.file(String::new(), file, false)
            {
                self.ahead.lock().expect("inserting does not panic").insert(file.to_owned(), member);
            }
        };
        // The common pool stays free for `work`.
        rayon::ThreadPoolBuilder::new().build()?.in_place_scope(|scope| {
            scope.spawn(|_| files.into_iter().par_bridge().for_each(compress));
            let result = work();
            is_done.store(true, Ordering::Relaxed);
            result
        })
    }

    pub(super) fn file(&self, name: String, path: &Path, executable: bool) -> Result<Member> {
        let ready = self.ahead.lock().expect("removing does not panic").remove(path);
        match ready {
            Some(member) => Ok(Member { name, executable, ..member }),
            None => self.compress(name, fs_err::File::open(path)?, fs_err::metadata(path)?.len(), executable),
        }
    }

    /// `size` is what `content` is expected to hold. It only saves allocations.
    fn compress(&self, name: String, mut content: impl Read, size: u64, executable: bool) -> Result<Member> {
        let mut buffer = Vec::with_capacity(size.min((WINDOW + BATCH) as u64) as usize);
        let (mut sha256, mut crc, mut size, mut parts) = (Sha256::new(), flate2::Crc::new(), 0, Vec::new());
        loop {
            // The buffer starts with the end of the batch before.
            let start = buffer.len();
            let read = content.by_ref().take(BATCH as u64).read_to_end(&mut buffer)?;
            let (is_last, chunks) = (read < BATCH, read.div_ceil(CHUNK).max(1));
            let piece = |index: usize| {
                let (before, rest) = buffer.split_at(start + index * CHUNK);
                deflate::piece(before, &rest[..rest.len().min(CHUNK)], is_last && index + 1 == chunks)
            };
            let mut hash = || {
                sha256.update(&buffer[start..]);
                crc.update(&buffer[start..]);
            };
            let pieces = if chunks == 1 {
                hash();
                vec![piece(0)?]
            } else {
                rayon::join(hash, || (0..chunks).into_par_iter().map(piece).collect::<Result<_>>()).1?
            };
            parts.push(self.store(&pieces)?);
            size += read as u64;
            if is_last {
                parts.shrink_to_fit();
                return Ok(Member {
                    name,
                    sha256: sha256.finalize().into(),
                    size,
                    crc: crc.sum(),
                    executable,
                    parts,
                });
            }
            buffer.drain(..buffer.len() - WINDOW);
        }
    }

    fn store(&self, pieces: &[Vec<u8>]) -> io::Result<Range<u64>> {
        let mut spool = self.spool.lock().expect("writing does not panic");
        let start = spool.seek(SeekFrom::End(0))?;
        pieces.iter().try_for_each(|piece| spool.write_all(piece))?;
        Ok(start..start + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>())
    }

    /// Takes the member `path` of another wheel. A large one stays as it was compressed. A small one is compressed
    /// again, which is quick, so that a wheel of Python files does not depend on the backend's zlib.
    pub(super) fn copy(&self, name: String, wheel: &Archive, path: &str) -> Result<Member> {
        let entry = wheel.entry(path)?;
        let Some(stream) = wheel.deflated(entry)?.filter(|_| entry.size >= CHUNK as u64) else {
            return wheel.read(entry, |content| self.compress(name, content, entry.size, entry.executable));
        };
        let mut sha256 = Sha256::new();
        wheel.read(entry, |content| {
            Ok(io::copy(&mut BufReader::with_capacity(CHUNK, content), &mut sha256)?)
        })?;
        let mut spool = self.spool.lock().expect("writing does not panic");
        let start = spool.seek(SeekFrom::End(0))?;
        let part = start..start + io::copy(&mut BufReader::with_capacity(CHUNK, stream), &mut *spool)?;
        let Entry { size, crc, executable, .. } = entry;
        Ok(Member { name, sha256: sha256.finalize().into(), size, crc, executable, parts: vec![part] })
    }

    pub(super) fn text(&self, name: String, bytes: &[u8]) -> Result<Member> {
        self.compress(name, bytes, bytes.len() as u64, false)
    }

    /// Writes the members by name, with `dist_info` last and RECORD at its end.
    pub(super) fn write(&self, mut members: Vec<Member>, dist_info: &str, file: &mut File) -> Result<()> {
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

        let mut spool = self.spool.lock().expect("writing does not panic");
        let mut zip = ZipWriter::new(DeferredErrors {
            file: BufWriter::with_capacity(1 << 20, file),
            position: 0,
            error: None,
        });
        for member in members {
            let header = member.local_header()?;
            let parts = SpoolReader { spool: &mut spool, parts: member.parts.iter(), left: 0 };
            let mut entry =
                BufReader::with_capacity(member.size.min(CHUNK as u64) as usize, header.chain(parts));
            let entry = zip::read::read_zipfile_from_stream(&mut entry)?.context("a member has a header")?;
            zip.raw_copy_file_touch(entry, self.time, Some(if member.executable { 0o755 } else { 0o644 }))?;
        }
        let DeferredErrors { mut file, error, .. } = zip.finish()?;
        Ok(error.map_or_else(|| file.flush(), Err)?)
    }
}

/// Keeps the first error for the end. A `ZipWriter` that meets one prints it a second time when it is dropped.
struct DeferredErrors<W> {
    file: W,
    position: u64,
    error: Option<io::Error>,
}

impl<W> DeferredErrors<W> {
    fn attempt<T>(&mut self, act: impl FnOnce(&mut W) -> io::Result<T>) {
        self.error = self.error.take().or_else(|| act(&mut self.file).err());
    }
}

impl<W: Write> Write for DeferredErrors<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|file| file.write_all(bytes));
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Seek> Seek for DeferredErrors<W> {
    /// The writer asks for the end only when it is there.
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) | SeekFrom::End(offset) => self.position.saturating_add_signed(offset),
        };
        if position != std::mem::replace(&mut self.position, position) {
            self.attempt(|file| file.seek(SeekFrom::Start(position)));
        }
        Ok(position)
    }
}

impl Member {
    /// The zip crate takes bytes that are already deflated only from another zip, so this is that zip's start.
    /// The crate then writes the wheel's own headers.
    fn local_header(&self) -> Result<Vec<u8>> {
        const MADE_ON_UNIX: u16 = 3 << 8;
        const UTF8_NAME: u16 = 1 << 11;
        let name_length = u16::try_from(self.name.len()).context("a member's name is too long for a zip")?;
        let (version, method, time, date) = (MADE_ON_UNIX | 45, 8, 0, 0x21);
        let flags = if self.name.is_ascii() { 0 } else { UTF8_NAME };
        let compressed: u64 = self.parts.iter().map(|part| part.end - part.start).sum();
        let fields: [&[u8]; 8] = [
            b"PK\x03\x04",
            &[version, flags, method, time, date].map(u16::to_le_bytes).concat(),
            // Both sizes are in the Zip64 field, which is 20 bytes long and follows the name.
            &[self.crc, u32::MAX, u32::MAX].map(u32::to_le_bytes).concat(),
            &[name_length, 20].map(u16::to_le_bytes).concat(),
            self.name.as_bytes(),
            &[1, 0, 16, 0],
            &self.size.to_le_bytes(),
            &compressed.to_le_bytes(),
        ];
        Ok(fields.concat())
    }
}

/// Reads one member's parts from the spool.
struct SpoolReader<'a> {
    spool: &'a mut File,
    parts: std::slice::Iter<'a, Range<u64>>,
    /// This many bytes are left of the current part.
    left: u64,
}

impl Read for SpoolReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            let Some(part) = self.parts.next() else { return Ok(0) };
            self.left = part.end - self.spool.seek(SeekFrom::Start(part.start))?;
        }
        let read = self.spool.take(self.left).read(buffer)?;
        self.left -= read as u64;
        Ok(read)
    }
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

#[cfg(test)]
mod tests {
    use super::super::deflate::tests::noise;
    use super::*;

    fn pack(contents: &[(String, Vec<u8>)], threads: usize) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let packer = Packer::new(folder.path()).unwrap();
        // Two readers in a row, so that a read may end anywhere.
        let compress = |(name, bytes): &(String, Vec<u8>)| {
            let (first, rest) = bytes.split_at(bytes.len() / (threads + 1));
            packer.compress(name.clone(), first.chain(rest), 0, name.ends_with(".so")).unwrap()
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let members = pool.install(|| contents.par_iter().map(compress).collect());
        let path = folder.path().join("x.whl");
        packer.write(members, "x.dist-info", &mut File::create(&path).unwrap()).unwrap();
        std::fs::read(path).unwrap()
    }

    #[test]
    fn members_of_any_size_come_back_whole_and_alike_on_any_number_of_cores() {
        let text: Vec<u8> = (0..CHUNK / 2).flat_map(|number| format!("{number} ").into_bytes()).collect();
        let mixed = [noise(CHUNK * 2 + 5), text, vec![0; CHUNK]].concat().repeat(4);
        let sizes = [0, 1, CHUNK, CHUNK + 1, BATCH - 1, BATCH, BATCH + 1, mixed.len()];
        let contents =
            sizes.map(|size| (format!("é/{size}.{}", ["py", "so"][size % 2]), mixed[..size].to_vec()));
        let wheel = pack(&contents, 1);
        assert!(wheel == pack(&contents, 5));
        let mut archive = zip::ZipArchive::new(io::Cursor::new(wheel)).unwrap();
        for (name, bytes) in contents {
            let (mut file, mut found) = (archive.by_name(&name).unwrap(), Vec::new());
            file.read_to_end(&mut found).unwrap();
            assert!(found == bytes, "{name}");
            assert_eq!(file.unix_mode(), Some(if name.ends_with(".so") { 0o100755 } else { 0o100644 }));
        }
    }
}
