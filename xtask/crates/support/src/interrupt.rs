//! Ctrl-C, SIGTERM and the time limit. While a [`Cleanup`] is alive they become an error that unwinds the work, so that
//! destructors remove containers and half-made folders. Otherwise the process ends at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::error::{Fault, Hint};

/// This is the exit code for a failure that another try may mend, as in sysexits.h.
const TRY_AGAIN: i32 = 75;

static REQUESTED: AtomicBool = AtomicBool::new(false);
static OUT_OF_TIME: AtomicBool = AtomicBool::new(false);
static CLEANUPS: AtomicUsize = AtomicUsize::new(0);

pub fn install() {
    // Without a handler the default action still ends the process, and the watchdogs tidy up.
    let _ = ctrlc::set_handler(request);
}

fn request() {
    let repeated = REQUESTED.swap(true, SeqCst);
    if repeated || CLEANUPS.load(SeqCst) == 0 {
        exit_if_requested();
    }
}

pub fn request_after(limit: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        if !requested() {
            OUT_OF_TIME.store(true, SeqCst);
            request();
        }
    });
}

/// A person does not want to wait for what is finished to be saved, but a time limit leaves room for that.
pub fn is_by_user() -> bool {
    requested() && !OUT_OF_TIME.load(SeqCst)
}

pub fn requested() -> bool {
    REQUESTED.load(SeqCst)
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}

pub fn exit_if_requested() {
    if OUT_OF_TIME.load(SeqCst) {
        let fault = Fault::new("the time limit has passed");
        super::ui::error(
            fault.hint("run the same command again; the finished units are in the compile cache").explained(),
        );
        std::process::exit(TRY_AGAIN);
    } else if requested() {
        super::ui::error("interrupted");
        std::process::exit(130);
    }
}

/// A guard that is held by whatever must be undone before the process ends.
pub struct Cleanup(());

impl Cleanup {
    pub fn pending() -> Self {
        CLEANUPS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        CLEANUPS.fetch_sub(1, SeqCst);
    }
}
