//! The arguments with which Python runs a project's PEP 517 backend.

use std::path::Path;

use anyhow::Result;

use crate::matrix::Variables;
use crate::python::pyproject::Pyproject;

/// Calls the one hook. `-c` has put the project on the path, which PEP 517 forbids.
const BUILD_WHEEL: &str = r#"
import sys
sys.path = [folder for folder in sys.path if folder]
import functools, importlib, json, os
out, backend, folders, settings = json.loads(sys.argv.pop())
sys.path[:0] = map(os.path.abspath, folders)
module, _, inner = backend.partition(":")
hooks = functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
os.makedirs(out)
hooks.build_wheel(os.path.abspath(out), settings or None)
"#;

/// pip installs the build requirements in an environment of their own.
pub fn isolated(out: &str, settings: &Variables) -> Vec<String> {
    let pip = [
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--use-pep517",
        "--disable-pip-version-check",
        "--wheel-dir",
        out,
    ];
    let settings = settings.iter().map(|(name, value)| format!("--config-settings={name}={value}"));
    pip.map(String::from).into_iter().chain(settings).chain([".".to_owned()]).collect()
}

/// Without pip, which would start the backend twice and take longer than the rest of the packaging.
pub fn direct(project: &Path, out: &str, settings: &Variables) -> Result<Vec<String>> {
    let pyproject = Pyproject::of_folder(project)?;
    let call = serde_json::to_string(&(
        out,
        pyproject.backend(),
        pyproject.texts("build-system.backend-path"),
        settings,
    ))?;
    Ok(vec!["-c".to_owned(), BUILD_WHEEL.to_owned(), call])
}
