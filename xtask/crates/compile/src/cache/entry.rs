//! What the cache holds, and the one encoding that the folder, bundles and the remote share.
//!
//! Every file can be checked against its own name, so nothing that stores or carries it has to be trusted
//! not to truncate, corrupt or mix up files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::sha256;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// This changes whenever the encoding does.
pub const FORMAT: u32 = 1;
/// One unit remembers this many states of its headers. Each Python's headers are one.
const VARIANTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// These are the [`CachedResult`]s of one key.
    Unit,
    /// This is a compiler's output, named by its SHA-256.
    Object,
    /// This is what is only of use on this machine: digests of compilers, probe results, past times.
    Note,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Object => "object",
            Self::Note => "note",
        }
    }

    /// Gives the most bytes that a file may hold, packed or not.
    pub fn limit(self) -> u64 {
        if self == Self::Object { 1 << 30 } else { 64 << 20 }
    }
}

/// A file's name. It is 64 hex digits and an extension, so it can never lead out of a folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    digest: String,
    pub kind: Kind,
}

impl Name {
    pub fn hash(kind: Kind, content: impl AsRef<[u8]>) -> Self {
        Self { digest: sha256(content), kind }
    }

    pub fn folder(&self) -> &str {
        &self.digest[..2]
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.digest, self.kind.extension())
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (digest, extension) = text.split_once('.').unwrap_or_default();
        let is_digest =
            digest.len() == 64 && digest.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        [Kind::Unit, Kind::Object, Kind::Note]
            .into_iter()
            .find(|kind| is_digest && kind.extension() == extension)
            .map(|kind| Self { digest: digest.to_owned(), kind })
            .ok_or("it is not the name of a cache entry")
    }
}

hipwheel_support::serde_as_text!(Name, "the name of a cache entry");

/// What a pass depends on that is only known once it has run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// This has every file that it read, with its digest.
    pub files: BTreeMap<String, String>,
    /// The project's own files have a second digest, which an edit within a comment does not change.
    #[serde(default)]
    pub uncommented: BTreeMap<String, String>,
    /// This is the digest of the preprocessed text's line numbers, where the result shows them.
    #[serde(default)]
    pub layout: Option<String>,
    /// These are the other files that one of its `#include`s could have found. A new one may shadow an old one.
    pub nearby: BTreeSet<String>,
    /// These are the names that `__has_include` may have looked for, beside any of the files.
    #[serde(default)]
    pub asked: BTreeSet<String>,
    /// This is `SOURCE_DATE_EPOCH`, where a file uses the date.
    pub epoch: Option<String>,
    /// These are the macros that differ between Pythons, where a file mentions one.
    #[serde(default)]
    pub python_macros: Option<Vec<String>>,
}

/// One result of a unit, good for as long as its inputs hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CachedResult {
    pub inputs: Inputs,
    /// This names the checkout, where the output holds the checkout's path.
    pub place: Option<String>,
    pub object: Name,
    pub size: u64,
    /// These are the sizes of the files beside the object, such as its `.dwo`. They are the end of `object`.
    #[serde(default)]
    pub beside: Vec<usize>,
    pub diagnostics: String,
    pub milliseconds: u64,
    /// It was made in two halves, which only some compilers are trusted with.
    #[serde(default)]
    pub from_halves: bool,
}

impl CachedResult {
    /// Tells whether both hold under the same conditions.
    pub(crate) fn serves_like(&self, other: &Self) -> bool {
        self.inputs == other.inputs && self.place == other.place
    }
}

/// Gives `newer`, then what it does not replace of `older`.
pub fn merge(mut newer: Vec<CachedResult>, older: Vec<CachedResult>) -> Vec<CachedResult> {
    for variant in older {
        if !newer.iter().any(|it| it.serves_like(&variant)) {
            newer.push(variant);
        }
    }
    newer.truncate(VARIANTS);
    newer
}

pub(crate) fn pack_object(content: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(content, 3).expect("compressing in memory cannot fail")
}

pub(crate) fn unpack_object(name: &Name, packed: &[u8]) -> Result<Vec<u8>> {
    let content = expand(name, packed)?;
    ensure!(Name::hash(Kind::Object, &content) == *name, "its content does not match its name");
    Ok(content)
}

/// Packs JSON behind a digest that covers the name too.
pub fn pack(name: &Name, value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("plain data serialises");
    pack_object(&[seal(name, &json).as_bytes(), &json].concat())
}

pub fn unpack<T: DeserializeOwned>(name: &Name, packed: &[u8]) -> Result<T> {
    let content = expand(name, packed)?;
    let (found, json) = content.split_at_checked(64).context("it is cut short")?;
    ensure!(found == seal(name, json).as_bytes(), "its content does not match its name");
    Ok(serde_json::from_slice(json)?)
}

fn seal(name: &Name, json: &[u8]) -> String {
    sha256(format!("{FORMAT} {name} {}", sha256(json)))
}

fn expand(name: &Name, packed: &[u8]) -> Result<Vec<u8>> {
    read_limited(zstd::Decoder::with_buffer(packed)?, name.kind.limit()).context("it does not decompress")
}

pub(crate) fn read_limited(reader: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than {}", bytesize::ByteSize(limit));
    Ok(bytes)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn variant(header: &str, content: &[u8]) -> CachedResult {
        let files = BTreeMap::from([("a.h".to_owned(), sha256(header))]);
        CachedResult {
            inputs: Inputs { files, ..Inputs::default() },
            place: None,
            object: Name::hash(Kind::Object, content),
            size: content.len() as u64,
            beside: Vec::new(),
            diagnostics: String::new(),
            milliseconds: 1,
            from_halves: false,
        }
    }

    #[test]
    fn no_damage_gives_another_value() {
        let (name, variants) = (Name::hash(Kind::Unit, "key"), vec![variant("h", b"code")]);
        let packed = pack(&name, &variants);
        assert_eq!(unpack::<Vec<CachedResult>>(&name, &packed).unwrap(), variants);
        for at in 0..packed.len() {
            assert!(unpack::<Vec<CachedResult>>(&name, &packed[..at]).is_err(), "cut at {at}");
            let mut flipped = packed.clone();
            flipped[at] ^= 0x10;
            assert!(unpack::<Vec<CachedResult>>(&name, &flipped).ok().is_none_or(|read| read == variants));
        }
    }

    #[test]
    fn a_file_under_another_name_is_refused() {
        let packed = pack(&Name::hash(Kind::Unit, "one"), &1);
        assert!(unpack::<u8>(&Name::hash(Kind::Unit, "two"), &packed).is_err());
        assert!(unpack_object(&Name::hash(Kind::Object, "one"), &pack_object(b"two")).is_err());
    }

    #[test]
    fn names_are_only_digests() {
        let name = Name::hash(Kind::Object, "x");
        assert_eq!(name.to_string().parse(), Ok(name.clone()));
        for text in ["", "../x.unit", &format!("../{name}"), &format!("{name}/x"), &format!("{name}.unit")] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_newest_variants_win() {
        let older: Vec<_> = (0..VARIANTS).map(|n| variant(&n.to_string(), b"old")).collect();
        let merged = merge(vec![variant("new", b"new"), variant("0", b"again")], older.clone());
        assert_eq!(merged[1], variant("0", b"again"));
        assert_eq!(merged[2..], older[1..VARIANTS - 1]);
    }
}
