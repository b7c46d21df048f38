//! What a file's name says of its kind, in any letter case.

/// Tells whether a name ends in `.so`, `.so.1.2` or `.dll`.
pub fn is_library_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.ends_with(".dll")
        || name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(".so")
            && !name.ends_with('.')
}

/// Tells whether a name is that of a library, or of an extension module for Windows.
pub fn is_native_name(name: &str) -> bool {
    is_library_name(name) || name.to_lowercase().ends_with(".pyd")
}

/// It has the suffix of an extension module, such as `.abi3.so` or `.pyd`.
pub fn is_module_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.ends_with(".pyd")
        || name.ends_with(".so") && [".cpython-", ".abi3", ".pypy"].iter().any(|mark| name.contains(mark))
}
