//! `before-build`: the matrix's own commands, which run in the copy before the project's build.

use anyhow::{Context as _, Result, anyhow};
use hipwheel_compile::Summary;
use hipwheel_support::error::Hint;
use hipwheel_support::process::Log;
use hipwheel_support::{interrupt, ui};
use hipwheel_toolchain::engine::Job;

use super::context::Context;
use super::runner::Build;

/// Fills the Python environment for the commands, or for a build by CMake.
pub(crate) fn install_requirements(build: &Build, context: &Context, log: &mut Log) -> Result<()> {
    let (spec, commands) = (build.spec, &build.spec.target.before_build);
    // A backend installs its own requirements.
    let Some(python) = build.python.as_ref().filter(|_| spec.pep517().is_none() || !commands.is_empty())
    else {
        return Ok(());
    };
    let pyproject = build.pyproject().ok();
    let declared = Vec::from_iter(pyproject.iter().flat_map(|it| it.build_requirements()).map(str::to_owned));
    if let Err(error) = python.install(&declared, &context.installer(), log) {
        // The commands may be about to replace the file that asks for something which cannot be had.
        interrupt::check()?;
        if commands.is_empty() || python.install(&[], &context.installer(), log).is_err() {
            return Err(error);
        }
        ui::note(
            "the project's own build requirements cannot be installed yet, so `before-build` runs without them",
        );
    }
    Ok(())
}

/// Runs the commands, and counts their compiles.
pub fn before_build(build: &Build, context: &Context, log: &mut Log) -> Result<Summary> {
    let (spec, commands) = (build.spec, &build.spec.target.before_build);
    if commands.is_empty() {
        return Ok(Summary::default());
    }

    let mut template = context.project_job().within(&context.source);
    context.cmake_options.intercept(context.environment, &mut template)?;
    let run_all = |_| {
        for (number, command) in (1..).zip(commands) {
            if let Some(name) = context.values.lacking(command) {
                let why = anyhow!("`before-build` needs `{{{name}}}`, and {} has none", spec.target.name);
                return Err(why.hint("give that target a `before-build` of its own"));
            }
            let Job { arguments, verbatim, .. } = Job::shell(&context.values.expand_in_command(command));
            let job = Job { arguments, verbatim, ..template.clone() };
            let ran = build.step("`before-build`", &job, context.environment, log);
            ran.with_context(|| format!("command {number} of {}", commands.len()))?;
        }
        Ok(())
    };
    Ok(build.counted(build.compiling(None, run_all))?.1)
}
