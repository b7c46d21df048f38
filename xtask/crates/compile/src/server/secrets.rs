//! Keeps the run's secrets out of the cache and out of what is said about a compile.

use std::path::Path;

use hipwheel_support::files::fingerprint;
use hipwheel_support::secrets;

use crate::cache::entry::Variant;

/// A shorter value, such as a GPU's name, is found in objects by chance.
const SHORTEST_IN_OBJECT: usize = 8;
/// Between a flag's redacted text and the digest of its real text. No argument holds it.
const MARK: char = '\0';

pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of_this_run() -> Self {
        Self(secrets::in_environment())
    }

    pub fn redact(&self, text: &str) -> String {
        secrets::redact(text, &self.0)
    }

    /// A flag that can be compared with another, and does not give its secret away. [`shown`] is its text.
    pub fn disguise(&self, flag: &str) -> String {
        match self.redact(flag) {
            redacted if redacted == flag => redacted,
            redacted => format!("{redacted}{MARK}{}", fingerprint(&flag)),
        }
    }

    /// Why a result may not be kept. A folder's path is no secret: it is in every list of headers from there.
    pub fn objection(&self, variant: &Variant, object: &[u8]) -> Option<String> {
        let is_folder = |it: &str| Path::new(it).is_absolute() && Path::new(it).is_dir();
        let is_held = |secret: &String| {
            let mut paths = variant.inputs.files.keys().chain(&variant.inputs.nearby);
            memchr::memmem::find(object, secret.as_bytes()).is_some() || paths.any(|it| it.contains(secret))
        };
        let mut secrets = self.0.iter().filter(|it| it.len() >= SHORTEST_IN_OBJECT);
        let holds = secrets.any(|it| is_held(it) && !is_folder(it));
        holds.then(|| "it holds the value of a `pass-env` variable, or another secret".to_owned())
    }
}

pub fn shown(disguised: &str) -> &str {
    disguised.split(MARK).next().unwrap_or_default()
}
