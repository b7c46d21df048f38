//! The system's loader accepts each file. `binary::segments` knows what it refuses.

use hipwheel_formats::binary::LoadFault;
use hipwheel_formats::python::PlatformTag;

use crate::subject::Subject;
use crate::{Finding, Rule};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let has_new_glibc = |tag: &String| {
        let family = tag.splitn(4, '_').take(3).collect::<Vec<_>>().join("_");
        tag.starts_with("musllinux") || matches!(family.parse(), Ok(PlatformTag::Manylinux(35..)))
    };
    let invites_old_glibc = !subject.wheel.platforms().iter().all(has_new_glibc);
    for library in &subject.libraries {
        for fault in &library.binary.load_faults {
            let fix = match fault {
                LoadFault::MisalignedForOldGlibc if !invites_old_glibc => continue,
                LoadFault::ExecutableStack { .. } => {
                    "link with -Wl,-z,noexecstack; the usual cause is an assembly file without a .note.GNU-stack section"
                }
                _ => {
                    "link it again; the usual cause is strip after patchelf, so strip first, as `hipwheel repair` does"
                }
            };
            findings.push(Finding::error(Rule::Unloadable, library.path(), fault.to_string(), fix));
        }
    }
}
