//! The loader searches a library's runpaths first, on every user's machine.

use crate::audit::subject::Subject;
use crate::audit::{Finding, Rule};
use crate::python::runpath::{Place, place_of};

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let fix = "build with CMAKE_BUILD_WITH_INSTALL_RPATH=ON and CMAKE_INSTALL_RPATH=$ORIGIN, and without -rpath flags";
    for library in &subject.libraries {
        let listed = |place: Place| {
            let paths = library.binary.linkage.runpaths.iter().filter(|path| place_of(path) == place);
            let shown: Vec<&str> =
                paths.map(|path| if path.is_empty() { "(the current folder)" } else { path }).collect();
            (!shown.is_empty()).then(|| shown.join(", "))
        };
        if let Some(paths) = listed(Place::Build) {
            let message = format!("its runpath points into a build folder: {paths}");
            findings.push(Finding::error(Rule::Runpath, library.path(), message, fix));
        }
        if let Some(paths) = listed(Place::Sdk) {
            let message =
                format!("its runpath points at one installed SDK, which may not be the one in use: {paths}");
            findings.push(Finding::warning(Rule::Runpath, library.path(), message, fix));
        }
    }
}
