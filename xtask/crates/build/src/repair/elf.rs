//! How an ELF file is laid out, so that an editor's result can be held to its input.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hipwheel_formats::binary::{Spool, is_library_name};
use hipwheel_formats::provided::is_openmp;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, elf};

const KPACK: &str = ".rocm_kpack_ref";

/// Where some bytes lie in the file and in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Extent {
    offset: u64,
    address: u64,
    size: u64,
}

impl Extent {
    fn maps(&self, part: &Self) -> bool {
        part.offset >= self.offset
            && part.offset.saturating_add(part.size) <= self.offset.saturating_add(self.size)
            && part.address.wrapping_sub(part.offset) == self.address.wrapping_sub(self.offset)
    }
}

#[derive(Debug, Clone, Default)]
pub struct ElfImage {
    /// This says where the data starts that follows its ELF image, if it has any.
    pub appended: Option<u64>,
    /// It has a symbol table or debug data.
    pub can_be_stripped: bool,
    /// A tool such as kpack's has moved its program headers. Most editors damage such a file.
    pub is_delicate: bool,
    /// These are the symbols that it needs, and for which it names no version.
    pub unversioned: Vec<String>,
    pub defined: BTreeSet<String>,
    /// It calls `dlopen`.
    opens_libraries: bool,
    /// It calls `dladdr`, which tells it its own folder.
    pub finds_itself: bool,
    /// These are code and data, the device's included, which no edit may touch.
    contents: Vec<(String, Extent)>,
    loaded: Vec<Extent>,
    /// These are the program headers and the dynamic table.
    tables: Vec<Extent>,
}

impl ElfImage {
    /// Reads a 64-bit file that [`hipwheel_formats::binary::Linkage`] has read, and so held to its limits.
    pub fn read(path: &Path) -> Result<Self> {
        let spool = Spool::open(path)?;
        let data = ReadCache::new(spool.region());
        let file = ElfFile64::<Endianness, _>::parse(&data)?;
        let endian = file.endian();
        let mut shape = Self { is_delicate: file.elf_header().e_phoff(endian) != 64, ..Self::default() };
        let top = file.elf_header();
        let after = |offset: u64, count: usize, size: u64| offset.saturating_add(count as u64 * size);
        let mut end = after(top.e_shoff(endian), file.elf_section_table().len(), 64).max(after(
            top.e_phoff(endian),
            file.elf_program_headers().len(),
            56,
        ));
        for section in file.sections() {
            let (name, header) = (section.name()?, section.elf_section_header());
            let (offset, size) = header.file_range(endian).unwrap_or_default();
            end = end.max(offset.saturating_add(size));
            shape.can_be_stripped |= name == ".symtab" || name.starts_with(".debug_");
            shape.is_delicate |= name == KPACK;
            let is_program = header.sh_type(endian) == elf::SHT_PROGBITS && section.address() != 0;
            if size > 0 && (is_program && name != ".interp" || name == KPACK || name == ".hip_fatbin") {
                shape.contents.push((name.to_owned(), Extent { offset, address: section.address(), size }));
            }
        }
        for segment in file.elf_program_headers() {
            let (offset, size) = segment.file_range(endian);
            end = end.max(offset.saturating_add(size));
            let extent = Extent { offset, address: segment.p_vaddr(endian), size };
            match segment.p_type(endian) {
                elf::PT_LOAD if size > 0 => shape.loaded.push(extent),
                elf::PT_PHDR | elf::PT_DYNAMIC => shape.tables.push(extent),
                _ => {}
            }
        }
        // Editors pad a file with zeros.
        shape.appended = spool.region().skip_zeros(end)?.map(|_| end);
        let versions = file.elf_section_table().versions(endian, &data)?;
        for symbol in file.dynamic_symbols() {
            let index = versions.as_ref().map(|table| table.version_index(endian, symbol.index()));
            let name = String::from_utf8_lossy(symbol.name_bytes()?).into_owned();
            shape.opens_libraries |= symbol.is_undefined() && ["dlopen", "dlmopen"].contains(&&*name);
            shape.finds_itself |= symbol.is_undefined() && name == "dladdr";
            if !symbol.is_undefined() {
                shape.defined.insert(name);
            } else if !symbol.is_weak() && index.is_none_or(|index| index.is_local() || index.is_global()) {
                shape.unversioned.push(name);
            }
        }
        Ok(shape)
    }

    /// Gives the strings that the file called `name` may pass to `dlopen`: those that end as a library's name does.
    /// It is `None` for a file that opens nothing.
    pub(crate) fn opened_by(name: &str, path: &Path) -> Result<Option<BTreeSet<String>>> {
        let (shape, spool) = (Self::read(path)?, Spool::open(path)?);
        // An OpenMP runtime names debugging tools and offloading plug-ins, and works without them.
        if !shape.opens_libraries || is_openmp(name) {
            return Ok(None);
        }
        let mut names = BTreeSet::new();
        for (_, extent) in
            shape.contents.iter().filter(|(name, _)| [".rodata", ".data"].contains(&name.as_str()))
        {
            let section = spool.region().part(extent.offset, extent.size)?;
            for (at, _) in section.find(&[b".so"], usize::MAX)? {
                let around = section.after(at.saturating_sub(255))?.head(300)?;
                let (before, rest) = around.split_at(at.min(255) as usize);
                let start = before.iter().rposition(|it| !it.is_ascii_graphic()).map_or(0, |last| last + 1);
                let end = before.len() + rest.iter().position(|it| *it == 0).unwrap_or(rest.len());
                let text = String::from_utf8_lossy(&around[start..end]);
                names.extend(is_library_name(&text).then(|| text.into_owned()));
            }
        }
        Ok(Some(names))
    }

    /// Checks that `edited` has the code and data of `original`, whose shape this is, and can still be mapped.
    pub(crate) fn check_kept(&self, original: &Path, edited: &Path) -> Result<()> {
        let after = Self::read(edited)?;
        let (old, new) = (Spool::open(original)?, Spool::open(edited)?);
        let is_mapped = |part: &Extent| after.loaded.iter().any(|segment| segment.maps(part));
        for segment in &after.loaded {
            new.region().part(segment.offset, segment.size).context("a segment is cut short")?;
            ensure!(segment.offset % 4096 == segment.address % 4096, "a segment is misaligned");
        }
        ensure!(after.tables.iter().all(is_mapped), "its tables lie outside its segments");
        for (name, was) in &self.contents {
            let same = |(other, is): &&(String, Extent)| {
                other == name && (is.address, is.size) == (was.address, was.size)
            };
            let (_, is) = after.contents.iter().find(same).with_context(|| format!("{name} has moved"))?;
            ensure!(is.address == 0 || is_mapped(is), "{name} is no longer loaded");
            let (old, new) =
                (old.region().part(was.offset, was.size)?, new.region().part(is.offset, is.size)?);
            ensure!(are_equal(old, new)?, "{name} has changed");
        }
        Ok(())
    }
}

/// patchelf adds an entry to program headers that were moved, and leaves their segment at its old size. This
/// makes the segment cover them, where they still end on its last page.
pub(crate) fn cover_program_headers(path: &Path) -> Result<()> {
    let spool = Spool::open(path)?;
    let data = ReadCache::new(spool.region());
    let header = elf::FileHeader64::<Endianness>::parse(&data)?;
    let endian = header.endian()?;
    let (start, segments) = (header.e_phoff(endian), header.program_headers(endian, &data)?);
    let end = start + size_of_val(segments) as u64;
    for (index, segment) in segments.iter().enumerate() {
        let (offset, size) = segment.file_range(endian);
        let last = offset.saturating_add(size);
        let is_short =
            (offset..last).contains(&start) && last < end && last.div_ceil(4096) == end.div_ceil(4096);
        if is_short && segment.p_type(endian) == elf::PT_LOAD && segment.p_memsz(endian) == size {
            let mut file = fs_err::OpenOptions::new().write(true).open(path)?;
            // `p_filesz`, and `p_memsz` after it.
            file.seek(SeekFrom::Start(start + (index * size_of_val(segment)) as u64 + 32))?;
            file.write_all(&(end - offset).to_le_bytes().repeat(2))?;
        }
    }
    Ok(())
}

/// Compares two readers of one length.
fn are_equal(old: impl Read, mut new: impl Read) -> Result<bool> {
    let (mut old, mut block) = (BufReader::with_capacity(1 << 18, old), vec![0; 1 << 18]);
    loop {
        let bytes = old.fill_buf()?;
        let count = bytes.len();
        new.read_exact(&mut block[..count])?;
        if count == 0 || bytes != &block[..count] {
            return Ok(count == 0);
        }
        old.consume(count);
    }
}
