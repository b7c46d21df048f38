//! `wheel.families` divides a HIP target's GPUs. Each part is built and packed as if it were a target of its own.

use std::collections::BTreeSet;

use hipwheel_formats::python::metadata;
use hipwheel_formats::rocm::{Architecture, processor};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;

use super::Target;
use crate::matrix::{Families, Matrix};

/// Starts the name of a family's folder in `output/`, and its part of an id.
pub const PREFIX: &str = "family-";

/// Gives `name`, followed by the family if there is one. No target's name holds a plus.
pub fn id(name: &str, family: Option<&String>) -> String {
    family.map_or_else(|| name.to_owned(), |family| format!("{name}+{PREFIX}{family}"))
}

impl Target {
    /// Gives its name, and its family's if it is such a part.
    pub fn id(&self) -> String {
        id(&self.name, self.family.as_ref())
    }
}

impl Matrix {
    /// Gives a target for each family that has any of its GPUs. Without families, it is its own only part.
    pub fn parts(&self, target: &Target) -> Vec<Target> {
        let families = self.families(target);
        if families.is_empty() || target.family.is_some() {
            return vec![target.clone()];
        }
        let part = |family: &String| {
            let own = target.architectures().iter().filter(|it| holds(&families, family, it));
            Target { family: Some(family.clone()), ..target.with_architectures(own.cloned().collect()) }
        };
        families.keys().map(part).filter(|part| !part.architectures().is_empty()).collect()
    }
}

/// A pattern may leave out a GPU's features: `gfx90a` holds `gfx90a:xnack-`.
fn holds(families: &Families, family: &str, gpu: &Architecture) -> bool {
    let whole = gpu.to_string();
    families[family].iter().any(|pattern| pattern.matches(&whole) || pattern.matches(processor(&whole)))
}

/// A family's name becomes part of a wheel's name, and of a folder's.
pub fn check_names(families: &Families) -> Result<(), (&String, Fault)> {
    let mut seen = BTreeSet::new();
    for (name, patterns) in families {
        let fault = if !metadata::is_name(name) {
            Fault::new(format!("`{}` cannot name a family", name.escape_debug()))
                .hint("use letters and digits, with `-`, `_` or `.` between them")
        } else if !seen.insert(metadata::escaped(name)) {
            Fault::new(format!("in a wheel's name, `{name}` is the same as another family"))
        } else if patterns.is_empty() {
            Fault::new(format!("the family {name} lists no GPU"))
                .hint("list names or patterns, such as \"gfx9*\"")
        } else {
            continue;
        };
        return Err((name, fault));
    }
    Ok(())
}

/// Refuses a GPU that no wheel would hold.
pub(crate) fn check_gpus(target: &Target, families: &Families) -> Result<(), Fault> {
    let is_left = |gpu: &&Architecture| !families.keys().any(|family| holds(families, family, gpu));
    let left: Vec<&Architecture> = target.architectures().iter().filter(is_left).collect();
    if families.is_empty() || left.is_empty() {
        return Ok(());
    }
    let why = format!("no family holds {}, which {} builds for", join(left, " "), target.name);
    Err(Fault::new(why).hint(format_args!("add a family, or a pattern to {}", join(families.keys(), " or "))))
}
