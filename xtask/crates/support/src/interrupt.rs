//! Ctrl-C and SIGTERM. While a [`Cleanup`] is alive they become an error that unwinds the work, so that
//! destructors remove containers and half-made folders. Otherwise the process ends at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use anyhow::{Result, ensure};

static REQUESTED: AtomicBool = AtomicBool::new(false);
static CLEANUPS: AtomicUsize = AtomicUsize::new(0);

pub fn install() {
    // Without a handler the default action still ends the process, and the watchdogs tidy up.
    let _ = ctrlc::set_handler(|| {
        let repeated = REQUESTED.swap(true, SeqCst);
        if repeated || CLEANUPS.load(SeqCst) == 0 {
            exit_if_requested();
        }
    });
}

pub fn requested() -> bool {
    REQUESTED.load(SeqCst)
}

pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}

pub fn exit_if_requested() {
    if requested() {
        super::ui::error("interrupted");
        std::process::exit(130);
    }
}

/// Held by whatever must be undone before the process ends.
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
