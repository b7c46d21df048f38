//! Tells from a file's name and first bytes which reader it needs.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{
    Binary, CodeObject, Depth, DeviceCode, Format, Reading, Region, Spool, bundle, code_object, cuda,
    is_native_name, kpack, read_bundles,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BinaryKind {
    /// This is a library, an extension module or a program.
    Host,
    Loose(LooseKind),
}

/// The kinds of file that hold only device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LooseKind {
    CodeObject,
    /// This is what `hipcc --genco` writes.
    Bundle,
    Kpack,
    CudaFatBinary,
}

#[derive(Debug)]
pub enum Parsed {
    Host(Box<Binary>),
    Loose(LooseKind, Box<DeviceCode>),
}

impl BinaryKind {
    /// This is how many of a file's first bytes [`BinaryKind::detect`] wants.
    pub const HEAD: u64 = 512;

    /// Gives `None` for any other file. It is an error where the name promises what the bytes are not.
    pub fn detect(name: &str, head: &[u8]) -> Result<Option<Self>> {
        let lower = name.to_lowercase();
        let ends = |extensions: &[&str]| extensions.iter().any(|extension| lower.ends_with(extension));
        let is_text = !head.is_empty() && !head.contains(&0) && !head.starts_with(b"version https://git-lfs");
        Ok(Some(match Format::detect(head) {
            _ if code_object::starts(head) => Self::Loose(LooseKind::CodeObject),
            _ if bundle::starts(head) => Self::Loose(LooseKind::Bundle),
            _ if head.starts_with(kpack::MAGIC) && !is_text => Self::Loose(LooseKind::Kpack),
            _ if head.starts_with(cuda::MAGIC) => Self::Loose(LooseKind::CudaFatBinary),
            // Code for other GPU runtimes, and NVIDIA's cubins.
            Some(Format::Elf) if matches!(head.get(18..20), Some([224 | 190, 0])) => return Ok(None),
            // Object files are ELF too.
            Some(Format::Elf) if matches!(head.get(16..18), Some([2 | 3, 0] | [0, 2 | 3])) => Self::Host,
            Some(Format::Pe) if has_pe_signature(head) => Self::Host,
            Some(_) if is_native_name(name) => Self::Host,
            // `.co` is also the extension of some scripts, and bitcode is compiled on the user's machine.
            _ if (ends(&[".co"]) && is_text) || head.starts_with(b"BC\xc0\xde") => return Ok(None),
            _ if is_linker_script(head) || !(is_native_name(name) || ends(&[".co", ".hsaco", ".kpack"])) => {
                return Ok(None);
            }
            _ if head.is_empty() => bail!("the file is empty"),
            _ if is_native_name(name) => bail!("it is neither an ELF nor a PE library"),
            _ => bail!(
                "it is named as device code, and does not start as a code object, a bundle or an archive does"
            ),
        }))
    }

    pub fn read(self, file: Region<'_>, reading: &Reading) -> Result<Parsed> {
        let Self::Loose(kind) = self else { return Ok(Parsed::Host(Box::new(Binary::read(file, reading)?))) };
        let mut code = DeviceCode::default();
        match kind {
            LooseKind::CodeObject => code.loose = vec![CodeObject::loose(file, reading)?],
            LooseKind::Bundle => read_bundles(file, reading)?.into_iter().for_each(|it| code.add_loose(it)),
            LooseKind::Kpack => code = kpack::read_archive(file, reading).context("the kpack archive")?,
            LooseKind::CudaFatBinary => code.cuda = cuda::read_fat_binaries(file)?,
        }
        Ok(Parsed::Loose(kind, Box::new(code)))
    }
}

fn has_pe_signature(head: &[u8]) -> bool {
    let offset = head.get(60..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
    offset.and_then(|offset| head.get(offset as usize..)).is_some_and(|rest| rest.starts_with(b"PE\0\0"))
}

/// Wheels cannot hold links, so `libx.so` is often the text `INPUT(libx.so.1)`.
fn is_linker_script(head: &[u8]) -> bool {
    ["INPUT", "GROUP", "/*"].iter().any(|start| head.trim_ascii_start().starts_with(start.as_bytes()))
}

impl Parsed {
    /// Gives `None` for a file that is neither native nor device code.
    pub fn of_file(path: &Path, depth: Depth) -> Result<Option<Self>> {
        let spool = Spool::open(path)?;
        let file = spool.region();
        let read = || {
            let kind = BinaryKind::detect(&path.to_string_lossy(), &file.head(BinaryKind::HEAD)?)?;
            kind.map(|kind| kind.read(file, &Reading::new(depth, file.size()))).transpose()
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn code(&self) -> &DeviceCode {
        match self {
            Self::Host(binary) => &binary.code,
            Self::Loose(_, code) => code,
        }
    }
}
