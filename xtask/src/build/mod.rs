//! Configures, compiles and collects the selected targets.

mod cmake;

mod diagnose;

mod graph;
mod load;
mod reproduce;
mod shell;

mod target;
mod workspace;

use anyhow::{Context, Result};

pub use diagnose::Failure;

pub use reproduce::Reproduction;
pub use shell::shell;

use target::Build;
use workspace::Workspace;

use crate::artifact::collect::{self, Claims};
use crate::artifact::record::Record;
use crate::compile::{self, Session, Shard, Summary};
use crate::plan::{Plan, Target};
use crate::source::Snapshot;
use crate::support::{actions, ui};
use crate::{toolchain, usage};

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "build")]
#[command(next_help_heading = "Building")]
pub struct Options {
    #[command(flatten)]
    pub compile: compile::Options,
    #[command(flatten)]
    pub toolchain: toolchain::Options,
}

/// What one target's build left in `output/`.
#[derive(Debug, serde::Serialize)]
pub struct Built {
    pub target: String,
    pub libraries: Vec<Record>,
    pub compile: Summary,
}

impl Built {
    fn new(target: &Target, libraries: Vec<Record>, compile: Summary) -> Self {
        Self { target: target.name.clone(), libraries, compile }
    }
}

/// The caller holds the checkout's lock.
pub fn build(
    plan: &Plan,
    snapshot: &Snapshot,
    options: &Options,
    shard: Option<Shard>,
) -> Result<Vec<Built>> {
    shard.map_or(Ok(()), |shard| shard.check(&plan.targets))?;
    plan.targets.iter().try_for_each(|target| toolchain::check(target, &options.toolchain))?;
    if options.toolchain.image_digest.is_some()
        && plan.targets.iter().all(|it| it.toolchain.image().is_none())
    {
        return Err(usage!(
            "--image-digest is for a target whose toolchain is an image, and none is selected"
        ));
    }
    snapshot.require(plan, "project/cmake-source", &plan.project().cmake_source, &["CMakeLists.txt"])?;
    let session = &Session::start(&options.compile, options.toolchain.offline)?;
    let mut claims = Claims::default();
    let build_target = |target: &Target| {
        if let Some(shard) = shard.filter(|shard| shard.divide(target.gpus()).0.is_empty()) {
            collect::withdraw(&plan.places.output(target.os), &target.name)?;
            ui::status("Skipped", format_args!("{}: shard {shard} has no architecture of it", target.name));
            return Ok(Built::new(target, Vec::new(), Summary::default()));
        }
        let again = |ready| Reproduction::new(plan, target, options, ready);
        let ready = toolchain::prepare(target, &plan.places, &options.toolchain);
        // At a terminal, the same command would only bury the hint on how to get the toolchain.
        let ready = if actions::active() {
            ready.with_context(|| again(None))
        } else {
            ready.context(target.name.clone())
        }?;
        let again = again(Some(&ready));
        let workspace = Workspace::new(&plan.places, &target.name, snapshot);
        Build { plan, target, snapshot, options, session, shard, ready, workspace }
            .run(&mut claims)
            .context(again)
    };
    let built: Vec<Built> = plan.targets.iter().map(build_target).collect::<Result<_>>()?;
    let summaries: Vec<_> = built.iter().map(|built| (built.target.as_str(), &built.compile)).collect();
    options.compile.conclude(&plan.places, &summaries)?;
    Ok(built)
}
