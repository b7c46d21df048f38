//! The folder of the package in which the project's own build puts its libraries.

use std::path::Path;

use hipwheel_support::files::{normalize, slashed};

use super::cmake::{Outcome, SOURCE, UNKNOWN};
use super::layout::Layout;
use super::python::{Package, is_identifier};

/// Gives the package that receives the libraries, as it is imported, such as `example.lib`. It is the package itself
/// where the CMake files name no other.
pub fn find(layout: &Layout, package: &Package, cmake: &Outcome) -> String {
    let in_source = normalize(layout.python.join(&package.folder));
    let imported = package.name.replace('.', "/");
    let inside = |folder: &str| {
        let rest = match folder.strip_prefix(SOURCE) {
            Some(rest) => {
                let folder = normalize(layout.cmake.as_ref()?.join(rest.trim_start_matches('/')));
                slashed(folder.strip_prefix(&in_source).ok()?)
            }
            // It starts at an install prefix.
            None => {
                let folder = slashed(&normalize(folder));
                let folder = Path::new(folder.trim_start_matches(UNKNOWN).trim_start_matches('/'));
                slashed(folder.strip_prefix(&imported).or(folder.strip_prefix(&package.folder)).ok()?)
            }
        };
        rest.split('/').all(is_identifier).then(|| format!("{}.{}", package.name, rest.replace('/', ".")))
    };
    let libraries = cmake.libraries.values();
    let mut folders =
        libraries.flat_map(|it| it.destinations.iter().chain(it.properties.get("LIBRARY_OUTPUT_DIRECTORY")));
    folders.find_map(|folder| inside(folder)).unwrap_or_else(|| package.name.clone())
}
