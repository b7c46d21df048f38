//! The manual against the binary. ci/e2e/test_docs.py runs the commands that need a toolchain.

use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use hipwheel::cli::Cli;
use serde_json::Value;

fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let docs = std::fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([top.join("README.md")]);
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn manual() -> String {
    pages().into_iter().map(|(_, text)| text).collect()
}

fn examples() -> String {
    manual().split("```").skip(1).step_by(2).collect()
}

#[test]
fn every_command_shown_is_one_that_the_tool_takes() {
    let mut shown = 0;
    let examples = examples();
    let code = examples.lines();
    for line in code.filter(|line| ["$ ", "hipwheel ", "cargo xtask "].iter().any(|it| line.starts_with(it)))
    {
        let line = line.replace("cargo xtask", "hipwheel");
        for (_, call) in
            line.split(" # ").next().unwrap().split(" && ").filter_map(|it| it.split_once("hipwheel "))
        {
            let words = shell_words::split(call).unwrap();
            // A file that an example names need not exist.
            let fault = Cli::try_parse_from(["hipwheel".to_owned()].iter().chain(&words))
                .err()
                .map(|error| error.kind());
            assert!(matches!(fault, None | Some(ErrorKind::ValueValidation)), "{line}: {fault:?}");
            shown += 1;
        }
    }
    assert!(shown > 15, "only {shown} commands were found");
}

#[test]
fn every_command_and_flag_has_an_example() {
    fn check(command: &clap::Command, manual: &str, examples: &str) {
        for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(clap::Arg::get_long)
        {
            assert!(examples.contains(&format!("--{flag}")), "{} --{flag}", command.get_name());
        }
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            assert!(manual.contains(&format!("`{}", inner.get_name())), "{}", inner.get_name());
            check(inner, manual, examples);
        }
    }
    check(&Cli::command(), &manual(), &examples());
}

#[test]
fn every_matrix_key_has_an_example() {
    fn keys(schema: &Value) -> Vec<String> {
        let own = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned());
        own.chain(schema.as_object().into_iter().flat_map(|all| all.values().flat_map(keys))).collect()
    }
    let (examples, keys) =
        (examples(), keys(&serde_json::from_str(&crate::hipwheel(Path::new("."), "schema").stdout).unwrap()));
    assert!(keys.len() > 50);
    for key in keys {
        assert!(examples.contains(&format!("{key}:")), "{key}");
    }
}

#[test]
fn the_example_matrix_plans() {
    let (_, page) = pages().into_iter().find(|(path, _)| path.ends_with("matrix.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let example = page.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
    std::fs::write(folder.path().join("matrix.yaml"), example).unwrap();
    let targets = crate::hipwheel(folder.path(), "plan --all --json").targets();
    assert_eq!(targets[0]["image"], "rocm/dev-ubuntu-22.04:7.2.4-complete");
}

#[test]
fn links_lead_to_a_page_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let has_heading = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(wanted.is_empty() || has_heading(), "{}: {link}", page.display());
        }
    }
}
