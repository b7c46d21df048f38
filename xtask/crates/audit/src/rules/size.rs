//! The budgets for the wheel and for each library.

use bytesize::ByteSize;
use hipwheel_plan::matrix::Size;

use crate::subject::Subject;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let settings = &subject.expected.settings;
    let mut hold = |name: &str, size: u64, Size(budget): Size, key: &str| {
        if size > budget.as_u64() {
            let message = format!("it takes {} ({size} bytes), and its budget is {budget}", ByteSize(size));
            let fix = format!(
                "`hipwheel inspect --sizes` shows where the bytes go; build with --offload-compress or for fewer \
                 architectures, or raise `audit.{key}` or --{key}"
            );
            findings.push(Finding::error(Rule::Size, name, message, fix));
        }
    };
    hold(&subject.wheel.file_name, subject.wheel.size, settings.max_wheel_size, "max-wheel-size");
    // An index limits only the wheel's size.
    let Some(budget) = settings.max_library_size else { return };
    for library in &subject.libraries {
        hold(library.path(), library.member.size, budget, "max-library-size");
    }
}
