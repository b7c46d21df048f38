//! Which Pythons can import an extension module, and whether a wheel's tags promise more than that.

use std::fmt;
use std::str::FromStr;

use super::{PythonVersion, WheelName};
use crate::binary::Linkage;

/// What an extension module needs of the Python that imports it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModuleNeed {
    /// It needs one CPython 3: `_core.cpython-314t-x86_64-linux-gnu.so`, or a module that needs `python314t.dll`.
    CPython { minor: u16, free_threaded: bool },
    /// It needs the stable ABI: `_core.abi3.so`, or a module that needs `python3.dll`. The file does not say from
    /// which version on. `abi3t` also serves free-threaded Pythons.
    Stable { free_threaded: bool },
    /// It is a bare `_core.so`. It suits the Python that built it, and the file does not say which that was.
    Unstated,
    /// It needs another implementation, by the tag in the file's name: `pypy311-pp73-x86_64-linux-gnu`.
    Other(String),
}

impl ModuleNeed {
    /// Gives `None` for a file that any Python can load, such as a library for ctypes.
    ///
    /// A name with a Python's tag counts even where the file has no init function, since packages find such a
    /// file by the running Python's suffix. [`Linkage::is_extension_module`] tells the two apart.
    pub fn detect(file_name: &str, linkage: &Linkage) -> Option<Self> {
        let named = Self::named(file_name);
        // However such a file is loaded, it works in only one version of Python.
        let is_bound = linkage.python.uses_private_api
            || Self::linked(linkage).is_some()
            || linkage.needed.iter().any(|name| name.contains("torch_python."));
        if !is_bound && !linkage.is_extension_module(file_name) {
            return named;
        }
        // A module that looks up Python's functions when it runs, as Mojo's do, is tied only by its name.
        if !is_bound && !linkage.python.uses_api {
            return named.filter(|need| !matches!(need, Self::Stable { .. }));
        }
        Some(match (named, Self::linked(linkage)) {
            (None | Some(Self::Stable { .. }), Some(linked)) => linked,
            (Some(named), _) => named,
            (None, None) => Self::Unstated,
        })
    }

    /// Reads the need from the tag between the module's name and `.so` or `.pyd`.
    fn named(file_name: &str) -> Option<Self> {
        let lower = file_name.to_lowercase();
        let (_, tag) = lower.strip_suffix(".so").or(lower.strip_suffix(".pyd"))?.rsplit_once('.')?;
        match tag.split('-').collect::<Vec<_>>()[..] {
            ["abi3", ..] => Some(Self::Stable { free_threaded: false }),
            ["abi3t", ..] => Some(Self::Stable { free_threaded: true }),
            ["cpython", version, ..] => Self::cpython(version),
            [first, ..] if first.starts_with("pypy") || first.starts_with("graalpy") => {
                Some(Self::Other(tag.to_owned()))
            }
            [first, _] => Self::cpython(first.strip_prefix("cp")?),
            _ => None,
        }
    }

    /// Reads the need from the Python library that the file is linked to.
    pub fn linked(linkage: &Linkage) -> Option<Self> {
        linkage.needed.iter().find_map(|name| {
            let lower = name.to_lowercase();
            let linux = || Some(lower.strip_prefix("libpython")?.split_once(".so")?.0);
            match lower.strip_prefix("python").and_then(|it| it.strip_suffix(".dll")).or_else(linux)? {
                "3" => Some(Self::Stable { free_threaded: false }),
                "3t" => Some(Self::Stable { free_threaded: true }),
                version => Self::cpython(&version.replace('.', "")),
            }
        })
    }

    /// Reads a version such as `312`, `314t` or `37m`.
    fn cpython(version: &str) -> Option<Self> {
        let rest = version.strip_prefix('3')?;
        let digits = rest.trim_end_matches(['t', 'd', 'm', 'u']);
        Some(Self::CPython { minor: digits.parse().ok()?, free_threaded: rest.contains('t') })
    }

    /// Tells whether every Python that installs a wheel with this pair of tags can import the module.
    pub fn serves(&self, python: &str, abi: &str) -> bool {
        let cpython = |tag: &str| tag.strip_prefix("cp").and_then(Self::cpython);
        let Some(Self::CPython { minor: wanted, .. }) = cpython(python) else {
            // `py3` and `py312` invite every implementation and every later version.
            return !python.starts_with("py") && matches!(self, Self::Other(_) | Self::Unstated);
        };
        match (self, abi) {
            (Self::Other(_), _) | (Self::CPython { .. }, "abi3" | "abi3t") => false,
            (Self::Unstated, _) => true,
            (Self::CPython { minor, .. }, "none") => *minor == wanted,
            (Self::CPython { .. }, _) => cpython(abi).as_ref() == Some(self),
            (Self::Stable { free_threaded }, _) => *free_threaded || !abi.ends_with('t'),
        }
    }

    /// Gives the Python and ABI tags of a wheel that holds only such modules, where the file says enough.
    pub fn tags(&self) -> Option<(String, String)> {
        let Self::CPython { minor, free_threaded } = self else { return None };
        let flag = match (free_threaded, minor) {
            (true, _) => "t",
            (false, ..8) => "m",
            _ => "",
        };
        Some((format!("cp3{minor}"), format!("cp3{minor}{flag}")))
    }
}

/// The Python and ABI tags that `wheel.python-tag` asks for, such as `py3` or `cp310-abi3`.
#[derive(Debug, Clone, PartialEq)]
pub struct PythonTag {
    python: String,
    abi: String,
}

impl FromStr for PythonTag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (python, abi) = lower.split_once('-').unwrap_or((&lower, "none"));
        let is_version = |digits: &str| digits.starts_with(['2', '3']) && digits.parse::<u16>().is_ok();
        let is_valid = |tag: &str| match (tag.split_at_checked(2), abi) {
            (Some(("py", digits)), "none") => is_version(digits),
            (Some(("cp", digits)), "none" | "abi3" | "abi3t") => is_version(digits) && digits.len() > 1,
            _ => false,
        };
        if !python.split('.').all(is_valid) {
            return Err(format!("`{text}` is not a Python tag such as py3 or cp310-abi3"));
        }
        Ok(Self { python: python.to_owned(), abi: abi.to_owned() })
    }
}

impl fmt::Display for PythonTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.python, self.abi)
    }
}

hipwheel_support::serde_as_text!(PythonTag, "a Python tag such as py3 or cp310-abi3");

/// Gives the backend's name for a wheel with the Python and ABI tags that the finished wheel has.
///
/// They are the `requested` ones, or else the backend's. Only a backend's `py3-none-any`, which says that it knows
/// of no native file, is narrowed to what an extension module among `files` needs.
pub fn final_tags<'a>(
    backend: &WheelName,
    requested: Option<&PythonTag>,
    files: impl IntoIterator<Item = (&'a str, &'a Linkage)>,
    built_with: Option<PythonVersion>,
) -> WheelName {
    let needs =
        Vec::from_iter(files.into_iter().filter_map(|(name, linkage)| ModuleNeed::detect(name, linkage)));
    let of_builder = |python: PythonVersion| {
        let is_stable =
            !python.free_threaded && needs.iter().all(|it| matches!(it, ModuleNeed::Stable { .. }));
        (format!("cp3{}", python.minor), if is_stable { "abi3".to_owned() } else { python.abi() })
    };
    let tags = match requested {
        Some(PythonTag { python, abi }) => Some((python.clone(), abi.clone())),
        None if needs.is_empty() || backend.platform != "any" || !backend.python.starts_with("py") => None,
        None => needs.iter().find_map(ModuleNeed::tags).or(built_with.map(of_builder)),
    };
    tags.map_or_else(|| backend.clone(), |(python, abi)| WheelName { python, abi, ..backend.clone() })
}

/// Gives the pairs that some Python installs, out of tags such as `cp312.cp313` and `cp312.cp313`.
pub fn installable_pairs<'a>(pythons: &'a str, abis: &'a str) -> Vec<(&'a str, &'a str)> {
    let pairs = pythons.split('.').flat_map(|python| abis.split('.').map(move |abi| (python, abi)));
    let agree = |(python, abi): &(&str, &str)| {
        !abi.starts_with("cp") || abi.trim_end_matches(['t', 'd', 'm', 'u']) == *python
    };
    pairs.filter(agree).collect()
}

impl fmt::Display for ModuleNeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CPython { minor, free_threaded: false } => write!(f, "CPython 3.{minor}"),
            Self::CPython { minor, free_threaded: true } => write!(f, "free-threaded CPython 3.{minor}"),
            Self::Stable { free_threaded: false } => f.write_str("CPython's stable ABI (abi3)"),
            Self::Stable { free_threaded: true } => f.write_str("CPython's stable ABI (abi3t)"),
            Self::Unstated => f.write_str("the Python that built it"),
            Self::Other(tag) => f.write_str(tag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::Format;

    fn need(file: &str, init: &str, needed: &str) -> Option<ModuleNeed> {
        let mut linkage = Linkage::empty(Format::Elf, "x86_64");
        linkage.python.modules.push(init.to_owned());
        linkage.python.uses_api = true;
        linkage.needed.push(needed.to_owned());
        ModuleNeed::detect(file, &linkage)
    }

    #[test]
    fn a_module_serves_only_the_tags_that_it_can() {
        let all = "py3-none py312-none cp312-none cp312-cp312 cp314-cp314 cp314-cp314t cp39-abi3 pp311-pypy311_pp73";
        for (file, needed, served) in [
            ("_core.cpython-312-x86_64-linux-gnu.so", "", "cp312-none cp312-cp312"),
            ("_core.cpython-314t-x86_64-linux-gnu.so", "", "cp314-cp314t"),
            ("_core.cp314-win_amd64.pyd", "python314.dll", "cp314-cp314"),
            ("_core.pyd", "PYTHON314T.DLL", "cp314-cp314t"),
            ("_core.pyd", "python3.dll", "cp312-none cp312-cp312 cp314-cp314 cp39-abi3"),
            ("_core.abi3.so", "", "cp312-none cp312-cp312 cp314-cp314 cp39-abi3"),
            ("_core.abi3.so", "libpython3.12.so.1.0", "cp312-none cp312-cp312"),
            ("_core.pypy311-pp73-x86_64-linux-gnu.so", "", "pp311-pypy311_pp73"),
            ("_core.so", "", all.strip_prefix("py3-none py312-none ").unwrap()),
        ] {
            let need = need(file, "_core", needed).unwrap();
            let serves =
                |tag: &&str| tag.split_once('-').is_some_and(|(python, abi)| need.serves(python, abi));
            assert_eq!(
                all.split(' ').filter(serves).collect::<Vec<_>>().join(" "),
                served,
                "{file} {needed}"
            );
        }
    }

    #[test]
    fn a_library_that_python_cannot_import_needs_nothing() {
        assert_eq!(need("libkernels.so", "_core", ""), None);
        assert_eq!(need("libx.1-2.so", "", ""), None);
    }

    #[test]
    fn crossed_tags_are_left_out() {
        let pairs = installable_pairs("cp312.cp313", "cp312.cp313t");
        assert_eq!(pairs, [("cp312", "cp312"), ("cp313", "cp313t")]);
    }
}
