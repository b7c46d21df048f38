//! What hipwheel and other tools have written into a source folder. It is no source, unless git tracks it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hipwheel_formats::binary::{is_library_name, is_native_name};
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::Driver;
use hipwheel_plan::plan::Plan;
use hipwheel_support::files::file_name;
use hipwheel_support::places;

/// Each of these files declares its folder to be a build tree, a virtual environment or a cache.
const MARKS: [&str; 4] = ["CMakeCache.txt", "meson-private", "pyvenv.cfg", "CACHEDIR.TAG"];
pub(crate) const FOLDER_NAMES: [&str; 3] = [".git", ".hipwheel", "__pycache__"];

pub struct Leftovers<'a> {
    plan: &'a Plan,
    /// An sdist keeps all that it shipped, even a folder with one of the [`MARKS`].
    is_sdist: bool,
    /// This is the folder in which setuptools builds, if that is the project's backend.
    setuptools: Option<PathBuf>,
    dist: PathBuf,
    /// This says whether each folder that has been seen is left over.
    folders: HashMap<PathBuf, bool>,
}

impl<'a> Leftovers<'a> {
    pub fn new(plan: &'a Plan, top: &Path, is_sdist: bool) -> Self {
        let project = plan.project().wheel.source.under(top);
        let has_setuptools = Pyproject::of_folder(&project).is_ok_and(|it| it.uses_setuptools());
        let own = [plan.places.output(Os::Linux), plan.places.output(Os::Windows), plan.places.debug()];
        let caches = places::home().ok().into_iter().chain(places::from_variable("HIPWHEEL_CACHE_DIR"));
        let own = own.into_iter().chain(caches.filter_map(|folder| dunce::canonicalize(folder).ok()));
        let folders = own.map(|folder| (folder, true)).chain([(top.to_owned(), false)]).collect();
        let setuptools = has_setuptools.then(|| project.join("build"));
        Self { plan, is_sdist, setuptools, dist: plan.places.dist(), folders }
    }

    pub(crate) fn contain(&mut self, path: &Path, is_folder: bool) -> bool {
        if is_folder && let Some(known) = self.folders.get(path) {
            return *known;
        }
        let (name, parent) = (file_name(path), path.parent());
        let is_in_leftover = parent.is_some_and(|parent| self.contain(parent, true));
        if is_in_leftover || FOLDER_NAMES.contains(&name.as_str()) {
            return true;
        }
        if !is_folder {
            let is_archive = name.ends_with(".whl") || name.ends_with(".tar.gz");
            return is_archive && parent == Some(&self.dist)
                || is_hipwheels(path, &name)
                || self.is_old_library(path, &name);
        }
        let is_leftover = path.join("hipwheel-build.json").exists()
            || parent == self.setuptools.as_deref() && is_setuptools_folder(&name)
            || !self.is_sdist && MARKS.iter().any(|mark| path.join(mark).exists());
        self.folders.insert(path.to_owned(), is_leftover);
        is_leftover
    }

    /// The matrix names the libraries that hipwheel adds to the package. The backend must not pack an earlier one.
    fn is_old_library(&self, path: &Path, name: &str) -> bool {
        let project = self.plan.project();
        let mut patterns =
            Backend::ALL.into_iter().flat_map(|backend| project.libraries.for_backend(backend));
        project.driver == Driver::CMake
            && is_library_name(name)
            && path.parent().is_some_and(|parent| parent.ends_with(project.package.replace('.', "/")))
            && patterns.any(|pattern| pattern.matches(name))
    }
}

/// Tells whether hipwheel wrote this file. A flag such as `--out` may have put it anywhere, so its content decides.
fn is_hipwheels(path: &Path, name: &str) -> bool {
    let has_record = |name: &str| path.with_file_name(format!("{name}.hipwheel.json")).exists();
    let open = || path.is_file().then(|| File::open(path).ok()).flatten();
    match name.rsplit_once('.').unwrap_or_default() {
        (_, "bundled") => true,
        (stem, "json") if stem.ends_with(".hipwheel") || stem.ends_with(".bundled") => true,
        (_, "json") => open().is_some_and(|it| starts_with(it, r#"{"displayTimeUnit":"ms","traceEvents":["#)),
        (_, "gz" | "tgz") => {
            open().is_some_and(|it| starts_with(flate2::read::GzDecoder::new(it), "hipwheel-cache.json\0"))
        }
        (_, "whl") => {
            path.is_file()
                && Archive::open(path).is_ok_and(|wheel| {
                    wheel
                        .members
                        .iter()
                        .any(|it| it.starts_with(&wheel.dist_info) && it.contains("/hipwheel"))
                })
        }
        (library, "sha256") => has_record(library),
        _ => is_native_name(name) && has_record(name),
    }
}

fn starts_with(mut content: impl Read, start: &str) -> bool {
    let mut head = vec![0; start.len()];
    content.read_exact(&mut head).is_ok() && head == start.as_bytes()
}

/// Tells whether setuptools makes a folder of this name under `build/`. It packs whatever it finds there.
pub(crate) fn is_setuptools_folder(name: &str) -> bool {
    name == "lib" || ["lib.", "temp.", "bdist.", "scripts-"].iter().any(|start| name.starts_with(start))
}
