//! The side of a build that stays in hipwheel's own process: the pool, the cache and the tally.

mod facts;
mod history;
mod secrets;

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hipwheel_support::files;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use self::facts::{Claim, Facts};
use self::history::History;
use self::secrets::Secrets;
use super::cache::{Cache, Origin};
use super::pool::{Pool, Slot, UnitId};
use super::protocol::{self, Connection, Outcome, Report, Request, Share};
use super::summary::{self, Span, Summary, Unit};

pub struct Server<'a> {
    listener: UnixListener,
    /// `None` under `--plain`.
    cache: Option<&'a Cache>,
    share: Share,
    pool: Pool,
    facts: Facts,
    /// This tells one hipwheel from another, so that none trusts what another has found out.
    binary: String,
    subject: String,
    history: History,
    secrets: Secrets,
    reports: Mutex<Vec<(Report, Option<Span>)>>,
    started: Instant,
    over: AtomicBool,
    connections: Mutex<HashMap<usize, UnixStream>>,
}

/// What one connection holds. Its end, however that comes, gives everything back.
#[derive(Default)]
struct Held<'a> {
    slot: Option<(Slot<'a>, Option<UnitId>, Instant)>,
    span: Option<Span>,
    claims: Vec<Claim<'a>>,
    failed: bool,
}

impl<'a> Server<'a> {
    /// `name` stands for the project and target, in any checkout.
    pub fn bind(
        build: &Path,
        name: &str,
        jobs: usize,
        cache: Option<&'a Cache>,
        share: Share,
    ) -> Result<Self> {
        let folder = files::fresh_folder(protocol::folder(build))?;
        let listener = protocol::at_socket(build, UnixListener::bind)
            .with_context(|| format!("cannot make a socket in {}", folder.display()))?;
        // Every queued unit holds a connection, and a large machine queues more than the usual 1024.
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(1 << 14)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });

        let subject = format!("compiles of {name}");
        let history: History = cache.and_then(|cache| cache.note(&subject)).unwrap_or_default();
        let binary = fs_err::metadata("/proc/self/exe")?;
        let pool = Pool::new(jobs);
        history.times().for_each(|(unit, time)| pool.learn(unit, Duration::from_millis(time)));
        Ok(Self {
            listener,
            cache,
            share,
            pool,
            facts: Facts::default(),
            binary: format!("{} {:?}", binary.len(), binary.modified()?),
            subject,
            history,
            secrets: Secrets::of_this_run(),
            reports: Mutex::default(),
            started: Instant::now(),
            over: AtomicBool::new(false),
            connections: Mutex::default(),
        })
    }

    /// Answers launchers for as long as `build` runs.
    pub fn during<T>(self, build: impl FnOnce() -> T) -> (T, Summary) {
        let result = std::thread::scope(|scope| {
            let server = &self;
            scope.spawn(move || {
                for (number, stream) in server.listener.incoming().enumerate() {
                    let mut connections = server.connections.lock().unwrap();
                    if server.over.load(SeqCst) {
                        break;
                    }
                    let Ok((handle, stream)) = stream.and_then(|it| Ok((it.try_clone()?, it))) else {
                        continue;
                    };
                    connections.insert(number, handle);
                    scope.spawn(move || {
                        server.converse(Connection(stream));
                        server.connections.lock().unwrap().remove(&number);
                    });
                }
            });
            let _stop = Stop(server);
            build()
        });
        (result, self.conclude())
    }

    fn converse(&self, mut connection: Connection) {
        let mut held = Held::default();
        while let Ok((request, payload)) = connection.receive() {
            if self.answer(&mut connection, &mut held, request, &payload).is_err() {
                break;
            }
        }
        if held.failed {
            self.pool.close();
        }
    }

    fn answer<'s>(
        &'s self,
        connection: &mut Connection,
        held: &mut Held<'s>,
        request: Request,
        payload: &[u8],
    ) -> Result<()> {
        let cache = || self.cache.context("this build has no cache");
        match request {
            Request::Hello(reply) => connection.reply(reply, self.share.clone(), &[]),
            Request::Failed => {
                held.failed = true;
                Ok(())
            }
            Request::Recall(subject, reply) => {
                let cache = cache()?;
                let known = self.facts.recall(format!("{} {subject}", self.binary)).map(Some).unwrap_or_else(
                    |claim| {
                        let noted = cache.note::<Value>(&claim.subject);
                        match &noted {
                            Some(value) => claim.answer(value.clone()),
                            None => held.claims.push(claim),
                        }
                        noted
                    },
                );
                connection.reply(reply, known, &[])
            }
            Request::Remember { value, lasting, reply } => {
                let claim = held.claims.pop().context("nothing was asked")?;
                if lasting {
                    cache()?.keep_note(&claim.subject, &value);
                }
                claim.answer(value);
                connection.reply(reply, (), &[])
            }
            Request::Lookup(key, origin, reply) => {
                connection.reply(reply, cache()?.variants(&key, origin), &[])
            }
            Request::Fetch(object, size, reply) => match cache()?.object(&object, size) {
                Ok((content, origin)) => connection.reply(reply, Ok(origin), &content),
                Err(lack) => connection.reply(reply, Err(lack), &[]),
            },
            Request::Acquire(unit, reply) => {
                held.slot = self.pool.acquire(unit.clone()).map(|slot| (slot, unit, Instant::now()));
                connection.reply(reply, held.slot.is_some(), &[])
            }
            Request::Release(reply) => {
                let mut length = Duration::ZERO;
                if let Some((slot, unit, since)) = held.slot.take() {
                    length = since.elapsed();
                    unit.inspect(|unit| self.pool.learn(unit, length));
                    held.span = Some(Span { slot: slot.number, start: since - self.started, length });
                }
                connection.reply(reply, length.as_millis() as u64, &[])
            }
            Request::Screen(reply) => connection.reply(reply, self.secrets.appear_in(payload), &[]),
            Request::Insert(key, mut variant, reply) => {
                let is_kept = !self.secrets.appear_in(payload);
                if is_kept {
                    variant.diagnostics = self.secrets.redact(&variant.diagnostics);
                    cache()?.insert(&key, variant, payload);
                }
                connection.reply(reply, is_kept, &[])
            }
            Request::Report(report, reply) => {
                if let (Outcome::Reused { origin: Origin::Local, .. }, [key, object]) =
                    (&report.outcome, &report.entries[..])
                {
                    cache()?.share(key, object);
                }
                self.reports.lock().unwrap().push((report, held.span.take()));
                connection.reply(reply, (), &[])
            }
        }
    }

    fn conclude(self) -> Summary {
        let mut history = self.history.clone();
        let (mut units, mut left) = (Vec::new(), Vec::new());
        let clean = |text: Option<String>| text.map(|text| self.secrets.redact(&text));
        for (mut report, span) in self.reports.into_inner().unwrap() {
            report.flags.iter_mut().for_each(|flag| *flag = self.secrets.redact(flag));
            let spent = span.map_or(0, |span| span.length.as_millis() as u64);
            let (outcome, reason, milliseconds) = match &report.outcome {
                Outcome::Reused { origin: Origin::Local, milliseconds } => {
                    (summary::Outcome::Reused, None, *milliseconds)
                }
                Outcome::Reused { origin: Origin::Remote, milliseconds } => {
                    (summary::Outcome::Downloaded, None, *milliseconds)
                }
                Outcome::Compiled { .. } if report.not_split.is_some() => {
                    (summary::Outcome::Unsplit, report.not_split.clone(), spent)
                }
                Outcome::Compiled { reason } => {
                    let reason = reason.clone().unwrap_or_else(|| self.history.explain(&report));
                    (summary::Outcome::Compiled, Some(reason), spent)
                }
                Outcome::Unsplit { reason } => (summary::Outcome::Unsplit, Some(reason.clone()), spent),
                Outcome::Left { reason } => {
                    left.push((report.unit.file, self.secrets.redact(reason)));
                    continue;
                }
            };
            history.record(&report, milliseconds);
            let Report { unit: UnitId { file, architecture, .. }, entries, not_split, not_cached, .. } =
                report;
            let [reason, not_split, not_cached] = [reason, not_split, not_cached].map(clean);
            let seconds = milliseconds as f64 / 1000.0;
            units.push(Unit {
                file,
                architecture,
                outcome,
                seconds,
                reason,
                not_split,
                not_cached,
                span,
                entries,
            });
        }
        if let Some(cache) = self.cache.filter(|_| !units.is_empty()) {
            cache.keep_note(&self.subject, &history);
        }
        Summary::of(units, &left)
    }
}

/// Ends every thread of the server, on a panic too. A launcher that is still alive then stops its compilers.
struct Stop<'s, 'a>(&'s Server<'a>);

impl Drop for Stop<'_, '_> {
    fn drop(&mut self) {
        let Server { listener, pool, over, connections, .. } = self.0;
        over.store(true, SeqCst);
        for stream in connections.lock().unwrap().values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        pool.close();
        // This wakes `accept`.
        let _ =
            listener.try_clone().and_then(|it| UnixStream::from(OwnedFd::from(it)).shutdown(Shutdown::Both));
    }
}
