//! What is never bundled.

use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::platform::first_policy_with;
use hipwheel_formats::rocm::provided::{Needer, provider};
use hipwheel_plan::matrix::{AuditSettings, Pattern, Rule};

#[derive(Debug, Clone, Default)]
pub struct Exempt {
    provided: Vec<Pattern>,
    /// The files whose needs are waived. `None` stands for all.
    waived: Vec<Option<Pattern>>,
    /// The wheel's requirements.
    pub requires: Vec<String>,
}

impl Exempt {
    pub fn new(settings: &AuditSettings, requires: Vec<String>) -> Self {
        let waivers = settings.waive.iter().filter(|waiver| waiver.rule == Rule::PlatformTag);
        Self {
            provided: settings.provided.to_vec(),
            waived: waivers.map(|waiver| waiver.library.clone()).collect(),
            requires,
        }
    }

    /// Whether `library` is left to the user's machine. The file named `needer` needs it, and has `linkage`.
    pub fn covers(&self, library: &str, needer: &str, linkage: &Linkage) -> bool {
        let asking =
            Needer { needed: &linkage.needed, runpaths: &linkage.runpaths, requires: &self.requires };
        let is_waived = |pattern: &Option<Pattern>| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches(needer) || pattern.matches(library))
        };
        // A path to a runtime is the audit's to refuse, and no reason to bundle the runtime.
        let name = library.rsplit('/').next().unwrap_or(library);
        first_policy_with(name).is_some()
            // A second interpreter in the process would crash it.
            || name.starts_with("libpython3")
            || provider(name, asking).is_some()
            || self.provided.iter().any(|pattern| pattern.matches(name))
            || self.waived.iter().any(is_waived)
    }
}
