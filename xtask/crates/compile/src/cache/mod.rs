//! The compile cache: a folder on this machine, and perhaps a server behind it. No fault in either fails a
//! build.

pub mod bundle;
pub(crate) mod entry;
mod remote;
mod s3;
mod store;
mod upload;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::entry::{CachedResult, Kind, Name};
use self::remote::Remote;
pub(crate) use self::store::Unavailable;
pub use self::store::{Store, parse_size};
use self::upload::{Upload, Uploader};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::ui;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    Local,
    Remote,
}

pub(crate) struct Cache {
    store: Store,
    remote: Option<Arc<Remote>>,
    uploader: Mutex<Option<Uploader>>,
    /// These objects have been stored in this run. One object often has several keys.
    inserted: Mutex<BTreeSet<Name>>,
    grew: AtomicBool,
    warning: Once,
}

impl Cache {
    pub fn from_environment(offline: bool) -> Result<Self> {
        Ok(Self {
            store: Store::from_environment()?,
            remote: Remote::from_environment()?.filter(|_| !offline).map(Arc::new),
            uploader: Mutex::default(),
            inserted: Mutex::default(),
            grew: AtomicBool::new(false),
            warning: Once::new(),
        })
    }

    pub(crate) fn has_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub fn variants(&self, key: &Name, origin: Origin) -> Result<Vec<CachedResult>, Unavailable> {
        if origin == Origin::Local {
            return self.store.read(key, entry::unpack);
        }
        let (theirs, _) =
            self.remote.as_ref().and_then(|it| it.get(key, 0, entry::unpack)).ok_or(Unavailable::Absent)?;
        // Keeping them all means that a later upload of this key carries them on.
        let merged = self.store.merged(key, theirs);
        self.keep(key, &entry::pack(key, &merged));
        Ok(merged)
    }

    pub fn object(&self, name: &Name, size: u64) -> Result<(Vec<u8>, Origin), Unavailable> {
        let lack = match self.store.read(name, entry::unpack_object) {
            Ok(content) => return Ok((content, Origin::Local)),
            Err(lack) => lack,
        };
        let fetched = self.remote.as_ref().and_then(|remote| remote.get(name, size, entry::unpack_object));
        let (content, packed) = fetched.ok_or(lack)?;
        self.keep(name, &packed);
        self.inserted.lock().unwrap().insert(name.clone());
        Ok((content, Origin::Remote))
    }

    pub fn insert(&self, key: &Name, variant: CachedResult, content: &[u8]) {
        let name = Name::hash(Kind::Object, content);
        let is_new = self.inserted.lock().unwrap().insert(name.clone()) || !self.store.path(&name).exists();
        let mut files = Vec::from_iter(is_new.then(|| (name, entry::pack_object(content))));
        files.push((key.clone(), entry::pack(key, &self.store.merged(key, vec![variant]))));
        files.iter().for_each(|(name, packed)| self.keep(name, packed));
        self.upload(Upload::Compiled(files));
    }

    /// Gives the server a local hit, unless it has that already.
    pub fn share(&self, key: &Name, object: &Name) {
        self.upload(Upload::Reused { key: key.clone(), object: object.clone() });
    }

    fn upload(&self, upload: Upload) {
        if let Some(remote) = self.remote.as_ref().filter(|remote| remote.is_writing()) {
            self.uploader
                .lock()
                .unwrap()
                .get_or_insert_with(|| Uploader::start(remote, &self.store))
                .add(upload);
        }
    }

    pub fn note<T: DeserializeOwned>(&self, subject: &str) -> Option<T> {
        self.store.value(&Name::hash(Kind::Note, subject))
    }

    pub(crate) fn keep_note(&self, subject: &str, value: &impl Serialize) {
        let name = Name::hash(Kind::Note, subject);
        self.keep(&name, &entry::pack(&name, value));
    }

    /// Waits for the uploads, and holds the folder to its limit.
    pub(crate) fn settle(&self) {
        if let Some(uploader) = self.uploader.lock().unwrap().take() {
            uploader.finish();
        }
        if self.grew.swap(false, SeqCst) {
            self.tolerate(self.store.prune(self.store.limit).map(drop));
        }
    }

    fn keep(&self, name: &Name, packed: &[u8]) {
        self.grew.store(true, SeqCst);
        self.tolerate(self.store.write(name, packed));
    }

    fn tolerate(&self, result: Result<()>) {
        if let Err(error) = result {
            self.warning.call_once(|| {
                ui::advise(
                    &Fault::new(format!(
                        "cannot write to the compile cache in {}: {}; the build goes on without keeping \
                     its results",
                        self.store.root().display(),
                        error.root_cause()
                    ))
                    .hint("free some space there, or set HIPWHEEL_CACHE_DIR to another folder"),
                );
            });
        }
    }
}

/// Gives a setting's trimmed text. An empty one counts as unset, as that is how Actions passes a missing secret.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}
