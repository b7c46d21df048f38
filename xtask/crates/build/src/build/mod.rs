//! Carries out a plan's builds, with CMake or with the project's own backend.

mod backend;
mod base;
mod cmake;
mod context;
mod diagnose;
mod graph;
mod load;
mod natives;
mod pep517;
mod portable;
mod prebuilt;
mod reproduce;
mod shell;
mod symbols;
mod target;
mod venv;
mod workspace;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use base::{BaseWheel, base_wheel};
pub use diagnose::Failure;
pub use reproduce::{Repeat, Reproduction};
pub use shell::shell;
use target::Build;
use workspace::Workspace;

use crate::artifact::built_wheel::BuiltWheel;
use crate::artifact::collect::{self, Claims};
use crate::artifact::record::Record;
use crate::source::Snapshot;
use hipwheel_compile::{self as compile, Session, Shard, Summary};
use hipwheel_formats::python::WheelName;
use hipwheel_plan::matrix;
use hipwheel_plan::plan::{BuildPlan, Driver, Plan, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::usage;
use hipwheel_support::{actions, files, ui};
use hipwheel_toolchain::toolchain;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "build")]
#[command(next_help_heading = "Building")]
pub struct Options {
    #[command(flatten)]
    pub compile: compile::Options,
    #[command(flatten)]
    pub backend: BackendOptions,
    #[command(flatten)]
    pub toolchain: toolchain::Options,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "backend")]
#[command(next_help_heading = "Packaging")]
pub struct BackendOptions {
    /// Run the project's wheel backend from the Python that is there, and install nothing for it
    #[arg(long)]
    pub no_isolation: bool,
}

/// What one build left in `output/`.
#[derive(Debug, serde::Serialize)]
pub struct Built {
    pub target: String,
    /// The target's name, followed by the family, and under pep517 by the PyTorch and the Python.
    pub build: String,
    pub libraries: Vec<Record>,
    pub compile: Summary,
    /// Of `libraries`.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// Under pep517, the wheel with the Python tags that its contents allow.
    #[serde(skip)]
    wheel: Option<WheelName>,
}

impl Built {
    fn nothing(target: &Target, id: &str, compile: Summary) -> Self {
        let (target, build) = (target.name.clone(), id.to_owned());
        Self { target, build, libraries: Vec::new(), compile, paths: Vec::new(), wheel: None }
    }

    fn libraries(target: &Target, libraries: Vec<Record>, folder: &Path, compile: Summary) -> Self {
        let paths = libraries.iter().map(|record| folder.join(&record.library)).collect();
        Self { libraries, paths, ..Self::nothing(target, &target.id(), compile) }
    }

    fn wheel(target: &Target, stored: &BuiltWheel, libraries: Vec<Record>, compile: Summary) -> Result<Self> {
        let paths = stored.natives().into_iter().map(|native| native.path).collect();
        Ok(Self {
            libraries,
            paths,
            wheel: Some(stored.name()?),
            ..Self::nothing(target, &stored.build, compile)
        })
    }
}

/// The caller holds the checkout's lock.
pub fn build(
    plan: &Plan,
    snapshot: &Snapshot,
    options: &Options,
    shard: Option<Shard>,
) -> Result<Vec<Built>> {
    check(plan, snapshot, options, shard)?;
    let session = &Session::start(&options.compile, options.toolchain.offline)?;
    let builds = if shard.is_some() { plan.undivided_builds() } else { plan.builds.clone() };
    let (mut claims, mut done) = (Claims::default(), Vec::<(&BuildPlan, Built)>::new());
    for planned in &builds {
        let BuildPlan { id, target, driver } = planned;
        let mut siblings = done.iter().filter(|(other, _)| other.is_sibling_of(planned)).peekable();
        if shard.is_some() && siblings.peek().is_some() {
            // The first Python's build has put the device code into the cache for all.
            continue;
        }
        if let Some(wheel) =
            siblings.filter_map(|(_, built)| built.wheel.as_ref()).find(|wheel| planned.is_served_by(wheel))
        {
            files::remove(&plan.output_of_build(target, id))?;
            ui::status(
                "Skipped",
                format_args!("{id}: the {}-{} wheel serves this Python too", wheel.python, wheel.abi),
            );
            continue;
        }
        if let Some(shard) = shard.filter(|shard| shard.divide(target.gpus()).0.is_empty()) {
            collect::withdraw(plan, target)?;
            ui::status("Skipped", format_args!("{}: shard {shard} has no architecture of it", target.name));
            done.push((planned, Built::nothing(target, id, Summary::default())));
            continue;
        }
        let again = |ready| Reproduction::new(plan, planned, options, ready);
        let ready = portable::toolchain(plan, target, options);
        // At a terminal, the same command would only bury the hint on how to get the toolchain.
        let ready = &if actions::active() {
            ready.with_context(|| again(None))
        } else {
            ready.context(target.name.clone())
        }?;
        let workspace = Workspace::new(&plan.places, id, snapshot)?;
        let build = Build { plan, id, target, snapshot, options, session, shard, ready, workspace };
        let built = match (driver, shard) {
            (Driver::CMake, _) => build.run_cmake(&mut claims),
            (Driver::Pep517(variant), None) => build.run_pep517(variant),
            (Driver::Pep517(variant), Some(shard)) => {
                Build { target: &part_of(target, shard), ..build }.run_pep517(variant)
            }
        };
        let built = built.with_context(|| again(Some(ready)))?;
        built.libraries.iter().for_each(|it| portable::warn_of_native_cpu(&it.library, &it.native_cpu));
        done.push((planned, built));
    }
    let built: Vec<Built> = done.into_iter().map(|(_, built)| built).collect();
    let summaries: Vec<_> = built.iter().map(|built| (built.build.as_str(), &built.compile)).collect();
    options.compile.conclude(&plan.places, &summaries)?;
    Ok(built)
}

/// A backend cannot be asked for single objects, so a shard builds the whole wheel for its own GPUs.
fn part_of(target: &Target, shard: Shard) -> Target {
    let own = shard.divide(target.gpus()).0;
    let part = target.architectures().iter().filter(|it| own.contains(&it.to_string()));
    target.with_architectures(part.cloned().collect())
}

/// Finds what would stop a later build, before the first one starts.
fn check(plan: &Plan, snapshot: &Snapshot, options: &Options, shard: Option<Shard>) -> Result<()> {
    shard.map_or(Ok(()), |shard| shard.check(&plan.targets))?;
    plan.targets.iter().try_for_each(|target| toolchain::check(target, &options.toolchain))?;
    if options.toolchain.image_digest.is_some()
        && plan.targets.iter().all(|it| it.toolchain.image().is_none())
    {
        return Err(usage!(
            "--image-digest is for a target whose toolchain is an image, and none is selected"
        ));
    }
    let project = plan.project();
    if project.driver == matrix::Driver::CMake {
        let found =
            snapshot.require(plan, "project/cmake-source", &project.cmake_source, &["CMakeLists.txt"]);
        let compiles_itself =
            ["setup.py", "meson.build"].iter().any(|name| snapshot.has(&project.wheel.source, name));
        match compiles_itself && !snapshot.has_anywhere("CMakeLists.txt") {
            true => {
                found.hint("set `driver: pep517` under `project`, and the project's own backend compiles")?
            }
            false => found?,
        }
    }
    snapshot.pyproject(plan).map_or(Ok(()), |pyproject| plan.check_pythons(&pyproject))
}
