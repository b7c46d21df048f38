//! Whether a project's version comes from git.

use crate::plan::Plan;
use crate::python::pyproject::Pyproject;

/// `project.git`, or else what pyproject.toml asks for. A file that cannot be read is reported when the wheel
/// is made.
pub fn uses_git(plan: &Plan) -> bool {
    plan.project().git.unwrap_or_else(|| {
        let pyproject = Pyproject::of_folder(&plan.project().wheel.source.under(&plan.source()));
        pyproject.is_ok_and(|it| it.takes_version_from_git())
    })
}
