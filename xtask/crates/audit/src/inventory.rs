//! What libraries and wheels hold: the data behind `inspect`, and its text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use hipwheel_formats::binary::{Binary, Depth, DeviceCode, Format, LooseKind, Parsed, Spool, in_gpu_order};
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::python::platform::{Floor, glibc_floor};
use hipwheel_support::text::{counted, join};
use serde::Serialize;

use super::Grid;
use super::kernels::{Lister, Row, Table};
use super::units::Unit;
use crate::wheel::{Body, Wheel};

/// The text shows more files of loose code than this as one.
const MAX_LOOSE_FILES: usize = 8;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Inventory {
    pub libraries: Vec<Entry>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    #[default]
    Library,
    Program,
    CodeObject,
    Bundle,
    Kpack,
    CudaFatBinary,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Entry {
    /// This is its path in the wheel, or the path as it was given.
    pub path: String,
    /// This is the wheel's file name.
    pub wheel: Option<String>,
    pub size: u64,
    pub kind: FileKind,
    /// It is `None` for a bundle, an archive or a CUDA fat binary in a file of its own.
    pub format: Option<Format>,
    pub machine: &'static str,
    pub architectures: Vec<String>,
    pub cuda_architectures: Vec<String>,
    /// This counts the uncompressed bytes of device code, by architecture.
    pub code_sizes: BTreeMap<String, u64>,
    pub bundles: usize,
    /// This counts the code objects outside a fat binary.
    pub loose_code_objects: usize,
    /// These are words such as `plain` and `zstd v3`.
    pub packing: Vec<String>,
    /// Its device code is in kpack archives, so `architectures` is empty unless its wheel has them.
    pub kpack: bool,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub runpaths: Vec<String>,
    /// The loader searches an `rpath` before `LD_LIBRARY_PATH`, and a `runpath` after it.
    pub runpath_kind: Option<&'static str>,
    /// This is the newest glibc version that it names.
    pub glibc: Option<String>,
    /// This is the oldest policy that it meets, counting the C++ runtime too.
    pub manylinux: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<Row>>,
}

impl Entry {
    fn of_code(code: &DeviceCode) -> Self {
        let packing = code.bundles.iter().map(|bundle| &bundle.packing).chain(&code.loose_bundles);
        Self {
            architectures: code.architectures(),
            cuda_architectures: code.cuda.iter().map(ToString::to_string).collect(),
            code_sizes: code.code_sizes().into_iter().map(|(id, size)| (id.to_owned(), size)).collect(),
            bundles: code.bundles.len(),
            loose_code_objects: code.loose.len(),
            packing: packing.collect::<BTreeSet<_>>().iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }

    fn of_loose(kind: LooseKind, code: &DeviceCode) -> Self {
        let (kind, format, machine) = match kind {
            LooseKind::CodeObject => (FileKind::CodeObject, Some(Format::Elf), "amdgpu"),
            LooseKind::Bundle => (FileKind::Bundle, None, "amdgpu"),
            LooseKind::Kpack => (FileKind::Kpack, None, "amdgpu"),
            LooseKind::CudaFatBinary => (FileKind::CudaFatBinary, None, "nvptx"),
        };
        Self { kind, format, machine, ..Self::of_code(code) }
    }

    fn of_host(binary: &Binary) -> Self {
        let linkage = &binary.linkage;
        let floor = Floor::required_by(linkage, |_| false).minor.filter(|_| linkage.format == Format::Elf);
        Self {
            kind: if binary.is_program { FileKind::Program } else { FileKind::Library },
            format: Some(linkage.format),
            machine: linkage.machine,
            kpack: binary.kpack,
            soname: linkage.soname.clone(),
            needed: linkage.needed.clone(),
            runpaths: linkage.runpaths.clone(),
            runpath_kind: linkage
                .runpaths
                .first()
                .map(|_| if linkage.has_runpath { "runpath" } else { "rpath" }),
            glibc: glibc_floor(linkage).map(str::to_owned),
            manylinux: floor.map(|minor| format!("manylinux_2_{minor}")),
            ..Self::of_code(&binary.code)
        }
    }

    /// It is a library or a program, and not a file of device code alone.
    pub fn is_host(&self) -> bool {
        matches!(self.kind, FileKind::Library | FileKind::Program)
    }

    fn describe_code(&self) -> String {
        let places = [
            (self.bundles, format!("{} ({})", counted(self.bundles, "bundle"), self.packing.join(", "))),
            (
                self.loose_code_objects,
                counted(
                    self.loose_code_objects,
                    if self.is_host() { "embedded code object" } else { "code object" },
                ),
            ),
        ];
        let places = join(places.iter().filter(|(count, _)| *count > 0).map(|(_, text)| text), " and ");
        match self.architectures.len() {
            0 if self.kpack => "kept outside the library, in kpack archives".to_owned(),
            _ if self.kpack => format!("in the wheel's kpack archives, for {}", self.architectures.join(" ")),
            0 => "none for AMD GPUs".to_owned(),
            count => format!("{} in {places}", counted(count, "architecture")),
        }
    }
}

impl Inventory {
    /// Lists what a wheel, a library or a file of device code holds. Anything in it that cannot be read is an error.
    pub fn of_path(path: &Path) -> Result<Self> {
        Self::read(path, None)
    }

    pub fn of_wheel(path: &Path) -> Result<Self> {
        Self::read_wheel(path, None)
    }

    /// With a `lister`, each entry gets the kernels that it chooses.
    pub fn read(path: &Path, lister: Option<&mut Lister>) -> Result<Self> {
        let file = Spool::open(path)?;
        let is_wheel = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("whl"));
        if is_wheel || file.region().head(2)? == b"PK" {
            return Self::read_wheel(path, lister);
        }
        let parsed = match Parsed::of_file(path, depth_for(&lister))? {
            Some(parsed) => parsed,
            // An object file, which is not read inside a wheel.
            None if Format::detect(&file.region().head(4)?).is_some() => {
                Parsed::Host(Box::new(Binary::of_file_at(path, depth_for(&lister))?))
            }
            None => {
                let cause =
                    anyhow!("it is neither an ELF nor a PE library, nor a wheel or a file of device code");
                return Err(cause.context(format!("cannot read {}", path.display())));
            }
        };
        let entry = match &parsed {
            Parsed::Host(binary) => Entry::of_host(binary),
            Parsed::Loose(kind, code) => Entry::of_loose(*kind, code),
        };
        let kernels = lister.map(|lister| lister.rows(parsed.code())).transpose()?;
        let entry = Entry { path: path.display().to_string(), size: file.region().size(), kernels, ..entry };
        Ok(Self { libraries: vec![entry] })
    }

    fn read_wheel(path: &Path, mut lister: Option<&mut Lister>) -> Result<Self> {
        let wheel = Wheel::read(path, depth_for(&lister))?.require_readable()?;
        let mut archived = Unit::archived_ids(&wheel);
        let mut libraries = Vec::new();
        for member in &wheel.members {
            let (entry, code) = match &member.body {
                Body::Library(binary) => (Entry::of_host(binary), &binary.code),
                Body::Loose(kind, code) => (Entry::of_loose(*kind, code), &**code),
                _ => continue,
            };
            libraries.push(Entry {
                path: member.path.clone(),
                wheel: Some(wheel.file_name.clone()),
                size: member.size,
                architectures: archived.remove(member.path.as_str()).unwrap_or(entry.architectures),
                kernels: lister.as_mut().map(|lister| lister.rows(code)).transpose()?,
                ..entry
            });
        }
        Ok(Self { libraries })
    }

    /// Gives the entries that people are shown, and the one that stands for many files of loose code.
    fn condensed(&self) -> (Vec<&Entry>, Option<Entry>) {
        let (hosts, loose): (Vec<&Entry>, Vec<&Entry>) = self.libraries.iter().partition(|it| it.is_host());
        if loose.len() <= MAX_LOOSE_FILES {
            return (self.libraries.iter().collect(), None);
        }
        let mut all = Entry {
            path: format!("{} files of device code", loose.len()),
            kind: FileKind::CodeObject,
            ..Entry::default()
        };
        for entry in &loose {
            all.size += entry.size;
            all.loose_code_objects += entry.loose_code_objects;
            entry
                .code_sizes
                .iter()
                .for_each(|(id, size)| *all.code_sizes.entry(id.clone()).or_default() += size);
        }
        all.architectures = in_gpu_order(all.code_sizes.keys().map(String::as_str));
        all.cuda_architectures = loose
            .iter()
            .flat_map(|it| &it.cuda_architectures)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .cloned()
            .collect();
        (hosts, Some(all))
    }

    /// Gives the bytes of device code in each file for each GPU, as `show` writes them.
    pub fn grid(&self, show: impl Fn(u64) -> String) -> Grid {
        let (mut entries, loose) = self.condensed();
        entries.extend(&loose);
        let mut names: HashMap<&str, usize> = HashMap::new();
        entries.iter().for_each(|entry| *names.entry(base_name(&entry.path)).or_default() += 1);
        entries.retain(|entry| !entry.code_sizes.is_empty());
        let columns = in_gpu_order(entries.iter().flat_map(|it| it.code_sizes.keys()).map(String::as_str));
        let row = |entry: &&Entry| {
            let name = base_name(&entry.path);
            let cells =
                columns.iter().map(|id| entry.code_sizes.get(id).map_or("-".to_owned(), |size| show(*size)));
            ((if names[name] > 1 { &entry.path } else { name }).to_owned(), cells.collect())
        };
        Grid { rows: entries.iter().map(row).collect(), columns }
    }

    /// Gives the text of `inspect --kernels`.
    pub fn kernel_tables(&self) -> String {
        let table = |entry: &Entry| {
            let rows = entry.kernels.as_deref().filter(|rows| !rows.is_empty())?;
            Some(format!("{}{}", entry.path, Table(rows)))
        };
        let tables = join(self.libraries.iter().filter_map(table), "\n\n");
        if tables.is_empty() { "no kernel found".to_owned() } else { tables }
    }
}

fn depth_for(lister: &Option<&mut Lister>) -> Depth {
    if lister.is_some() { Depth::Kernels } else { Depth::Listing }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            FileKind::Library | FileKind::Program => {
                format!("{}, {}, ", if self.format == Some(Format::Pe) { "PE" } else { "ELF" }, self.machine)
            }
            FileKind::Kpack => "kpack archive, ".to_owned(),
            _ => String::new(),
        };
        write!(f, "{} ({kind}{})", self.path, ByteSize(self.size))?;
        let floor = self
            .glibc
            .clone()
            .or(self.manylinux.as_ref().map(|_| "none".to_owned()))
            .into_iter()
            .chain(self.manylinux.iter().map(|policy| format!("(meets {policy})")));
        let lines = [
            ("device code", self.describe_code()),
            ("CUDA code", self.cuda_architectures.join(" ")),
            ("needs", self.needed.join(" ")),
            (self.runpath_kind.unwrap_or_default(), self.runpaths.join(":")),
            ("glibc floor", join(floor, " ")),
        ];
        lines
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(label, text)| write!(f, "\n  {label:13}{text}"))
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.libraries.is_empty() {
            return f.write_str("no native library");
        }
        let grid = self.grid(|size| size.div_ceil(1024).to_string());
        if !grid.rows.is_empty() {
            write!(f, "Device code in KiB, uncompressed\n{grid}")?;
        }
        let (entries, loose) = self.condensed();
        f.write_str(&join(entries.into_iter().chain(&loose), "\n"))
    }
}
