//! How launchers talk to the hipwheel that started the build, over Unix sockets in the build tree.
//!
//! Only bytes cross it, never a path to open: the cache folder, the network and the remote's token stay out
//! of the build environment. Both ends are the same binary, so the messages need no version.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::entry::{CachedResult, Name};
use super::cache::{Origin, Unavailable};
use super::shard::{Place, Shard};
use super::task::{Cost, Stage, UnitId};

/// Each compile or link first waits here, until the server has room for it.
pub(crate) const DOOR: &str = "door";
pub(crate) const SOCKET: &str = "socket";

/// Holds the sockets and the launchers' temporary files. It is emptied for each build.
pub fn folder(build: &Path) -> PathBuf {
    build.join(".hipwheel")
}

/// Binds or connects by way of the open folder, since a socket's own path may only have 107 bytes.
pub(crate) fn at_socket<T>(
    build: &Path,
    name: &str,
    open: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let folder = std::fs::File::open(folder(build))?;
    open(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

/// A request ends with the type of its reply, so that neither end can send or expect another.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Reply<T>(PhantomData<T>);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// It names the object, and comes through the door. The connection then stays open and silent, and its end tells
    /// that the build is over.
    Hello(String, Reply<Welcome>),
    /// Once this connection has ended, Ninja is about to stop, so queued work is dropped.
    Failed(Reply<()>),
    /// `None` makes the caller the one to find the subject out, while all others who ask wait.
    Recall(String, Reply<Option<Value>>),
    /// The reply says whether the caller is the one to find the subject out. It does not wait for another.
    Claim(String, Reply<bool>),
    /// What is `lasting` is kept for later builds.
    Remember {
        value: Value,
        lasting: bool,
        reply: Reply<()>,
    },
    /// A mark is kept for later builds, and for later versions of hipwheel.
    Mark(String, Reply<()>),
    IsMarked(String, Reply<bool>),
    Lookup(Name, Origin, Reply<Result<Vec<CachedResult>, Unavailable>>),
    /// The object comes as the reply's payload.
    Fetch {
        key: Name,
        object: Name,
        size: u64,
        reply: Reply<Result<Origin, Unavailable>>,
    },
    /// The reply says whether to go ahead. The slot is held until `Release` or the connection's end.
    Acquire(Option<(UnitId, Stage)>, Reply<bool>),
    /// It trades the slot for one that nothing else runs beside.
    Alone(Reply<bool>),
    /// A stage of the slot's unit has just ended.
    Ran(Stage, Cost, Reply<()>),
    Release(Reply<()>),
    /// The reply says whether the payload holds a secret. The secrets themselves never cross the socket.
    Screen(Reply<bool>),
    /// The object is the payload. It is refused if it holds a secret.
    Insert(Name, Box<CachedResult>, Reply<bool>),
    Tell(Event, Reply<()>),
}

/// What a launcher must know of the run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Welcome {
    /// A HIP file may be another shard's. Its place is there if the server has a list of the files.
    pub shard: Option<(Shard, Option<Place>)>,
    pub is_shard: bool,
    pub has_remote: bool,
    pub has_secrets: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Finished(Box<Report>),
    Warning(String),
    /// A shard has left an empty file in place of an object.
    Stubbed,
    /// A HIP file does not compile.
    Failed,
}

/// Everything known before a pass runs that decides its output, as digests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyParts {
    pub compiler: String,
    pub steps: String,
    pub source: String,
    /// This stands for the other files that arguments name, such as the device libraries.
    pub libraries: String,
    pub environment: BTreeMap<String, String>,
    /// For a host pass, this stands for the code objects that it embeds.
    pub device_code: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub unit: UnitId,
    pub outcome: Outcome,
    pub key: Option<KeyParts>,
    /// These are the flags as the project gave them. They explain a miss; the key has the driver's reading of them.
    pub flags: Vec<String>,
    /// These name the other GPU whose front end or code it has used.
    pub front_end_of: Option<String>,
    pub code_of: Option<String>,
    /// This counts the GPUs of a HIP file that has just been compiled in one piece.
    pub gpus_at_once: usize,
    /// This says why a file with device code was compiled in one piece, unless `--plain` asked for that.
    pub not_split: Option<String>,
    /// This says why the result was not kept, with the same exception.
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
    /// Its code is another GPU's, with a new label.
    Shared {
        reason: Option<String>,
        milliseconds: u64,
    },
    Unsplit {
        reason: String,
    },
    /// A shard did not compile it, as it cannot be split or cached.
    Left {
        reason: String,
    },
}

pub struct Connection(pub Arc<UnixStream>);

impl Connection {
    pub fn open(build: &Path) -> io::Result<Self> {
        Self::open_at(build, SOCKET)
    }

    pub(crate) fn open_at(build: &Path, name: &str) -> io::Result<Self> {
        at_socket(build, name, UnixStream::connect).map(|stream| Self(Arc::new(stream)))
    }

    pub(crate) fn reply<T: Serialize>(&mut self, _: Reply<T>, value: T, payload: &[u8]) -> Result<()> {
        self.send(&value, payload)
    }

    fn send(&mut self, message: &impl Serialize, payload: &[u8]) -> Result<()> {
        for part in [&serde_json::to_vec(message)?, payload] {
            (&*self.0).write_all(&(part.len() as u64).to_le_bytes())?;
            (&*self.0).write_all(part)?;
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>)> {
        Ok((serde_json::from_slice(&self.part()?)?, self.part()?))
    }

    fn part(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 8];
        (&*self.0).read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let mut part = Vec::new();
        (&*self.0).take(length).read_to_end(&mut part)?;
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

    pub fn tell(&mut self, event: Event) -> Result<()> {
        self.ask(|reply| Request::Tell(event, reply))
    }

    pub fn report(&mut self, report: Report) -> Result<()> {
        self.tell(Event::Finished(Box::new(report)))
    }

    pub(crate) fn mark(&mut self, subject: String) -> Result<()> {
        self.ask(|reply| Request::Mark(subject, reply))
    }

    pub(crate) fn is_marked(&mut self, subject: String) -> Result<bool> {
        self.ask(|reply| Request::IsMarked(subject, reply))
    }

    /// Waits for the answer to a subject. With `None`, this connection has claimed it.
    pub(crate) fn recall<T: DeserializeOwned>(&mut self, subject: String) -> Result<Option<T>> {
        let known = self.ask(|reply| Request::Recall(subject, reply))?;
        Ok(known.map(serde_json::from_value::<(T,)>).transpose()?.map(|it| it.0))
    }

    /// Answers the subject that this connection has claimed.
    pub(crate) fn remember(&mut self, found: &impl Serialize, lasting: bool) -> Result<()> {
        // A bare null would read as no answer.
        let value = serde_json::to_value([found])?;
        self.ask(|reply| Request::Remember { value, lasting, reply })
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
        if let Some(known) = self.recall(subject)? {
            return Ok(known);
        }
        let (found, lasting) = find(self)?;
        self.remember(&found, lasting)?;
        Ok(found)
    }
}
