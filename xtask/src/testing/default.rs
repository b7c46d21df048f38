//! The test of a project that names none: import the package, load the libraries, import the extension modules.

use std::path::Path;

use anyhow::Result;
use hipwheel_build::build::LoadRequest;
use hipwheel_formats::binary::{is_module_name, is_native_name};
use hipwheel_formats::python::archive::{installed_path, top_level_name};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::TestSettings;
use hipwheel_plan::plan::{Plan, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::{Environment, Job};

use super::choose::{Candidate, TestSpec};

/// The job's files go into `folder`.
pub fn job(
    plan: &Plan,
    wheel: &Candidate,
    spec: &TestSpec,
    environment: &Environment,
    python: &str,
    folder: &Path,
) -> Result<Job> {
    let project = plan.project();
    let natives = wheel.members.iter().map(|path| installed_path(path)).filter(|path| is_native_name(path));
    // A bundled library is loaded by those that need it.
    let bundled = format!("{}.libs/", wheel.name.distribution);
    let natives = natives.filter(|path| !path.starts_with(&bundled));
    let (libraries, left_out): (Vec<&str>, Vec<&str>) =
        natives.partition(|path| is_loadable(plan, wheel, &spec.target, path));
    if !left_out.is_empty() {
        ui::status(
            "Leaving out",
            format_args!("{} (not built by {} or for the CPU)", join(left_out, ", "), spec.target.name),
        );
    }
    let request = LoadRequest {
        libraries: libraries.into_iter().map(str::to_owned).collect(),
        distribution: Some(&wheel.name.distribution),
        package: (!project.test.no_deps).then_some(&project.package),
        torch: spec.torch.is_some(),
    };
    Ok(Job::new([python]).args(request.arguments(environment, folder)?))
}

/// Adds the way out to a failure for want of a Python module that the wheel does not hold itself.
pub fn explain(error: anyhow::Error, settings: &TestSettings, wheel: &Candidate) -> anyhow::Error {
    let printed = format!("{error:#}");
    let named = printed.rsplit_once("No module named '").and_then(|(_, rest)| rest.split(['\'', '.']).next());
    let is_own = |name: &&str| wheel.members.iter().any(|path| top_level_name(path) == Some(name));
    match named.filter(|name| !is_own(name)) {
        Some(name) if settings.no_deps => error.hint(format!("list the package that has `{name}` under `test.requires`")),
        Some(name) => error.hint(format!(
            "add the package that has `{name}` to the project's dependencies or, if users install it themselves, \
             to `test.requires`"
        )),
        None => error,
    }
}

/// Tells whether `target`'s toolchain has the runtime that a file needs: it is the target's own, or the CPU's.
fn is_loadable(plan: &Plan, wheel: &Candidate, target: &Target, path: &str) -> bool {
    let (project, name) = (plan.project(), file_name(Path::new(path)));
    let inside = path.strip_prefix(&format!("{}/", project.package.replace('.', "/")));
    let is_in_package = inside == Some(&name);
    let record =
        wheel.records.iter().filter(|record| record.target.is_some()).find(|record| match &record.path {
            Some(recorded) => recorded == path,
            None => is_in_package && record.library == name,
        });
    let matches =
        |backend| project.libraries.for_backend(backend).iter().any(|pattern| pattern.matches(&name));
    match record {
        // What is under `.data` is installed outside site-packages.
        _ if path.split('/').next().is_some_and(|top| top.ends_with(".data")) => false,
        Some(record) => {
            record.backend == Backend::Cpu
                || record.path.is_some()
                || record.target.as_ref() == Some(&target.name)
        }
        None if is_module_name(&name) => !project.test.no_deps,
        None => inside.is_some() && (matches(Backend::Cpu) || matches(target.backend())),
    }
}
