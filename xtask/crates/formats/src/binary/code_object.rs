//! A code object: the ELF file that holds one GPU's kernels, wherever it is stored.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, elf};

use super::isa::Isa;
use super::kernel::{Kernel, check_kernels, read_kernels, read_target};
use super::region::{Region, Tables, name_at};
use super::stub::Stub;
use super::truncation::{self, Scan};
use super::unoptimised::is_unoptimised;
use super::{Depth, Reading, printable, processor};

/// These bytes start a 64-bit, little-endian ELF file for the HSA ABI.
pub(crate) const MAGIC: &[u8; 8] = b"\x7fELF\x02\x01\x01\x40";
const NT_AMDGPU_METADATA: u32 = 32;
const MAX_SYMBOL_BYTES: usize = 1 << 20;
const MAX_STUB_NAME: usize = 200;

type Header = elf::FileHeader64<LE>;
type Sections<'a, 'f> = SectionTable<'a, Header, &'a Tables<'f>>;

/// One source file's code for one target.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CodeObject {
    /// This is the target id, with its features: `gfx90a:xnack-`.
    pub architecture: String,
    /// This is its uncompressed size.
    pub size: u64,
    /// This is the code object version, such as 5. A bundle's are not known at [`Depth::Listing`].
    pub version: Option<u8>,
    /// They are read only at [`Depth::Kernels`].
    pub kernels: Vec<Kernel>,
    /// It is there only at [`Depth::Full`], and not for SPIR-V or bitcode.
    pub roster: Option<Roster>,
    /// It is filled only at [`Depth::Full`].
    pub scan: Scan,
}

/// The kernels of a code object, in as little memory as the audit can work with.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    /// This has every kernel, sorted.
    pub ids: Vec<KernelId>,
    pub stubs: Vec<StubKernel>,
    /// These are the symbols of the kernels that were compiled with `-O0`, cut as a stub's is.
    pub unoptimised: Vec<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StubKernel {
    pub id: KernelId,
    /// This is only the start of a long symbol, since a template library can have thousands of stubs, with kilobytes
    /// for each name.
    pub symbol: Arc<str>,
    pub kind: Stub,
}

/// A hash of a kernel's symbol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelId(u64);

impl KernelId {
    pub fn from_symbol(symbol: impl AsRef<[u8]>) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(symbol.as_ref());
        Self(hasher.finish())
    }
}

/// Tells whether a file's first 20 bytes are those of a code object.
pub fn starts(head: &[u8]) -> bool {
    head.starts_with(MAGIC) && head.get(18..20) == Some(&[224, 0])
}

impl CodeObject {
    /// Makes a code object that is listed and not opened.
    pub(super) fn listed(architecture: String, size: u64, reading: &Reading) -> Result<Self> {
        reading.keep(2 * size_of::<Self>() + architecture.len())?;
        reading.count_target(&architecture)?;
        Ok(Self { architecture, size, ..Self::default() })
    }

    /// Reads a code object that a bundle or an archive names. SPIR-V and bitcode are compiled on the user's machine,
    /// so they are only listed.
    pub(super) fn named(architecture: String, file: Region<'_>, reading: &Reading) -> Result<Self> {
        let mut object = Self::listed(architecture, file.size(), reading)?;
        let magic = file.head(4)?;
        if object.architecture.starts_with("gfx") && magic != b"BC\xc0\xde" {
            ensure!(magic == elf::ELFMAG, "it is not an ELF code object");
            Tables::read(file, |tables| object.read(file, tables, reading))?;
        }
        Ok(object)
    }

    /// Reads a code object that stands alone, so that only its header says which GPU it is for.
    pub fn loose(file: Region<'_>, reading: &Reading) -> Result<Self> {
        let mut object = Self::listed(String::new(), file.size(), reading)?;
        Tables::read(file, |tables| object.read(file, tables, reading))
            .context("the code object is truncated or corrupt")?;
        Ok(object)
    }

    fn read(&mut self, file: Region<'_>, tables: &Tables<'_>, reading: &Reading) -> Result<()> {
        let header = Header::parse(tables)?;
        ensure!(header.e_machine(header.endian()?) == elf::EM_AMDGPU, "it is not code for an AMD GPU");
        let version = header.e_ident().abi_version.saturating_add(2);
        self.version = Some(version);
        let sections = header.sections(LE, tables)?;
        for (offset, size) in sections.iter().filter_map(|section| section.file_range(LE)) {
            file.part(offset, size)?;
        }
        // Older versions have no MessagePack, and some have notes that are not aligned as ELF asks.
        let notes = if version > 2 { metadata(&sections, tables)? } else { Vec::new() };
        if self.architecture.is_empty() {
            let flags = u32::from_le_bytes(file.part(48, 4)?.head(4)?[..].try_into()?);
            let by_metadata = || read_target(notes.first()?).map(|id| printable(id.as_bytes()));
            let id = processor::target_id(version, flags).or_else(by_metadata);
            self.architecture = id.unwrap_or_else(|| format!("unknown-{:#04x}", flags & 0xff));
            reading.count_target(&self.architecture)?;
        }
        for note in notes {
            let read = match reading.depth {
                Depth::Kernels => read_kernels(note, reading).map(|kernels| self.kernels.extend(kernels)),
                Depth::Listing | Depth::Full => check_kernels(note),
            };
            read.context("its list of kernels cannot be read")?;
        }
        if reading.depth == Depth::Full {
            let (functions, ids) = symbols(&sections, tables)?;
            reading.keep(ids.len() * size_of::<KernelId>())?;
            let roster = self.decode(file, &functions, ids, reading)?;
            // Version 2 has no symbols for its kernels' descriptors.
            self.roster = (version > 2 && !sections.is_empty()).then_some(roster);
        }
        Ok(())
    }

    /// Fills in `scan`, and gives the roster of the kernels `ids`.
    fn decode(
        &mut self,
        file: Region<'_>,
        functions: &[Function<'_>],
        ids: Vec<KernelId>,
        reading: &Reading,
    ) -> Result<Roster> {
        let processor = crate::rocm::processor(&self.architecture);
        let (mut roster, mut end) = (Roster { ids, ..Roster::default() }, 0);
        let Some(isa) = Isa::from_processor(processor) else {
            // gfx6 and gfx7 have no DPP.
            self.scan.incomplete = !["gfx6", "gfx7"].iter().any(|major| processor.starts_with(major));
            return Ok(roster);
        };
        for function in functions {
            // An alias of the function before.
            if function.offset < end {
                continue;
            }
            let code = file.part(function.offset, function.size)?;
            end = function.offset + function.size;
            if function.size > truncation::MAX_FUNCTION_BYTES {
                self.scan.incomplete = true;
                continue;
            }
            let code = code.contents()?;
            match truncation::count_in(isa, &code) {
                None => self.scan.incomplete = true,
                Some(0) => {}
                Some(count) => {
                    reading.keep(64)?;
                    *self.scan.truncations.entry(reading.name(function.name)?).or_default() += count;
                }
            }
            let (stub, is_unoptimised) = (Stub::detect(isa, &code), is_unoptimised(isa, &code));
            if (stub.is_some() || is_unoptimised)
                && roster.ids.binary_search(&KernelId::from_symbol(function.name)).is_ok()
            {
                reading.keep(48)?;
                let symbol = reading.name(&function.name[..function.name.len().min(MAX_STUB_NAME)])?;
                match stub {
                    Some(kind) => roster.stubs.push(StubKernel {
                        id: KernelId::from_symbol(function.name),
                        symbol,
                        kind,
                    }),
                    None => roster.unoptimised.push(symbol),
                }
            }
        }
        Ok(roster)
    }
}

/// Gives the MessagePack notes. A code object that was linked from several parts has one for each.
fn metadata<'a, 'f>(sections: &Sections<'a, 'f>, tables: &'a Tables<'f>) -> Result<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    for section in sections.iter() {
        let Some(mut notes) = section.notes(LE, tables)? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(LE).0 == NT_AMDGPU_METADATA {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

struct Function<'a> {
    offset: u64,
    size: u64,
    name: &'a [u8],
}

/// Gives the functions in the order of the file, and the kernels. A kernel has a descriptor called `NAME.kd`.
fn symbols<'a, 'f>(
    sections: &Sections<'a, 'f>,
    tables: &'a Tables<'f>,
) -> Result<(Vec<Function<'a>>, Vec<KernelId>)> {
    let mut symbols = sections.symbols(LE, tables, elf::SHT_SYMTAB)?;
    if symbols.is_empty() {
        symbols = sections.symbols(LE, tables, elf::SHT_DYNSYM)?;
    }
    let (mut functions, mut kernels) = (Vec::new(), Vec::new());
    if symbols.is_empty() {
        return Ok((functions, kernels));
    }
    let names = sections.section(symbols.string_section())?.data(LE, tables)?;
    for (index, symbol) in symbols.enumerate() {
        if ![elf::STT_FUNC, elf::STT_OBJECT].contains(&symbol.st_type()) {
            continue;
        }
        let Some(section) = symbols.symbol_section(LE, symbol, index)? else { continue };
        let name = name_at(names, symbol.st_name(LE) as usize, MAX_SYMBOL_BYTES);
        let name = name.context("a symbol's name lies outside its table")?;
        // Many symbols can share one long name.
        tables.spend(name.len() as u64 + 64).ok().context("its symbols are past the limit")?;
        if symbol.st_type() == elf::STT_FUNC {
            let section = sections.section(section)?;
            let offset =
                symbol.st_value(LE).wrapping_sub(section.sh_addr(LE)).wrapping_add(section.sh_offset(LE));
            functions.push(Function { offset, size: symbol.st_size(LE), name });
        } else {
            kernels.extend(name.strip_suffix(b".kd").map(KernelId::from_symbol));
        }
    }
    functions.sort_by_key(|function| (function.offset, function.size));
    kernels.sort_unstable();
    kernels.dedup();
    kernels.shrink_to_fit();
    Ok((functions, kernels))
}

/// Gives the size of the code object at the start of `rest`, which nothing else states. It is `None` where the bytes
/// only look like the start of one, as a constant in a program that handles code objects does.
pub(super) fn extent(rest: Region<'_>) -> Option<u64> {
    let head = rest.head(size_of::<Header>() as u64).ok().filter(|head| starts(head))?;
    let header = Header::parse(head.as_slice()).ok()?;
    let entry = size_of::<elf::SectionHeader64<LE>>() as u64;
    let table = rest.part(header.e_shoff(LE), u64::from(header.e_shnum(LE)) * entry).ok()?;
    let names = table.part(u64::from(u16::from_le_bytes([head[62], head[63]])) * entry, entry).ok()?;
    let has_names = names.head(8).ok()?[4..] == [3, 0, 0, 0];
    if u64::from(header.e_shentsize(LE)) != entry || !has_names || table.head(entry).ok()? != [0; 64] {
        return None;
    }
    let bytes = table.contents().ok()?;
    let sections: &[elf::SectionHeader64<LE>] = object::pod::slice_from_all_bytes(&bytes).ok()?;
    let ends = sections.iter().filter_map(|it| it.file_range(LE)).map(|(at, size)| at.saturating_add(size));
    Some(ends.fold(header.e_shoff(LE) + table.size(), u64::max))
}
