//! A compiler is the contents of its programs and of the libraries that they load. Its version and its
//! file's date say too little: most of a distribution's clang is in libLLVM.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use hipwheel_support::files::{sha256, sha256_file};

use crate::linked;
use crate::protocol::Connection;

pub struct Identity {
    pub digest: String,
    /// The digest was made of these files.
    pub files: BTreeSet<String>,
}

impl Identity {
    /// `programs` are named as a step names them.
    pub fn hash<'a>(server: &mut Connection, programs: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let (mut digests, mut files) = (BTreeSet::new(), BTreeSet::new());
        for name in BTreeSet::from_iter(programs) {
            let found = which::which(name).with_context(|| format!("`{name}` cannot be found"))?;
            let program = fs_err::canonicalize(&found)?;
            let (digest, libraries) = server.once(format!("program {}", stamp(&program)?), |server| {
                let libraries = Vec::from_iter(linked::libraries(&program).into_iter().map(|it| it.path));
                let contents = std::iter::once(&program).chain(&libraries).map(|path| content(server, path));
                Ok(((sha256(contents.collect::<Result<String>>()?), libraries), false))
            })?;
            digests.insert(digest);
            files.extend(libraries.iter().chain([&found]).map(|it| it.display().to_string()));
        }
        Ok(Self { digest: sha256(String::from_iter(digests)), files })
    }
}

/// Hashes a file once for as long as it stays untouched: these are hundreds of megabytes.
fn content(server: &mut Connection, path: &Path) -> Result<String> {
    server.once(format!("file {}", stamp(path)?), |_| Ok((sha256_file(path)?, true)))
}

fn stamp(path: &Path) -> Result<String> {
    let it = fs_err::metadata(path)?;
    let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
    Ok(format!("{:?} {} {} {times:?}", fs_err::canonicalize(path)?, it.ino(), it.size()))
}
