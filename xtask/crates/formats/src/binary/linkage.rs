//! What a library asks of the system's loader.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::region::{Region, Spool, Tables};
use super::{LoadFault, PythonSymbols, Reading, Symbols, elf, pe};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Elf,
    Pe,
}

impl Format {
    pub fn os(self) -> crate::rocm::Os {
        if self == Self::Pe { crate::rocm::Os::Windows } else { crate::rocm::Os::Linux }
    }

    /// Tells the format by a file's first bytes.
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x7f, b'E', b'L', b'F', ..] => Some(Self::Elf),
            [b'M', b'Z', ..] => Some(Self::Pe),
            _ => None,
        }
    }
}

/// A symbol version that a file needs, such as `GLIBC_2.34` from `libc.so.6`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SymbolVersion {
    pub library: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Linkage {
    pub format: Format,
    /// It is spelled as in platform tags: `x86_64`, `aarch64`.
    pub machine: &'static str,
    pub soname: Option<String>,
    /// These are the entries of `DT_NEEDED`, or the imported DLLs.
    pub needed: Vec<String>,
    /// This has each folder of `DT_RUNPATH` or, in a file without that, of `DT_RPATH`.
    pub runpaths: Vec<String>,
    /// It has `DT_RUNPATH`, which the loader searches after `LD_LIBRARY_PATH`. Without it, the file's `DT_RPATH`
    /// is searched first, and then that of each file that caused it to be loaded.
    pub has_runpath: bool,
    pub versions: Vec<SymbolVersion>,
    pub python: PythonSymbols,
}

impl Linkage {
    /// Reads only the file's tables.
    pub fn of_file(path: &Path) -> Result<Self> {
        let file = Spool::open(path)?;
        let layout = Layout::read(file.region(), None);
        Ok(layout.with_context(|| format!("cannot read {}", path.display()))?.linkage)
    }

    pub fn empty(format: Format, machine: &'static str) -> Self {
        Self {
            format,
            machine,
            soname: None,
            needed: Vec::new(),
            runpaths: Vec::new(),
            has_runpath: false,
            versions: Vec::new(),
            python: PythonSymbols::default(),
        }
    }

    /// Tells whether Python can import the file under this name: `_core.so` must export `PyInit__core`.
    pub fn is_extension_module(&self, file_name: &str) -> bool {
        self.python.has_init_for(file_name)
    }
}

/// What a library's tables say.
pub(super) struct Layout<'a> {
    pub linkage: Linkage,
    pub symbols: Symbols,
    pub fat_binaries: Option<Region<'a>>,
    pub cuda: Vec<Region<'a>>,
    pub kpack_reference: Option<Region<'a>>,
    /// These are the other sections that are loaded, by address.
    pub sections: Vec<Section<'a>>,
    pub load_faults: Vec<LoadFault>,
    pub is_program: bool,
    pub build_id: Option<Vec<u8>>,
}

pub(super) struct Section<'a> {
    pub address: u64,
    pub contents: Region<'a>,
    pub is_code: bool,
}

impl<'a> Layout<'a> {
    pub fn empty(format: Format, machine: &'static str) -> Self {
        Self {
            linkage: Linkage::empty(format, machine),
            symbols: Symbols::default(),
            fat_binaries: None,
            cuda: Vec::new(),
            kpack_reference: None,
            sections: Vec::new(),
            load_faults: Vec::new(),
            is_program: false,
            build_id: None,
        }
    }

    /// It lists the file's symbols only for a `reading`, which bounds their memory.
    pub fn read(file: Region<'a>, reading: Option<&Reading>) -> Result<Self> {
        let mut layout = Self::read_tables(file, reading)?;
        layout.sections.sort_by_key(|section| section.address);
        // Sections that share their bytes would have them searched again and again.
        let searched = layout.sections.iter().map(|section| &section.contents).chain(&layout.cuda);
        let size = searched.map(Region::size).fold(0, u64::saturating_add);
        ensure!(size <= file.size().saturating_mul(2), "its sections overlap");
        Ok(layout)
    }

    fn read_tables(file: Region<'a>, reading: Option<&Reading>) -> Result<Self> {
        match Format::detect(&file.head(4)?) {
            Some(Format::Elf) => Tables::read(file, |tables| elf::read(file, tables, reading))
                .context("the ELF file is truncated or corrupt"),
            Some(Format::Pe) => Tables::read(file, |tables| pe::read(file, tables, reading))
                .context("the PE file is truncated or corrupt"),
            None if file.size() == 0 => bail!("the file is empty"),
            None => bail!("it is neither an ELF nor a PE library"),
        }
    }
}
