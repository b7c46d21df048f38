//! What the drivers share of one build: its inputs, its toolchain, its steps and its records.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use hipwheel_compile::{Session, Shard, Summary};
use hipwheel_plan::plan::{Plan, Target};
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::{Access, Environment, Job, Mount};
use hipwheel_toolchain::toolchain::{self, Entered, Ready, Sdk};

use super::context::passed_names;
use super::workspace::Workspace;
use super::{Built, Failure, Options};
use crate::artifact::record::Record;
use crate::source::Snapshot;

pub struct Build<'a> {
    pub plan: &'a Plan,
    /// Names its log.
    pub id: &'a str,
    pub target: &'a Target,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub session: &'a Session,
    pub shard: Option<Shard>,
    pub ready: &'a Ready,
    pub workspace: Workspace,
}

impl Build<'_> {
    /// A hash of all inputs, with the driver's own in `more`. There is none for a toolchain without an
    /// identity, such as the host's, since any of its files may have changed.
    pub fn key(&self, more: &impl serde::Serialize) -> Option<String> {
        self.ready.identity.is_some().then(|| self.known_inputs(more))
    }

    /// A hash of the inputs that can be known.
    pub fn known_inputs(&self, more: &impl serde::Serialize) -> String {
        let (project, target) = (self.plan.project(), self.target);
        let waivers = self.plan.file.matrix.audit.waive.iter().map(|it| (it.rule, &it.library));
        fingerprint(&(
            files::stamp_of_this_program(),
            self.snapshot.identity(),
            (target, &target.settings, &project.package, project.libraries.of(target.backend())),
            Vec::from_iter(waivers),
            join(self.plan.file.matrix.audit.provided.iter(), " "),
            &target.wheel.requires.as_deref(),
            Vec::from_iter(passed_names(project).map(|name| (name, std::env::var_os(name)))),
            (self.ready.base.kind(), &self.ready.identity, &self.ready.provenance),
            self.options.compile.plain,
            more,
        ))
    }

    /// Whether its HIP files are meant to be split by GPU.
    pub fn splits(&self) -> bool {
        !self.options.compile.plain && self.target.gpus().next().is_some()
    }

    pub fn access(&self, further: &[Mount]) -> Result<Access> {
        let mounts =
            [&self.workspace.mounts(), &self.session.mounts(&self.workspace.launcher)?, further].concat();
        Ok(Access { mounts, ..Access::default() })
    }

    pub fn enter(&self, further: &[Mount]) -> Result<Entered> {
        toolchain::enter(self.ready, self.target, self.access(further)?)
    }

    /// Announces the build, and holds the SDK to the target.
    pub fn check(&self, Entered { environment, sdk }: &Entered, verb: &str) -> Result<()> {
        let gpus = join(self.target.architectures(), " ");
        let hip = sdk.hip.as_ref().map(|hip| format!("HIP {}, {gpus}, ", hip.version)).unwrap_or_default();
        ui::status(verb, format_args!("{} ({hip}under {})", self.id, self.ready.base.kind()));
        sdk.check(environment, self.target, self.ready, self.plan.project().driver)
    }

    /// Gives what the job printed, or a [`Failure`].
    pub fn step(
        &self,
        step: &'static str,
        job: &Job,
        environment: &Environment,
        log: &mut Log,
    ) -> Result<String> {
        let output = log.run(&job.to_string(), environment.command(job))?;
        if !output.status.success() {
            environment.check_running()?;
            self.snapshot.warn_of_absent_submodules();
        }
        let copy = environment.path(&self.workspace.source);
        ensure!(
            output.status.success(),
            Failure::new(step, &output.text, &copy, self.snapshot.folder(), log.path())
        );
        Ok(output.text)
    }

    /// The end of a shard's build, which leaves only cache entries.
    pub fn cached(&self, summary: Summary, started: Instant) -> Built {
        if let Some(shard) = self.shard {
            let (name, seconds) = (&self.target.name, started.elapsed().as_secs_f64());
            let part = join(shard.divide(self.plan.target(name).unwrap_or(self.target).gpus()).0, " ");
            ui::status("Cached", format_args!("shard {shard} of {name} ({part}) in {seconds:.1} s"));
        }
        Built::nothing(self.target, self.id, summary)
    }

    pub fn record(&self, name: &str, path: &Path, sdk: &Sdk) -> Result<Record> {
        Ok(Record {
            hip: sdk.hip.as_ref().map(|hip| hip.version),
            compiler: sdk.compiler.clone(),
            toolchain: Some(self.ready.provenance.clone()),
            source_digest: Some(self.snapshot.digest().to_owned()),
            settings: Some(self.target.settings.clone()),
            ..Record::planned(name, files::sha256_file(path)?, self.target)
        })
    }
}
