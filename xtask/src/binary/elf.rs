//! The tables of a Linux library.

use anyhow::{Context, Result, ensure};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, elf};

use super::linkage::{Format, Layout, Linkage, SymbolVersion};
use super::region::{Region, Tables, name_at};
use super::{PythonSymbols, printable};

pub fn read<'a>(file: Region<'a>, tables: &Tables<'_>) -> Result<Layout<'a>> {
    match FileKind::parse(tables)? {
        FileKind::Elf32 => read_as::<elf::FileHeader32<Endianness>>(file, tables),
        _ => read_as::<elf::FileHeader64<Endianness>>(file, tables),
    }
}

fn read_as<'a, Elf: FileHeader<Endian = Endianness>>(
    file: Region<'a>,
    tables: &Tables<'_>,
) -> Result<Layout<'a>> {
    let header = Elf::parse(tables)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, tables)?;
    ensure!(!sections.is_empty(), "it has no section table, so its device code cannot be found");

    let machine = match header.e_machine(endian) {
        elf::EM_X86_64 if header.is_type_64() => "x86_64",
        elf::EM_386 => "i686",
        elf::EM_AARCH64 => "aarch64",
        elf::EM_ARM => "armv7l",
        elf::EM_PPC64 if header.is_little_endian() => "ppc64le",
        elf::EM_PPC64 => "ppc64",
        elf::EM_S390 => "s390x",
        elf::EM_RISCV => "riscv64",
        elf::EM_LOONGARCH => "loongarch64",
        _ => "an unknown processor",
    };
    let mut layout =
        Layout { linkage: Linkage::empty(Format::Elf, machine), device_code: Vec::new(), kpack: false };
    for section in sections.iter().skip(1) {
        let name = sections.section_name(endian, section)?;
        let (offset, size) = section.file_range(endian).unwrap_or_default();
        let contents = file.part(offset, size).with_context(|| format!("section {}", printable(name)))?;
        match name {
            b".hip_fatbin" if size > 0 => layout.device_code.push(contents),
            b".rocm_kpack_ref" => layout.kpack = true,
            _ => {}
        }
    }
    ensure!(layout.device_code.len() <= 1, "it has several .hip_fatbin sections");

    let linkage = &mut layout.linkage;
    let dynamic = sections.dynamic_table(endian, tables)?;
    for entry in dynamic.iter() {
        let text = || dynamic.string(entry).map(printable);
        match entry.tag {
            elf::DT_NEEDED => linkage.needed.push(text()?),
            elf::DT_SONAME => linkage.soname = Some(text()?),
            elf::DT_RUNPATH | elf::DT_RPATH if !text()?.is_empty() => {
                linkage.runpaths.extend(text()?.split(':').map(str::to_owned));
                ensure!(linkage.runpaths.len() <= 4096, "it has more than 4096 runpaths");
            }
            _ => {}
        }
    }
    if let Some((mut needs, link)) = sections.gnu_verneed(endian, tables)? {
        let strings = sections.strings(endian, tables, link)?;
        while let Some((need, mut versions)) = needs.next()? {
            while let Some(version) = versions.next()? {
                linkage.versions.push(SymbolVersion {
                    library: printable(need.file(endian, strings)?),
                    name: printable(version.name(endian, strings)?),
                });
            }
        }
    }
    let symbols = sections.symbols(endian, tables, elf::SHT_DYNSYM)?;
    if !symbols.is_empty() {
        let names = sections.section(symbols.string_section())?.data(endian, tables)?;
        for symbol in symbols.iter() {
            let start = symbol.st_name(endian) as usize;
            let name = names.get(start..).filter(|rest| PythonSymbols::may_matter(rest));
            match name.and_then(|rest| name_at(rest, 0, 512)) {
                Some(name) if symbol.is_undefined(endian) => linkage.python.imported(name),
                Some(name) => linkage.python.exported(name),
                None => {}
            }
        }
    }
    Ok(layout)
}
