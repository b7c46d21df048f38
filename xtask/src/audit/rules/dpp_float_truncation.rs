//! No float loses its fraction in a lane move. `binary::truncation` finds the instructions.

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::finding::some_of;
use crate::audit::subject::Subject;
use crate::audit::{Finding, Rule, Site};
use crate::binary::{Binary, in_gpu_order};
use crate::rocm::suffix::split_digits;
use crate::support::text::counted;

const RULE: Rule = Rule::DppFloatTruncation;
const FIX: &str = "some compilers (clang 19, in ROCm 6.4) type the DPP builtins as int: bit-cast the float to an \
                   int before the move, and back after it";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let sites = sites(library.binary);
        if !sites.is_empty() {
            let message = describe(&sites);
            findings.push(Finding { sites, ..Finding::error(RULE, library.path(), message, FIX) });
        }
        let unchecked = library.binary.code.code_objects().filter(|object| object.scan.incomplete);
        let unchecked = in_gpu_order(unchecked.map(|object| object.architecture.as_str()));
        if !unchecked.is_empty() {
            let message = format!(
                "some of its code for {} could not be decoded, and was not checked",
                unchecked.join(" ")
            );
            findings.push(Finding::warning(
                RULE,
                library.path(),
                message,
                "upgrade hipwheel, or read it with llvm-objdump",
            ));
        }
    }
}

fn sites(binary: &Binary) -> Vec<Site> {
    let of_each = binary.code.code_objects().flat_map(|object| {
        object.scan.truncations.iter().map(|(kernel, count)| Site {
            architecture: object.architecture.clone(),
            kernel: kernel.to_string(),
            count: *count,
        })
    });
    of_each.collect()
}

fn describe(sites: &[Site]) -> String {
    let mut totals: BTreeMap<&str, usize> = BTreeMap::new();
    sites.iter().for_each(|site| *totals.entry(&site.architecture).or_default() += site.count);
    let mut by_total: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    totals
        .into_iter()
        .for_each(|(architecture, total)| by_total.entry(total).or_default().push(architecture));
    let places = by_total.into_iter().rev().map(|(total, architectures)| {
        let each = if architectures.len() > 1 { "each of " } else { "" };
        format!("{} on {each}{}", counted(total, "place"), in_gpu_order(architectures).join(" "))
    });
    let symbols: BTreeSet<&str> = sites.iter().map(|site| site.kernel.as_str()).collect();
    let names: BTreeSet<String> = symbols.iter().map(|symbol| plain_name(symbol)).collect();
    format!(
        "a float is converted to an integer, moved across lanes and converted back, which drops its fraction: {}; in {}: {}",
        places.collect::<Vec<_>>().join(", "),
        counted(symbols.len(), "kernel"),
        some_of(names)
    )
}

/// A C++ symbol's name without its template arguments and parameters, so that instances read as one.
fn plain_name(symbol: &str) -> String {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return symbol.to_owned() };
    let nested = mangled.strip_prefix('N');
    let mut rest = nested.unwrap_or(mangled);
    let parts = std::iter::from_fn(|| {
        let (length, after) = split_digits(rest.strip_prefix('L').unwrap_or(rest));
        let (part, after) = after.split_at_checked(length.parse().ok()?)?;
        rest = after;
        Some(part)
    });
    let parts = parts.take(if nested.is_some() { usize::MAX } else { 1 });
    let name = parts.filter(|part| !part.starts_with("_GLOBAL__N")).collect::<Vec<_>>().join("::");
    if name.is_empty() { symbol.to_owned() } else { name }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_are_named_as_in_the_source() {
        for (symbol, name) in [
            ("reduce", "reduce"),
            ("_Z3sum6__halfPf", "sum"),
            ("_ZL3sumIfLi1EEvPT_", "sum"),
            ("_ZN3lib12_GLOBAL__N_13sumEPf", "lib::sum"),
            ("_Z99cut", "_Z99cut"),
        ] {
            assert_eq!(super::plain_name(symbol), name);
        }
    }
}
