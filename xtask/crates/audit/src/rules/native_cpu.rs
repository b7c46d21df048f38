//! A library that was compiled for the build machine's own CPU crashes on others.

use hipwheel_compile::journal::NativeCpu;
use hipwheel_support::text::counted;

use crate::subject::Subject;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let Some([first, rest @ ..]) = library.record.as_ref().map(|it| &it.native_cpu[..]) else { continue };
        let more = if rest.is_empty() {
            String::new()
        } else {
            format!(", like {}", counted(rest.len(), "other file"))
        };
        let message = format!("{first}{more}, so it may crash on any other CPU");
        findings.push(Finding::error(Rule::NativeCpu, library.path(), message, NativeCpu::FIX));
    }
}
