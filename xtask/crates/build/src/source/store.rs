//! The snapshot's files, each under the hash of its bytes. A name can therefore never come to mean other bytes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use sha2::{Digest, Sha256};

pub struct Store {
    folder: PathBuf,
    /// These are the names of what it held when it was opened.
    names: HashSet<OsString>,
}

/// What a file's bytes show.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Content {
    pub exact: String,
    /// This hash is taken with each CRLF as LF, so that it is the same in a Linux and a Windows checkout.
    pub portable: String,
    pub is_compiled: bool,
}

/// ELF, an archive, LLVM's bitcode, two kinds of offload bundle, PE and COFF start with these bytes.
const COMPILED: [&[u8]; 7] =
    [b"\x7fELF", b"!<arch>\n", b"BC\xc0\xde", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB", b"MZ\x90", b"\x64\x86"];

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&folder)?;
        let names = fs_err::read_dir(&folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
        Ok(Self { folder, names })
    }

    pub fn holds(&self, hash: &str) -> bool {
        self.names.contains(std::ffi::OsStr::new(hash))
    }

    /// Hashes the file and keeps it in one pass, so that the hashes are those of the kept bytes.
    pub fn add(&self, file: impl Read) -> Result<Content> {
        let mut kept = tempfile::NamedTempFile::new_in(&self.folder)?;
        let (mut exact, mut portable) = (Sha256::new(), Sha256::new());
        let (mut reader, mut writer) = (BufReader::new(file), BufWriter::new(kept.as_file_mut()));
        let head = reader.fill_buf()?;
        let is_compiled = COMPILED.iter().any(|start| head.starts_with(start));
        let mut line = Vec::new();
        while reader.by_ref().take(1 << 20).read_until(b'\n', &mut line)? > 0 {
            writer.write_all(&line)?;
            exact.update(&line);
            match line.strip_suffix(b"\r\n") {
                Some(text) => [text, b"\n"].iter().for_each(|part| portable.update(part)),
                None => portable.update(&line),
            }
            line.clear();
        }
        writer.into_inner().map_err(io::IntoInnerError::into_error)?;
        let [exact, portable] = [exact, portable].map(|hasher| hex::encode(hasher.finalize()));
        kept.persist(self.folder.join(&exact))?;
        Ok(Content { exact, portable, is_compiled })
    }

    /// Writes a kept file to `to`. One that was damaged is dropped, so the next snapshot reads it again.
    pub(crate) fn write_out(&self, hash: &str, to: &mut impl Write) -> Result<()> {
        let path = self.folder.join(hash);
        let (mut reader, mut hasher) =
            (BufReader::with_capacity(1 << 16, fs_err::File::open(&path)?), Sha256::new());
        while let block @ [_, ..] = reader.fill_buf()? {
            hasher.update(block);
            to.write_all(block)?;
            let length = block.len();
            reader.consume(length);
        }
        if hex::encode(hasher.finalize()) != hash {
            files::remove(&path)?;
            return Err(
                anyhow!("{} is damaged, and has been removed", path.display()).hint("run the command again")
            );
        }
        Ok(())
    }

    /// Removes the files that only earlier snapshots had.
    pub(crate) fn keep_only(&self, wanted: &HashSet<&str>) -> Result<()> {
        let mut unwanted =
            self.names.iter().filter(|name| !name.to_str().is_some_and(|it| wanted.contains(it)));
        unwanted.try_for_each(|name| files::remove(&self.folder.join(Path::new(name))))
    }
}
