//! Finds the files that a project's backend runs, such as setup.py and the modules that it imports.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::python::setup_py::Script;

use super::python::simple;

const MAX_BYTES: u64 = 1_000_000;
const MAX_MODULES: usize = 60;

/// Reads at most `limit` bytes. A missing file is empty.
pub fn read_start(path: &Path, limit: u64) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    }
    hipwheel_support::text::decode(&bytes)
}

pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Script {
    let mut script = Script::default();
    paths.into_iter().for_each(|path| script.add(&read_start(&path, MAX_BYTES)));
    script
}

/// Gives the scripts that the backend starts from.
pub fn entry_points(folder: &Path, pyproject: &Pyproject) -> Vec<PathBuf> {
    let own = ["tool.poetry.build", "tool.poetry.build.script", "tool.hatch.build.hooks.custom.path"];
    let names = own.into_iter().filter_map(|key| pyproject.text(key));
    names.chain(["setup.py", "hatch_build.py", "pdm_build.py"]).map(|name| folder.join(name)).collect()
}

/// Gives the project's own modules that `script` imports. A whole package counts, unless it is the one that is
/// being built: what that compiles at run time says nothing about the build.
pub fn helpers(folder: &Path, pyproject: &Pyproject, script: &Script) -> Vec<PathBuf> {
    let built = Vec::from_iter(script.values("name").into_iter().chain([pyproject.name()]).map(simple));
    // A script may add one of its folders to `sys.path`.
    let named = script.texts().filter(|name| super::python::is_identifier(name)).map(|it| folder.join(it));
    let roots: BTreeSet<PathBuf> = named.filter(|it| it.is_dir()).chain([folder.to_owned()]).collect();
    let mut found = BTreeSet::new();
    for module in BTreeSet::from_iter(script.imports().into_iter().map(|import| import.module)) {
        for path in roots.iter().map(|root| root.join(module.join("/"))) {
            found.extend(Some(path.with_extension("py")).filter(|file| file.is_file()));
            if path.join("__init__.py").is_file() && !built.contains(&simple(module[0])) {
                let files = walkdir::WalkDir::new(path).into_iter().flatten().map(|it| it.into_path());
                found.extend(files.filter(|file| file.extension().is_some_and(|it| it == "py")));
            }
        }
    }
    found.into_iter().take(MAX_MODULES).collect()
}
