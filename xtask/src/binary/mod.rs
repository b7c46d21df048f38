//! Reads ELF and PE libraries and the offload bundles in them, in process and in bounded memory.
//!
//! Every size in a file is a claim: nothing is allocated or skipped on its word alone.

mod bundle;
mod elf;
pub mod isa;
mod linkage;
mod name;
mod pe;
mod python;
mod region;
mod truncation;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

pub use bundle::{Bundle, CodeObject, Packing, read_bundles};
pub use linkage::{Format, Linkage, SymbolVersion};
pub use name::{is_library_name, is_native_name};
pub use python::PythonSymbols;
pub use region::{Region, Spool};
pub use truncation::Scan;

use linkage::Layout;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Enough to say what is there.
    Listing,
    /// Also decodes the instructions, and hashes every member of a wheel.
    Full,
}

/// How many libraries, and how many bundles, are read at once. The cap is what bounds memory.
pub fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// What a native library needs and holds.
#[derive(Debug, Clone)]
pub struct Binary {
    pub linkage: Linkage,
    /// One for each source file with device code.
    pub bundles: Vec<Bundle>,
    /// The device code is kept in separate `.kpack` files.
    pub kpack: bool,
}

impl Binary {
    pub fn read(file: Region<'_>, depth: Depth) -> Result<Self> {
        let Layout { linkage, device_code, kpack } = Layout::read(file)?;
        let mut bundles = Vec::new();
        // The kpack tool leaves the section behind, emptied.
        for section in device_code.into_iter().filter(|_| !kpack) {
            bundles.extend(read_bundles(section, depth)?);
        }
        Ok(Self { linkage, bundles, kpack })
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let file = Spool::open(path)?;
        Self::read(file.region(), Depth::Listing).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn code_objects(&self) -> impl Iterator<Item = &CodeObject> {
        self.bundles.iter().flat_map(|bundle| &bundle.code_objects)
    }

    /// Uncompressed bytes of device code, by target id.
    pub fn code_sizes(&self) -> BTreeMap<&str, u64> {
        let mut sizes = BTreeMap::new();
        for object in self.code_objects() {
            *sizes.entry(object.architecture.as_str()).or_default() += object.size;
        }
        sizes
    }

    /// The target ids in any bundle, oldest GPU first.
    pub fn architectures(&self) -> Vec<String> {
        in_gpu_order(self.code_objects().map(|object| object.architecture.as_str()))
    }
}

/// The target ids of a library's device code.
pub fn architectures_of_file(path: &Path) -> Result<Vec<String>> {
    Ok(Binary::of_file(path)?.architectures())
}

/// Drops repeats and sorts as people expect: gfx90a before gfx1100, and generic targets last.
pub fn in_gpu_order<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let key = |id: &'a str| {
        let processor = id.split(':').next().unwrap_or(id);
        (processor.contains('-') || !id.starts_with("gfx"), processor.len(), id)
    };
    let sorted: std::collections::BTreeSet<_> = ids.into_iter().map(key).collect();
    sorted.into_iter().map(|(.., id)| id.to_owned()).collect()
}

/// A name from a file, made safe to print.
pub fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}
