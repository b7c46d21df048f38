//! Carries out a plan's builds, with CMake or with the project's own backend.

mod backend;
mod cmake;
mod cmake_options;
mod context;
mod diagnose;
mod downloads;
mod excerpt;
mod graph;
mod inspect;
mod load;
mod natives;
mod pep517;
mod portable;
mod prebuilt;
mod python;
mod reproduce;
mod runner;
mod shell;
mod steps;
mod symbols;
mod workspace;

use std::path::PathBuf;

use anyhow::{Context, Result};
pub use context::GPU_VARIABLES;
pub use diagnose::{Failure, NoHipCode};
use hipwheel_compile::{self as compile, Shard, Summary};
use hipwheel_formats::python::WheelName;
use hipwheel_plan::plan::{BuildSpec, Plan, Recipe};
use hipwheel_support::error::Hint;
use hipwheel_support::places::Places;
use hipwheel_support::{actions, ui, usage};
use hipwheel_toolchain::toolchain;
pub use load::LoadRequest;
pub use reproduce::{Invocation, Reproduction};
use runner::Run;
pub use shell::shell;

use crate::artifact::record::Record;
use crate::artifact::{self, Artifact};
use crate::source::Snapshot;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "build")]
#[command(next_help_heading = "Building")]
pub struct Options {
    #[command(flatten)]
    pub compile: compile::Options,
    #[command(flatten)]
    pub pep517: Pep517Options,
    #[command(flatten)]
    pub toolchain: toolchain::Options,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "backend")]
#[command(next_help_heading = "Packaging")]
pub struct Pep517Options {
    /// Run the project's wheel backend from the Python that is there, and install nothing for it
    #[arg(long)]
    pub no_isolation: bool,
}

/// What one build left in `output/`.
#[derive(Debug, serde::Serialize)]
pub struct Built {
    pub target: String,
    /// This is the target's name, followed by the family, and under pep517 by the PyTorch and the Python.
    pub build: String,
    pub libraries: Vec<Record>,
    pub compile: Summary,
    /// These are the files that `libraries` describe.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    #[serde(skip)]
    wheel: Option<WheelName>,
}

/// Runs the plan's builds, or one shard's part of them. The caller holds the checkout's lock.
pub fn build(
    plan: &Plan,
    snapshot: &Snapshot,
    options: &Options,
    shard: Option<Shard>,
) -> Result<Vec<Built>> {
    plan.builds.iter().try_for_each(|spec| check_source(plan, snapshot, spec))?;
    snapshot.pyproject(plan).map_or(Ok(()), |pyproject| plan.check_pythons(&pyproject))?;
    let mut run = Run::new(&plan.places, snapshot, options, shard)?;
    run.session.list_of_used = Some(compile::used_file(&plan.places));
    let specs = if shard.is_some() { plan.undivided_builds() } else { plan.builds.clone() };
    let mut done: Vec<(&BuildSpec, Built)> = Vec::new();
    for spec in &specs {
        let siblings = Vec::from_iter(done.iter().filter(|(other, _)| other.is_sibling_of(spec)));
        if shard.is_some() && !siblings.is_empty() {
            // The first Python's build has put the device code into the cache for all.
            continue;
        }
        let mut wheels = siblings.iter().filter_map(|(_, built)| built.wheel.as_ref());
        if let Some(WheelName { python, abi, .. }) = wheels.find(|wheel| spec.is_served_by(wheel)) {
            Artifact::withdraw(spec, &plan.places)?;
            ui::status(
                "Skipped",
                format_args!("{}: the {python}-{abi} wheel serves this Python too", spec.id),
            );
            continue;
        }
        let (artifact, compile) = match shard {
            Some(shard) => build_shard(plan, &run, spec, shard)?,
            None => build_one(plan, &run, spec)?,
        };
        artifact.records().filter_map(inspect::native_cpu_fault).for_each(|fault| ui::advise(&fault));
        let planned = plan.wheels.iter().find(|wheel| wheel.base.id == spec.id);
        let built = Built {
            target: spec.target.name.clone(),
            build: spec.id.clone(),
            libraries: artifact.libraries.iter().filter_map(|library| library.record.clone()).collect(),
            compile,
            paths: artifact.libraries.iter().map(|library| library.path.clone()).collect(),
            wheel: artifact.wheel_name(planned.map_or(&plan.project().wheel, |it| &it.settings))?,
        };
        done.push((spec, built));
    }
    let built: Vec<Built> = done.into_iter().map(|(_, built)| built).collect();
    let summaries: Vec<_> = built.iter().map(|built| (built.build.as_str(), &built.compile)).collect();
    options.compile.write_timings(&plan.places, &summaries)?;
    Ok(built)
}

fn build_one(plan: &Plan, run: &Run, spec: &BuildSpec) -> Result<(Artifact, Summary)> {
    let again = |prepared| Reproduction::new(plan, spec, run.options, prepared);
    let prepared = runner::prepare_toolchain(spec, run.places, run.options);
    // At a terminal, the same command would only bury the hint on how to get the toolchain.
    let prepared = if actions::active() {
        prepared.with_context(|| again(None))
    } else {
        prepared.context(spec.target.name.clone())
    }?;
    artifact::withdraw_strays(plan, &spec.target)?;
    runner::run(run, spec, &prepared).with_context(|| again(Some(&prepared)))
}

/// A shard leaves only cache entries.
fn build_shard(plan: &Plan, run: &Run, spec: &BuildSpec, shard: Shard) -> Result<(Artifact, Summary)> {
    let (started, name) = (std::time::Instant::now(), &spec.target.name);
    if spec.target.gpus().next().is_none() {
        Artifact::withdraw(spec, run.places)?;
        ui::status("Skipped", format_args!("{name}: it has no device code for AMD GPUs"));
        return Ok(Default::default());
    }
    let result = build_one(plan, run, spec)?;
    ui::status("Cached", format_args!("shard {shard} of {name} in {:.1} s", started.elapsed().as_secs_f64()));
    Ok(result)
}

/// Runs the build of a base wheel, or finds the wheel that the same inputs gave before.
pub(crate) fn base_wheel(
    spec: &BuildSpec,
    places: &Places,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<Artifact> {
    let prepared = runner::prepare_toolchain(spec, places, options)?;
    Ok(runner::run(&Run::new(places, snapshot, options, None)?, spec, &prepared)?.0)
}

/// Refuses a source that lacks the file from which the build starts.
pub(crate) fn check_source(plan: &Plan, snapshot: &Snapshot, spec: &BuildSpec) -> Result<()> {
    if !spec.target.before_build.is_empty() || !spec.downloads.is_empty() {
        // That file may come from a step.
        return Ok(());
    }
    let Recipe::CMake(recipe) = &spec.recipe else {
        return snapshot.require(plan, "project/wheel/source", &spec.project, &backend::BUILD_SCRIPTS);
    };
    let found = snapshot.require(plan, "project/cmake-source", &recipe.source, &["CMakeLists.txt"]);
    let compiles_itself = ["setup.py", "meson.build"].iter().any(|name| snapshot.has(&spec.project, name));
    if compiles_itself && !snapshot.has_anywhere("CMakeLists.txt") {
        return found.hint("set `driver: pep517` under `project`, and the project's own backend compiles");
    }
    found
}

/// Refuses a call that this machine can never carry out, before the source is read.
pub fn check_call(plan: &Plan, options: &Options, shard: Option<Shard>) -> Result<()> {
    shard.map_or(Ok(()), |shard| shard.check(&plan.targets))?;
    plan.targets.iter().try_for_each(|target| toolchain::check(target, &options.toolchain))?;
    if options.toolchain.image_digest.is_some()
        && plan.targets.iter().all(|it| it.toolchain.image().is_none())
    {
        return Err(usage!(
            "--image-digest is for a target whose toolchain is an image, and none is selected"
        ));
    }
    Ok(())
}
