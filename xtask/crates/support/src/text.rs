//! Small helpers for messages, typed lists and users' files.

use std::fmt::Display;

/// Gives the text of a file as an editor saved it: in UTF-8, or in the encoding that its byte order mark names. Bytes
/// that are not valid there become U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Splits a list typed as one string on commas, semicolons and white space.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Gives the candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(100).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= 2.max(candidate.len() / 3))
        // Among equals, two swapped letters are the likeliest slip, and then one near the end.
        .min_by_key(|(distance, candidate)| {
            let shared = word.chars().zip(candidate.chars()).take_while(|(a, b)| a == b).count();
            (*distance, strsim::levenshtein(&word, candidate) <= *distance, std::cmp::Reverse(shared))
        })
        .map(|(_, candidate)| candidate)
}

/// Gives "; did you mean `x`?", or nothing.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|found| format!("; did you mean `{found}`?")).unwrap_or_default()
}

/// Implements `Serialize` through `Display`, and `Deserialize` through `FromStr` on the scalar's text, so
/// that an unquoted `7.10` is never read as the number 7.1.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty, $expected:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::text::Parse($expected, std::marker::PhantomData))
            }
        }
    };
}

/// Parses inside the visitor, which is what gives a YAML error its line and column.
pub struct Parse<T>(pub &'static str, pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: Display>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
