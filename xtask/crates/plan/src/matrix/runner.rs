//! The value of a `runs-on` key.

use std::collections::BTreeMap;
use std::fmt;

use hipwheel_formats::rocm::Os;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::Literal;

const RUNNER_KEYS: [&str; 2] = ["group", "labels"];

/// A runner's group, the labels that it must all have, or both.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Runner {
    group: Option<Literal>,
    labels: Vec<Literal>,
}

impl Runner {
    pub fn only_label(&self) -> Option<&str> {
        match (&self.group, &self.labels[..]) {
            (None, [only]) => Some(only),
            _ => None,
        }
    }

    fn labelled(labels: Vec<Literal>) -> Self {
        Self { group: None, labels }
    }

    /// The rest of a mapping whose first key has been read.
    fn of_keys<'de, A: MapAccess<'de>>(first: Option<String>, mut keys: A) -> Result<Self, A::Error> {
        let (mut runner, mut key) = (Self::default(), first);
        while let Some(name) = key {
            match name.as_str() {
                "group" => runner.group = Some(keys.next_value()?),
                "labels" => runner.labels = keys.next_value::<Self>()?.labels,
                other => return Err(de::Error::unknown_field(other, &RUNNER_KEYS)),
            }
            key = keys.next_key()?;
        }
        if runner == Self::default() { Err(de::Error::invalid_length(0, &OneRunner)) } else { Ok(runner) }
    }
}

/// As GitHub takes it: a list of labels, unless there is a group.
impl Serialize for Runner {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Grouped<'a> {
            group: &'a Literal,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            labels: &'a [Literal],
        }
        match &self.group {
            Some(group) => Grouped { group, labels: &self.labels }.serialize(serializer),
            None => self.labels.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Runner {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneRunner)
    }
}

struct OneRunner;

impl<'de> Visitor<'de> for OneRunner {
    type Value = Runner;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a runner's label, a list of labels, or {group: NAME, labels: LABELS}")
    }

    /// A label may hold a space, but never a comma.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Runner, E> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Runner::labelled).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, labels: A) -> Result<Runner, A::Error> {
        let labels = Vec::deserialize(SeqAccessDeserializer::new(labels))?;
        if labels.is_empty() {
            Err(de::Error::invalid_length(0, &self))
        } else {
            Ok(Runner::labelled(labels))
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut keys: A) -> Result<Runner, A::Error> {
        Runner::of_keys(keys.next_key()?, keys)
    }
}

/// A runner for each OS. One alone stands for Linux.
#[derive(Debug, Clone, Default)]
pub struct Runners {
    alone: Option<Runner>,
    by_os: BTreeMap<Os, Runner>,
}

impl Runners {
    pub fn for_os(&self, os: Os) -> Option<&Runner> {
        self.by_os.get(&os).or(self.alone.as_ref().filter(|_| os == Os::Linux))
    }

    pub fn names_no_os(&self) -> bool {
        self.alone.is_some()
    }

    fn alone(runner: Runner) -> Self {
        Self { alone: Some(runner), ..Self::default() }
    }
}

impl<'de> Deserialize<'de> for Runners {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByOs)
    }
}

struct ByOs;

impl<'de> Visitor<'de> for ByOs {
    type Value = Runners;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Linux runner's labels, or {Linux: LABELS, Windows: LABELS}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Runners, E> {
        OneRunner.visit_str(text).map(Runners::alone)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, labels: A) -> Result<Runners, A::Error> {
        OneRunner.visit_seq(labels).map(Runners::alone)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut keys: A) -> Result<Runners, A::Error> {
        let (mut runners, mut key) = (Runners::default(), keys.next_key::<String>()?);
        if key.as_deref().is_some_and(|first| RUNNER_KEYS.contains(&first)) {
            return Runner::of_keys(key, keys).map(Runners::alone);
        }
        while let Some(name) = key {
            runners.by_os.insert(name.parse().map_err(de::Error::custom)?, keys.next_value()?);
            key = keys.next_key()?;
        }
        Ok(runners)
    }
}
