//! How launchers talk to the hipwheel that started the build, over a Unix socket in the build tree.
//!
//! Only bytes cross it, never a path to open: the cache folder, the network and the remote's token stay out
//! of the build environment. Both ends are the same binary, so the messages need no version.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cache::Origin;
use super::cache::entry::{Name, Variant};
use super::pool::UnitId;

/// Holds the socket and the launchers' temporary files. It is emptied for each build.
pub fn folder(build: &Path) -> PathBuf {
    build.join(".hipwheel")
}

/// Binds or connects by way of the open folder, since a socket's own path may only have 107 bytes.
pub fn at_socket<T>(build: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = std::fs::File::open(folder(build))?;
    open(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
}

/// Each variant names its answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// [`Share`]. The connection then stays open and silent, and its end tells that the build is over.
    Hello,
    /// No answer. Once this launcher has gone, Ninja is about to stop, so queued work is dropped.
    Failed,
    /// `Option<String>`. `None` makes the caller the one to find out, while all others who ask wait.
    Recall { subject: String },
    /// `()`. What is `lasting` is kept for later builds.
    Remember { subject: String, value: String, lasting: bool },
    /// `Result<Vec<Variant>, Lack>`
    Lookup { key: Name, origin: Origin },
    /// `Result<Origin, Lack>`, and the object as the payload.
    Fetch { object: Name, size: u64 },
    /// `bool`: whether to go ahead. The slot is held until [`Request::Release`] or the connection's end.
    Acquire(Option<UnitId>),
    /// `Option<u64>`: the milliseconds that the slot was held, if one was.
    Release,
    /// `Option<String>`: why it may not be kept, if it may not. The object is the payload.
    Insert { key: Name, variant: Variant },
    /// `()`
    Report(Report),
}

/// This machine's part of the work.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Share {
    Everything,
    /// Only device code, and none for these architectures.
    DeviceCodeExcept(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    Absent,
    Damaged,
}

/// Everything known before a pass runs that decides its output, as digests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyParts {
    pub compiler: String,
    pub steps: String,
    pub source: String,
    /// The other files that arguments name, such as the device libraries.
    pub libraries: String,
    pub environment: BTreeMap<String, String>,
    /// For a host pass, the code objects that it embeds.
    pub device_code: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub unit: UnitId,
    pub outcome: Outcome,
    pub key: Option<KeyParts>,
    /// The flags as the project gave them. They explain a miss; the key has the driver's reading of them.
    pub flags: Vec<String>,
    /// The files of the cache that hold the result.
    pub entries: Vec<Name>,
    /// Why a file with device code was compiled in one piece, unless `--plain` asked for that.
    pub not_split: Option<String>,
    /// Likewise, why the result was not kept.
    pub not_cached: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Reused {
        origin: Origin,
        milliseconds: u64,
    },
    /// `reason` is there when the launcher knows it; otherwise the key itself was not in the cache.
    Compiled {
        reason: Option<String>,
    },
    Unsplit {
        reason: String,
    },
    /// A shard did not compile it, as it cannot be split.
    Left {
        reason: String,
    },
}

pub struct Connection(pub UnixStream);

impl Connection {
    pub fn open(build: &Path) -> io::Result<Self> {
        at_socket(build, UnixStream::connect).map(Self)
    }

    pub fn send(&mut self, message: &impl Serialize, payload: &[u8]) -> Result<()> {
        for part in [&serde_json::to_vec(message)?, payload] {
            self.0.write_all(&(part.len() as u64).to_le_bytes())?;
            self.0.write_all(part)?;
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>)> {
        Ok((serde_json::from_slice(&self.part()?)?, self.part()?))
    }

    fn part(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let mut part = Vec::new();
        (&self.0).take(length).read_to_end(&mut part)?;
        anyhow::ensure!(part.len() as u64 == length, "the message was cut short");
        Ok(part)
    }

    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        payload: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        let answer = self.send(request, payload).and_then(|()| self.receive());
        answer.context("lost touch with the hipwheel that started this build")
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        Ok(self.exchange(request, &[])?.0)
    }

    /// Finds something out once for all launchers. `find` also says whether its answer outlasts the build.
    pub fn once(
        &mut self,
        subject: String,
        find: impl FnOnce(&mut Self) -> Result<(String, bool)>,
    ) -> Result<String> {
        if let Some(known) = self.ask(&Request::Recall { subject: subject.clone() })? {
            return Ok(known);
        }
        let (value, lasting) = find(self)?;
        self.ask::<()>(&Request::Remember { subject, value: value.clone(), lasting })?;
        Ok(value)
    }
}
