//! Finds the functions that a library calls and that a system with the target's `glibc` lacks.
//!
//! The linker leaves such a function in the library without a version. The toolchain's own glibc still loads
//! that, and the wheel's tag cannot show it.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::binary::Linkage;
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::{Environment, Job};
use hipwheel_toolchain::toolchain::python;
use hipwheel_toolchain::toolchain::sysroot::Sysroot;

use crate::repair::ElfImage;

/// This script prints those of its arguments that the toolchain's own C and C++ libraries define.
const DEFINED_BY_THE_TOOLCHAIN: &str = r#"
import ctypes, sys
libraries = [ctypes.CDLL(name) for name in ("libm.so.6", "libstdc++.so.6")]
print(*(name for name in sys.argv[1:] if any(hasattr(library, name) for library in libraries)))
"#;

/// Checks the library `name`, which lies at `file`. `siblings` are the libraries that the wheel holds, and
/// `folders` are those of the toolchain in which the linker looked.
pub(crate) fn check_symbols(
    environment: &Environment,
    sysroot: &Sysroot,
    name: &str,
    file: &Path,
    siblings: &[&Path],
    folders: &[String],
) -> Result<()> {
    let mut symbols = ElfImage::read(file)?.unversioned;
    symbols.retain(|symbol| !symbol.starts_with("Py") && !symbol.starts_with("_Py"));
    for sibling in siblings {
        if !symbols.is_empty() {
            let defined = ElfImage::read(sibling).map(|shape| shape.defined).unwrap_or_default();
            symbols.retain(|symbol| !defined.contains(symbol));
        }
    }
    let mut lacking = Vec::new();
    for symbols in symbols.chunks(500) {
        let job = Job::new([&python::find(environment)?, "-I", "-S", "-c", DEFINED_BY_THE_TOOLCHAIN]);
        let printed = environment.capture(&job.args(symbols))?.success("looking up symbols")?;
        lacking.extend(printed.split_whitespace().map(str::to_owned));
    }
    if !lacking.is_empty() {
        // PyTorch's own libraries export newer parts of libstdc++. nm adds the version to a name that has one, so
        // only an export without a version matches. It goes on after a file that does not exist.
        let Linkage { needed, runpaths, .. } = Linkage::of_file(file)?;
        let folders = folders.iter().chain(&runpaths);
        let paths = folders.flat_map(|folder| needed.iter().map(move |it| format!("{folder}/{it}")));
        let nm = Job::new([&sysroot.nm(), "--dynamic", "--defined-only", "--just-symbols", "--"]);
        for export in environment.capture(&nm.args(paths))?.text.lines() {
            lacking.retain(|symbol| symbol != export);
        }
    }
    let (glibc, shown) = (sysroot.glibc, join(lacking.iter().take(5), ", "));
    ensure!(
        lacking.is_empty(),
        anyhow!("{name} uses {shown}, which a system with glibc {glibc} lacks").hint(
            "if that comes from a static library of the toolchain, build that library with the project; or remove `glibc`"
        )
    );
    Ok(())
}
