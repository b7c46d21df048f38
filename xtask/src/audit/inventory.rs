//! What libraries and wheels hold: the data behind `inspect`, and its text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use crate::binary::{Binary, Depth, Format, Spool, in_gpu_order};
use crate::python::platform::{Floor, glibc_floor};
use crate::support::text::counted;
use crate::support::text::join;
use crate::wheel::read::{Wheel, base_name};

const GRID_WIDTH: usize = 110;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Inventory {
    pub libraries: Vec<Entry>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    /// In the wheel, or as it was given.
    pub path: String,
    /// The wheel's file name.
    pub wheel: Option<String>,
    pub size: u64,
    pub format: Format,
    pub machine: &'static str,
    pub architectures: Vec<String>,
    /// Uncompressed bytes of device code, by architecture.
    pub code_sizes: BTreeMap<String, u64>,
    pub bundles: usize,
    /// Such as `plain` and `zstd v3`.
    pub packing: Vec<String>,
    /// Its device code is in separate files, so `architectures` is empty.
    pub kpack: bool,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub runpaths: Vec<String>,
    /// The newest glibc version that it names.
    pub glibc: Option<String>,
    /// The oldest policy that it meets, counting the C++ runtime too.
    pub manylinux: Option<String>,
}

impl Entry {
    fn new(path: String, wheel: Option<String>, size: u64, binary: &Binary) -> Self {
        let linkage = &binary.linkage;
        let packing: BTreeSet<_> = binary.code.bundles.iter().map(|bundle| bundle.packing).collect();
        let floor = Floor::of(linkage, |_| false).minor.filter(|_| linkage.format == Format::Elf);
        Self {
            path,
            wheel,
            size,
            format: linkage.format,
            machine: linkage.machine,
            architectures: binary.architectures(),
            code_sizes: binary
                .code
                .code_sizes()
                .into_iter()
                .map(|(id, size)| (id.to_owned(), size))
                .collect(),
            bundles: binary.code.bundles.len(),
            packing: packing.iter().map(ToString::to_string).collect(),
            kpack: binary.kpack,
            soname: linkage.soname.clone(),
            needed: linkage.needed.clone(),
            runpaths: linkage.runpaths.clone(),
            glibc: glibc_floor(linkage).map(str::to_owned),
            manylinux: floor.map(|minor| format!("manylinux_2_{minor}")),
        }
    }
}

impl Inventory {
    /// Of a wheel or a library. Anything in it that cannot be read is an error.
    pub fn of_path(path: &Path) -> Result<Self> {
        let file = Spool::open(path)?;
        let is_wheel = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("whl"));
        if is_wheel || file.region().head(2)? == b"PK" {
            return Self::of_wheel(path);
        }
        let entry =
            Entry::new(path.display().to_string(), None, file.region().size(), &Binary::of_file(path)?);
        Ok(Self { libraries: vec![entry] })
    }

    pub fn of_wheel(path: &Path) -> Result<Self> {
        Ok(Self::from(&Wheel::read(path, Depth::Listing)?.require_readable()?))
    }

    /// The grid's columns: every architecture of any library, oldest GPU first.
    pub fn architectures(&self) -> Vec<String> {
        in_gpu_order(self.libraries.iter().flat_map(|library| &library.architectures).map(String::as_str))
    }

    /// The file name alone, unless two libraries share it.
    fn label<'a>(&self, library: &'a Entry) -> &'a str {
        let name = base_name(&library.path);
        let shared = self.libraries.iter().filter(|other| base_name(&other.path) == name).count() > 1;
        if shared { &library.path } else { name }
    }

    /// Libraries down and architectures across, in as many blocks as the width calls for.
    fn write_grid(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_code = self.libraries.iter().filter(|library| !library.architectures.is_empty());
        let rows: Vec<(&str, &Entry)> = with_code.map(|library| (self.label(library), library)).collect();
        let Some(margin) = rows.iter().map(|(label, _)| label.chars().count()).max() else { return Ok(()) };
        let architectures = self.architectures();
        let cell = architectures.iter().map(String::len).fold(7, usize::max) + 2;
        writeln!(f, "Device code in KiB, uncompressed")?;
        for columns in architectures.chunks((GRID_WIDTH.saturating_sub(margin) / cell).max(1)) {
            writeln!(f, "{:margin$}{}", "", join(columns.iter().map(|id| format!("{id:>cell$}")), ""))?;
            for (label, library) in &rows {
                let size = |id| {
                    library.code_sizes.get(id).map_or("-".to_owned(), |size| size.div_ceil(1024).to_string())
                };
                writeln!(
                    f,
                    "{label:margin$}{}",
                    join(columns.iter().map(|id| format!("{:>cell$}", size(id))), "")
                )?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl From<&Wheel> for Inventory {
    fn from(wheel: &Wheel) -> Self {
        let name = || Some(wheel.file_name.clone());
        let entries = wheel
            .libraries()
            .map(|(member, binary)| Entry::new(member.path.clone(), name(), member.size, binary));
        Self { libraries: entries.collect() }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = if self.format == Format::Pe { "PE" } else { "ELF" };
        write!(f, "{} ({format}, {}, {})", self.path, self.machine, ByteSize(self.size))?;
        let device_code = match self.architectures.len() {
            _ if self.kpack => "kept outside the library, in kpack files".to_owned(),
            0 => "none for AMD GPUs".to_owned(),
            count => format!(
                "{} in {} ({})",
                counted(count, "architecture"),
                counted(self.bundles, "bundle"),
                self.packing.join(", ")
            ),
        };
        let floor = self
            .glibc
            .clone()
            .or(self.manylinux.as_ref().map(|_| "none".to_owned()))
            .into_iter()
            .chain(self.manylinux.iter().map(|policy| format!("(meets {policy})")));
        let lines = [
            ("device code", device_code),
            ("needs", self.needed.join(" ")),
            ("runpath", self.runpaths.join(":")),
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
        self.write_grid(f)?;
        f.write_str(&join(&self.libraries, "\n"))
    }
}
