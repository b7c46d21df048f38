//! No float loses its fraction in a lane move. `binary::truncation` finds the instructions.

use std::collections::{BTreeMap, BTreeSet};

use hipwheel_formats::binary::{DeviceCode, in_gpu_order, plain_name};
use hipwheel_formats::provided;
use hipwheel_support::text::counted;

use crate::finding::some_of;
use crate::subject::Subject;
use crate::{Finding, KernelSite, Rule};

const RULE: Rule = Rule::DppFloatTruncation;
const FIX: &str = "some compilers (clang 19, in ROCm 6.4) type the DPP builtins as int: bit-cast the float to an \
                   int before the move, and back after it";

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for member in &subject.wheel.members {
        let Some(code) = member.code() else { continue };
        let sites = sites(code);
        if !sites.is_empty() {
            let message = describe(&sites);
            findings.push(Finding { sites, ..Finding::error(RULE, &member.path, message, FIX) });
        }
        let unchecked = code.code_objects().filter(|object| object.scan.incomplete);
        let unchecked = in_gpu_order(unchecked.map(|object| object.architecture.as_str()));
        // The HSA runtime still embeds code in a format from before the GPU was named in the header.
        if !unchecked.is_empty() && provided::runtime_in(member.file_name()).is_none() {
            let message = format!(
                "some of its code for {} could not be decoded, and was not checked",
                unchecked.join(" ")
            );
            findings.push(Finding::warning(
                RULE,
                &member.path,
                message,
                "upgrade hipwheel, or read it with llvm-objdump",
            ));
        }
    }
}

fn sites(code: &DeviceCode) -> Vec<KernelSite> {
    let of_each = code.code_objects().flat_map(|object| {
        object.scan.truncations.iter().map(|(kernel, count)| KernelSite {
            architecture: object.architecture.clone(),
            kernel: kernel.to_string(),
            count: *count,
        })
    });
    of_each.collect()
}

fn describe(sites: &[KernelSite]) -> String {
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
