//! The matrix's scalars and lists, read as people type them.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use globset::{GlobBuilder, GlobMatcher};
use hipwheel_support::text::{Parse, split_list};
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

/// A list of items that hold no separator, so that one string may stand for several.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Words<T>(pub Vec<T>);

impl<T> Default for Words<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Words<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: FromStr<Err: Display>> FromStr for Words<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        split_list(text)
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|error: T::Err| error.to_string())
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Words<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let groups: Vec<Self> = deserializer.deserialize_any(OneOrMany(PhantomData))?;
        Ok(Self(groups.into_iter().flat_map(|group| group.0).collect()))
    }
}

/// A list of commands, flags or requirements. One string is one item.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct List(pub Vec<String>);

impl Deref for List {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMany(PhantomData)).map(Self)
    }
}

struct OneOrMany<T>(PhantomData<T>);

struct Item<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Item<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_str(Parse("text (quote it if it holds `: ` or starts with `{`)", PhantomData))
            .map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Visitor<'de> for OneOrMany<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or one string")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Vec<T>, E> {
        Err(E::custom(super::yaml::LONE_DECIMAL))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![text.parse().map_err(E::custom)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Item(value)| value))
            .collect()
    }
}

/// A name that is safe as a folder, an artifact and an argument.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name(String);

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(allowed)
            && text.len() <= 64
        {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "`{text}` is not a name: use up to 64 letters, digits, `.`, `_` and `-`, a letter or digit first"
        ))
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

hipwheel_support::serde_as_text!(Name, "a name");

/// A glob for file names. Letter case is ignored, as it is on Windows.
#[derive(Debug, Clone)]
pub struct Pattern(GlobMatcher);

impl Pattern {
    pub fn matches(&self, file_name: &str) -> bool {
        self.0.is_match(file_name)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.glob() == other.0.glob()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(['/', '\\']) {
            return Err(format!("`{text}` holds a folder; a pattern matches file names, at any depth"));
        }
        let glob =
            GlobBuilder::new(text).case_insensitive(true).build().map_err(|error| error.to_string())?;
        Ok(Self(glob.compile_matcher()))
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

hipwheel_support::serde_as_text!(Pattern, "a pattern such as *_rocm*.so");

/// A folder inside the source. By default, the source itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subfolder(Vec<String>);

impl Subfolder {
    pub fn under(&self, source: &Path) -> PathBuf {
        self.0.iter().fold(source.to_owned(), |path, part| path.join(part))
    }
}

impl FromStr for Subfolder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split(['/', '\\']).filter(|part| !["", "."].contains(part)).collect();
        if text.starts_with(['/', '\\']) || text.get(1..2) == Some(":") || parts.contains(&"..") {
            return Err(format!(
                "`{text}` is not inside `project.source`; make that the folder which holds the whole project"
            ));
        }
        Ok(Self(parts.into_iter().map(str::to_owned).collect()))
    }
}

impl Display for Subfolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join("/"))
    }
}

hipwheel_support::serde_as_text!(Subfolder, "a folder inside the source");

/// A number of bytes, such as `30 GB` or `100 MiB`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size(pub ByteSize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| format!("`{text}` is not a size such as 100 MiB or 30 GB"))
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

hipwheel_support::serde_as_text!(Size, "a size such as 100 MiB");

/// Reads `1` and `"1"` alike.
pub(crate) fn whole_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let text = String::deserialize(deserializer)?;
    serde_yaml::from_str(&text)
        .map_err(|_| serde::de::Error::custom(format!("`{text}` is not a whole number")))
}
