//! Reads ELF and PE files and the device code in and beside them, in process and in bounded memory.
//!
//! Every size in a file is a claim: nothing is allocated or skipped on its word alone.

mod bundle;
mod code_object;
mod cuda;
mod device_code;
mod elf;
mod embedded;
pub(crate) mod isa;
mod kernel;
mod kind;
mod kpack;
mod linkage;
mod msgpack;
mod name;
mod pe;
mod processor;
mod python;
mod reading;
mod region;
mod registration;
mod segments;
mod stub;
mod symbols;
mod truncation;
mod unoptimised;

use std::path::Path;

use anyhow::{Context, Result};

pub(crate) use bundle::read_bundles;
pub use bundle::{Bundle, Packing};
pub use code_object::{CodeObject, KernelId, Roster, StubKernel};
pub use cuda::CudaArchitecture;
pub use device_code::DeviceCode;
pub use kernel::{Kernel, demangle, plain_name, read_kernels, short_name};
pub use kind::{BinaryKind, LooseKind, Parsed};
pub use linkage::{Format, Linkage, SymbolVersion};
pub use name::{is_library_name, is_module_name, is_native_name};
pub use python::{PythonSymbols, is_python_symbol, stable_since};
pub use reading::{Depth, Reading, workers};
pub(crate) use region::MAX_IN_MEMORY;
pub use region::{Region, Spool};
pub use registration::MissingKernel;
pub use segments::LoadFault;
pub use stub::Stub;
pub use symbols::Symbols;
pub use truncation::Scan;

use linkage::Layout;

/// What a library, an extension module or a program needs and holds.
#[derive(Debug, Clone)]
pub struct Binary {
    pub linkage: Linkage,
    pub symbols: Symbols,
    pub code: DeviceCode,
    /// Its fat binaries were moved to `.kpack` archives.
    pub kpack: bool,
    /// This is the name that it has in those archives.
    pub kpack_name: Option<String>,
    /// They are looked for only at [`Depth::Full`].
    pub missing_kernels: Vec<MissingKernel>,
    pub load_faults: Vec<LoadFault>,
    /// It is started, and not loaded into Python.
    pub is_program: bool,
    /// It has libstdc++ linked in, and needs no shared one. This is known only at [`Depth::Full`].
    pub holds_cxx_runtime: bool,
    /// This is the linker's hash of the file, which stays when a repair tool renames or strips it.
    pub build_id: Option<Vec<u8>>,
}

impl Binary {
    pub fn read(file: Region<'_>, reading: &Reading) -> Result<Self> {
        let mut layout = Layout::read(file, Some(reading))?;
        layout.symbols.finish(reading)?;
        let Linkage { needed, runpaths, versions, python, .. } = &layout.linkage;
        let names = needed.iter().chain(runpaths).chain(&python.modules);
        let names = names.chain(versions.iter().flat_map(|version| [&version.library, &version.name]));
        reading.keep(names.map(|name| name.len() + 32).sum())?;

        let (mut code, kpack) = (DeviceCode::default(), layout.kpack_reference.is_some());
        // The kpack tool leaves the section behind, emptied.
        if let Some(section) = layout.fat_binaries.filter(|_| !kpack) {
            code.bundles = read_bundles(section, reading)?;
        }
        for section in &layout.cuda {
            cuda::add(&mut code.cuda, cuda::read_fat_binaries(*section)?)?;
        }
        for section in &layout.sections {
            embedded::search(section.contents, reading, &mut code)?;
        }
        Ok(Self {
            holds_cxx_runtime: reading.depth == Depth::Full && holds_cxx_runtime(&layout),
            missing_kernels: registration::missing_kernels(&layout, &code, reading)?,
            kpack_name: layout.kpack_reference.and_then(|section| kpack::read_reference(section).ok()),
            linkage: layout.linkage,
            symbols: layout.symbols,
            load_faults: layout.load_faults,
            is_program: layout.is_program,
            build_id: layout.build_id,
            code,
            kpack,
        })
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Self::of_file_at(path, Depth::Listing)
    }

    pub fn of_file_at(path: &Path, depth: Depth) -> Result<Self> {
        let file = Spool::open(path)?;
        let read = Self::read(file.region(), &Reading::new(depth, file.region().size()));
        read.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Tells whether it hands device code to the runtime itself, which it may have compiled or unpacked just before.
    pub fn loads_device_code(&self) -> bool {
        ["hipModuleLoad", "hipLibraryLoad", "hiprtc"].iter().any(|start| self.symbols.imports_any(start))
    }

    /// Gives the target ids of all its code for AMD GPUs, oldest GPU first.
    pub fn architectures(&self) -> Vec<String> {
        self.code.architectures()
    }
}

/// A hidden copy of libstdc++ leaves no symbol, but every copy has the message of its `terminate` handler.
fn holds_cxx_runtime(layout: &Layout<'_>) -> bool {
    const MESSAGE: &[u8] = b"terminate called without an active exception";
    let Linkage { format, needed, .. } = &layout.linkage;
    let mut data = layout.sections.iter().filter(|section| !section.is_code);
    *format == Format::Elf
        && !needed.iter().any(|name| name.starts_with("libstdc++"))
        && data.any(|section| section.contents.find(&[MESSAGE], 64).is_ok_and(|places| !places.is_empty()))
}

/// Gives the target ids of the AMD device code in any file: a library, a program, a code object or an archive.
///
/// The list is empty for a file that holds none, such as a host library or a text. A file that should be
/// native, by its name or its first bytes, and cannot be read is an error.
pub fn architectures_of_file(path: &Path) -> Result<Vec<String>> {
    let parsed = Parsed::of_file(path, Depth::Listing)?;
    Ok(parsed.map(|parsed| parsed.code().architectures()).unwrap_or_default())
}

/// Drops repeats and sorts as people expect: gfx90a before gfx1100, and generic targets last.
pub fn in_gpu_order<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let key = |id: &'a str| {
        let processor = crate::rocm::processor(id);
        (processor.contains('-') || !id.starts_with("gfx"), processor.len(), id)
    };
    let sorted: std::collections::BTreeSet<_> = ids.into_iter().map(key).collect();
    sorted.into_iter().map(|(.., id)| id.to_owned()).collect()
}

/// Gives a name from a file, made safe to print.
pub fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}
