//! A file that calls HIP, or one of ROCm's libraries, needs a library that has those functions. A linker accepts a
//! shared library that does not, and the fault shows only when it is loaded.

use std::collections::{BTreeMap, HashMap};

use hipwheel_formats::binary::Format;
use hipwheel_formats::provided::{self, Provider};
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::python::platform::first_policy_with;

use crate::finding::some_of;
use crate::links::Links;
use crate::subject::{NativeFile, Subject};
use crate::{Finding, Rule};

const RUNTIME: &str = "amdhip64";
/// These give a function's library by the start of its name. A capital or an underscore follows, and the first
/// that fits counts.
const LIBRARIES: [(&str, &str); 15] = [
    ("hipblasLt", "hipblaslt"),
    ("hipblas", "hipblas"),
    ("hipfft", "hipfft"),
    ("hiprand", "hiprand"),
    ("hiprtc", "hiprtc"),
    ("hipsolver", "hipsolver"),
    ("hipsparse", "hipsparse"),
    ("rocblas", "rocblas"),
    ("rocfft", "rocfft"),
    ("rocrand", "rocrand"),
    ("rocsolver", "rocsolver"),
    ("rocsparse", "rocsparse"),
    ("miopen", "MIOpen"),
    ("__hip", RUNTIME),
    ("hip", RUNTIME),
];
/// These libraries of ROCm load neither the HIP runtime nor any other of those above.
const BELOW_HIP: [&str; 7] =
    ["hiprtc", "hsa-runtime64", "amd_comgr", "amd_smi", "rocm_smi64", "roctx64", "rocm-core"];

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    // A Windows library cannot be linked without naming the DLL of each function.
    let files = subject.libraries.iter().filter(|file| file.binary.linkage.format == Format::Elf);
    // This has the functions that each file calls, by its path and their library.
    let mut calls: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for file in files.clone() {
        for symbol in file.binary.symbols.imported() {
            if let Some(library) = library_of(symbol).filter(|_| !subject.defines(symbol)) {
                calls.entry(file.path()).or_default().entry(library).or_default().push(symbol);
            }
        }
    }
    // For each file that a load brings in, the loader searches everything else that it brings in.
    let links = Links::new(&subject.libraries);
    for file in files {
        let (closure, mut brought) = (links.closure(file), HashMap::new());
        for member in &closure {
            if let Some(lacking) = calls.get_mut(member.path()) {
                lacking.retain(|library, _| {
                    !*brought.entry(*library).or_insert_with(|| brings(&links, &closure, library))
                });
            }
        }
    }
    for (path, lacking) in calls {
        for (library, symbols) in lacking {
            let message = format!(
                "it calls functions of lib{library}, and needs no library that has them: {}",
                some_of(symbols)
            );
            let fix = format!(
                "link it with -l{library}, after its objects; waive the rule if the package first loads that library \
                 with RTLD_GLOBAL"
            );
            findings.push(Finding::error(Rule::Unlinked, path, message, fix));
        }
    }
}

fn library_of(symbol: &str) -> Option<&'static str> {
    let fits = |(start, library): &&(&str, &str)| {
        let next = symbol.strip_prefix(start).and_then(|rest| rest.chars().next());
        next.is_some_and(|next| next.is_ascii_uppercase() || (next == '_' && library.starts_with("roc")))
    };
    LIBRARIES.iter().find(fits).map(|(_, library)| *library)
}

/// Tells whether loading these files may bring in `library`. One that is not at hand may need anything.
fn brings(links: &Links<'_, '_>, closure: &[&NativeFile<'_>], library: &str) -> bool {
    let may_bring = |needed: &String| {
        let (name, stem) = (base_name(needed), provided::original_stem(base_name(needed)));
        if stem.eq_ignore_ascii_case(library) {
            return true;
        }
        match provided::provider(name, &[], false) {
            // Up to HIP 6, the runtime has hipRTC's functions too.
            _ if stem == RUNTIME => library == "hiprtc" && name.contains(".so.") && !name.contains(".so.7"),
            _ if provided::is_copy_of_rocm(name) => !BELOW_HIP.contains(&stem.as_str()),
            Some(provider) => provider == Provider::PyTorch,
            None => {
                let is_known = first_policy_with(name).is_some() || provided::is_openmp(name);
                !is_known && !stem.starts_with("python3") && links.file(name).is_none()
            }
        }
    };
    closure.iter().flat_map(|file| &file.binary.linkage.needed).any(may_bring)
}
