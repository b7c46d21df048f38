//! The device libraries, and some sources, read the GPU's number from `__oclc_ISA_version`. Twins can only share code
//! that takes the same branches for both.

use std::collections::HashMap;

use hipwheel_formats::rocm::gfx_version;

/// The name of the device library that holds nothing but the number has this in it.
pub const LIBRARY: &str = "/oclc_isa_version_";
const VERSION: &str = "@__oclc_ISA_version";

/// Gives 10306 for gfx1036, and 9010 for gfx90a.
pub fn number(gpu: &str) -> i32 {
    let [major, minor, stepping] = gfx_version(gpu).unwrap_or_default().map(i32::from);
    major * 1000 + minor * 100 + stepping
}

/// Lists what a module decides from the GPU's number.
pub fn decisions(module: &str, gpu: &str) -> String {
    let readers = module.split("\ndefine ").filter(|it| it.contains(VERSION));
    readers.map(|function| follow(function, number(gpu))).collect()
}

/// Works out each comparison that a function makes with the version. Any other use gives the number itself.
fn follow(function: &str, version: i32) -> String {
    let (mut known, mut decided) = (HashMap::<&str, i32>::new(), String::new());
    // A block may come before the one that loads the value, so the first round only learns the values.
    for _ in 0..2 {
        decided.clear();
        let mut lines = function.lines();
        while let Some(line) = lines.next() {
            let (name, instruction) = line.trim().split_once(" = ").unwrap_or(("", line));
            let is_flag = |word: &&str| ["", "samesign", "nsw", "nuw", "i32"].contains(word);
            let words = Vec::from_iter(instruction.split([' ', ',', '(', ')']).filter(|it| !is_flag(it)));
            let Some(value) =
                words.iter().find_map(|it| known.get(it).copied().or((*it == VERSION).then_some(version)))
            else {
                continue;
            };
            let constant = words.last().and_then(|it| it.parse::<i32>().ok());
            match (&words[..], constant) {
                (["load", ..], _) if words.contains(&VERSION) && instruction.starts_with("load i32") => {
                    _ = known.insert(name, value);
                }
                (["uselistorder", ..], _) => {}
                (["freeze", _], _) => _ = known.insert(name, value),
                (["add", _, _], Some(other)) => _ = known.insert(name, value.wrapping_add(other)),
                (["and", _, _], Some(mask)) => _ = known.insert(name, value & mask),
                (["icmp", test, _, _], Some(other)) => {
                    decided += if holds(test, value, other) { "yes " } else { "no " }
                }
                (["switch", ..], _) => {
                    let mut cases = lines.by_ref().take_while(|it| it.trim_start().starts_with("i32 "));
                    let taken = cases.find_map(|it| it.trim().strip_prefix(&format!("i32 {value},")));
                    decided += taken.unwrap_or(" default");
                }
                _ => decided += &format!("{value} "),
            }
        }
    }
    decided
}

fn holds(test: &str, a: i32, b: i32) -> bool {
    let order = if test.starts_with('u') { a.cast_unsigned().cmp(&b.cast_unsigned()) } else { a.cmp(&b) };
    match &test[test.len() - 2..] {
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" => order.is_lt(),
        "le" => order.is_le(),
        "gt" => order.is_gt(),
        _ => order.is_ge(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twins_are_told_apart_by_a_branch_or_by_any_other_use() {
        let differ = |rest: &str| {
            let function =
                format!("f() {{\n  %1 = load i32, ptr addrspace(4) {VERSION}, align 4\n{rest}\n}}");
            decisions(&function, "gfx1030") != decisions(&function, "gfx1036")
        };
        for rest in [
            "%2 = icmp samesign ult i32 %1, 10303",
            "%2 = freeze i32 %1\n%3 = add nsw i32 %2, -10301\n%4 = icmp ult i32 %3, 600",
            "switch i32 %1, label %3 [\n i32 9010, label %4\n i32 10306, label %5\n]",
            "ret i32 %1",
        ] {
            assert!(differ(rest), "{rest}");
        }
        assert!(!differ(
            "%2 = icmp slt i32 %1, 11000\nswitch i32 %1, label %3 [\n i32 9010, label %4\n]\nuselistorder i32 %1, { 1, 0 }"
        ));
        assert_eq!(number("gfx90a:xnack-"), 9010);
    }
}
