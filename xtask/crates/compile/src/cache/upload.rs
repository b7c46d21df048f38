//! Sends results to the remote cache in the background.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use hipwheel_support::ui;

use super::Store;
use super::entry::{self, CachedResult, Name};
use super::remote::{CONNECTIONS, Remote};

/// Compiles wait once this many results are queued, which bounds the memory they take.
const QUEUED: usize = 64;

pub enum Upload {
    /// This has a packed object and then its unit. In that order, no reader finds a unit whose object is still to
    /// come.
    Compiled(Vec<(Name, Vec<u8>)>),
    /// This is a hit in the local cache. It may have come from a bundle, or the server may have dropped it since.
    Reused { key: Name, object: Name },
}

pub struct Uploader {
    queue: mpsc::SyncSender<Upload>,
    /// Closes when the last worker has ended.
    working: mpsc::Receiver<()>,
}

impl Uploader {
    pub fn start(remote: &Arc<Remote>, store: &Store) -> Self {
        let ((queue, uploads), (alive, working)) = (mpsc::sync_channel(QUEUED), mpsc::channel());
        let uploads = Arc::new(Mutex::new(uploads));
        for _ in 0..CONNECTIONS {
            let (uploads, remote, store, alive) =
                (uploads.clone(), remote.clone(), store.clone(), alive.clone());
            std::thread::spawn(move || {
                let next = || uploads.lock().unwrap().recv().ok();
                std::iter::from_fn(next).for_each(|upload: Upload| upload.send(&remote, &store));
                drop(alive);
            });
        }
        Self { queue, working }
    }

    pub fn add(&self, upload: Upload) {
        let _ = self.queue.send(upload);
    }

    pub fn finish(self) {
        drop(self.queue);
        if self.working.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            ui::status("Waiting", "for the uploads to the remote cache");
            let _ = self.working.recv();
        }
    }
}

impl Upload {
    fn send(self, remote: &Remote, store: &Store) {
        match self {
            _ if !remote.is_writing() => {}
            Self::Compiled(files) => files.into_iter().for_each(|(name, packed)| remote.put(&name, packed)),
            Self::Reused { key, object } => {
                if remote.lacks(&object) {
                    let Some(packed) = store.packed_object(&object) else { return };
                    remote.put(&object, packed);
                }
                let mut ours: Vec<CachedResult> = store.value(&key).unwrap_or_default();
                ours.retain(|variant| variant.object == object);
                let theirs: Vec<CachedResult> =
                    remote.get(&key, 0, entry::unpack).map(|it| it.0).unwrap_or_default();
                if !ours.iter().all(|variant| theirs.iter().any(|it| it.serves_like(variant))) {
                    remote.put(&key, entry::pack(&key, &entry::merge(ours, theirs)));
                }
            }
        }
    }
}
