//! What is never bundled.

use hipwheel_formats::binary::Linkage;
use hipwheel_formats::provided::{Signs, links_pytorch, provider};
use hipwheel_formats::python::metadata::{always_requires_pytorch, is_pytorch};
use hipwheel_formats::python::platform::first_policy_with;
use hipwheel_plan::matrix::{AuditSettings, Pattern, Rule};

#[derive(Debug, Clone, Default)]
pub struct Exempt {
    provided: Vec<Pattern>,
    /// These are the files whose needs are waived. `None` stands for all.
    waived: Vec<Option<Pattern>>,
    /// These are the wheel's requirements.
    pub requires: Vec<String>,
    /// Some file of the wheel links PyTorch.
    pub has_pytorch: bool,
}

impl Exempt {
    pub fn new(settings: &AuditSettings, requires: Vec<String>) -> Self {
        let waivers = settings.waive.iter().filter(|waiver| waiver.rule == Rule::PlatformTag);
        Self {
            provided: settings.provided.to_vec(),
            waived: waivers.map(|waiver| waiver.library.clone()).collect(),
            requires,
            has_pytorch: false,
        }
    }

    /// Tells whether `library` is left to the user's machine. The file named `needer` needs it, and has `linkage`.
    pub fn covers(&self, library: &str, needer: &str, linkage: &Linkage) -> bool {
        let is_waived = |pattern: &Option<Pattern>| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches(needer) || pattern.matches(library))
        };
        // A path to a runtime is the audit's to refuse, and no reason to bundle the runtime.
        let name = library.rsplit('/').next().unwrap_or(library);
        first_policy_with(name).is_some()
            // A second interpreter in the process would crash it.
            || name.starts_with("libpython3")
            || provider(name, &linkage.runpaths, self.has_pytorch || links_pytorch(linkage)).is_some()
            || self.signs(name, linkage) == Signs { name: true, runpath: true }
            || self.provided.iter().any(|pattern| pattern.matches(name))
            || self.waived.iter().any(is_waived)
    }

    /// Gives the signs that a required package holds `library`. With only one, it counts where the library is found.
    pub fn signs(&self, library: &str, needer: &Linkage) -> Signs {
        Signs::find(library, &needer.runpaths, &self.requires)
    }

    pub(crate) fn requires_pytorch(&self) -> bool {
        self.requires.iter().any(|requirement| is_pytorch(requirement))
    }

    /// Tells whether every user of the wheel has PyTorch. One that only an extra requires may be absent.
    pub(crate) fn uses_pytorch(&self) -> bool {
        self.has_pytorch || always_requires_pytorch(&self.requires)
    }
}
