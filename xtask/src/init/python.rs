//! The Python half of a project: its import package, and what its wheel backend needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_formats::python::pyproject::{Pyproject, package_of};
use hipwheel_formats::python::setup_py::{Script, requirement_for};
use hipwheel_plan::matrix::Variables;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{file_name, slashed};
use hipwheel_support::text::join;
use hipwheel_support::usage;
use toml::Value;

use super::script;

const USUAL_ROOTS: [&str; 3] = ["src", "python", ""];
const NOT_THE_PACKAGE: [&str; 8] =
    ["benchmarks", "build", "docs", "examples", "scripts", "test", "tests", "tools"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    /// This is the name by which it is imported.
    pub name: String,
    /// This is its path from the source folder.
    pub folder: PathBuf,
}

pub struct PythonProject {
    folder: PathBuf,
    pub pyproject: Pyproject,
    /// This is setup.py, or a hook of another backend, with the project's modules that it imports.
    pub script: Script,
    pub meson: Script,
    /// The script cannot start without these requirements, and the project does not declare them.
    pub undeclared: BTreeSet<String>,
}

impl PythonProject {
    pub fn read(folder: &Path) -> Result<Self> {
        let pyproject = Pyproject::of_folder(folder)?;
        let entry_points = script::entry_points(folder, &pyproject);
        let alone = script::read(entry_points.clone());
        let script = script::read([entry_points, script::helpers(folder, &pyproject, &alone)].concat());
        let (meson, undeclared) = (script::read([folder.join("meson.build")]), BTreeSet::new());
        let mut project = Self { folder: folder.to_owned(), pyproject, script, meson, undeclared };
        for import in alone.imports().iter().filter(|import| import.always_runs) {
            let requirement = requirement_for(import.module[0]).filter(|it| !project.builds_with(it));
            project.undeclared.extend(requirement.map(str::to_owned));
        }
        Ok(project)
    }

    pub fn backend_runs_cmake(&self) -> bool {
        let backend = self.pyproject.backend();
        backend.starts_with("scikit_build")
            || backend.contains("cmake")
            || self.builds_with("scikit-build-core")
            || self.script.runs("cmake")
            || self.script.uses(&["skbuild", "CMakeExtension", "cmake_source_dir"])
    }

    pub fn uses_cargo(&self) -> bool {
        self.pyproject.backend() == "maturin" || self.builds_with("setuptools-rust")
    }

    pub fn builds_with(&self, package: &str) -> bool {
        self.pyproject.build_requirements().iter().any(|it| package_of(it) == package)
    }

    /// Gives what scikit-build-core would pass to CMake.
    pub fn cmake_options(&self) -> Variables {
        let arguments = self.pyproject.texts("tool.scikit-build.cmake.args");
        let arguments = arguments.iter().filter_map(|argument| argument.strip_prefix("-D")?.split_once('='));
        let defined = self.pyproject.at("tool.scikit-build.cmake.define").and_then(Value::as_table);
        let defined = defined.into_iter().flatten().filter_map(|(name, value)| {
            let value = value.get("default").unwrap_or(value);
            Some((name.as_str(), value.as_str().or(value.as_bool().map(|on| if on { "ON" } else { "OFF" }))?))
        });
        let name = simple(self.pyproject.name());
        let own = [("SKBUILD", "2"), ("SKBUILD_PROJECT_NAME", &name)];
        let own = own.into_iter().filter(|_| self.pyproject.backend() == "scikit_build_core.build");
        let untyped = |name: &str| name.split(':').next().unwrap_or(name).to_owned();
        own.chain(arguments).chain(defined).map(|(name, value)| (untyped(name), value.to_owned())).collect()
    }

    /// Gives the package that `wanted` names, else the one that is named like the project, else the only one.
    pub fn package(&self, wanted: Option<&str>) -> Result<Package> {
        let (all, name) = (packages(self), simple(self.pyproject.name()));
        let named = all.iter().find(|package| simple(&package.name) == simple(wanted.unwrap_or(&name)));
        let names = || join(all.iter().map(|package| &package.name), ", ");
        match (named, wanted, &all[..]) {
            (Some(package), _, _) | (None, None, [package]) => Ok(package.clone()),
            (_, _, []) => Err(usage!("found no import package in {}", self.folder.display())
                .hint("the libraries need one to lie in, such as src/NAME/__init__.py")),
            (None, Some(wanted), _) => {
                Err(usage!("--package: there is no package `{wanted}`")
                    .hint(format!("use one of {}", names())))
            }
            (None, None, _) => Err(usage!("cannot tell which package receives the libraries")
                .hint(format!("name one of {} with --package", names()))),
        }
    }

    /// Gives the likeliest name to import where the backend compiles. It need not be in the source: `module`, an
    /// extension module that CMake makes, may be all that there is.
    pub fn likeliest_package(&self, wanted: Option<&str>, module: Option<&str>) -> Package {
        let keys = ["tool.maturin.module-name", "tool.scikit-build.wheel.install-dir"];
        let modules = keys.into_iter().filter_map(|key| self.pyproject.text(key));
        let modules = modules.chain(self.script.first_arguments("Extension"));
        let modules = modules.chain(self.meson.first_arguments("extension_module")).chain(module);
        let modules = Vec::from_iter(modules.chain(self.script.values("name")));
        let tops = modules.iter().map(|name| name.split(['.', '/']).next().unwrap_or(name).replace('-', "_"));
        let (own, folder) = (simple(self.pyproject.name()), simple(&file_name(&self.folder)));
        let names = Vec::from_iter(tops.chain([own.clone(), folder]).filter(|name| is_identifier(name)));
        let mut all = packages(self);
        all.sort_by_key(|package| {
            let name = simple(&package.name);
            let rank = |test: &dyn Fn(&str) -> bool| names.iter().position(|it| test(&simple(it)));
            let ranks = [rank(&|it| it == name), rank(&|it| it.starts_with(&name) || name.starts_with(it))];
            (name != own, ranks.map(|rank| rank.unwrap_or(usize::MAX)))
        });
        let absent = |name: &str| Package { name: name.to_owned(), folder: name.into() };
        match wanted {
            Some(wanted) => self.package(Some(wanted)).unwrap_or_else(|_| absent(wanted)),
            None => all.into_iter().next().unwrap_or_else(|| absent(names.first().map_or("module", |it| it))),
        }
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Gives the spelling in which a distribution's name and a package's can be compared.
pub fn simple(name: &str) -> String {
    name.to_lowercase().replace(['-', '.'], "_")
}

/// Gives the packages that the backend is told of or, failing that, those that it would find.
fn packages(PythonProject { folder: source, pyproject, script, .. }: &PythonProject) -> Vec<Package> {
    let keys = ["hatch.build.targets.wheel", "hatch.build", "scikit-build.wheel"];
    let paths =
        keys.iter().flat_map(|key| pyproject.texts(&format!("tool.{key}.packages"))).map(PathBuf::from);
    let mut found: BTreeSet<Package> =
        paths.map(|folder| Package { name: file_name(&folder), folder }).collect();
    let folders = pyproject.at("tool.setuptools.package-dir").and_then(Value::as_table).into_iter().flatten();
    for (name, folder) in folders.filter(|(name, _)| !name.is_empty()) {
        found.extend(folder.as_str().map(|folder| Package { name: name.clone(), folder: folder.into() }));
    }
    let roots = ["setuptools.package-dir", "setuptools.packages.find.where", "maturin.python-source"];
    let roots = roots.iter().flat_map(|key| pyproject.texts(&format!("tool.{key}")));
    for root in roots.chain(script.package_root()).chain(USUAL_ROOTS) {
        if found.is_empty() {
            found = packages_under(source, root);
        }
    }
    let listed = pyproject.texts("tool.setuptools.packages");
    let is_listed = |package: &Package| listed.contains(&package.name.as_str());
    if found.iter().any(is_listed) {
        found.retain(is_listed);
    }
    found.into_iter().collect()
}

/// Gives the outermost folders with an `__init__.py`; one level of namespace may lie above them.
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
