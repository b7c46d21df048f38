//! `wheel.families` divides a HIP target's GPUs. Each part is built and packed as if it were a target of its own.

use std::collections::BTreeSet;

use hipwheel_formats::python::metadata;
use hipwheel_formats::rocm::{Architecture, Backend};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;

use super::Target;
use crate::matrix::Families;

/// Starts the name of a family's folder in `output/`, and its part of an id.
pub const PREFIX: &str = "family-";

/// `name`, followed by the family if there is one. No target's name holds a plus.
pub fn id(name: &str, family: Option<&String>) -> String {
    family.map_or_else(|| name.to_owned(), |family| format!("{name}+{PREFIX}{family}"))
}

impl Target {
    /// Its name, and its family's if it is such a part.
    pub fn id(&self) -> String {
        id(&self.name, self.family.as_ref())
    }

    /// Those that divide it.
    pub fn families(&self) -> Option<&Families> {
        self.wheel.families.as_ref().filter(|families| self.backend() == Backend::Hip && !families.is_empty())
    }

    /// One for each family that has any of its GPUs. Without families, it is its own only part.
    pub fn parts(&self) -> Vec<Self> {
        let Some(families) = self.families().filter(|_| self.family.is_none()) else {
            return vec![self.clone()];
        };
        let part = |family: &String| {
            let own = self.architectures().iter().filter(|it| holds(families, family, it));
            Self { family: Some(family.clone()), ..self.with_architectures(own.cloned().collect()) }
        };
        families.keys().map(part).filter(|part| !part.architectures().is_empty()).collect()
    }
}

/// A pattern may leave out a GPU's features: `gfx90a` holds `gfx90a:xnack-`.
fn holds(families: &Families, family: &str, gpu: &Architecture) -> bool {
    let whole = gpu.to_string();
    let processor = whole.split(':').next().unwrap_or_default();
    families[family].iter().any(|pattern| pattern.matches(&whole) || pattern.matches(processor))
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
pub fn check_gpus(target: &Target) -> Result<(), Fault> {
    let Some(families) = target.families() else { return Ok(()) };
    let is_left = |gpu: &&Architecture| !families.keys().any(|family| holds(families, family, gpu));
    let left: Vec<&Architecture> = target.architectures().iter().filter(is_left).collect();
    if left.is_empty() {
        return Ok(());
    }
    let why = format!("no family holds {}, which {} builds for", join(left, " "), target.name);
    Err(Fault::new(why).hint(format_args!("add a family, or a pattern to {}", join(families.keys(), " or "))))
}
