//! The side of a build that stays in hipwheel's own process: the pool, the cache and the tally.

mod costs;
mod facts;
mod history;
mod secrets;
mod tally;

use std::collections::HashMap;
use std::io::IsTerminal;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hipwheel_support::{files, ui};
use rustix::process::Resource;
use serde_json::Value;

use self::costs::Costs;
use self::facts::{Claim, Facts};
use self::history::History;
use self::secrets::Secrets;
use self::tally::Tally;
use super::cache::{Cache, Origin};
use super::pool::{Demand, Pool, Slot};
use super::protocol::{self, Connection, DOOR, Event, Request, SOCKET, Welcome};
use super::shard::Division;
use super::summary::{Span, Summary};
use super::task::{Stage, UnitId};
use super::{COMMANDS_PER_JOB, machine};

/// A compile has at most this many connections, besides those that hold a slot.
const CONNECTIONS_PER_COMPILE: usize = 8;
/// This many open files are kept for the cache, the network and the logs.
const OTHER_FILES: usize = 128;
const PROGRESS_EVERY: Duration = Duration::from_secs(60);

pub struct Server<'a> {
    door: UnixListener,
    listener: UnixListener,
    /// It is `None` under `--plain`.
    cache: Option<&'a Cache>,
    division: Option<Division>,
    /// This bounds the compiles that are under way, and so the threads and open files. Others wait at the door.
    admitted: Pool,
    pool: Pool,
    facts: Facts,
    /// This tells one hipwheel from another, so that none trusts what another has found out.
    binary: String,
    name: String,
    costs: Mutex<Costs>,
    secrets: Secrets,
    tally: Mutex<Tally>,
    started: Instant,
    arrivals: AtomicUsize,
    /// It is `None` once the build is over.
    connections: Mutex<Option<HashMap<usize, Arc<UnixStream>>>>,
}

/// What one connection holds. Its end, however that comes, gives everything back.
#[derive(Default)]
struct ConnectionState<'a> {
    slot: Option<Slot<'a>>,
    task: Option<(UnitId, Stage)>,
    claims: Vec<Claim<'a>>,
    failed: bool,
}

impl<'a> Server<'a> {
    /// `name` stands for the project and target, in any checkout.
    pub fn bind(
        build: &Path,
        name: &str,
        slots: usize,
        cache: Option<&'a Cache>,
        division: Option<Division>,
    ) -> Result<Self> {
        let folder = files::fresh_folder(protocol::folder(build))?;
        let bind = |name| {
            protocol::at_socket(build, name, UnixListener::bind)
                .with_context(|| format!("cannot make a socket in {}", folder.display()))
        };
        let open_files = machine::raise_limit(Resource::Nofile, 1 << 14).min(1 << 14) as usize;
        let slots = slots.min(open_files / 4);
        let room = open_files.saturating_sub(OTHER_FILES + slots) / CONNECTIONS_PER_COMPILE;
        let binary = fs_err::metadata("/proc/self/exe")?;
        Ok(Self {
            listener: bind(SOCKET)?,
            door: bind(DOOR)?,
            cache,
            division,
            admitted: Pool::new(room.clamp(1, slots * COMMANDS_PER_JOB)),
            pool: Pool::new(slots),
            facts: Facts::default(),
            binary: format!("{} {:?}", binary.len(), binary.modified()?),
            name: name.to_owned(),
            costs: Mutex::new(cache.and_then(|it| it.note(&format!("costs of {name}"))).unwrap_or_default()),
            secrets: Secrets::of_this_run(),
            tally: Mutex::default(),
            started: Instant::now(),
            arrivals: AtomicUsize::new(0),
            connections: Mutex::new(Some(HashMap::new())),
        })
    }

    /// Answers launchers for as long as `build` runs.
    pub fn during<T>(self, build: impl FnOnce() -> T) -> (T, Summary) {
        let result = std::thread::scope(|scope| {
            let (server, (_alive, ended)) = (&self, mpsc::channel::<()>());
            scope.spawn(move || while server.accept(scope, &server.listener, None) {});
            scope.spawn(move || {
                while let Some(admission) = server.admitted.acquire(Demand::default())
                    && server.accept(scope, &server.door, Some(admission))
                {}
            });
            scope.spawn(move || {
                while ended.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if !std::io::stderr().is_terminal() {
                        ui::status("Compiling", server.tally.lock().unwrap().progress());
                    }
                }
            });
            let _stop = Stop(server);
            build()
        });
        (result, self.conclude())
    }

    /// Gives the next connection a thread. Tells whether the build goes on.
    fn accept<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        listener: &UnixListener,
        admission: Option<Slot<'s>>,
    ) -> bool {
        let (accepted, number) = (listener.accept(), self.arrivals.fetch_add(1, SeqCst));
        let Some(connections) = &mut *self.connections.lock().unwrap() else { return false };
        let Ok(stream) = accepted.map(|(stream, _)| Arc::new(stream)) else { return true };
        connections.insert(number, stream.clone());
        scope.spawn(move || {
            self.converse(Connection(stream));
            self.connections.lock().unwrap().iter_mut().for_each(|all| drop(all.remove(&number)));
            drop(admission);
        });
        true
    }

    fn converse(&self, mut connection: Connection) {
        let mut held = ConnectionState::default();
        while let Ok((request, payload)) = connection.receive() {
            if self.answer(&mut connection, &mut held, request, &payload).is_err() {
                break;
            }
        }
        self.release(&mut held);
        if held.failed {
            self.pool.close();
        }
    }

    fn answer<'s>(
        &'s self,
        connection: &mut Connection,
        held: &mut ConnectionState<'s>,
        request: Request,
        payload: &[u8],
    ) -> Result<()> {
        let cache = || self.cache.context("this build has no cache");
        let (tally, own) = (|| self.tally.lock().unwrap(), |subject| format!("{} {subject}", self.binary));
        match request {
            Request::Hello(object, reply) => connection.reply(reply, self.welcome(&object), &[]),
            Request::Failed(reply) => {
                held.failed = true;
                connection.reply(reply, (), &[])
            }
            Request::Recall(subject, reply) => {
                let cache = cache()?;
                let known = self.facts.recall(own(subject)).map(Some).unwrap_or_else(|claim| {
                    let noted = cache.note::<Value>(&claim.subject);
                    match &noted {
                        Some(value) => claim.answer(value.clone()),
                        None => held.claims.push(claim),
                    }
                    noted
                });
                connection.reply(reply, known, &[])
            }
            Request::Claim(subject, reply) => {
                held.claims.extend(self.facts.claim(own(subject)));
                connection.reply(reply, !held.claims.is_empty(), &[])
            }
            Request::Remember { value, lasting, reply } => {
                let claim = held.claims.pop().context("nothing was asked")?;
                if lasting {
                    cache()?.keep_note(&claim.subject, &value);
                }
                claim.answer(value);
                connection.reply(reply, (), &[])
            }
            Request::Mark(subject, reply) => {
                cache()?.keep_note(&subject, &());
                connection.reply(reply, (), &[])
            }
            Request::IsMarked(subject, reply) => {
                connection.reply(reply, cache()?.note::<()>(&subject).is_some(), &[])
            }
            Request::Lookup(key, origin, reply) => {
                connection.reply(reply, cache()?.variants(&key, origin), &[])
            }
            Request::Fetch { key, object, size, reply } => match cache()?.object(&object, size) {
                Ok((content, origin)) => {
                    if origin == Origin::Local {
                        cache()?.share(&key, &object);
                    }
                    tally().entries.extend([key, object]);
                    connection.reply(reply, Ok(origin), &content)
                }
                Err(lack) => connection.reply(reply, Err(lack), &[]),
            },
            Request::Acquire(task, reply) => {
                let demand = self.costs.lock().unwrap().demand(task.as_ref());
                held.task = task;
                connection.reply(reply, self.acquire(held, demand), &[])
            }
            Request::Alone(reply) => connection.reply(
                reply,
                self.acquire(held, Demand { is_alone: true, ..Demand::default() }),
                &[],
            ),
            Request::Ran(stage, cost, reply) => {
                if let (Some(slot), Some((unit, _))) = (&held.slot, &held.task) {
                    self.costs.lock().unwrap().learn(unit, stage, cost);
                    let length = Duration::from_millis(cost.milliseconds);
                    let start = self.started.elapsed().saturating_sub(length);
                    tally().spans.entry(unit.clone()).or_default().push(Span {
                        stage,
                        slot: slot.number,
                        start,
                        length,
                    });
                }
                connection.reply(reply, (), &[])
            }
            Request::Release(reply) => {
                held.claims.clear();
                self.release(held);
                connection.reply(reply, (), &[])
            }
            Request::Screen(reply) => connection.reply(reply, self.secrets.appear_in(payload), &[]),
            Request::Insert(key, mut variant, reply) => {
                let is_kept = !self.secrets.appear_in(payload);
                if is_kept {
                    variant.diagnostics = self.secrets.redact(&variant.diagnostics);
                    tally().entries.extend([key.clone(), variant.object.clone()]);
                    cache()?.insert(&key, *variant, payload);
                }
                connection.reply(reply, is_kept, &[])
            }
            Request::Tell(event, reply) => {
                match event {
                    Event::Finished(report) => tally().reports.push(*report),
                    Event::Warning(text) => drop(tally().warnings.insert(text)),
                    Event::Stubbed => tally().stubs += 1,
                    Event::Failed => tally().failures += 1,
                }
                connection.reply(reply, (), &[])
            }
        }
    }

    fn welcome(&self, object: &str) -> Welcome {
        let shard = self.division.as_ref().and_then(|Division { shard, places }| match places {
            Some(places) => places.get(object).map(|place| (*shard, Some(*place))),
            None => Some((*shard, None)),
        });
        Welcome {
            shard,
            is_shard: self.division.is_some(),
            has_remote: self.cache.is_some_and(Cache::has_remote),
            has_secrets: self.secrets.are_withheld(),
        }
    }

    fn acquire<'s>(&'s self, held: &mut ConnectionState<'s>, demand: Demand) -> bool {
        self.release(held);
        held.slot = self.pool.acquire(demand);
        if let (Some(slot), Some((unit, _))) = (&held.slot, &held.task) {
            self.tally.lock().unwrap().running.insert(slot.number, (unit.clone(), Instant::now()));
        }
        held.slot.is_some()
    }

    fn release(&self, held: &mut ConnectionState) {
        if let Some(slot) = held.slot.take() {
            self.tally.lock().unwrap().running.remove(&slot.number);
        }
    }

    fn conclude(self) -> Summary {
        let (tally, subject) = (self.tally.into_inner().unwrap(), format!("compiles of {}", self.name));
        let cache = self.cache.filter(|_| !tally.reports.is_empty() || !tally.spans.is_empty());
        let mut history: History = cache.and_then(|cache| cache.note(&subject)).unwrap_or_default();
        let summary = tally.summary(&mut history, &self.secrets);
        if let Some(cache) = cache {
            cache.keep_note(&subject, &history);
            cache.keep_note(&format!("costs of {}", self.name), &self.costs);
        }
        summary
    }
}

/// Ends every thread of the server, on a panic too. A launcher that is still alive then stops its compilers.
struct Stop<'s, 'a>(&'s Server<'a>);

impl Drop for Stop<'_, '_> {
    fn drop(&mut self) {
        let Server { door, listener, admitted, pool, connections, .. } = self.0;
        for stream in connections.lock().unwrap().take().unwrap_or_default().values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        admitted.close();
        pool.close();
        // This wakes `accept`.
        for listener in [door, listener].into_iter().flat_map(UnixListener::try_clone) {
            let _ = UnixStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
        }
    }
}
