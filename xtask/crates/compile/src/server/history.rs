//! The keys of what earlier builds of a target compiled. They explain a miss.

use std::collections::BTreeMap;

use hipwheel_support::text::join;
use serde::{Deserialize, Serialize};

use crate::protocol::{KeyParts, Report};

/// The key is the object file.
#[derive(Default, Serialize, Deserialize)]
pub struct History(BTreeMap<String, Object>);

#[derive(Default, Serialize, Deserialize)]
struct Object {
    flags: Vec<String>,
    passes: Vec<PastPass>,
}

#[derive(Serialize, Deserialize)]
struct PastPass {
    architecture: Option<String>,
    key: Option<KeyParts>,
}

impl History {
    pub fn record(&mut self, Report { unit, key, flags, .. }: Report) {
        let object = self.0.entry(unit.object).or_default();
        object.flags = flags;
        object.passes.retain(|pass| pass.architecture != unit.architecture);
        object.passes.push(PastPass { architecture: unit.architecture, key });
    }

    /// Says why the cache did not have the key of `report`.
    pub fn explain(&self, report: &Report) -> String {
        let Some(object) = self.0.get(&report.unit.object) else {
            return "this cache has not seen the file before".into();
        };
        let pass = object.passes.iter().find(|pass| pass.architecture == report.unit.architecture);
        let (Some(old), Some(new)) = (pass.and_then(|pass| pass.key.as_ref()), &report.key) else {
            let pass = report.unit.architecture.as_deref().unwrap_or("the host");
            return format!("this cache has not seen the file compiled for {pass}");
        };
        let mut variables = old.environment.keys().chain(new.environment.keys());
        if old.compiler != new.compiler {
            "the compiler changed".into()
        } else if old.source != new.source {
            format!("{} changed", report.unit.file)
        } else if old.steps != new.steps && object.flags != report.flags {
            format!("the flags changed: {}", difference(&object.flags, &report.flags))
        } else if let Some(name) = variables.find(|it| old.environment.get(*it) != new.environment.get(*it)) {
            format!("the variable {name} changed")
        } else if old.device_code != new.device_code {
            "the device code that it embeds changed".into()
        } else if old.steps != new.steps {
            "a passed value in a flag changed, or the compiler's variables or configuration did".into()
        } else if old.libraries != new.libraries {
            "a device library, or another file that a flag names, changed".into()
        } else {
            "its entry is no longer in the cache".into()
        }
    }
}

fn difference(old: &[String], new: &[String]) -> String {
    let only = |these: &[String], those: &[String]| join(these.iter().filter(|it| !those.contains(it)), " ");
    let lists = [("added", only(new, old)), ("removed", only(old, new))];
    let changes =
        lists.iter().filter(|(_, flags)| !flags.is_empty()).map(|(verb, flags)| format!("{verb} {flags}"));
    Some(join(changes, ", ")).filter(|it| !it.is_empty()).unwrap_or("their order differs".into())
}
