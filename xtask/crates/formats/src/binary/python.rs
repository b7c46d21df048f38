//! What a native file's symbols say of Python.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::printable;

/// The names of the functions that an import calls start with these. Python 3.15 adds the second kind.
const INIT_PREFIXES: [&str; 2] = ["PyInit_", "PyModExport_"];
/// These take their place for a module whose name is not ASCII. The name follows in Punycode.
const ENCODED_PREFIXES: [&str; 2] = ["PyInitU_", "PyModExportU_"];
const STABLE_ABI: &str = include_str!("../../assets/stable_abi.txt");
const MAX_MODULES: usize = 4096;
const MAX_NAME: usize = 255;

/// Gives the minor version of Python 3 from which `symbol` is in the stable ABI.
pub fn stable_since(symbol: &str) -> Option<u8> {
    static ADDED: LazyLock<HashMap<&str, u8>> = LazyLock::new(|| {
        let rows = STABLE_ABI.lines().filter_map(|line| line.split_once(' '));
        rows.filter_map(|(name, minor)| Some((name, minor.parse().ok()?))).collect()
    });
    ADDED.get(symbol).copied()
}

/// Tells whether a name has the shape of those in Python's C API, which `Pyramid` has not.
pub fn is_python_symbol(name: &[u8]) -> bool {
    let rest = name.strip_prefix(b"_").unwrap_or(name).strip_prefix(b"Py");
    rest.and_then(<[u8]>::first).is_some_and(|next| !next.is_ascii_lowercase())
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PythonSymbols {
    /// These are the modules whose init function it exports: `_core` for `PyInit__core`.
    pub modules: Vec<String>,
    /// It exports the init function of a module whose name is not ASCII.
    pub encoded_module: bool,
    /// It needs some symbol of Python's C API.
    pub uses_api: bool,
    /// It needs a symbol that marks itself as private or unstable, and that the stable ABI lacks.
    pub uses_private_api: bool,
}

impl PythonSymbols {
    /// Tells whether a symbol that starts with these bytes can matter.
    pub(super) fn may_matter(name: &[u8]) -> bool {
        name.starts_with(b"Py") || name.starts_with(b"_Py")
    }

    pub(super) fn exported(&mut self, name: &[u8]) {
        let module = INIT_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        let module = module.filter(|name| name.len() <= MAX_NAME && self.modules.len() < MAX_MODULES);
        self.modules.extend(module.map(printable));
        self.encoded_module |= ENCODED_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    }

    pub(super) fn imported(&mut self, name: &[u8]) {
        if is_python_symbol(name) {
            self.uses_api = true;
            let is_marked = name.starts_with(b"_Py") || name.starts_with(b"PyUnstable_");
            self.uses_private_api |= is_marked && stable_since(&printable(name)).is_none();
        }
    }

    /// Tells whether Python can import a file of this name. An `__init__` module has the name of its folder.
    pub(super) fn has_init_for(&self, file_name: &str) -> bool {
        let name = file_name.split('.').next().unwrap_or_default().replace('-', "_");
        self.modules.iter().any(|module| *module == name || name == "__init__")
            || (self.encoded_module && !name.is_ascii())
    }
}
