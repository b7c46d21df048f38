//! What was found in a project, as the text of its matrix and as warnings.

use std::collections::BTreeSet;
use std::path::Path;

use super::cmake::{Listfiles, Reached, SOURCE, UNKNOWN};
use super::layout::{Layout, way};
use super::packages::{self, Packages};
use super::python::PythonProject;
use super::survey::{self, Trial};
use crate::matrix::{FORMAT, Libraries, Variables};
use crate::rocm::Backend;
use crate::support::error::{Fault, Hint};
use crate::support::files::slashed;
use crate::support::text::join;

/// `minimum-rocm`, `architectures` and `toolchains`.
const RULES: &str = include_str!("../../assets/rules.yaml");
/// The HIP targets, a line each.
const RELEASES: &str = include_str!("../../assets/releases.yaml");
const CPU_TARGETS: &str = include_str!("../../assets/cpu-targets.yaml");
/// The releases that stay where a wheel can hold only one.
const ONLY_RELEASE: &str = "rocm: 7.2.";

pub struct Draft {
    pub python: PythonProject,
    hip: Trial,
    cpu: Option<Trial>,
    packages: Packages,
    layout: Layout,
}

impl Draft {
    pub fn new(layout: Layout, python: PythonProject) -> Self {
        let files = Listfiles::new(&layout.cmake);
        let hip = survey::hip_build(&files, &python);
        let cpu = survey::cpu_build(&files, &hip);
        let outcomes: Vec<_> = cpu.iter().chain([&hip]).map(|trial| &trial.outcome).collect();
        let packages = packages::for_builds(&outcomes);
        Self { python, hip, cpu, packages, layout }
    }

    /// The Linux and the Windows name of each library that the back end's target collects.
    fn libraries(&self, backend: Backend) -> BTreeSet<[String; 2]> {
        let cpu = self.cpu.as_ref().map(Trial::libraries).unwrap_or_default();
        if backend == Backend::Cpu { cpu } else { &self.hip.libraries() - &cpu }
    }

    /// Whether each release gives the libraries names of its own, as far as the files tell.
    fn holds_several_releases(&self) -> bool {
        self.libraries(Backend::Hip).iter().all(|[name, _]| name.contains(UNKNOWN))
    }

    /// The NAME of `libNAME_rocm72.so`, where the library is named as the loader expects.
    pub fn loader_name(&self) -> Option<String> {
        let name =
            |[linux, _]: [String; 2]| Some(linux.strip_prefix("lib")?.split_once("_rocm")?.0.to_owned());
        self.libraries(Backend::Hip).into_iter().find_map(name)
    }

    /// The import package, or the folder inside it that the project's own build puts the libraries in.
    fn receiver(&self) -> String {
        let package = &self.python.package;
        let own = [package.name.replace('.', "/"), format!("{SOURCE}/{}", slashed(&package.folder))];
        let folders = self.hip.outcome.libraries.values().flat_map(|library| {
            let installed = self.python.install_folder.as_ref().zip(library.destination.as_ref());
            let installed = installed.map(|(top, folder)| slashed(&Path::new(top).join(folder)));
            installed.into_iter().chain(library.properties.get("LIBRARY_OUTPUT_DIRECTORY").cloned())
        });
        let inside = |folder: String| {
            let rest =
                own.iter().find_map(|own| folder.strip_prefix(own)?.strip_prefix('/'))?.trim_end_matches('/');
            let is_identifier = |part: &str| {
                part.starts_with(|c: char| !c.is_ascii_digit())
                    && part.chars().all(|c| c.is_alphanumeric() || c == '_')
            };
            rest.split('/').all(is_identifier).then(|| format!("{}.{}", package.name, rest.replace('/', ".")))
        };
        folders.into_iter().find_map(inside).unwrap_or_else(|| package.name.clone())
    }

    /// The project's CMake options, and those that a CPU target sets otherwise.
    fn options(&self) -> (Variables, Variables) {
        let mut common = self.hip.options.clone();
        let mut for_cpu = self.cpu.as_ref().map(|cpu| cpu.options.clone()).unwrap_or_default();
        for_cpu.retain(|name, value| match common.get_mut(name) {
            Some(hip) if hip == "hip" && value == "cpu" => {
                "{backend}".clone_into(hip);
                false
            }
            hip => hip.is_none_or(|hip| hip != value),
        });
        (common, for_cpu)
    }

    /// For a file in the folder `home`.
    pub fn matrix(&self, home: &Path) -> String {
        let (common, for_cpu) = self.options();
        format!(
            "# What hipwheel builds. `hipwheel plan --all` checks this file, and `hipwheel schema` describes its keys.\n\
             version: {FORMAT}\n\nproject:\n{}\n\n{RULES}\ntargets:\n{}\n\n\
             # `hipwheel workflow` writes the GitHub workflow, once it knows how a runner gets hipwheel.\n\
             # workflow: {{install: COMMAND}}\n",
            join(self.project(home, &common).iter().map(|line| format!("  {line}")), "\n"),
            join(self.targets(&for_cpu).iter().map(|line| format!("  {line}")), "\n")
                .replace("\n  \n", "\n\n"),
        )
    }

    fn project(&self, home: &Path, options: &Variables) -> Vec<String> {
        let Layout { source, cmake, python } = &self.layout;
        let folder = |key: &str, from: &Path, to: &Path| Some(format!("{key}: {}", scalar(&way(from, to)?)));
        let mut lines: Vec<String> =
            folder("source", home, source).into_iter().chain(folder("cmake-source", source, cmake)).collect();
        lines.push(format!("package: {} # receives the libraries", scalar(&self.receiver())));
        lines.push("hip-flags: [--offload-compress]".to_owned());
        if !options.is_empty() {
            lines.push("cmake:".to_owned());
            lines
                .extend(options.iter().map(|(name, value)| format!("  {}: {}", scalar(name), scalar(value))));
        }
        let patterns = [Backend::Hip, Backend::Cpu].into_iter().filter_map(|backend| {
            let (names, usual) =
                (self.libraries(backend).into_iter().flatten().collect::<Vec<_>>(), Libraries::default());
            let is_usual = |name: &String| usual.of(backend).iter().any(|pattern| pattern.matches(name));
            (!names.iter().all(is_usual)).then(|| format!("  {backend}: {}", list(&names)))
        });
        section(&mut lines, "libraries: # the files that each back end collects", patterns.collect());
        let wheel = [("env", &self.python.env), ("config-settings", &self.python.config_settings)];
        let wheel = wheel
            .iter()
            .filter(|(_, set)| !set.is_empty())
            .map(|(key, set)| format!("  {key}: {}", map(set)));
        section(
            &mut lines,
            "wheel: # the backend packs the Python files, and must not run CMake",
            folder("  source", source, python).into_iter().chain(wheel).collect(),
        );
        lines.push(
            "# With no `test`, the installed package is imported and its libraries are loaded.".to_owned(),
        );
        let tests = if source.join("tests").is_dir() { "tests" } else { "" };
        lines.push(format!("# test: {{run: \"pytest {{source}}/{tests}\", requires: [pytest]}}"));
        lines
    }

    fn targets(&self, for_cpu: &Variables) -> Vec<String> {
        let mut lines = Vec::new();
        let several = self.holds_several_releases();
        if !several {
            lines.push(
                "# A wheel holds several releases only if the library's name holds the HIP version."
                    .to_owned(),
            );
        }
        let release =
            |line: &str| format!("{}{line}", if several || line.contains(ONLY_RELEASE) { "" } else { "# " });
        lines.extend(RELEASES.lines().map(release));
        // Each CPU target is a block, so that the options can follow its first line.
        let cpu = |block: &str| {
            let options = (!for_cpu.is_empty()).then(|| format!("\n  cmake: {}", map(for_cpu)));
            let block =
                block.replace("backend: cpu", &format!("backend: cpu{}", options.unwrap_or_default()));
            block.lines().filter(|_| self.cpu.is_some()).map(str::to_owned).collect::<Vec<_>>()
        };
        lines.extend(cpu(CPU_TARGETS));
        let default = "  default: true\n  release: false";
        let debian = format!(
            "\n# What `hipwheel ci` builds: a real compiler that needs no container image. It is never released.\n\
             - name: debian-sid\n  os: Linux\n  rocm: 6.4\n  debian: {}{{suite: sid, packages: {}}}\n{default}",
            if self.cpu.is_some() { "&sid " } else { "" },
            list(&self.packages.names),
        );
        lines.extend(debian.lines().map(str::to_owned));
        lines.extend(cpu(&format!("- name: cpu\n  os: Linux\n  backend: cpu\n  debian: *sid\n{default}")));
        lines
    }

    /// Each reason why the first `ci` may fail, with its remedy.
    pub fn warnings(&self) -> Vec<Fault> {
        let outcome = &self.hip.outcome;
        let mut warnings = Vec::new();
        if outcome.hip == Reached::Never {
            warnings.push(Fault::new("found no way in which the CMake files turn HIP on").hint(
                "if an option does, put it under \
                 `project.cmake`; otherwise add `enable_language(HIP)`",
            ));
        }
        if outcome.libraries.is_empty() {
            warnings.push(Fault::new("found no shared library in the CMake files").hint(
                "make one with `add_library(NAME SHARED …)`, and \
                 name its file under `project.libraries`",
            ));
        }
        if let Some(list) = self.hip.own_architectures() {
            warnings.push(
                Fault::new(format!(
                    "the CMake files fix the architectures to {list}, so the audit will miss the others"
                ))
                .hint("set CMAKE_HIP_ARCHITECTURES only `if(NOT DEFINED CMAKE_HIP_ARCHITECTURES)`"),
            );
        }
        if !self.packages.unknown.is_empty() {
            warnings.push(
                Fault::new(format!("the CMake files require {}", self.packages.unknown.join(", "))).hint(
                    "add what provides that to the `packages` of debian-sid, and to the images' `setup`",
                ),
            );
        }
        if !outcome.extensions.is_empty() {
            warnings.push(
                Fault::new(format!(
                    "the Python extension module {} is not collected, since it serves one Python only",
                    join(&outcome.extensions, ", ")
                ))
                .hint(
                    "let the wheel backend build it, in the toolchain that `project.wheel.toolchain` names",
                ),
            );
        }
        if self.python.compiles {
            warnings.push(
                Fault::new(
                    "setup.py seems to run CMake, and the wheel backend runs where there may be no SDK",
                )
                .hint(
                    "let a \
                 variable stop it, and set that under `project.wheel.env`",
                ),
            );
        }
        warnings
    }
}

fn section(lines: &mut Vec<String>, heading: &str, entries: Vec<String>) {
    if !entries.is_empty() {
        lines.push(heading.to_owned());
        lines.extend(entries);
    }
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

fn map(entries: &Variables) -> String {
    format!(
        "{{{}}}",
        join(entries.iter().map(|(name, value)| format!("{}: {}", scalar(name), scalar(value))), ", ")
    )
}
