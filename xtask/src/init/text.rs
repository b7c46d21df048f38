//! A draft as the text of its matrix. Each setting and each target takes one line.

use std::path::Path;

use hipwheel_formats::rocm::Backend;
use hipwheel_formats::rocm::debian::ONLY_IN_EXPERIMENTAL;
use hipwheel_plan::matrix::{FORMAT, Libraries, RELEASES, Variables};
use hipwheel_support::text::join;

use super::draft::Draft;
use super::layout::{Layout, way};
use super::switches::{self, Settings};
use super::{axes, receiver};

/// These releases stay where a wheel can hold only one.
const ONLY_RELEASE: &str = "rocm: 7.2.";

/// Gives the text of a matrix that is to lie in the folder `home`.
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
    match (draft.reason, &draft.hip) {
        (None, Some(hip)) => {
            lines.extend(cmake.as_ref().and_then(|cmake| folder("cmake-source", source, cmake)));
            let receiver = receiver::find(layout, package, &hip.outcome);
            lines.push(format!("package: {} # receives the libraries", scalar(&receiver)));
            lines.extend(entry("libraries", patterns(draft)).map(|it| it + " # the files to collect"));
            wheel.extend(variables("env", &switches::skip_variable(&python.script)));
            if draft.is_hip_optional() && draft.cpu.is_none() {
                wheel.push("local: rocm".to_owned());
            }
        }
        (reason, _) => {
            lines.push(format!("package: {}", scalar(&package.name)));
            lines.push(format!("driver: pep517 # {}", reason.unwrap_or_default()));
            let line = |python| format!("python: [\"{python}\"] # add each Python that you ship");
            lines.extend(axes::python(python).map(line));
            if let Some((_, torch)) = torches(draft).first() {
                lines.push(format!("torch: [\"{torch}\"] # the target's release must have it"));
                wheel.push(r#"local: "rocm{rocm-minor}.torch{torch}""#.to_owned());
                wheel.push(r#"requires: ["torch=={torch}.*"]"#.to_owned());
            } else if draft.is_hip_optional() {
                wheel.push(r#"local: "rocm{hip}""#.to_owned());
            }
            if !python.undeclared.is_empty() {
                let names = list(&Vec::from_iter(python.undeclared.iter().cloned()));
                lines.push(format!("build-requires: {names} # imported by setup.py, and not declared"));
            }
        }
    }
    lines.push("glibc: 2.28 # Linux wheels install on systems as old as this".to_owned());
    lines.push("hip-flags: [--offload-compress]".to_owned());
    let git =
        |works| format!("{}git: true # in a checkout, the build asks git", if works { "" } else { "# " });
    lines.extend(draft.git().map(git));
    lines.extend(settings("env", &draft.env));
    lines.extend(settings("cmake", &draft.options().0));
    lines.extend(entry("wheel", wheel));
    lines.push("# With no `test`, the package is imported and its libraries are loaded.".to_owned());
    let tests = if source.join("tests").is_dir() { "tests" } else { "" };
    lines.push(format!("# test: {{run: \"pytest {{source}}/{tests}\", requires: [pytest]}}"));
    lines
}

/// Gives a line for each back end whose libraries the usual patterns miss.
fn patterns(draft: &Draft) -> Vec<String> {
    let usual = Libraries::default();
    let of_backend = |backend| {
        let names: Vec<String> = draft.libraries(backend).into_iter().flatten().collect();
        let is_usual = |name: &String| usual.for_backend(backend).iter().any(|pattern| pattern.matches(name));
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
    let is_cmake = draft.reason.is_none();
    let several = is_cmake && draft.holds_several_releases();
    let advice = "# A wheel holds several releases only if the library's name holds the HIP version.";
    let stays = |line: &str| several || line.contains(ONLY_RELEASE) && (is_cmake || line.contains("Linux"));
    let end = if is_cmake || draft.is_hip_optional() { "}" } else { r#", wheel: {local: "rocm{hip}"}}"# };
    let lines = RELEASES.known.iter().map(|it| format!("- {{os: {}, rocm: {}", it.os, it.rocm));
    let lines = lines.map(|line| if stays(&line) { line + "}" } else { format!("# {line}{end}") });
    let cpu = ["Linux", "Windows"].into_iter().filter_map(|os| cpu_target(draft, &format!("os: {os}"), ""));
    (is_cmake && !several).then(|| advice.to_owned()).into_iter().chain(lines).chain(cpu).collect()
}

fn defaults(draft: &Draft) -> Vec<String> {
    const DEFAULT: &str = "default: true, release: false";
    let packages = draft.packages();
    let (suite, rocm) = match torches(draft).first() {
        Some((rocm, _)) if rocm.starts_with('7') => ("experimental", "7.2"),
        None if packages.iter().any(|it| it == ONLY_IN_EXPERIMENTAL) => ("experimental", "7.2"),
        _ => ("sid", "6.4"),
    };
    let anchor = if draft.cpu.is_some() { "&sid " } else { "" };
    let debian = format!("{anchor}{{suite: {suite}, packages: {}}}", list(&packages));
    let mut lines = vec![
        "# What `hipwheel ci` builds: a real compiler with no container image. It is never released."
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

/// Gives `None` where the map would be empty.
fn entry(key: &str, entries: Vec<String>) -> Option<String> {
    (!entries.is_empty()).then(|| format!("{key}: {{{}}}", entries.join(", ")))
}

fn variables(key: &str, all: &Variables) -> Option<String> {
    entry(key, all.iter().map(|(name, value)| format!("{}: {}", scalar(name), scalar(value))).collect())
}

/// Where there are suggestions, each entry gets a line, so that removing a `#` switches one on.
fn settings(key: &str, Settings { sure, suggested, .. }: &Settings) -> Vec<String> {
    if suggested.is_empty() {
        return Vec::from_iter(variables(key, sure));
    }
    let sure = sure.iter().map(|(name, value)| format!("  {}: {}", scalar(name), scalar(value)));
    let suggested = suggested.iter().map(|(name, value)| format!("  # {}: {}", scalar(name), scalar(value)));
    let head = format!("{key}: # the build also reads the names in the comments");
    [head].into_iter().chain(sure).chain(suggested).collect()
}

/// The text is quoted, unless every YAML reader takes it for this very text.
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
