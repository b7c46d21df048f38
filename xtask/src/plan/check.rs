//! Checks of the matrix's names and placeholders.

use anyhow::Result;

use super::placeholders;
use crate::matrix::{MatrixFile, Project, Variables};
use crate::support::error::{Fault, Hint};
use crate::support::text::{did_you_mean, nearest};

const BUILD_PLACEHOLDERS: [&str; 6] = ["backend", "rocm", "hip", "architectures", "source", "sdk"];

pub fn check_project(file: &MatrixFile) -> Result<()> {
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
    check_names(file, "project/wheel/env", project.wheel.env.keys())?;
    check_names(file, "project/test/env", project.test.env.keys())?;
    check_names(file, "workflow/env", file.matrix.workflow.env.keys())?;
    check_names(file, "workflow/secrets", file.matrix.workflow.secrets.iter())?;
    check_names(file, "project/pass-env", project.pass_env.iter())
}

/// What is allowed, and more likely a slip.
pub fn doubts(project: &Project) -> Vec<String> {
    const BUILD_TYPES: [&str; 5] = ["Release", "MinSizeRel", "RelWithDebInfo", "Debug", "None"];
    let mut doubts = Vec::new();
    let build_type = &project.build_type;
    if !BUILD_TYPES.iter().any(|known| known.eq_ignore_ascii_case(build_type)) {
        let suggestion = did_you_mean(build_type, BUILD_TYPES);
        doubts.push(format!("CMake has no flags of its own for the build-type `{build_type}`{suggestion}"));
    }
    // The command is a shell's, so other braces are its own.
    let names = project.test.run.iter().flat_map(|command| placeholders::placeholders(command));
    for (_, name) in names.filter(|(_, name)| *name != "source" && nearest(name, ["source"]).is_some()) {
        doubts.push(format!("`{{{name}}}` in test.run is no placeholder; did you mean `{{source}}`?"));
    }
    doubts
}

pub fn check_build_values(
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
