//! The rules that docs/architecture.md states about the source itself.

use std::path::Path;

const PAGE: &str = include_str!("../../docs/architecture.md");

/// Gives each file that ends with `ending`, by its path from the repository's top, with its text.
fn files(folder: &str, ending: &str) -> Vec<(String, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut found = Vec::new();
    for entry in
        walkdir::WalkDir::new(top.join(folder)).into_iter().filter_entry(|it| it.file_name() != "fuzz")
    {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(top).unwrap().to_str().unwrap().replace('\\', "/");
        if name.ends_with(ending) {
            found.push((name, std::fs::read_to_string(path).unwrap()));
        }
    }
    assert!(!found.is_empty(), "{folder}");
    found
}

/// Names the product's source files under `folder` in whose code, apart from comments and tests, `holds` is true.
fn sources_where(folder: &str, holds: impl Fn(&str) -> bool) -> Vec<String> {
    let mut found = files(folder, ".rs");
    found.retain(|(name, text)| {
        let lines = text
            .lines()
            .take_while(|line| !line.starts_with("#[cfg(test)]") && !line.starts_with("#[cfg(all(test"));
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
        name.contains("/src/") && holds(&code.join("\n"))
    });
    found.sort();
    found.into_iter().map(|(name, _)| name).collect()
}

/// Gives the rows of the table under `heading`, as their cells.
fn rows(heading: &str) -> Vec<Vec<&'static str>> {
    let lines = PAGE.lines().skip_while(|line| *line != heading).skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`')).collect()).collect()
}

#[test]
fn crates_and_folders_use_only_those_above_them_in_the_map() {
    let (map, mut place) = (rows("## Map"), String::new());
    assert!(map.len() > 20);
    for (index, row) in map.iter().enumerate() {
        match row[0] {
            "" => {}
            "xtask" => place = "xtask/src".to_owned(),
            name => place = format!("xtask/crates/{name}/src"),
        }
        for later in &map[index + 1..] {
            let module = later[1].trim_end_matches('/').trim_end_matches(".rs");
            let uses = |code: &str| {
                !later[0].is_empty() && code.contains(&format!("hipwheel_{}::", later[0]))
                    || !module.is_empty()
                        && !row[1].is_empty()
                        && code.contains(&format!("crate::{module}::"))
            };
            assert_eq!(
                sources_where(format!("{place}/{}", row[1]).trim_end_matches('/'), uses),
                [""; 0],
                "{later:?}"
            );
        }
    }
}

#[test]
fn each_invariant_names_tests_that_exist() {
    let tests = [files("xtask", ".rs"), files("ci/e2e", ".py")].concat();
    let invariants = rows("## Invariants");
    assert!(invariants.len() > 10);
    for name in invariants.iter().flat_map(|row| row[1].split("`, `")) {
        let defines =
            |text: &str| text.contains(&format!("fn {name}()")) || text.contains(&format!("def {name}("));
        assert!(tests.iter().any(|(_, text)| defines(text)), "{name}");
    }
}

#[test]
fn a_hint_is_never_part_of_a_message() {
    assert_eq!(
        sources_where("xtask", |code| code.contains("\\nhint: ")),
        ["xtask/crates/support/src/error.rs"]
    );
}

#[test]
fn only_toolchain_enter_looks_for_an_sdk() {
    let callers = sources_where("xtask", |code| code.contains(" Sdk::find("));
    assert_eq!(callers, ["xtask/crates/toolchain/src/toolchain/enter.rs"]);
}

#[test]
fn only_one_file_runs_sudo() {
    let callers = sources_where("xtask", |code| code.contains("\"sudo\""));
    assert_eq!(callers, ["xtask/crates/toolchain/src/toolchain/packages.rs"]);
}

#[test]
fn no_code_turns_one_version_into_the_other() {
    let converts = |line: &str| {
        let is_conversion = line.contains("fn ") && line.contains("->") || line.starts_with("impl");
        is_conversion && line.contains("RocmRelease") && line.contains("HipVersion")
    };
    assert_eq!(sources_where("xtask", |code| code.lines().any(converts)), [""; 0]);
    for (file, other) in [("hip.rs", "RocmRelease"), ("release.rs", "HipVersion")] {
        let path = format!("xtask/crates/formats/src/rocm/{file}");
        assert_eq!(sources_where(&path, |code| code.contains(other)), [""; 0]);
    }
}

#[test]
fn a_build_cannot_read_the_plan() {
    let planners = sources_where("xtask/crates/build/src/build", |code| {
        code.contains("&Plan") || code.contains("Matrix")
    });
    // These choose the builds, and say how to repeat one.
    assert_eq!(
        planners,
        ["mod", "reproduce", "shell"].map(|it| format!("xtask/crates/build/src/build/{it}.rs"))
    );
}

#[test]
fn the_matrix_is_read_as_text() {
    let loses_text =
        |code: &str| ["serde(flatten", "untagged", "serde_yaml::Value"].iter().any(|it| code.contains(it));
    assert_eq!(sources_where("xtask/crates/plan/src/matrix", loses_text), [""; 0]);
}
