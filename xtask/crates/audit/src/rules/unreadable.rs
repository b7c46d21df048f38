//! What cannot be read has not been checked.

use crate::subject::Subject;
use crate::wheel::Body;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for member in &subject.wheel.members {
        if let Body::Unreadable(cause) = &member.body {
            let fix =
                "build or download the wheel again; if the file is as it should be, waive the rule for it";
            findings.push(Finding::error(Rule::Unreadable, &member.path, cause, fix));
        }
    }
}
