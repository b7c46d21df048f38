//! Two walks over the raw YAML: one refuses what serde would accept silently, one finds a node's position.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

const MAX_NESTING: usize = 64;
/// What aliases may expand to, in bytes of text with a charge for each node.
const MAX_EXPANDED: usize = 4 << 20;
const NODE_COST: usize = 16;

/// Line and column, from 1.
pub type Position = (usize, usize);

pub(crate) fn position_of(error: &serde_yaml::Error) -> Option<Position> {
    error.location().map(|at| (at.line(), at.column()))
}

/// Faults that show in the text itself. Nesting is checked here because the parser is quadratic in it.
pub(crate) fn check_text(text: &str) -> Result<(), (Position, String)> {
    let mut depth = 0_usize;
    for (row, line) in text.lines().enumerate().filter(|(_, line)| !line.trim_start().starts_with('#')) {
        for (column, c) in line.chars().enumerate() {
            match c {
                '[' | '{' => depth += 1,
                ']' | '}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_NESTING {
                return Err(((row + 1, column + 1), format!("nested more than {MAX_NESTING} levels deep")));
            }
        }
    }
    Ok(())
}

/// A character that looks like a space or like nothing, as text copied from a web page has. Gives its line and its
/// name. The line `near` is searched first, and comments are not.
pub(crate) fn invisible_character(text: &str, near: usize) -> Option<(usize, &'static str)> {
    let name = |character| match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a no-break space"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => Some("an invisible character"),
        other => (other.is_whitespace() && !other.is_ascii()).then_some("an unusual space"),
    };
    let in_line = |(number, line): (usize, &str)| {
        let code = if line.starts_with('#') { "" } else { line.split(" #").next()? };
        Some((number, code.chars().find_map(name)?))
    };
    (1..).zip(text.lines()).filter_map(in_line).min_by_key(|(number, _)| *number != near)
}

/// Refuses duplicate keys, merge keys and alias explosions.
pub(crate) fn check_structure(text: &str) -> Result<(), serde_yaml::Error> {
    Structure(&Cell::new(MAX_EXPANDED)).deserialize(serde_yaml::Deserializer::from_str(text))
}

#[derive(Clone, Copy)]
struct Structure<'a>(&'a Cell<usize>);

impl Structure<'_> {
    fn charge<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes + NODE_COST);
        self.0.set(
            left.ok_or_else(|| {
                E::custom("with its aliases expanded, the matrix is over the limit of 4 MiB")
            })?,
        );
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Structure<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! charge_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<(), E> {
            self.charge(0)
        }
    )*};
}

impl<'de> Visitor<'de> for Structure<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no `!tag`")
    }

    charge_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.charge(0)
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.charge(0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.charge(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        self.charge(0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while entries.next_key_seed(Key(self, &mut seen))?.is_some() {
            entries.next_value_seed(self)?;
        }
        self.charge(0)
    }
}

struct Key<'a, 'b>(Structure<'a>, &'b mut HashSet<String>);

impl<'de> DeserializeSeed<'de> for Key<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<(), E> {
        if key == "<<" {
            return Err(E::custom(
                "merge keys (`<<`) are not supported; write the keys out, or alias each value",
            ));
        }
        if !self.1.insert(key.to_owned()) {
            return Err(E::custom(format!("duplicate key `{key}`")));
        }
        self.0.charge(key.len())
    }
}

/// The position of the node at `path`, whose steps are keys and indices between slashes (`targets/3/rocm`).
/// Where the path leads nowhere, that of its nearest ancestor.
pub fn locate(text: &str, path: &str) -> Option<Position> {
    let steps: Vec<&str> = path.split('/').collect();
    // The parser tells positions only in errors, so the walk fails on purpose when it arrives.
    position_of(&Locate(&steps).deserialize(serde_yaml::Deserializer::from_str(text)).err()?)
}

struct Locate<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Locate<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Locate<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Some(index) = self.0.first().and_then(|step| step.parse::<usize>().ok()) {
            (0..index).try_for_each(|_| items.next_element::<IgnoredAny>().map(drop))?;
            items.next_element_seed(Locate(&self.0[1..]))?;
        }
        Err(de::Error::custom("here"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            match self.0 {
                [step, rest @ ..] if *step == key => entries.next_value_seed(Locate(rest))?,
                _ => drop(entries.next_value::<IgnoredAny>()?),
            }
        }
        Err(de::Error::custom("here"))
    }
}

/// The error of a list that was typed as one unquoted decimal number.
pub(crate) const LONE_DECIMAL: &str = "put this number in quotes or in brackets";

/// In `python: 3.10`, a value that may be a list reaches its reader as the number 3.1. Such a value is put in
/// quotes, and the text is read again. An error comes with its position in the text as it was typed.
pub(crate) fn read_keeping_decimals<T: serde::de::DeserializeOwned>(
    text: &str,
) -> Result<T, (serde_yaml::Error, Option<Position>)> {
    const MOST: usize = 200;
    let quoted = |text: &str, (line, column): Position| {
        let before: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let node = before + text[before..].char_indices().nth(column - 1)?.0;
        // The position is that of the node's anchor, if it has one.
        let value = if text[node..].starts_with('&') { node + text[node..].find([' ', '\n'])? } else { node };
        let rest = text[value..].trim_start();
        let (number, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        (!number.is_empty()).then(|| format!("{}'{number}'{after}", &text[..text.len() - rest.len()]))
    };
    let (mut text, mut quotes) = (text.to_owned(), Vec::<Position>::new());
    loop {
        let error = match serde_yaml::from_str(&text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let at = position_of(&error);
        let decimal = at.filter(|_| quotes.len() < MOST && error.to_string().contains(LONE_DECIMAL));
        let Some(changed) = decimal.and_then(|at| quoted(&text, at)) else {
            let as_typed = |(line, column): Position| {
                (line, column - 2 * quotes.iter().filter(|it| it.0 == line && it.1 < column).count())
            };
            return Err((error, at.map(as_typed)));
        };
        text = changed;
        quotes.extend(at);
    }
}
