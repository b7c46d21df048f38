//! The rules that docs/architecture.md states about the source itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Each may import only those before it.
const ORDER: [&str; 22] = [
    "support",
    "rocm",
    "binary",
    "python",
    "matrix",
    "plan",
    "source",
    "engine",
    "toolchain",
    "compile",
    "repair",
    "artifact",
    "build",
    "wheel",
    "audit",
    "testing",
    "github",
    "pipeline",
    "doctor",
    "init",
    "clean",
    "commands",
];
/// The command line's types and its verbs belong together.
const TOP: [&str; 3] = ["cli", "lib", "main"];

/// Each source file, with its top folder and its text.
fn sources() -> Vec<(String, PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&top).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        let own = path.strip_prefix(&top).unwrap();
        let folder = Path::new(own.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        (folder.to_owned(), own.to_owned(), std::fs::read_to_string(&path).unwrap())
    };
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(read).collect()
}

/// The names that follow `crate::`, alone or in braces.
fn imports(text: &str) -> BTreeSet<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut found = BTreeSet::new();
    for rest in text.split("crate::").skip(1) {
        found.insert(word(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => drop(found.insert(word(&rest[index + 1..]))),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn imports_are_found_in_every_spelling() {
    let text = "use crate::a::B; use crate::{c::{D, e}, f}; crate::g::h()";
    assert_eq!(imports(text), BTreeSet::from(["a", "c", "f", "g"]));
}

#[test]
fn folders_import_in_one_direction() {
    let rank = |folder: &str| ORDER.iter().position(|it| *it == folder);
    for (folder, path, text) in sources().iter().filter(|(folder, ..)| !TOP.contains(&folder.as_str())) {
        let own = rank(folder).unwrap_or_else(|| panic!("{folder} has no place in the order"));
        for other in imports(text) {
            let is_top = TOP.contains(&other) && folder != "commands";
            assert!(!is_top && rank(other).is_none_or(|it| it <= own), "{} imports {other}", path.display());
        }
    }
}

#[test]
fn the_manual_lists_the_folders_in_that_order() {
    let page = include_str!("../../docs/architecture.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split(['/', '.']).next());
    assert_eq!(Vec::from_iter(rows.filter(|name| ORDER.contains(name))), ORDER);
}

#[test]
fn a_hint_is_never_part_of_a_message() {
    for (_, path, text) in sources().iter().filter(|(_, path, _)| !path.ends_with("support/error.rs")) {
        let product = text.split("#[cfg(test)]").next().unwrap();
        assert!(!product.contains("\\nhint: "), "{}", path.display());
    }
}

#[test]
fn only_toolchain_enter_looks_for_an_sdk() {
    let callers = sources().into_iter().filter(|(.., text)| text.contains("Sdk::find("));
    assert_eq!(Vec::from_iter(callers.map(|(_, path, _)| path)), [Path::new("toolchain").join("enter.rs")]);
}
