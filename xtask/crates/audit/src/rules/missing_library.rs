//! Every selected target has a library.

use crate::subject::Subject;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for target in subject.targets.iter().filter(|target| !subject.is_served(target)) {
        let name = &target.name;
        let message = format!(
            "the target {name} is selected, and the wheel has no {} library for it",
            target.backend()
        );
        let fix = format!("run `hipwheel build --target {name}`, and make the wheel with its library");
        findings.push(Finding::error(Rule::MissingLibrary, name, message, fix));
    }
}
