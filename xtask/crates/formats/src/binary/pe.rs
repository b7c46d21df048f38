//! The tables of a Windows library.

use anyhow::{Context, Result, ensure};
use object::read::pe::{ImageNtHeaders, ImageThunkData, SectionTable, optional_header_magic};
use object::{LittleEndian as LE, ReadRef, U32, pe};

use super::linkage::{Format, Layout, Section};
use super::region::{Region, Tables};
use super::symbols::{MAX_NAME, name_in};
use super::{PythonSymbols, Reading, printable};

pub fn read<'a>(file: Region<'a>, tables: &Tables<'_>, reading: Option<&Reading>) -> Result<Layout<'a>> {
    match optional_header_magic(tables)? {
        pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => read_as::<pe::ImageNtHeaders32>(file, tables, reading),
        _ => read_as::<pe::ImageNtHeaders64>(file, tables, reading),
    }
}

fn read_as<'a, Pe: ImageNtHeaders>(
    file: Region<'a>,
    tables: &Tables<'_>,
    reading: Option<&Reading>,
) -> Result<Layout<'a>> {
    let mut offset = pe::ImageDosHeader::parse(tables)?.nt_headers_offset().into();
    let (headers, directories) = Pe::parse(tables, &mut offset)?;
    let sections = headers.sections(tables, offset)?;
    // Each address is looked up in this table, and Windows loads no image with more.
    ensure!(sections.len() <= 96, "it has more than 96 sections");
    let machine = match headers.file_header().machine.get(LE) {
        pe::IMAGE_FILE_MACHINE_AMD64 => "x86_64",
        pe::IMAGE_FILE_MACHINE_I386 => "i686",
        pe::IMAGE_FILE_MACHINE_ARM64 => "aarch64",
        _ => "an unknown processor",
    };
    let mut layout = Layout::empty(Format::Pe, machine);
    layout.is_program = headers.file_header().characteristics.get(LE).0 & pe::IMAGE_FILE_DLL.0 == 0;
    for section in sections.iter() {
        // An image keeps only the first eight letters of a section's name.
        let name = section.raw_name();
        let stored = file
            .part(section.pointer_to_raw_data.get(LE).into(), section.size_of_raw_data.get(LE).into())
            .with_context(|| format!("section {}", printable(name)))?;
        let contents = stored.part(0, section.pe_file_range().1.into())?;
        match name {
            b".kpackrf" => layout.kpack_reference = Some(contents),
            _ if stored.size() == 0 => {}
            b".hip_fat" => {
                ensure!(layout.fat_binaries.replace(contents).is_none(), "it has several .hip_fat sections");
            }
            b".nv_fatb" => layout.cuda.push(contents),
            _ => layout.sections.push(Section {
                address: section.virtual_address.get(LE).into(),
                contents,
                is_code: section.characteristics.get(LE).0 & pe::IMAGE_SCN_MEM_EXECUTE.0 != 0,
            }),
        }
    }
    if let Some(exports) = directories.get(pe::IMAGE_DIRECTORY_ENTRY_EXPORT) {
        let python = python_exports(tables, &sections, exports.virtual_address.get(LE));
        layout.linkage.python = python.context("its export table lies outside the file")?;
    }
    if let Some(imports) = directories.get(pe::IMAGE_DIRECTORY_ENTRY_IMPORT) {
        let dlls = imported(tables, &sections, imports.virtual_address.get(LE));
        for (dll, lookups) in dlls.context("its import table lies outside the file")? {
            layout.linkage.needed.push(dll);
            let functions = functions::<Pe>(tables, &sections, lookups);
            for name in functions.context("its import table lies outside the file")? {
                layout.linkage.python.imported(name);
                reading.map(|reading| layout.symbols.add_import(name, reading)).transpose()?;
            }
        }
    }
    Ok(layout)
}

fn python_exports(tables: &Tables<'_>, sections: &SectionTable<'_>, address: u32) -> Option<PythonSymbols> {
    let offset_of = |address: u32| sections.pe_file_range_at(address).map(|(offset, _)| u64::from(offset));
    let directory: &pe::ImageExportDirectory = tables.read_at(offset_of(address)?).ok()?;
    let (mut python, count) = (PythonSymbols::default(), directory.number_of_names.get(LE) as usize);
    if count == 0 {
        return Some(python);
    }
    let names: &[U32<LE>] =
        tables.read_slice_at(offset_of(directory.address_of_names.get(LE))?, count).ok()?;
    // Ordinals have 16 bits, so no DLL has more names.
    for address in names.iter().take(1 << 16) {
        let (start, size) = sections.pe_file_range_at(address.get(LE))?;
        let range = u64::from(start)..u64::from(start) + u64::from(size);
        if PythonSymbols::may_matter(tables.read_bytes_at(range.start, size.min(3).into()).ok()?) {
            python.exported(tables.read_bytes_at_until(range, 0).ok()?);
        }
    }
    Some(python)
}

/// Gives each DLL with the address of its functions' table. `object`'s own reader would load the whole section
/// around the table, which can be most of the file.
fn imported(tables: &Tables<'_>, sections: &SectionTable<'_>, address: u32) -> Option<Vec<(String, u32)>> {
    let mut offset = sections.pe_file_range_at(address)?.0.into();
    let mut names = Vec::new();
    loop {
        let descriptor: &pe::ImageImportDescriptor = tables.read(&mut offset).ok()?;
        if descriptor.is_null() {
            return Some(names);
        }
        let (start, size) = sections.pe_file_range_at(descriptor.name.get(LE))?;
        let range = u64::from(start)..u64::from(start) + u64::from(size);
        // Some linkers write only the second of the two tables.
        let lookups = [descriptor.original_first_thunk, descriptor.first_thunk].map(|it| it.get(LE));
        let lookups = if lookups[0] != 0 { lookups[0] } else { lookups[1] };
        names.push((printable(tables.read_bytes_at_until(range, 0).ok()?), lookups));
    }
}

/// Gives the functions that the table at `address` imports by name.
fn functions<'a, Pe: ImageNtHeaders>(
    tables: &'a Tables<'_>,
    sections: &SectionTable<'_>,
    address: u32,
) -> Option<Vec<&'a [u8]>> {
    let mut offset = sections.pe_file_range_at(address)?.0.into();
    let mut names = Vec::new();
    loop {
        let thunk: &Pe::ImageThunkData = tables.read(&mut offset).ok()?;
        tables.spend(128).ok()?;
        if thunk.raw() == 0 {
            return Some(names);
        }
        if !thunk.is_ordinal() {
            // A hint of two bytes comes before the name.
            let (start, size) = sections.pe_file_range_at(thunk.address().checked_add(2)?)?;
            names.push(name_in(tables.read_bytes_at(start.into(), size.min(MAX_NAME as u32).into()).ok()?));
        }
    }
}
