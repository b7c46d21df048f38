//! The changes in what a wheel asks of its user's machine.

use std::collections::BTreeSet;
use std::fmt;

use hipwheel_formats::binary::printable;
use hipwheel_formats::python::metadata::{Metadata, Requirement};
use serde::Serialize;

use crate::wheel::Wheel;

#[derive(Debug, Default, Serialize)]
pub struct ListChange {
    pub gained: Vec<String>,
    pub lost: Vec<String>,
}

impl ListChange {
    pub(super) fn between(old: &BTreeSet<String>, new: &BTreeSet<String>) -> Self {
        Self { gained: new.difference(old).cloned().collect(), lost: old.difference(new).cloned().collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.gained.is_empty() && self.lost.is_empty()
    }

    /// Each item has a line of its own, since a requirement can hold spaces and commas.
    pub(super) fn write(&self, label: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gained.iter().try_for_each(|item| writeln!(f, "{label} gained: {item}"))?;
        self.lost.iter().try_for_each(|item| writeln!(f, "{label} lost: {item}"))
    }
}

/// Backends spell one requirement in different ways, so each is given in its normal form.
pub(super) fn requirements(wheel: &Wheel) -> BTreeSet<String> {
    let metadata = Metadata::parse(&String::from_utf8_lossy(wheel.metadata("METADATA").unwrap_or_default()));
    let python = metadata.get("Requires-Python").map(|versions| format!("python{versions}"));
    let normal = |text: String| {
        let normal = Requirement::parse(&text).map_or_else(|| text.clone(), |it| it.normalized());
        printable(hipwheel_support::secrets::redact(&normal, &[]).as_bytes())
    };
    wheel.requirements().into_iter().chain(python).map(normal).collect()
}

pub(super) fn tags(wheel: &Wheel) -> BTreeSet<String> {
    let Some(name) = wheel.name() else { return BTreeSet::new() };
    let for_one = |platform| hipwheel_formats::python::WheelName { platform, ..name.clone() }.tags();
    wheel.platforms().into_iter().flat_map(for_one).collect()
}
