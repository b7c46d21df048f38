//! What a native file's symbols say of Python.

use super::printable;

/// The functions that an import calls. Python 3.15 adds the second kind.
const INIT_PREFIXES: [&str; 2] = ["PyInit_", "PyModExport_"];
/// The same for a module whose name is not ASCII. The name follows in Punycode.
const ENCODED_PREFIXES: [&str; 2] = ["PyInitU_", "PyModExportU_"];
/// The stable ABI's few symbols that start with `_Py`, or the start that several of them share.
const STABLE: &str = "_PyArg_Parse_SizeT _PyArg_ParseTuple_SizeT _PyArg_ParseTupleAndKeywords_SizeT _PyArg_VaParse \
    _PyErr_BadInternalCall _PyObject_CallFunction_SizeT _PyObject_CallMethod_SizeT _PyObject_GC_New \
    _PyObject_GC_Resize _PyObject_New _PyState_AddModule _PyThreadState_Init _PyThreadState_Prealloc _PyTrash_ \
    _PyWeakref_CallableProxyType _PyWeakref_ProxyType _PyWeakref_RefType _Py_BuildValue_SizeT \
    _Py_CheckRecursiveCall _Py_Dealloc _Py_DecRef _Py_EllipsisObject _Py_FalseStruct _Py_IncRef \
    _Py_NegativeRefcount _Py_NoneStruct _Py_NotImplementedStruct _Py_RefTotal _Py_SetRefcnt _Py_SwappedOp \
    _Py_TrueStruct _Py_VaBuildValue_SizeT";
const MAX_MODULES: usize = 4096;
const MAX_NAME: usize = 255;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PythonSymbols {
    /// The modules whose init function it exports: `_core` for `PyInit__core`.
    pub modules: Vec<String>,
    /// It exports the init function of a module whose name is not ASCII.
    pub encoded_module: bool,
    /// It needs some symbol of Python's C API.
    pub uses_api: bool,
    /// One symbol that it needs and that the stable ABI lacks. Only names that mark themselves as private or
    /// unstable are known, so `None` does not prove that the file keeps to that ABI.
    pub private_symbol: Option<String>,
}

impl PythonSymbols {
    /// Whether a symbol that starts with these bytes can matter.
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
        if !Self::may_matter(name) {
            return;
        }
        self.uses_api |= name.get(2).is_some_and(|next| !next.is_ascii_lowercase());
        let marked = name.starts_with(b"_Py") || name.starts_with(b"PyUnstable_");
        let is_stable = || STABLE.split(' ').any(|stable| name.starts_with(stable.as_bytes()));
        if self.private_symbol.is_none() && marked && !is_stable() {
            self.private_symbol = Some(printable(name));
        }
    }

    /// Whether Python can import a file of this name. An `__init__` module has the name of its folder.
    pub(super) fn has_init_for(&self, file_name: &str) -> bool {
        let name = file_name.split('.').next().unwrap_or_default().replace('-', "_");
        self.modules.iter().any(|module| *module == name || name == "__init__")
            || (self.encoded_module && !name.is_ascii())
    }
}
