//! One target's build, from the copy of its source to its libraries in `output/`.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::cmake::CMake;
use super::workspace::{State, Workspace};
use super::{Built, Failure, Options, load};
use crate::artifact::collect::{self, Claims, Found};
use crate::artifact::record::Record;
use crate::compile::{Session, Shard, Summary, Wiring};
use crate::engine::{self, Access, Environment, Job, Mount};
use crate::plan::{Plan, Target};
use crate::rocm::Os;
use crate::source::Snapshot;
use crate::support::error::Hint;
use crate::support::files::{self, fingerprint};
use crate::support::process::Log;
use crate::support::text::join;
use crate::support::ui;
use crate::toolchain::{Ready, Sdk};

pub struct Build<'a> {
    pub plan: &'a Plan,
    pub target: &'a Target,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub session: &'a Session,
    pub shard: Option<Shard>,
    pub ready: Ready,
    pub workspace: Workspace,
}

impl Build<'_> {
    pub fn run(&self, claims: &mut Claims) -> Result<Built> {
        let Self { plan, target, workspace, .. } = self;
        let output = plan.places.output(target.os);
        let (configuration, files) = (self.configuration(), self.snapshot.manifest());
        let mut earlier = workspace.state().filter(|state| state.can_continue(&configuration, &files));

        // Only a toolchain with an identity is known not to have changed; Ninja has to look at any other.
        let unchanged = |state: &&State| {
            self.ready.identity.is_some()
                && self.shard.is_none()
                && (&state.files, &state.architectures) == (&files, &target.architectures)
                && !state.records.is_empty()
                && state.records.iter().all(|record| collect::is_stored(record, &output))
        };
        if let Some(state) = earlier.as_ref().filter(unchanged) {
            state.records.iter().try_for_each(|record| claims.claim(record))?;
            ui::status("Fresh", &target.name);
            return Ok(Built::new(target, state.records.clone(), Summary::default()));
        }

        let started = Instant::now();
        collect::withdraw(&output, &target.name)?;
        workspace.synchronise(self.snapshot, earlier.as_ref())?;
        let mut environment = self.open(&[])?;
        let sdk = self.probe(&mut environment, "Building")?;
        if earlier.take_if(|state| state.sdk != fingerprint(&sdk)).is_some() {
            workspace.synchronise(self.snapshot, None)?;
        }
        let cmake = self.cmake(&environment, &sdk)?;
        let mut log = Log::create(plan.places.log(&target.name))?;

        if earlier.as_ref().is_none_or(|state| state.architectures != target.architectures) {
            self.configure(&cmake, &environment, &mut log, earlier.is_none())?;
        }
        let compiled = self.compile(&cmake, &environment, &mut log);
        let architectures = target.architectures.clone();
        let mut state =
            State { configuration, sdk: fingerprint(&sdk), architectures, files, records: Vec::new() };
        let is_sound =
            |error: &anyhow::Error| error.downcast_ref().is_some_and(|it: &Failure| !it.is_full_disk());
        if compiled.as_ref().err().is_none_or(is_sound) {
            workspace.save(&state)?;
        }
        let summary = compiled?;
        if let Some(shard) = self.shard {
            let (name, seconds) = (&target.name, started.elapsed().as_secs_f64());
            let part = join(shard.divide(target.gpus()).0, " ");
            ui::status("Cached", format_args!("shard {shard} of {name} ({part}) in {seconds:.1} s"));
            return Ok(Built::new(target, Vec::new(), summary));
        }

        state.records = self.collect(&cmake, &environment, &sdk, &mut log, claims)?;
        workspace.save(&state)?;
        ui::status("Built", format_args!("{} in {:.1} s", target.name, started.elapsed().as_secs_f64()));
        Ok(Built::new(target, state.records, summary))
    }

    fn configure(&self, cmake: &CMake, environment: &Environment, log: &mut Log, first: bool) -> Result<()> {
        let printed = self.step("the configure", &cmake.configure(), environment, log)?;
        // A second configure skips the compiler checks, and so some of the reading.
        let unread = if first { cmake.unread_options(&printed) } else { Vec::new() };
        ensure!(
            unread.is_empty(),
            anyhow!("the project never reads the CMake option {}", join(unread, ", "))
                .hint("check its spelling; an option for some targets only belongs under their own `cmake`")
        );
        Ok(())
    }

    /// Runs Ninja. A shard asks it only for the HIP objects, and none may count as up to date.
    fn compile(&self, cmake: &CMake, environment: &Environment, log: &mut Log) -> Result<Summary> {
        let (project, build) = (self.plan.project(), &self.workspace.build);
        let goals = if self.shard.is_some() { cmake.hip_objects()? } else { project.cmake_targets.to_vec() };
        #[cfg(unix)]
        if environment.is_host() {
            cmake.notice_replaced_inputs()?;
        }
        if self.shard.is_some() {
            if goals.is_empty() {
                ui::warn("no HIP file goes through hipwheel's launcher, so there is nothing to shard");
                return Ok(Summary::default());
            }
            goals.iter().try_for_each(|object| files::remove(&build.join(object)))?;
        }
        let ninja = |jobs| self.step("the build", &cmake.compile(jobs, &goals), environment, log);
        let (compiled, summary) =
            self.session.run(project.package.as_ref(), self.target, build, self.shard, ninja);
        compiled?;
        summary.print(self.options.compile.explain);
        Ok(summary)
    }

    /// Loads what the build made, and stores it in `output/`.
    fn collect(
        &self,
        cmake: &CMake,
        environment: &Environment,
        sdk: &Sdk,
        log: &mut Log,
        claims: &mut Claims,
    ) -> Result<Vec<Record>> {
        let Self { plan, target, workspace, .. } = self;
        let libraries = collect::require(&cmake.outputs()?, plan.project().libraries.of(target.backend))?;
        if target.os == Os::Linux {
            let job = load::job(environment, &libraries, &workspace.build.join("hipwheel-load"))?;
            self.step("loading the library", &cmake.job(&job.arguments), environment, log)?;
        }
        let records: Vec<Record> =
            libraries.iter().map(|library| self.record(library, sdk)).collect::<Result<_>>()?;
        records.iter().try_for_each(|record| claims.claim(record))?;
        for (library, record) in libraries.iter().zip(&records) {
            collect::store(&library.path, record, &plan.places.output(target.os), &plan.places.staging())?;
        }
        Ok(records)
    }

    /// Of everything that the build depends on, but for the source, the architectures and the probe.
    pub fn configuration(&self) -> String {
        let project = self.plan.project();
        let passed = project.pass_env.iter().map(String::as_str).chain(["SOURCE_DATE_EPOCH"]);
        let on_host = self.ready.base.kind() == engine::Kind::Host;
        fingerprint(&(
            env!("CARGO_PKG_VERSION"),
            Target { architectures: Vec::new(), ..self.target.clone() },
            (&project.cmake_source, self.snapshot.git_identity()),
            (&project.build_type, &project.cmake_targets, project.libraries.of(self.target.backend)),
            passed.map(|name| (name, std::env::var(name).ok())).collect::<Vec<_>>(),
            (self.ready.base.kind(), &self.ready.identity, &self.ready.provenance),
            self.session.configuration(on_host),
            on_host.then(|| (engine::host_variables(), self.workspace.build.display().to_string())),
        ))
    }

    pub fn open(&self, further: &[Mount]) -> Result<Environment> {
        let mounts =
            [&self.workspace.mounts(), &self.session.mounts(&self.workspace.launcher)?, further].concat();
        self.ready.open(Access { mounts, ..Access::default() })
    }

    pub fn cmake<'a>(&'a self, environment: &'a Environment, sdk: &Sdk) -> Result<CMake<'a>> {
        let Self { plan, target, workspace, .. } = self;
        let mut cmake = CMake::new(environment, plan.project(), target, sdk, workspace);
        let Workspace { source, build, launcher: folder, .. } = workspace;
        let wiring = Wiring { source, build, folder, roots: Vec::new(), hip: cmake.hip.clone() };
        cmake.launch_with(&self.session.wire(environment, &wiring)?);
        Ok(cmake)
    }

    pub fn probe(&self, environment: &mut Environment, verb: &str) -> Result<Sdk> {
        // The matrix may say where the SDK is.
        let literal = self.target.env.iter().filter(|(_, value)| !value.contains('{'));
        environment.variables.extend(literal.map(|(name, value)| (name.clone(), value.clone())));
        let sdk = Sdk::enter(environment, &self.ready, self.target.backend)?;
        let hip = sdk
            .hip
            .as_ref()
            .map(|hip| format!("HIP {}, {}, ", hip.version, join(&self.target.architectures, " ")));
        ui::status(
            verb,
            format_args!(
                "{} ({}under {})",
                self.target.name,
                hip.unwrap_or_default(),
                self.ready.base.kind()
            ),
        );
        sdk.check(environment, self.target, &self.ready)?;
        Ok(sdk)
    }

    /// Gives what the job printed, or a [`Failure`].
    fn step(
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

    fn record(&self, library: &Found, sdk: &Sdk) -> Result<Record> {
        Ok(Record {
            hip: sdk.hip.as_ref().map(|hip| hip.version),
            compiler: sdk.compiler.clone(),
            toolchain: Some(self.ready.provenance.clone()),
            source_digest: Some(self.snapshot.digest()),
            ..Record::planned(&library.name, files::sha256_file(&library.path)?, self.target)
        })
    }
}
