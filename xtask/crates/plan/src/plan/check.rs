//! Checks of the matrix's names and placeholders.

use anyhow::Result;
use hipwheel_formats::python::pyproject::package_of;
use hipwheel_formats::python::{TorchVersion, metadata};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::secrets::redact;
use hipwheel_support::text::{did_you_mean, nearest};

use super::{WheelPlan, expand, families, placeholders};
use crate::matrix::archive::parse_url;
use crate::matrix::{
    Driver, MatrixFile, Per, Project, Subfolder, TargetEntry, TorchAbi, Variables, WheelSettings,
};

const BUILD_PLACEHOLDERS: [&str; 10] =
    ["backend", "rocm", "hip", "architectures", "gpus", "source", "sdk", "python", "torch", "prefix"];
const WHEEL_PLACEHOLDERS: [&str; 11] =
    ["name", "version", "date", "commit", "target", "backend", "rocm", "hip", "python", "torch", "family"];

/// Gives values with which a template can be tried. A commit's hash may hold letters.
fn samples() -> [(&'static str, String); 11] {
    WHEEL_PLACEHOLDERS.map(|name| (name, if name == "commit" { "1f2e3d4" } else { "1" }.to_owned()))
}

pub(crate) fn check_project(file: &MatrixFile) -> Result<()> {
    let project = &file.matrix.project;
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| !c.is_ascii_digit())
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    if !project.package.split('.').all(is_identifier) {
        let why = format!(
            "`{}` is not an import package such as `my_kernels` or `my_kernels.lib`",
            project.package
        );
        return Err(file.error_at("project/package", why));
    }
    check_build_values(file, "project", &project.cmake, &project.env, &project.hip_flags)?;
    check_requires(file, "project", &project.build_requires)?;
    for (index, download) in project.downloads.iter().enumerate() {
        parse_url(&download.url)
            .map_err(|why| file.error_at(&format!("project/downloads/{index}/url"), why))?;
    }
    for (index, pattern) in project.include.iter().enumerate() {
        let at = |why: String| file.error_at(&format!("project/include/{index}"), why);
        pattern.parse::<Subfolder>().map_err(at)?;
    }
    check_wheel(file, "project", &project.wheel)?;
    check_torch(file, "project", &project.torch, &project.torch_index)?;
    let lists = file.matrix.targets.iter().filter_map(|entry| entry.torch.as_ref()).chain([&project.torch]);
    if project.torch_abi == TorchAbi::Stable && lists.into_iter().all(|list| list.is_empty()) {
        let fault = Fault::new("`torch-abi: stable` needs to know the versions of PyTorch");
        return Err(file.error_at("project/torch-abi", fault.hint("list them under `project.torch`")));
    }
    let for_cmake = [
        ("cmake-source", project.cmake_source != Subfolder::default()),
        ("cmake-targets", !project.cmake_targets.is_empty()),
    ];
    if let Some((key, _)) = for_cmake.iter().find(|(_, given)| *given && project.driver == Driver::Pep517) {
        let fault = Fault::new(format!("`{key}` is only for `driver: cmake`"));
        return Err(file
            .error_at(&format!("project/{key}"), fault.hint("tell the backend in `wheel.config-settings`")));
    }
    check_names(file, "project/test/env", project.test.env.keys())?;
    check_names(file, "workflow/env", file.matrix.workflow.env.keys())?;
    check_names(file, "workflow/secrets", file.matrix.workflow.secrets.iter())?;
    check_names(file, "workflow/password-secret", file.matrix.workflow.password_secret.iter())?;
    check_names(file, "project/pass-env", project.pass_env.iter())
}

pub(crate) fn check_target(file: &MatrixFile, at: &str, entry: &TargetEntry) -> Result<()> {
    if entry.wheel.source != Subfolder::default() {
        return Err(file.error_at(&format!("{at}/wheel/source"), "`wheel.source` belongs under `project`"));
    }
    check_requires(file, at, entry.build_requires.as_deref().unwrap_or_default())?;
    check_wheel(file, at, &entry.wheel)?;
    check_torch(file, at, entry.torch.as_deref().unwrap_or_default(), &entry.torch_index)
}

fn check_requires(file: &MatrixFile, at: &str, requires: &[String]) -> Result<()> {
    if let Some(text) = requires.iter().find(|text| !metadata::is_requirement(text)) {
        let why = format!("`{}` is no requirement such as `setuptools<80`", redact(text, &[]).escape_debug());
        return Err(file.error_at(&format!("{at}/build-requires"), why));
    }
    Ok(())
}

/// Only the project's own backend can build against PyTorch.
pub(crate) fn torch_needs_pep517() -> Fault {
    Fault::new("PyTorch is an axis only where the project's own backend compiles")
        .hint("set `driver: pep517`")
}

fn check_torch(file: &MatrixFile, at: &str, versions: &[TorchVersion], index: &Option<String>) -> Result<()> {
    if !versions.is_empty() && file.matrix.project.driver == Driver::CMake {
        return Err(file.error_at(&format!("{at}/torch"), torch_needs_pep517()));
    }
    let check = |url: &String| {
        placeholders::check(url, &["rocm"])?;
        parse_url(&expand(url, &[("rocm", "0".to_owned())])).map(drop)
    };
    index.iter().try_for_each(check).map_err(|why| file.error_at(&format!("{at}/torch-index"), why))
}

fn check_wheel(file: &MatrixFile, at: &str, wheel: &WheelSettings) -> Result<()> {
    let matrix = &file.matrix;
    let refuse = |key: &str, fault: Fault| Err(file.error_at(&format!("{at}/wheel/{key}"), fault));
    check_names(file, &format!("{at}/wheel/env"), wheel.env.keys())?;
    if let Some(Err((name, fault))) = wheel.families.as_ref().map(families::check_names) {
        return refuse(&format!("families/{name}"), fault);
    }
    if matrix.project.driver == Driver::Pep517 {
        if wheel.per == Some(Per::Platform) {
            return refuse(
                "per",
                Fault::new("under pep517 each target makes its own wheel").hint("remove this key"),
            );
        }
        if wheel.toolchain.is_some() {
            let why = "under pep517 the backend runs in each target's own toolchain";
            return refuse("toolchain", Fault::new(why).hint("remove this key"));
        }
    }
    for (key, text) in wheel.templates() {
        placeholders::check(text, &WHEEL_PLACEHOLDERS).or_else(|fault| refuse(key, fault))?;
        let sample = expand(text, &samples());
        let (is_valid, what) = match key {
            "name" => (
                metadata::is_name(&sample),
                "distribution name: use letters and digits, with `-`, `_` or `.` between them",
            ),
            "version" => (
                sample.parse::<pep440_rs::Version>().is_ok(),
                "version such as `{version}.dev{date}`; `{commit}` fits only in `wheel.local` or after a plus",
            ),
            "local" => {
                (metadata::is_name(&sample), "local version: use letters and digits, with `.` between them")
            }
            _ => (metadata::is_requirement(&sample), "requirement such as `torch==2.12.*`"),
        };
        if !is_valid {
            return refuse(key, Fault::new(format!("`{}` is no {what}", text.escape_debug())));
        }
        let is_pin = ["=={torch}", "~={torch}"].iter().any(|pin| text.replace(' ', "").contains(pin));
        if is_pin && package_of(text) == "torch" && matrix.project.torch_abi == TorchAbi::Stable {
            let why = format!("`{text}` ties the wheel to one PyTorch, and `torch-abi` is `stable`");
            return refuse(
                key,
                Fault::new(why).hint("remove it; hipwheel requires the oldest version or later"),
            );
        }
    }
    Ok(())
}

/// A template that names an axis which the wheel lacks would give every build the same name.
pub(crate) fn check_axes(wheel: &WheelPlan) -> Result<(), Fault> {
    let templates = || wheel.settings.templates().map(|(_, text)| text);
    let absent = [("python", wheel.variant.python.is_none()), ("torch", wheel.variant.torch.is_none())];
    for (axis, _) in absent.into_iter().filter(|(_, is_absent)| *is_absent) {
        if let Some(text) = templates().find(|text| placeholders::mentions(text, axis)) {
            let why = format!("`{text}` needs `{{{axis}}}`, and {} has no `{axis}`", wheel.id);
            return Err(Fault::new(why).hint(format_args!("list the versions under `project.{axis}`")));
        }
    }
    // The templates were checked with plain numbers, and a nightly PyTorch's version fits in fewer places.
    let torch = wheel.variant.torch_version().map(|version| ("torch", version.to_string()));
    let values = Vec::from_iter(torch.into_iter().chain(samples()));
    for text in wheel.settings.requires.iter().flat_map(|it| it.iter()) {
        if !metadata::is_requirement(&expand(text, &values)) {
            return Err(Fault::new(format!("`{text}` is no requirement for {}", wheel.id))
                .hint("write `torch=={torch}.*`, which suits every version"));
        }
    }
    let is_divided = wheel.settings.families.as_ref().is_some_and(|families| !families.is_empty());
    match templates().find(|text| placeholders::mentions(text, "family")).filter(|_| !is_divided) {
        Some(text) => {
            Err(Fault::new(format!("`{text}` needs `{{family}}`, and {} has no families", wheel.id))
                .hint("list them under `wheel.families`"))
        }
        None => Ok(()),
    }
}

/// Gives what is allowed, and more likely a slip.
pub fn warnings(project: &Project) -> Vec<String> {
    const BUILD_TYPES: [&str; 5] = ["Release", "MinSizeRel", "RelWithDebInfo", "Debug", "None"];
    let mut warnings = Vec::new();
    if let Some(build_type) = &project.build_type
        && !BUILD_TYPES.iter().any(|known| known.eq_ignore_ascii_case(build_type))
    {
        let suggestion = did_you_mean(build_type, BUILD_TYPES);
        warnings.push(format!("CMake has no flags of its own for the build-type `{build_type}`{suggestion}"));
    }
    // The command is a shell's, so other braces are its own.
    let names = project.test.run.iter().flat_map(|command| placeholders::placeholders(command));
    for (_, name) in names.filter(|(_, name)| *name != "source" && nearest(name, ["source"]).is_some()) {
        warnings.push(format!("`{{{name}}}` in test.run is no placeholder; did you mean `{{source}}`?"));
    }
    warnings
}

pub(crate) fn check_build_values(
    file: &MatrixFile,
    at: &str,
    cmake: &Variables,
    env: &Variables,
    flags: &[String],
) -> Result<()> {
    check_names(file, &format!("{at}/env"), env.keys())?;
    if let Some(name) =
        cmake.keys().find(|name| name.is_empty() || name.starts_with('-') || name.contains(['=', ' ']))
    {
        let why = Fault::new(format!("`{name}` is not the name of a CMake variable"))
            .hint("write NAME: VALUE, with no -D");
        return Err(file.error_at(&format!("{at}/cmake/{name}"), why));
    }
    let named = [("cmake", cmake), ("env", env)].into_iter().flat_map(|(key, variables)| {
        variables.iter().map(move |(name, value)| (format!("{key}/{name}"), value))
    });
    for (path, value) in named.chain(flags.iter().map(|flag| ("hip-flags".to_owned(), flag))) {
        placeholders::check(value, &BUILD_PLACEHOLDERS)
            .map_err(|why| file.error_at(&format!("{at}/{path}"), why))?;
    }
    Ok(())
}

fn check_names<'a>(file: &MatrixFile, at: &str, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match names.find(|name| !is_name(name)) {
        Some(name) => {
            Err(file.error_at(&format!("{at}/{name}"), format!("`{name}` is not the name of a variable")))
        }
        None => Ok(()),
    }
}
