//! What the plan adds to a command: its GPUs, its `hip-flags` and the fixed paths.

use std::path::Path;

use super::line::{Goal, Item, Line};
use crate::HipWiring;
use crate::launcher::paths::roots::Roots;
use crate::settings::Settings;

const GPU_FLAGS: [&str; 3] = ["--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target="];

pub(crate) fn amend(line: &mut Line, settings: &Settings) {
    if line.goal() == Goal::Answer {
        return;
    }
    if let Some(hip) = settings.hip.as_ref().filter(|_| line.is_hip()) {
        add_hip_flags(line, hip);
    }
    if line.sources().next().is_some() && settings.gpu_stamp.is_none() {
        // Ours go first, so that a project's own map wins.
        let (maps, roots) =
            (Vec::from_iter(settings.prefix_maps().map(Item::flag)), Roots::from_pairs(&settings.roots));
        for item in std::mem::replace(&mut line.items, maps.clone()) {
            if !maps.contains(&item) {
                let after =
                    if item.name().starts_with("-f") { roots.maps_after(item.name()) } else { Vec::new() };
                line.items.push(item);
                line.items.extend(after.into_iter().map(Item::flag));
            }
        }
    }
}

fn add_hip_flags(line: &mut Line, hip: &HipWiring) {
    let mut added = take_out(line, &hip.flags);
    mend_gpus(line, &hip.gpus);
    if !line.items.iter().chain(&added).any(|item| gpu_list(item.name()).is_some()) {
        added.extend(hip.gpus.iter().map(gpu_flag));
    }
    // CMake's test of the ABI uses nothing from the headers that clang reads before each HIP file, and they
    // take a third of a configure. This is their include guard, so the search path, which CMake reads, stays.
    let is_abi_test = line.sources().any(|it| it.name().ends_with("/CMakeHIPCompilerABI.hip"));
    if is_abi_test && !line.items.iter().chain(&added).any(|it| it.name().contains("-include")) {
        added.push(Item::flag("-D__CLANG_HIP_RUNTIME_WRAPPER_H__"));
    }
    if !added.is_empty() {
        line.items.extend(quietly(added));
    }
}

/// A link has no use for a compile's flags and the reverse, and `-Werror` must not fail on that.
pub fn quietly(items: Vec<Item>) -> impl Iterator<Item = Item> {
    let (start, end) = (Item::flag("--start-no-unused-arguments"), Item::flag("--end-no-unused-arguments"));
    [start].into_iter().chain(items).chain([end])
}

/// Removes the options among `flags` from `line`, and gives them to be put last, where they win. Among folders and
/// forced headers the first wins, so one that `line` has stays in its place. A run of `-Xclang` words is one option.
fn take_out(line: &mut Line, flags: &[String]) -> Vec<Item> {
    let wanted = Line::parse(flags.iter().cloned()).items;
    let is_one = |a: &Item, b: &Item| b.is_file() || (a.name().starts_with("-X") && a.name() == b.name());
    let mut last = Vec::new();
    for option in wanted.chunk_by(is_one) {
        let find = |line: &Line| line.items.windows(option.len()).position(|it| it == option);
        if ["-I", "-i", "-L"].iter().any(|it| option[0].name().starts_with(it)) && find(line).is_some() {
            continue;
        }
        while let Some(at) = find(line) {
            line.items.drain(at..at + option.len());
        }
        last.extend_from_slice(option);
    }
    last
}

/// Tells whether a command leaves the choice of GPUs to the plan.
pub(crate) fn leaves_gpus_open(line: &Line) -> bool {
    let mut lists = line.items.iter().filter_map(|item| gpu_list(item.name())).peekable();
    lists.peek().is_none() || lists.any(|list| list.is_empty() || list.contains("native"))
}

pub fn gpu_list(word: &str) -> Option<&str> {
    GPU_FLAGS.iter().find_map(|flag| word.strip_prefix(flag))
}

fn gpu_flag(gpu: impl std::fmt::Display) -> Item {
    Item::flag(format!("--offload-arch={gpu}"))
}

/// Gives each GPU a flag of its own, however the list was joined, and puts `planned` in place of `native`.
pub(crate) fn mend_gpus(line: &mut Line, planned: &[String]) {
    let (mut mended, mut in_list) = (Vec::new(), false);
    for item in std::mem::take(&mut line.items) {
        // A shell has split a list that was joined by spaces.
        let is_rest = in_list && is_gpu_name(item.name()) && !Path::new(item.name()).exists();
        let list = gpu_list(item.name()).or(is_rest.then(|| item.name()));
        in_list = list.is_some();
        let Some(list) = list else {
            mended.push(item);
            continue;
        };
        for name in list.split([',', ';', ' ']).filter(|name| !name.is_empty()) {
            let flags = if name == "native" && !planned.is_empty() {
                planned.iter().map(gpu_flag).collect()
            } else {
                vec![gpu_flag(name)]
            };
            for flag in flags {
                if !mended.contains(&flag) {
                    mended.push(flag);
                }
            }
        }
    }
    line.items = mended;
}

fn is_gpu_name(word: &str) -> bool {
    word.strip_prefix("gfx").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        && !word.contains(['.', '/'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::command::line::tests::line;

    fn amended(text: &str, flags: &str) -> String {
        let (gpus, flags) = (vec!["gfx90a".into(), "gfx942".into()], line(flags).words());
        let hip = Some(HipWiring { clang: String::new(), root: String::new(), gpus, flags });
        let mut parsed = line(text);
        amend(&mut parsed, &Settings { hip, ..Settings::default() });
        let words = parsed.words().into_iter().filter(|it| !it.ends_with("-no-unused-arguments"));
        words.collect::<Vec<_>>().join(" ").replace("--offload-arch=", "@")
    }

    #[test]
    fn a_hip_command_gets_the_planned_gpus_unless_it_names_its_own() {
        for (given, expected) in [
            ("-c k.hip", "-c k.hip @gfx90a @gfx942"),
            ("--offload-arch= -c k.hip", "-c k.hip @gfx90a @gfx942"),
            ("--offload-arch=native --offload-arch=gfx90a k.hip", "@gfx90a @gfx942 k.hip"),
            ("'--offload-arch=gfx1100;gfx90a:xnack-' k.hip", "@gfx1100 @gfx90a:xnack- k.hip"),
            ("--offload-arch=gfx1100 gfx1101 gfx9.hip", "@gfx1100 @gfx1101 gfx9.hip"),
            ("--hip-link k.o", "--hip-link k.o @gfx90a @gfx942"),
            ("-c a.cpp", "-c a.cpp"),
        ] {
            assert_eq!(amended(given, ""), expected);
        }
    }

    #[test]
    fn each_of_the_flags_is_there_once_and_last() {
        let flags = "-DA -mllvm -b -Xclang -target-feature -Xclang +c";
        let start = "--offload-arch=gfx90a k.hip";
        let whole = format!("@gfx90a k.hip {flags}");
        assert_eq!(amended(start, flags), whole);
        assert_eq!(amended(&format!("{flags} {start} {flags}"), flags), whole);
        assert_eq!(
            amended(
                &format!("-Ia -O0 -Ib -O3 {start} -Xclang -target-feature -Xclang +d"),
                &format!("-O0 -Ia {flags}")
            ),
            format!("-Ia -Ib -O3 @gfx90a k.hip -Xclang -target-feature -Xclang +d -O0 {flags}")
        );
    }
}
