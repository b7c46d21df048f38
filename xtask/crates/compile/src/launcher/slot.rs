//! Everything that a launcher starts first gets a slot of the pool. A thread is only started for work that has one.

use std::io::Read;
use std::net::Shutdown;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::ScopedJoinHandle;

use anyhow::Result;
use hipwheel_support::process;
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};

use super::child::Ran;
use crate::protocol::{Connection, DOOR, Event, Request, Welcome};
use crate::task::{Stage, UnitId};

/// The server has made room for one compile or link.
pub struct Admission {
    pub welcome: Welcome,
    connection: Connection,
    is_over: Arc<AtomicBool>,
}

impl Admission {
    /// Waits at the door. Gives `None` if nobody listens, as when a person runs Ninja by hand.
    pub fn wait(build: &Path, object: &str) -> Result<Option<Self>> {
        let Ok(mut connection) = Connection::open_at(build, DOOR) else { return Ok(None) };
        let welcome = connection.ask(|reply| Request::Hello(object.to_owned(), reply))?;
        let admission = Self { welcome, connection, is_over: Arc::default() };
        let (stream, is_over) = (admission.connection.0.clone(), admission.is_over.clone());
        std::thread::spawn(move || {
            let _ = (&*stream).read_to_end(&mut Vec::new());
            if !is_over.load(SeqCst) {
                stop_everything();
            }
        });
        Ok(Some(admission))
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        let _ = self.connection.0.shutdown(Shutdown::Both);
    }
}

/// Once hipwheel is gone, however it went, no compiler may go on writing into the tree. Ninja gives each command a
/// process group of its own, but under Make the group may be the user's own shell's.
fn stop_everything() {
    if getpgrp() == getpid() {
        let _ = kill_current_process_group(Signal::KILL);
    }
    process::signal_descendants(Signal::KILL);
    std::process::exit(1);
}

pub struct Slot {
    pub server: Connection,
}

impl Slot {
    /// Waits for a slot. A build that is failing gives none. Work with no `task` is short, and goes first.
    pub fn acquire(build: &Path, task: Option<(UnitId, Stage)>) -> Result<Option<Self>> {
        let mut server = Connection::open(build)?;
        Ok(server.ask(|reply| Request::Acquire(task, reply))?.then_some(Self { server }))
    }

    /// Runs one stage. If that is killed, as the kernel does when memory runs out, it runs once more alone.
    pub fn run(&mut self, stage: Stage, run: impl Fn() -> Result<Ran>) -> Result<Ran> {
        let mut ran = run()?;
        if ran.lacked_memory && self.server.ask(Request::Alone)? {
            ran = run()?;
            let text = "a compiler was killed, most likely for lack of memory, and was run again alone";
            self.server.tell(Event::Warning(text.to_owned()))?;
        }
        self.server.ask(|reply| Request::Ran(stage, ran.cost, reply))?;
        Ok(ran)
    }

    pub fn release(mut self) -> Result<Connection> {
        self.server.ask(Request::Release)?;
        Ok(self.server)
    }
}

/// Works on each item in a slot of its own. An item gives `None` if the build is failing.
pub fn in_pool<T: Sync, R: Send>(
    build: &Path,
    items: &[T],
    task: impl Fn(&T) -> (UnitId, Stage),
    work: impl Fn(&T, Slot) -> Result<R> + Sync,
) -> Result<Vec<Option<R>>> {
    in_turn(
        items,
        |item| Slot::acquire(build, Some(task(item))),
        |item, slot| slot.map(|it| work(item, it)).transpose(),
    )
}

/// Works on the items at once. Each gets its thread only when `wait` has let it through.
pub fn in_turn<T: Sync, P: Send, R: Send>(
    items: &[T],
    wait: impl Fn(&T) -> Result<P>,
    work: impl Fn(&T, P) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let (mut results, mut threads) = (Vec::new(), std::collections::VecDeque::new());
        for item in items {
            let (permit, work) = (wait(item)?, &work);
            threads.push_back(scope.spawn(move || work(item, permit)));
            while threads.front().is_some_and(ScopedJoinHandle::is_finished) {
                results.extend(threads.pop_front().map(join));
            }
        }
        results.into_iter().chain(threads.into_iter().map(join)).collect()
    })
}

pub fn join<R>(thread: ScopedJoinHandle<R>) -> R {
    thread.join().expect("a compile does not panic")
}
