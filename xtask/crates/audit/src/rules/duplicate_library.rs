//! No library is stored twice. A wheel cannot hold links, so `libx.so` and `libx.so.1` often become two copies.

use std::collections::HashMap;

use bytesize::ByteSize;
use hipwheel_formats::rocm::suffix::rocm_digits;

use crate::subject::Subject;
use crate::{Finding, Rule};

const FIX: &str = "keep only the file that is named as its soname; with CMake, install it with NAMELINK_SKIP, or \
                   remove the target's VERSION and SOVERSION";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let mut seen = HashMap::new();
    for library in subject.libraries.iter().filter(|library| !library.binary.is_program) {
        let Some(sha256) = library.member.sha256 else { continue };
        // Renaming or stripping a copy changes its bytes and not its build id.
        let identity = library.binary.build_id.clone().unwrap_or_else(|| sha256.to_vec());
        // The loader chooses by the suffix, so it needs a file under each.
        let suffix = rocm_digits(library.member.file_name());
        let first = *seen.entry((identity, suffix, library.binary.architectures())).or_insert(library.member);
        if first.path != library.path() {
            let how = if first.sha256 == Some(sha256) { "bytes" } else { "build id" };
            let size = ByteSize(library.member.size);
            let message = format!("it has the same {how} as {}, and takes {size} again", first.path);
            findings.push(Finding::warning(Rule::DuplicateLibrary, library.path(), message, FIX));
        }
    }
}
