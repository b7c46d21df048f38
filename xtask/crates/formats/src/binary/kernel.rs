//! A kernel's resources, as the compiler wrote them into its code object's metadata.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::Reading;
use super::msgpack::{self, Bounded};

const MAX_KERNELS: usize = 200_000;
const MAX_ARGUMENTS: usize = 10_000;
/// A longer name is shown as its symbol. A short symbol can stand for a name of any length.
const MAX_DEMANGLED: usize = 16 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kernel {
    pub symbol: Arc<str>,
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    /// This counts the bytes of static shared memory for each block.
    pub lds: u32,
    /// This counts the bytes of private memory for each thread.
    pub scratch: u32,
    /// It recurses or calls through a pointer, so it needs more than `scratch`.
    pub dynamic_stack: bool,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub wave_size: u32,
    /// It may call `printf`, `assert` or `malloc`, and cannot be launched without PCIe atomics.
    pub hostcall: bool,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(rename = "amdhsa.kernels", default, borrow)]
    kernels: Bounded<KernelMetadata<'a>, MAX_KERNELS>,
}

/// Assembly written by hand leaves out what it likes.
#[derive(Deserialize)]
struct KernelMetadata<'a> {
    #[serde(rename = ".name")]
    name: &'a str,
    #[serde(rename = ".vgpr_count", default)]
    vgprs: u32,
    #[serde(rename = ".agpr_count", default)]
    agprs: u32,
    #[serde(rename = ".sgpr_count", default)]
    sgprs: u32,
    #[serde(rename = ".group_segment_fixed_size", default)]
    lds: u32,
    #[serde(rename = ".private_segment_fixed_size", default)]
    scratch: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    dynamic_stack: bool,
    #[serde(rename = ".vgpr_spill_count", default)]
    vgpr_spills: u32,
    #[serde(rename = ".sgpr_spill_count", default)]
    sgpr_spills: u32,
    #[serde(rename = ".wavefront_size", default)]
    wave_size: u32,
    #[serde(rename = ".args", default, deserialize_with = "has_hostcall_buffer")]
    hostcall: bool,
}

fn has_hostcall_buffer<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Argument<'a> {
        #[serde(rename = ".value_kind", default)]
        kind: &'a str,
    }
    let arguments = Bounded::<Argument, MAX_ARGUMENTS>::deserialize(deserializer)?;
    Ok(arguments.0.iter().any(|argument| argument.kind == "hidden_hostcall_buffer"))
}

/// Reads the kernels of one `NT_AMDGPU_METADATA` note.
pub fn read_kernels(note: &[u8], reading: &Reading) -> Result<Vec<Kernel>> {
    let described = msgpack::parse::<Metadata>(note)?.kernels.0;
    reading.keep(described.len() * size_of::<Kernel>())?;
    let kernel = |it: &KernelMetadata| {
        Ok(Kernel {
            symbol: reading.name(it.name.as_bytes())?,
            vgprs: it.vgprs,
            agprs: it.agprs,
            sgprs: it.sgprs,
            lds: it.lds,
            scratch: it.scratch,
            dynamic_stack: it.dynamic_stack,
            vgpr_spills: it.vgpr_spills,
            sgpr_spills: it.sgpr_spills,
            wave_size: it.wave_size,
            hostcall: it.hostcall,
        })
    };
    described.iter().map(kernel).collect()
}

/// Checks that [`read_kernels`] can read the note. The runtime refuses a code object whose note is damaged.
pub(super) fn check_kernels(note: &[u8]) -> Result<()> {
    msgpack::parse::<Metadata>(note).map(drop)
}

/// Gives the target id that a note names.
pub(super) fn read_target(note: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Target<'a> {
        #[serde(rename = "amdhsa.target")]
        id: &'a str,
    }
    let id = msgpack::parse::<Target>(note).ok()?.id;
    Some(&id[id.find("gfx")?..]).filter(|id| id.len() <= 64)
}

/// Gives `void fill<8>(int*)` for `_Z4fillILi8EEvPi`. Anything that is not a C++ symbol stays as it is.
pub fn demangle(symbol: &str) -> String {
    struct Limited(String);

    impl fmt::Write for Limited {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() <= MAX_DEMANGLED { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let demangled = || {
        let parsed = cpp_demangle::Symbol::new(symbol.as_bytes()).ok()?;
        let mut name = Limited(String::new());
        parsed.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new()).ok()?;
        Some(name.0)
    };
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    let is_cpp = symbol.starts_with("_Z") && symbol.len() <= MAX_DEMANGLED;
    is_cpp.then(demangled).flatten().unwrap_or_else(|| symbol.to_owned())
}

/// Gives a name that fits into a sentence: `fill<8>`, or `sum` where the template's arguments are long. It also works
/// on the start of a symbol.
pub fn short_name(symbol: &str) -> String {
    let plain = plain_name(symbol);
    let full = if symbol.len() <= 200 { demangle(symbol) } else { String::new() };
    let arguments = full.split_once(&format!("{plain}<")).and_then(|(_, rest)| rest.rsplit_once(">("));
    match arguments.filter(|(arguments, _)| arguments.len() <= 40) {
        Some((arguments, _)) => format!("{plain}<{arguments}>"),
        None => plain,
    }
}

/// Gives a C++ symbol's name without its template arguments and parameters, so that instances read as one.
pub fn plain_name(symbol: &str) -> String {
    let mangled = symbol.strip_prefix("_Z").unwrap_or_default();
    let nested = mangled.strip_prefix('N');
    let mut rest = nested.unwrap_or(mangled);
    let parts = std::iter::from_fn(|| {
        let text = rest.strip_prefix('L').unwrap_or(rest);
        let (length, after) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (part, after) = after.split_at_checked(length.parse().ok()?)?;
        rest = after;
        Some(part)
    });
    let parts = parts.take(if nested.is_some() { usize::MAX } else { 1 });
    let name = parts.filter(|part| !part.starts_with("_GLOBAL__N")).collect::<Vec<_>>().join("::");
    (if name.is_empty() { symbol } else { &name }).chars().take(200).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cpp_symbols_are_demangled() {
        for (symbol, name) in [("_Z4fillILi8EEvPi", "void fill<8>(int*)"), ("f", "f"), ("_Z99cut", "_Z99cut")]
        {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn kernels_are_named_as_in_the_source() {
        for (symbol, plain, short) in [
            ("reduce", "reduce", "reduce"),
            ("_Z3sum6__halfPf", "sum", "sum"),
            ("_ZL3sumIfLi1EEvPT_", "sum", "sum<float, 1>"),
            ("_ZN3lib12_GLOBAL__N_13sumEPf", "lib::sum", "lib::sum"),
            ("_ZN3lib3sumIN5other4cu", "lib::sum", "lib::sum"),
            ("_Z99cut", "_Z99cut", "_Z99cut"),
        ] {
            assert_eq!([plain_name(symbol), short_name(symbol)], [plain, short]);
        }
    }

    #[test]
    fn a_symbol_that_doubles_with_each_argument_stays_a_symbol() {
        let doubling: String = ('0'..='9').chain('A'..='Z').map(|n| format!("S_IS{n}_S{n}_E")).collect();
        let symbol = format!("_Z1f1pIiiE{doubling}");
        assert!(demangle(&symbol[..40]).starts_with("f(p<int, int>, p<p<"));
        assert_eq!(demangle(&symbol), symbol);
    }
}
