//! How launchers talk to the hipwheel that started the build, over a Unix socket in the build tree.
//!
//! Only bytes cross it, never a path to open: the cache folder, the network and the remote's token stay out
//! of the build environment. Both ends are the same binary, so the messages need no version.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::entry::{Name, Variant};
use super::cache::{Lack, Origin};
use super::pool::UnitId;

/// Holds the socket and the launchers' temporary files. It is emptied for each build.
pub fn folder(build: &Path) -> PathBuf {
    build.join(".hipwheel")
}

/// Binds or connects by way of the open folder, since a socket's own path may only have 107 bytes.
pub(crate) fn at_socket<T>(build: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = std::fs::File::open(folder(build))?;
    open(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
}

/// A request ends with the type of its reply, so that neither end can send or expect another.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Reply<T>(PhantomData<T>);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The connection then stays open and silent, and its end tells that the build is over.
    Hello(Reply<Share>),
    /// Once this launcher has gone, Ninja is about to stop, so queued work is dropped. It comes on the connection
    /// of `Hello`, which another thread is reading, so it has no reply.
    Failed,
    /// `None` makes the caller the one to find the subject out, while all others who ask wait.
    Recall(String, Reply<Option<Value>>),
    /// What is `lasting` is kept for later builds.
    Remember {
        value: Value,
        lasting: bool,
        reply: Reply<()>,
    },
    Lookup(Name, Origin, Reply<Result<Vec<Variant>, Lack>>),
    /// The object of this name and size comes as the reply's payload.
    Fetch(Name, u64, Reply<Result<Origin, Lack>>),
    /// The reply says whether to go ahead. The slot is held until `Release` or the connection's end.
    Acquire(Option<UnitId>, Reply<bool>),
    /// The reply is the milliseconds for which the slot was held.
    Release(Reply<u64>),
    /// The reply says whether the payload holds a secret. The secrets themselves never cross the socket.
    Screen(Reply<bool>),
    /// The object is the payload. It is refused if it holds a secret.
    Insert(Name, Variant, Reply<bool>),
    Report(Report, Reply<()>),
}

/// This machine's part of the work.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Share {
    Everything,
    /// Only device code, and none for these architectures.
    DeviceCodeExcept(Vec<String>),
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

    pub(crate) fn reply<T: Serialize>(&mut self, _: Reply<T>, value: T, payload: &[u8]) -> Result<()> {
        self.send(&value, payload)
    }

    fn send(&mut self, message: &impl Serialize, payload: &[u8]) -> Result<()> {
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

    pub(crate) fn exchange<T: DeserializeOwned>(
        &mut self,
        request: impl FnOnce(Reply<T>) -> Request,
        payload: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        let answer = self.send(&request(Reply(PhantomData)), payload).and_then(|()| self.receive());
        answer.context("lost touch with the hipwheel that started this build")
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        Ok(self.exchange(request, &[])?.0)
    }

    pub(crate) fn tell_of_failure(&mut self) -> Result<()> {
        self.send(&Request::Failed, &[])
    }

    /// Waits for a slot of the pool. A build that is failing gives none.
    pub(crate) fn acquire(&mut self, unit: Option<UnitId>) -> Result<bool> {
        self.ask(|reply| Request::Acquire(unit, reply))
    }

    pub fn report(&mut self, report: Report) -> Result<()> {
        self.ask(|reply| Request::Report(report, reply))
    }

    pub(crate) fn holds_secret(&mut self, text: &[u8]) -> Result<bool> {
        Ok(self.exchange(Request::Screen, text)?.0)
    }

    /// Finds something out once for all launchers. `find` also says whether its answer outlasts the build.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        subject: String,
        find: impl FnOnce(&mut Self) -> Result<(T, bool)>,
    ) -> Result<T> {
        if let Some(known) = self.ask(|reply| Request::Recall(subject, reply))? {
            return Ok(serde_json::from_value(known)?);
        }
        let (found, lasting) = find(self)?;
        let value = serde_json::to_value(&found)?;
        self.ask(|reply| Request::Remember { value, lasting, reply })?;
        Ok(found)
    }
}
