//! Each reason why the first `ci` may fail, with its remedy.

use hipwheel_formats::rocm::debian;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;

use super::cmake::{Listfiles, Reached};
use super::{draft::Draft, packages::required};

/// A warning lists this many names.
const MAX_NAMES: usize = 20;

pub fn for_draft(draft: &Draft) -> Vec<Fault> {
    let mut warnings = Vec::new();
    let mut warn = |holds: bool, message: &str, hint: &str| {
        warnings.extend(holds.then(|| Fault::new(message).hint(hint.to_owned())));
    };
    warn(
        draft.torches.as_ref().is_some_and(Vec::is_empty),
        "the project's requirements exclude every PyTorch that init knows a ROCm build of",
        "set `torch`, and `torch-index` or the targets' releases, to a pair that exists",
    );
    let Some(hip) = &draft.hip else { return warnings };
    let (outcome, is_cmake) = (&hip.outcome, draft.reason.is_none());
    warn(
        draft.files.as_ref().is_some_and(Listfiles::were_too_much),
        "the CMake files are too large or too intricate to follow to their end",
        "check `project.cmake` and `project.libraries` in the matrix",
    );
    warn(
        outcome.hip == Reached::Never && draft.torches.is_none() && !draft.env.has_switch,
        "found no way in which the CMake files turn HIP on",
        "if an option does, put it under `project.cmake`; otherwise add `enable_language(HIP)`",
    );
    warn(
        is_cmake && outcome.libraries.is_empty(),
        "found no shared library in the CMake files",
        "make one with `add_library(NAME SHARED …)`, and name its file under `project.libraries`",
    );
    let list = join(hip.own_architectures(), "");
    warn(
        !list.is_empty(),
        &format!("the CMake files fix the architectures to {list}, so the build will miss the others"),
        "set CMAKE_HIP_ARCHITECTURES only `if(NOT DEFINED CMAKE_HIP_ARCHITECTURES)`",
    );
    let unknown = required(outcome, draft.python_project()).filter(|it| debian::package(it).is_none());
    let unknown = join(unknown.take(MAX_NAMES), ", ");
    warn(
        !unknown.is_empty(),
        &format!("the CMake files require {unknown}"),
        "add what provides that to the Debian target's `packages`, and to the images' `setup`",
    );
    let modules = join(outcome.extensions.iter().take(MAX_NAMES), ", ");
    warn(
        is_cmake && !modules.is_empty(),
        &format!("the extension module {modules} is not collected, since the backend does not run CMake"),
        "use a backend that does, such as scikit-build-core, with `driver: pep517`",
    );
    warnings
}
