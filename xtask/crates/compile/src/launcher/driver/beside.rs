//! Files that a compile writes beside its object under names that can be known. They are cached with it.

use std::path::Path;

use super::steps::{self, Step};

/// Each row has the driver's flag, the flag that names the file in clang's steps, and the file's extension under GCC.
const KINDS: [(&str, &str, &str); 4] = [
    ("-gsplit-dwarf", "-split-dwarf-output", "dwo"),
    ("-fstack-usage", "-stack-usage-file", "su"),
    ("-ftest-coverage", "-coverage-notes-file", "gcno"),
    ("--coverage", "-coverage-notes-file", "gcno"),
];

/// Gives the first of `arguments` that asks for such a file.
pub fn flag(arguments: &[String]) -> Option<&String> {
    arguments.iter().find(|it| KINDS.iter().any(|(flag, ..)| it.starts_with(flag)))
}

/// Gives those files for a compile of `object`, less the driver's temporary ones.
pub fn files(steps: &[Step], object: &str, scratch: &str) -> Vec<String> {
    let mut found = Vec::new();
    for step in steps {
        for (word, next) in step.iter().zip(&step[1..]) {
            found.extend(KINDS.iter().find_map(|(flag, naming, extension)| match steps::is_compile(step) {
                true => Some(word.strip_prefix(naming)?.strip_prefix('=').unwrap_or(next).to_owned()),
                false => {
                    (word == flag).then(|| Path::new(object).with_extension(extension).display().to_string())
                }
            }));
        }
    }
    found.retain(|it| !it.starts_with(scratch));
    found.sort();
    found.dedup();
    found
}
