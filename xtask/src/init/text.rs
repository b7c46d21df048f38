//! A draft as the text of its matrix. Each setting and each target takes one line.

use std::path::Path;

use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::{Driver, FORMAT, Libraries, RELEASES, Variables};
use hipwheel_support::text::join;

use super::draft::Draft;
use super::layout::{Layout, way};
use super::{axes, receiver};

/// The releases that stay where a wheel can hold only one.
const ONLY_RELEASE: &str = "rocm: 7.2.";

/// For a file in the folder `home`.
pub fn matrix(draft: &Draft, home: &Path) -> String {
    let indented = |lines: Vec<String>| join(lines.iter().map(|line| format!("  {line}")), "\n");
    format!(
        "# What hipwheel builds. `hipwheel plan --all` checks this file, and `hipwheel schema` describes its keys.\n\
         version: {FORMAT}\n\
         preset: amd # the GPUs and the toolchain of each ROCm release\n\
         project:\n{}\ntargets:\n{}\n\
         # `hipwheel workflow` writes the GitHub workflow, once it knows how a runner gets hipwheel.\n\
         # workflow: {{install: COMMAND}}\n",
        indented(project(draft, home)),
        indented([releases(draft), defaults(draft)].concat()),
    )
}

fn project(draft: &Draft, home: &Path) -> Vec<String> {
    let Draft { layout, python, package, .. } = draft;
    let Layout { source, cmake, .. } = layout;
    let folder = |key: &str, from: &Path, to: &Path| Some(format!("{key}: {}", scalar(&way(from, to)?)));
    let mut lines = Vec::from_iter(folder("source", home, source));
    let mut wheel = Vec::from_iter(folder("source", source, &layout.python));
    match (draft.driver, &draft.hip) {
        (Driver::CMake, Some(hip)) => {
            lines.extend(cmake.as_ref().and_then(|cmake| folder("cmake-source", source, cmake)));
            let receiver = receiver::find(layout, python, package, &hip.outcome);
            lines.push(format!("package: {} # receives the libraries", scalar(&receiver)));
            lines.extend(entry("libraries", patterns(draft)).map(|it| it + " # the files to collect"));
            wheel.extend(variables("env", &python.setup.skip_variable()));
            wheel.extend(variables("config-settings", &python.settings_without_cmake(package)));
        }
        _ => {
            lines.push(format!("package: {}", scalar(&package.name)));
            lines.push(format!("driver: pep517 # {}", draft.reason));
            let line = |python| format!("python: [\"{python}\"] # add each Python that you ship");
            lines.extend(axes::python(python).map(line));
            if let Some((_, torch)) = torches(draft).first() {
                lines.push(format!(
                    "torch: [\"{torch}\"] # PyTorch's index must have it for the target's release"
                ));
                wheel.push(r#"local: "rocm{hip}.torch{torch}", requires: ["torch=={torch}.*"]"#.to_owned());
            }
            let forced = variables("env", &python.setup.force_build_variables());
            lines.extend(forced.map(|it| it + " # or else setup.py downloads a finished wheel"));
        }
    }
    lines.push(
        "glibc: 2.28 # Linux wheels install on systems as old as this, whatever the toolchain".to_owned(),
    );
    lines.push("hip-flags: [--offload-compress]".to_owned());
    lines.extend(variables("cmake", &draft.options().0));
    lines.extend(entry("wheel", wheel));
    lines
        .push("# With no `test`, the installed package is imported and its libraries are loaded.".to_owned());
    let tests = if source.join("tests").is_dir() { "tests" } else { "" };
    lines.push(format!("# test: {{run: \"pytest {{source}}/{tests}\", requires: [pytest]}}"));
    lines
}

/// For each back end whose libraries the usual patterns miss.
fn patterns(draft: &Draft) -> Vec<String> {
    let usual = Libraries::default();
    let of_backend = |backend| {
        let names: Vec<String> = draft.libraries(backend).into_iter().flatten().collect();
        let is_usual = |name: &String| usual.of(backend).iter().any(|pattern| pattern.matches(name));
        (!names.iter().all(is_usual)).then(|| format!("{backend}: {}", list(&names)))
    };
    [Backend::Hip, Backend::Cpu].into_iter().filter_map(of_backend).collect()
}

/// Those for the oldest release come first. Where the project admits none that is known, it gets them all.
fn torches(draft: &Draft) -> Vec<(String, String)> {
    let or_all = |admitted: Vec<_>| if admitted.is_empty() { axes::torches(&[]) } else { admitted };
    let mut torches = draft.torches.clone().map(or_all).unwrap_or_default();
    // The first is the default target's, and Debian has only these two releases.
    let first = torches.iter().position(|(rocm, _)| rocm.starts_with("6.4") || rocm.starts_with("7.2"));
    torches.rotate_left(first.unwrap_or(0));
    torches
}

fn releases(draft: &Draft) -> Vec<String> {
    let torches = torches(draft);
    if let Some((_, of_project)) = torches.first() {
        let target = |(rocm, torch): &(String, String)| {
            let own = (torch != of_project).then(|| format!(", torch: [\"{torch}\"]"));
            format!("- {{os: Linux, rocm: {rocm}{}}}", own.unwrap_or_default())
        };
        return torches.iter().map(target).collect();
    }
    let is_cmake = draft.driver == Driver::CMake;
    let several = is_cmake && draft.holds_several_releases();
    let advice = match is_cmake {
        true => "# A wheel holds several releases only if the library's name holds the HIP version.",
        false => {
            "# Each target makes its own wheel. For several, add `local: \"rocm{hip}\"` to `project.wheel`."
        }
    };
    let stays = |line: &str| several || line.contains(ONLY_RELEASE) && (is_cmake || line.contains("Linux"));
    let lines = RELEASES.known.iter().map(|it| format!("- {{os: {}, rocm: {}}}", it.os, it.rocm));
    let lines = lines.map(|line| if stays(&line) { line } else { format!("# {line}") });
    let cpu = ["Linux", "Windows"].into_iter().filter_map(|os| cpu_target(draft, &format!("os: {os}"), ""));
    (!several).then(|| advice.to_owned()).into_iter().chain(lines).chain(cpu).collect()
}

fn defaults(draft: &Draft) -> Vec<String> {
    const DEFAULT: &str = "default: true, release: false";
    let (suite, rocm) = match torches(draft).first() {
        Some((rocm, _)) if rocm.starts_with('7') => ("experimental", "7.2"),
        _ => ("sid", "6.4"),
    };
    let anchor = if draft.cpu.is_some() { "&sid " } else { "" };
    let debian = format!("{anchor}{{suite: {suite}, packages: {}}}", list(&draft.packages.names));
    let mut lines = vec![
        "# What `hipwheel ci` builds: a real compiler that needs no container image. It is never released."
            .to_owned(),
        format!("- {{name: debian-{suite}, os: Linux, rocm: {rocm}, {DEFAULT}, debian: {debian}}}"),
    ];
    lines.extend(cpu_target(draft, "name: cpu, os: Linux", &format!(", {DEFAULT}, debian: *sid")));
    lines
}

fn cpu_target(draft: &Draft, start: &str, end: &str) -> Option<String> {
    let options = variables(", cmake", &draft.options().1).unwrap_or_default();
    draft.cpu.as_ref().map(|_| format!("- {{{start}, backend: cpu{options}{end}}}"))
}

/// Nothing where the map would be empty.
fn entry(key: &str, entries: Vec<String>) -> Option<String> {
    (!entries.is_empty()).then(|| format!("{key}: {{{}}}", entries.join(", ")))
}

fn variables(key: &str, all: &Variables) -> Option<String> {
    entry(key, all.iter().map(|(name, value)| format!("{}: {}", scalar(name), scalar(value))).collect())
}

/// Quoted, unless every YAML reader takes it for this very text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
            .contains(&text.to_lowercase().as_str());
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

fn list(items: &[String]) -> String {
    format!("[{}]", join(items.iter().map(|item| scalar(item)), ", "))
}
