//! The Python half of a project: its import package, and what its wheel backend needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_formats::python::pyproject::{Pyproject, package_of};
use hipwheel_plan::matrix::Variables;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{file_name, slashed};
use hipwheel_support::text::join;
use hipwheel_support::usage;
use toml::Value;

use super::script::Script;

const USUAL_ROOTS: [&str; 3] = ["src", "python", ""];
const NOT_THE_PACKAGE: [&str; 8] =
    ["benchmarks", "build", "docs", "examples", "scripts", "test", "tests", "tools"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    /// As it is imported.
    pub name: String,
    /// From the source folder.
    pub folder: PathBuf,
}

pub struct PythonProject {
    folder: PathBuf,
    pub pyproject: Pyproject,
    pub setup: Script,
    pub meson: Script,
}

impl PythonProject {
    pub fn read(folder: &Path) -> Result<Self> {
        let [setup, meson] = ["setup.py", "meson.build"].map(|name| Script::read(&folder.join(name)));
        Ok(Self { folder: folder.to_owned(), pyproject: Pyproject::of_folder(folder)?, setup, meson })
    }

    fn uses_scikit_build(&self) -> bool {
        self.pyproject.backend() == "scikit_build_core.build"
    }

    pub fn setup_runs_cmake(&self) -> bool {
        self.setup.mentions(&["cmake", "skbuild"])
    }

    pub fn backend_runs_cmake(&self) -> bool {
        let backend = self.pyproject.backend();
        backend.starts_with("scikit_build") || backend.contains("cmake") || self.setup_runs_cmake()
    }

    pub fn builds_with(&self, package: &str) -> bool {
        self.pyproject.build_requirements().iter().any(|it| package_of(it) == package)
    }

    /// What the backend would pass to CMake.
    pub fn cmake_options(&self) -> Variables {
        if self.uses_scikit_build() { scikit_build_options(&self.pyproject) } else { Variables::new() }
    }

    /// The folder of the wheel that CMake's install destinations start from.
    pub fn install_folder(&self) -> &str {
        self.pyproject.text("tool.scikit-build.wheel.install-dir").unwrap_or_default()
    }

    /// What makes the backend pack `package` without running CMake.
    pub fn settings_without_cmake(&self, package: &Package) -> Variables {
        let mut settings = Variables::new();
        if self.uses_scikit_build() {
            settings.insert("wheel.cmake".to_owned(), "false".to_owned());
            if self.pyproject.at("tool.scikit-build.wheel.packages").is_none() {
                // The backend finds only a folder that is spelled like the project; CMake may have installed it.
                let Package { name, folder } = package;
                let top = folder.ancestors().nth(name.matches('.').count()).unwrap_or(folder);
                settings.insert("wheel.packages".to_owned(), slashed(top));
            }
        }
        settings
    }

    pub fn package(&self, wanted: Option<&str>) -> Result<Package> {
        find_package(&self.folder, &self.pyproject, wanted)
    }

    /// The package where the backend compiles. It need not be in the source: `module`, an extension module that
    /// the build makes, may be all that there is to import.
    pub fn compiled_package(&self, wanted: Option<&str>, module: Option<&str>) -> Result<Package> {
        let module =
            self.setup.text_after("Extension(").or(self.meson.text_after("extension_module(")).or(module);
        let top = module.and_then(|name| name.split('.').next()).filter(|name| is_identifier(name));
        self.package(wanted).or_else(|error| {
            if !packages(&self.folder, &self.pyproject).is_empty() {
                return self.package(wanted.or(top)).map_err(|_| error);
            }
            let installed = Some(self.install_folder()).filter(|name| is_identifier(name));
            let name = wanted.or(installed).or(top).ok_or(error)?;
            Ok(Package { name: name.to_owned(), folder: name.into() })
        })
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn scikit_build_options(pyproject: &Pyproject) -> Variables {
    let version = pyproject.text("project.version").unwrap_or("0");
    let numbers = version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let name = pyproject.name().replace(['-', '.'], "_");
    let own = [
        ("SKBUILD", "2"),
        ("SKBUILD_PROJECT_NAME", &name),
        ("SKBUILD_PROJECT_VERSION", numbers.trim_end_matches('.')),
        ("SKBUILD_PROJECT_VERSION_FULL", version),
    ];
    let arguments = pyproject.texts("tool.scikit-build.cmake.args");
    let arguments = arguments.iter().filter_map(|argument| argument.strip_prefix("-D")?.split_once('='));
    let defined =
        pyproject.at("tool.scikit-build.cmake.define").and_then(Value::as_table).into_iter().flatten();
    let defined = defined.filter_map(|(name, value)| {
        let value = value.get("default").unwrap_or(value);
        Some((name.as_str(), value.as_str().or(value.as_bool().map(|on| if on { "ON" } else { "OFF" }))?))
    });
    let untyped = |name: &str| name.split(':').next().unwrap_or(name).to_owned();
    own.into_iter()
        .chain(arguments)
        .chain(defined)
        .map(|(name, value)| (untyped(name), value.to_owned()))
        .collect()
}

/// The package that `wanted` names, else the one that is named like the project, else the only one.
fn find_package(source: &Path, pyproject: &Pyproject, wanted: Option<&str>) -> Result<Package> {
    let all = packages(source, pyproject);
    let simple = |name: &str| name.to_lowercase().replace(['-', '.'], "_");
    let named =
        all.iter().find(|package| simple(&package.name) == simple(wanted.unwrap_or(pyproject.name())));
    let names = || join(all.iter().map(|package| &package.name), ", ");
    match (named, wanted, &all[..]) {
        (Some(package), _, _) | (None, None, [package]) => Ok(package.clone()),
        (_, _, []) => Err(usage!("found no import package in {}", source.display()).hint(format!(
            "the libraries need one to lie in, such as src/{}/__init__.py",
            Some(simple(pyproject.name())).filter(|name| !name.is_empty()).unwrap_or("NAME".to_owned())
        ))),
        (None, Some(wanted), _) => {
            Err(usage!("--package: there is no package `{wanted}`").hint(format!("use one of {}", names())))
        }
        (None, None, _) => Err(usage!("cannot tell which package receives the libraries")
            .hint(format!("name one of {} with --package", names()))),
    }
}

/// Those that the backend is told of; failing that, those that it would find.
fn packages(source: &Path, pyproject: &Pyproject) -> Vec<Package> {
    let paths = [
        "tool.hatch.build.targets.wheel.packages",
        "tool.hatch.build.packages",
        "tool.scikit-build.wheel.packages",
    ];
    let paths = paths.iter().flat_map(|key| pyproject.texts(key)).map(PathBuf::from);
    let mut found: BTreeSet<Package> =
        paths.map(|folder| Package { name: file_name(&folder), folder }).collect();
    let folders = pyproject.at("tool.setuptools.package-dir").and_then(Value::as_table).into_iter().flatten();
    found.extend(
        folders.filter(|(name, _)| !name.is_empty()).filter_map(|(name, folder)| {
            Some(Package { name: name.clone(), folder: folder.as_str()?.into() })
        }),
    );
    if found.is_empty() {
        let roots = ["tool.setuptools.package-dir", "tool.setuptools.packages.find.where"];
        let roots = roots.iter().flat_map(|key| pyproject.texts(key)).chain(USUAL_ROOTS);
        found = roots
            .map(|root| packages_under(source, root))
            .find(|found| !found.is_empty())
            .unwrap_or_default();
    }
    let listed = pyproject.texts("tool.setuptools.packages");
    let is_listed = |package: &Package| listed.contains(&package.name.as_str());
    if found.iter().any(is_listed) {
        found.retain(is_listed);
    }
    found.into_iter().collect()
}

/// The outermost folders with an `__init__.py`; one level of namespace may lie above them.
fn packages_under(source: &Path, root: &str) -> BTreeSet<Package> {
    let is_package = |folder: &Path| folder.join("__init__.py").is_file();
    let is_candidate = |folder: &Path| {
        let name = file_name(folder);
        is_identifier(&name) && !NOT_THE_PACKAGE.contains(&name.as_str())
    };
    let top = source.join(root);
    let at_depth = |depth: usize| -> BTreeSet<Package> {
        let walk = walkdir::WalkDir::new(&top).max_depth(depth).into_iter();
        let entries = walk.filter_entry(|entry| entry.depth() == 0 || is_candidate(entry.path())).flatten();
        let folders = entries.filter(|entry| entry.depth() == depth && is_package(entry.path()));
        let package = |folder: &Path| {
            let inside = folder.strip_prefix(&top).ok()?;
            Some(Package { name: slashed(inside).replace('/', "."), folder: Path::new(root).join(inside) })
        };
        folders.filter_map(|entry| package(entry.path())).collect()
    };
    Some(at_depth(1)).filter(|found| !found.is_empty()).unwrap_or_else(|| at_depth(2))
}
