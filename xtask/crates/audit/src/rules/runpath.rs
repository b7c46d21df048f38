//! The loader searches a library's runpaths first, on every user's machine.

use hipwheel_formats::provided::is_rocm;
use hipwheel_formats::python::runpath::{Place, place_of};

use crate::subject::Subject;
use crate::{Finding, Rule};

const FIX: &str = "build with CMAKE_BUILD_WITH_INSTALL_RPATH=ON and CMAKE_INSTALL_RPATH=$ORIGIN and without -rpath flags, or \
     remove the folder with patchelf";
const FIX_INSTALLED: &str = "link without that -rpath flag, or remove the folder with patchelf";

/// conda's compilers and PyTorch's builder add their Python environment to every extension. That hurts only where
/// any user can make the folder.
fn judged(path: &str) -> Place {
    let is_environment = |part: &str| {
        part.contains("conda")
            || part.contains("forge3")
            || ["site-packages", "dist-packages", ".pyenv", "venv", ".venv"].contains(&part)
    };
    let is_public =
        !path.starts_with('/') || ["/tmp/", "/var/tmp/", "/dev/shm/"].iter().any(|it| path.starts_with(it));
    match place_of(path) {
        Place::Build if !is_public && path.split('/').any(is_environment) => Place::Installed,
        place => place,
    }
}

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    for library in &subject.libraries {
        let linkage = &library.binary.linkage;
        // This folder names no release. It leads to whichever ROCm the user has installed.
        let needs_rocm = linkage.needed.iter().any(|name| is_rocm(name));
        let finds_rocm = |path: &str| needs_rocm && path.trim_end_matches('/') == "/opt/rocm/lib";
        let listed = |place: Place| {
            let paths = linkage.runpaths.iter().filter(|path| judged(path) == place && !finds_rocm(path));
            let shown: Vec<&str> =
                paths.map(|path| if path.is_empty() { "(the current folder)" } else { path }).collect();
            (!shown.is_empty()).then(|| shown.join(", "))
        };
        if let Some(paths) = listed(Place::Build) {
            let message = format!("its runpath points into a build folder: {paths}");
            findings.push(Finding::error(Rule::Runpath, library.path(), message, FIX));
        }
        if let Some(paths) = listed(Place::Sdk) {
            let message =
                format!("its runpath points at one installed SDK, which may not be the one in use: {paths}");
            findings.push(Finding::warning(Rule::Runpath, library.path(), message, FIX));
        }
        if let Some(paths) = listed(Place::Installed) {
            let message = format!(
                "its runpath names a folder that users may not have, or may fill with other versions: {paths}"
            );
            findings.push(Finding::warning(Rule::Runpath, library.path(), message, FIX_INSTALLED));
        }
    }
}
