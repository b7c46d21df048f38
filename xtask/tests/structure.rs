//! The rules that docs/architecture.md states about the source itself.

use std::path::{Path, PathBuf};

/// Gives each source file of each crate, with its text.
fn sources() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "crates"].into_iter().flat_map(|folder| walkdir::WalkDir::new(top.join(folder)));
    let paths = files.map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| (path.clone(), std::fs::read_to_string(path).unwrap());
    paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(read).collect()
}

#[test]
fn a_hint_is_never_part_of_a_message() {
    for (path, text) in sources().iter().filter(|(path, _)| !path.ends_with("support/src/error.rs")) {
        let product = text.split("#[cfg(test)]").next().unwrap();
        assert!(!product.contains("\\nhint: "), "{}", path.display());
    }
}

#[test]
fn only_toolchain_enter_looks_for_an_sdk() {
    let callers = sources().into_iter().filter(|(.., text)| text.contains("Sdk::find("));
    assert_eq!(Vec::from_iter(callers.map(|(path, _)| path.ends_with("toolchain/enter.rs"))), [true]);
}
