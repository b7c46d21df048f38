//! A wheel that promises several minor versions of PyTorch calls only its stable ABI, which is made of C functions.

use std::collections::HashMap;

use hipwheel_formats::binary::{Format, demangle};
use hipwheel_formats::provided::links_pytorch;
use hipwheel_formats::python::metadata::{Requirement, escaped};
use hipwheel_support::text::{counted, join};

use crate::finding::some_of;
use crate::subject::{NativeFile, Subject};
use crate::{Finding, Rule};

const NAMESPACES: [&str; 5] = ["at", "c10", "c10d", "caffe2", "torch"];
const FIX: &str = "require the one version that it was built with, as `wheel.requires: [\"torch=={torch}.*\"]` does; \
                   or include only the headers under torch/csrc/stable and torch/headeronly";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let mut all = Vec::from_iter(subject.requires.iter().filter_map(|text| Requirement::parse(text)));
    all.retain(|requirement| escaped(requirement.name) == "torch");
    let is_optional = all.iter().all(Requirement::is_for_an_extra);
    all.retain(|requirement| is_optional || !requirement.is_for_an_extra());
    if !promises_several(&all) {
        return;
    }
    // Whoever picks a wheel by the PyTorch in its name, or asks for no extra, was promised nothing.
    let is_named = subject.wheel.name().is_some_and(|name| name.version.contains("torch"));
    let finding = if is_optional || is_named { Finding::warning } else { Finding::error };
    // A package may hold one build for each PyTorch, as torch-2.9/libx.so and torch-2.10/libx.so, and choose among them.
    let mut builds: HashMap<String, usize> = HashMap::new();
    for path in subject.libraries.iter().filter_map(|file| without_pytorchs_version(file.path())) {
        *builds.entry(path).or_default() += 1;
    }
    let is_one_of_several =
        |file: &NativeFile| without_pytorchs_version(file.path()).is_some_and(|it| builds[&it] > 1);
    for file in subject.libraries.iter().filter(|file| !is_one_of_several(file)) {
        let symbols = unstable_symbols(subject, file);
        if !symbols.is_empty() {
            let message = format!(
                "the wheel requires {}, and it uses {} that can change with each minor version of PyTorch: {}",
                join(all.iter().map(|requirement| requirement.text), " and "),
                counted(symbols.len(), "C++ symbol"),
                some_of(symbols.into_iter().map(without_parameters))
            );
            findings.push(finding(Rule::TorchAbi, file.path(), message, FIX));
        }
    }
}

/// A bare `torch` names no version, so it promises none. Any requirement with a marker may be the one that applies.
fn promises_several(all: &[Requirement<'_>]) -> bool {
    let admits_several = |own: &Requirement<'_>| {
        let applied = || all.iter().filter(|other| other.marker.is_empty()).chain([own]);
        let admitted = |&(major, minor): &(u64, u64)| {
            (0..10).any(|patch| applied().all(|it| it.admits([major, minor, patch])))
        };
        let series = (1..4).flat_map(|major| (0..60).map(move |minor| (major, minor)));
        series.filter(admitted).nth(1).is_some()
    };
    all.iter().any(Requirement::names_versions) && all.iter().take(16).all(admits_several)
}

/// Gives `None` for a path that names no version of PyTorch.
fn without_pytorchs_version(path: &str) -> Option<String> {
    ["torch", "pt"].iter().flat_map(|name| path.match_indices(name)).find_map(|(at, name)| {
        let (before, rest) = path.split_at(at + name.len());
        let version = rest.trim_start_matches(['-', '_', '/']).strip_prefix(['1', '2', '3'])?;
        Some(format!(
            "{before}{}",
            version.trim_start_matches(|c: char| c.is_ascii_digit() || "._".contains(c))
        ))
    })
}

fn unstable_symbols<'a>(subject: &Subject<'_>, file: &NativeFile<'a>) -> Vec<&'a str> {
    let linkage = &file.binary.linkage;
    let is_unstable = |symbol: &&str| match linkage.format {
        Format::Pe => links_pytorch(linkage) && is_pytorchs_on_windows(symbol),
        Format::Elf => is_pytorchs(symbol) && !subject.defines(symbol),
    };
    file.binary.symbols.imported().filter(is_unstable).collect()
}

/// Only the symbol's own namespace counts. A project's function may take a `torch::stable::Tensor`.
fn is_pytorchs(symbol: &str) -> bool {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return symbol.starts_with("THPVariable") };
    // Capitals before the first name mark a nested name, a const method, a vtable and the like.
    let name = mangled.trim_start_matches(|c: char| c.is_ascii_uppercase());
    NAMESPACES.iter().any(|space| name.starts_with(&format!("{}{space}", space.len())))
        || name.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with("THP")
        || name.starts_with("8pybind116detail11type_casterIN2at")
}

/// Microsoft's names list their scopes from the inside out, and end that list with `@@`.
fn is_pytorchs_on_windows(symbol: &str) -> bool {
    let outermost = symbol.split("@@").next().and_then(|scopes| scopes.rsplit('@').next());
    symbol.starts_with('?') && outermost.is_some_and(|scope| NAMESPACES.contains(&scope))
}

fn without_parameters(symbol: &str) -> String {
    demangle(symbol).chars().take_while(|c| *c != '(').take(100).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_range_that_spans_minor_versions_is_a_promise() {
        for (texts, several) in [
            ("torch>=2.9", true),
            ("torch (>=2.9, <2.11)", true),
            ("torch~=2.9", true),
            ("torch|torch>=2.9", true),
            ("torch>=2.9; os_name == 'posix'", true),
            ("torch", false),
            ("torch[device-gfx942]", false),
            ("torch==2.9.*", false),
            ("torch~=2.9.0", false),
            ("torch>=2.9,<2.10", false),
            ("torch==2.15.0.dev20261230", false),
            ("torch>=2.1|torch==2.9.*", false),
            ("torch>=2.1|torch==2.9.1; os_name == 'posix'", false),
            ("torch @ https://example.org/torch.whl", false),
        ] {
            let all = Vec::from_iter(texts.split('|').map(|text| Requirement::parse(text).unwrap()));
            assert_eq!(promises_several(&all), several, "{texts}");
        }
    }

    #[test]
    fn a_symbol_is_known_by_its_own_namespace() {
        for symbol in
            ["_ZN3c106detail14torchCheckFailEPKc", "_ZNK2at6Tensor4itemEv", "_ZTVN5torch8autograd4NodeE"]
        {
            assert!(is_pytorchs(symbol), "{symbol}");
        }
        for symbol in ["aoti_torch_get_dim", "_ZN4mine3addEN5torch6stable6TensorE", "_ZN5atlas3addEv", "_Z"] {
            assert!(!is_pytorchs(symbol), "{symbol}");
        }
        assert!(is_pytorchs_on_windows("?dim@TensorBase@at@@QEBA_JXZ"));
        assert!(!is_pytorchs_on_windows("?add@mine@@YAXVTensor@stable@torch@@@Z"));
    }
}
