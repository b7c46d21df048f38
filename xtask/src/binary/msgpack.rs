//! MessagePack, which holds a code object's list of kernels and a kpack archive's table.

use std::fmt;
use std::marker::PhantomData;

use anyhow::{Context, Result};
use rmp::Marker;
use serde::Deserialize;
use serde::de::{Error, SeqAccess, Visitor};

const MAX_DEPTH: usize = 16;

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut deserializer)?)
}

/// Checks that `bytes` start with one whole map. It keeps nothing, and is several times faster than [`parse`].
pub fn check(bytes: &[u8]) -> Result<()> {
    let is_map =
        |first: &u8| matches!(Marker::from_u8(*first), Marker::FixMap(_) | Marker::Map16 | Marker::Map32);
    bytes
        .first()
        .filter(|first| is_map(first))
        .and_then(|_| skip(bytes))
        .context("it is not a whole MessagePack map")
}

fn skip(bytes: &[u8]) -> Option<()> {
    // The number of values that each open map or array still waits for.
    let (mut open, mut depth, mut left, mut at) = ([0usize; MAX_DEPTH], 0, 1, 0);
    loop {
        while left == 0 {
            if depth == 0 {
                return (at <= bytes.len()).then_some(());
            }
            depth -= 1;
            left = open[depth];
        }
        if at >= bytes.len() {
            return None;
        }
        let marker = Marker::from_u8(bytes[at]);
        (at, left) = (at + 1, left - 1);
        let mut length = |width: usize| {
            at += width;
            Some(bytes.get(at - width..at)?.iter().fold(0, |length, byte| length << 8 | *byte as usize))
        };
        let (size, values) = match marker {
            Marker::FixStr(size) => (size as usize, 0),
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => continue,
            Marker::FixMap(count) => (0, 2 * count as usize),
            Marker::FixArray(count) => (0, count as usize),
            Marker::U8 | Marker::I8 => (1, 0),
            Marker::U16 | Marker::I16 => (2, 0),
            Marker::U32 | Marker::I32 | Marker::F32 => (4, 0),
            Marker::U64 | Marker::I64 | Marker::F64 => (8, 0),
            Marker::Str8 | Marker::Bin8 => (length(1)?, 0),
            Marker::Str16 | Marker::Bin16 => (length(2)?, 0),
            Marker::Str32 | Marker::Bin32 => (length(4)?, 0),
            Marker::Array16 => (0, length(2)?),
            Marker::Array32 => (0, length(4)?),
            Marker::Map16 => (0, 2 * length(2)?),
            Marker::Map32 => (0, 2 * length(4)?),
            // The extension types, which neither format uses.
            _ => return None,
        };
        at += size;
        if values > 0 {
            *open.get_mut(depth)? = left;
            (depth, left) = (depth + 1, values);
        }
    }
}

/// An array of at most `MAX` items. One byte of input can stand for a large item.
#[derive(Debug)]
pub struct Bounded<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> Default for Bounded<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Bounded<T, MAX> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T, const MAX: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Items<T, MAX> {
            type Value = Bounded<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = array.next_element()? {
                    if items.len() == MAX {
                        return Err(A::Error::custom(format!("an array is past the limit of {MAX} items")));
                    }
                    items.push(item);
                }
                Ok(Bounded(items))
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_whole_map_passes() {
        let value = json!({"a": [1, -200, 70000, 1.5, null, {"b": "x".repeat(300)}], "c": vec![true; 20]});
        let bytes = rmp_serde::to_vec(&value).unwrap();
        assert!(check(&bytes).is_ok());
        assert!((0..bytes.len()).all(|cut| check(&bytes[..cut]).is_err()));
        assert!(check(&[0x90]).is_err());
    }

    #[test]
    fn deep_and_long_input_is_refused() {
        let deep = [&[0x81, 0xa0][..], &[0x91; 100_000], &[0]].concat();
        assert!(check(&deep).is_err() && parse::<IgnoredAny>(&deep).is_err());
        assert!(parse::<Bounded<u8, 2>>(&[0x92, 1, 2]).is_ok());
        assert!(parse::<Bounded<u8, 2>>(&[0x93, 1, 2, 3]).unwrap_err().to_string().contains("limit"));
    }
}
