//! Loads libraries inside a toolchain, which finds unresolved symbols with no GPU. A build does that, and so does
//! the default test.

use std::path::Path;

use anyhow::Result;
use hipwheel_support::files;
use hipwheel_support::process::Log;
use hipwheel_toolchain::engine::Environment;
use hipwheel_toolchain::toolchain::python;
use serde::Serialize;

use super::context::Context;
use super::runner::{Build, Products};
use crate::repair::Dependency;

const SCRIPT: &str = include_str!("../../assets/load_each.py");

/// Each library gets a process of its own. One that is loaded already would answer for a sibling that cannot find
/// it, or clash with a sibling that registers the same names.
#[derive(Default, Serialize)]
pub struct LoadRequest<'a> {
    /// These are paths in the toolchain, or else within `distribution`.
    pub libraries: Vec<String>,
    pub distribution: Option<&'a str>,
    /// With a package, it is imported, and so is each library that is an extension module.
    pub package: Option<&'a str>,
    /// This says whether PyTorch is imported first.
    pub torch: bool,
}

impl LoadRequest<'_> {
    /// Gives the arguments for Python. They name files in `folder`, since a command line on Windows is short.
    pub fn arguments(&self, environment: &Environment, folder: &Path) -> Result<[String; 2]> {
        let (script, request) = (folder.join("load_each.py"), folder.join("request.json"));
        files::write(&script, SCRIPT)?;
        files::write(&request, serde_json::to_vec(self)?)?;
        Ok([script, request].map(|path| environment.path(&path)))
    }
}

/// The libraries lie side by side, as in the wheel. They find what it will bundle in a folder of its own.
pub fn check(
    build: &Build,
    context: &Context,
    products: &Products,
    bundles: &[Vec<Dependency>],
    log: &mut Log,
) -> Result<()> {
    let folder = build.workspace.build.join("hipwheel-bundled");
    let (environment, python) = (context.environment, python::find(context.environment)?);
    let libraries = products.natives.iter().map(|library| environment.path(&library.path)).collect();
    let request = LoadRequest { libraries, ..LoadRequest::default() };
    let arguments = request.arguments(environment, &build.workspace.build.join("hipwheel-load"))?;
    let mut job = context.job([&python, "-I", "-S"]).args(arguments);
    for Dependency { need, file, .. } in bundles.iter().flatten() {
        files::publish_copy(&folder, file, &folder.join(files::file_name(need.name.as_ref())))?;
    }
    if folder.exists() {
        environment.prepend_for(&mut job, "LD_LIBRARY_PATH", environment.path(&folder));
    }
    build.step("loading the library", &job, environment, log).map(drop)
}
