//! The tables of a Linux library.

use anyhow::{Context, Result, ensure};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, elf};

use super::linkage::{Format, Layout, Section, SymbolVersion};
use super::region::{Region, Tables};
use super::segments::load_faults;
use super::symbols::name_in;
use super::{Reading, printable};

pub fn read<'a>(file: Region<'a>, tables: &Tables<'_>, reading: Option<&Reading>) -> Result<Layout<'a>> {
    match FileKind::parse(tables)? {
        FileKind::Elf32 => read_as::<elf::FileHeader32<Endianness>>(file, tables, reading),
        _ => read_as::<elf::FileHeader64<Endianness>>(file, tables, reading),
    }
}

fn read_as<'a, Elf: FileHeader<Endian = Endianness>>(
    file: Region<'a>,
    tables: &Tables<'_>,
    reading: Option<&Reading>,
) -> Result<Layout<'a>> {
    let header = Elf::parse(tables)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, tables)?;
    let segments = header.program_headers(endian, tables)?;
    let has_segment = |kind| segments.iter().any(|segment| segment.p_type(endian) == kind);
    // A packed or static program may have no sections, and then it has no fat binary and needs nothing either.
    let is_static = has_segment(elf::PT_LOAD) && !has_segment(elf::PT_DYNAMIC);
    ensure!(!sections.is_empty() || is_static, "it has no section table, so its device code cannot be found");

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
    let mut layout = Layout::empty(Format::Elf, machine);
    let mut is_debug_info = false;
    for section in sections.iter().skip(1) {
        let name = sections.section_name(endian, section)?;
        let (offset, size) = section.file_range(endian).unwrap_or_default();
        let contents = file.part(offset, size).with_context(|| format!("section {}", printable(name)))?;
        let has_flag = |flag: elf::SectionFlags| section.sh_flags(endian).0 & flag.0 != 0;
        match name {
            b".rocm_kpack_ref" => layout.kpack_reference = Some(contents),
            b".text" | b".dynamic" if section.sh_type(endian) == elf::SHT_NOBITS => is_debug_info = true,
            _ if size == 0 => {}
            b".hip_fatbin" => {
                ensure!(
                    layout.fat_binaries.replace(contents).is_none(),
                    "it has several .hip_fatbin sections"
                );
            }
            b".nv_fatbin" => layout.cuda.push(contents),
            b".note.gnu.build-id" => layout.build_id = Some(contents.head(256)?),
            _ if section.sh_type(endian) == elf::SHT_PROGBITS && !name.starts_with(b".debug") => {
                let address =
                    if has_flag(elf::SHF_ALLOC) { section.sh_addr(endian).into() } else { u64::MAX };
                layout.sections.push(Section { address, contents, is_code: has_flag(elf::SHF_EXECINSTR) });
            }
            _ => {}
        }
    }

    let mut is_pie = false;
    let linkage = &mut layout.linkage;
    let dynamic = sections.dynamic_table(endian, tables)?;
    linkage.has_runpath = dynamic.iter().any(|entry| entry.tag == elf::DT_RUNPATH);
    for entry in dynamic.iter() {
        let text = || dynamic.string(entry).map(printable);
        match entry.tag {
            elf::DT_NEEDED => linkage.needed.push(text()?),
            elf::DT_FLAGS_1 => is_pie = entry.val & elf::DF_1_PIE.0 != 0,
            elf::DT_SONAME => linkage.soname = Some(text()?),
            elf::DT_RPATH if linkage.has_runpath => {}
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
        for symbol in symbols.iter().filter(|symbol| symbol.st_bind() != elf::STB_LOCAL) {
            let name = name_in(names.get(symbol.st_name(endian) as usize..).unwrap_or_default());
            if !symbol.is_undefined(endian) {
                linkage.python.exported(name);
                if reading.is_some() {
                    layout.symbols.add_export(name);
                }
            } else if !symbol.is_weak() {
                linkage.python.imported(name);
                reading.map(|reading| layout.symbols.add_import(name, reading)).transpose()?;
            }
        }
    }
    let has_interpreter = has_segment(elf::PT_INTERP) && linkage.soname.is_none();
    layout.is_program = is_pie || header.e_type(endian) == elf::ET_EXEC || has_interpreter;
    if is_debug_info {
        layout.build_id = None;
    } else {
        layout.load_faults = load_faults(header, endian, segments, file.size(), layout.is_program);
    }
    Ok(layout)
}
