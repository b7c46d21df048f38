//! The one sequence that every build goes through: key, reuse, reset, drive, inspect, store.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result};
use hipwheel_compile::journal::Journal;
use hipwheel_compile::{Division, Session, Shard, Summary};
use hipwheel_formats::python::pyproject::{self, Pyproject};
use hipwheel_plan::plan::{BuildSpec, Recipe, Target, Toolchain};
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::places::Places;
use hipwheel_support::process::{Log, Output};
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::{Access, Downloads, Environment, Job, Mount};
use hipwheel_toolchain::toolchain::{self, OpenToolchain, PreparedToolchain};

use super::backend::Frontend;
use super::cmake::CMakeDriver;
use super::context::{Context, passed_names};
use super::pep517::Pep517Driver;
use super::python::BuildPython;
use super::shell::Scripts;
use super::workspace::{State, Workspace};
use super::{Failure, Options, downloads, inspect, steps};
use crate::artifact::Artifact;
use crate::artifact::collect::{Claims, Found};
use crate::artifact::library::Library;
use crate::source::Snapshot;

/// What all the builds of one call share. It has no matrix, so a build can read only its [`BuildSpec`].
pub struct Run<'a> {
    pub places: &'a Places,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub session: Session,
    pub shard: Option<Shard>,
    claims: Claims,
}

impl<'a> Run<'a> {
    pub fn new(
        places: &'a Places,
        snapshot: &'a Snapshot,
        options: &'a Options,
        shard: Option<Shard>,
    ) -> Result<Self> {
        let session = Session::start(&options.compile, options.toolchain.offline)?;
        Ok(Self { places, snapshot, options, session, shard, claims: Claims::default() })
    }
}

/// Gets the build's toolchain, with the sysroot for its `glibc`.
pub(crate) fn prepare_toolchain(
    spec: &BuildSpec,
    places: &Places,
    options: &Options,
) -> Result<PreparedToolchain> {
    if spec.runs_as_caller() {
        return Ok(PreparedToolchain::host(&options.toolchain));
    }
    let prepared = toolchain::prepare(&spec.target, places, &options.toolchain)?;
    let Some(glibc) = spec.target.glibc else { return Ok(prepared) };
    prepared.with_glibc(glibc, &places.log("glibc.toolchain"), &options.toolchain)
}

/// The part of a build that depends on its recipe.
pub trait Driver {
    /// Runs the project's build. `before` counts the compiles of `before-build`.
    fn drive(&self, context: &Context, before: Summary, log: &mut Log) -> Result<Products>;

    /// Compiles one shard's part into the cache.
    fn drive_shard(&self, shard: Shard, context: &Context, log: &mut Log) -> Result<Summary>;

    /// Gives the scripts that run the same commands by hand, in `hipwheel shell`.
    fn scripts(&self, context: &Context, log: &mut Log) -> Result<Scripts>;
}

/// What a driver has made, before any of it is checked.
pub struct Products {
    pub summary: Summary,
    /// Where there is a wheel, each is named by its path in the finished one.
    pub natives: Vec<Found>,
    pub journal: Journal,
    /// These are the project's own requirements. A package among them may bring libraries.
    pub requires: Vec<String>,
    pub wheel: Option<WheelProduct>,
}

pub struct WheelProduct {
    pub path: PathBuf,
    /// This is the exact PyTorch that it was built with.
    pub torch: Option<String>,
    /// It has GPU code objects that are files of their own.
    pub has_loose_code: bool,
}

pub struct Build<'a> {
    pub run: &'a Run<'a>,
    pub spec: &'a BuildSpec,
    pub prepared: &'a PreparedToolchain,
    pub workspace: Workspace,
    pub python: Option<BuildPython>,
    pub downloads: Downloads,
    /// The toolchain is opened only when it is needed, since that may start a container.
    opened: OnceCell<OpenToolchain>,
}

/// Gives the artifact of `spec`: the stored one if no input has changed, and otherwise a new one.
pub fn run(run: &Run, spec: &BuildSpec, prepared: &PreparedToolchain) -> Result<(Artifact, Summary)> {
    let (started, places, is_base) = (Instant::now(), run.places, spec.base_wheel().is_some());
    let build = Build::new(run, spec, prepared, &spec.id)?;
    let key = build.key();
    if let Some(artifact) = build.stored(key.as_deref())? {
        run.claims.claim(artifact.records(), &spec.output)?;
        if is_base {
            ui::status("Reusing", "the base wheel")
        } else {
            ui::status("Fresh", &spec.id)
        }
        return Ok((artifact, Summary::default()));
    }

    let mut log = Log::create(places.log(&spec.id))?;
    Artifact::withdraw(spec, places)?;
    build.reset()?;
    let opened = build.enter(&[])?;
    build.check(opened, "Building")?;
    let context = Context::new(&build, opened)?;
    steps::install_requirements(&build, &context, &mut log)?;
    let before = steps::before_build(&build, &context, &mut log)?;
    if let Some(shard) = run.shard {
        let summary = build.driver()?.drive_shard(shard, &context, &mut log)?.after(before);
        summary.print(run.options.compile.explain);
        return Ok((Artifact::default(), summary));
    }
    let products = build.driver()?.drive(&context, before, &mut log)?;

    let (wheel, libraries) = inspect::inspect(&build, &context, &products, &mut log)?;
    run.claims.claim(libraries.iter().map(|library| &library.record), &spec.output)?;
    let artifact = Artifact::store(spec, places, wheel, &libraries)?;
    // Any file of a toolchain without an identity may change, and only a wheel of Python files depends on none.
    let is_pure = || artifact.records().all(|record| record.library.ends_with("-any.whl"));
    if prepared.identity.is_some() || spec.runs_as_caller() && is_pure() {
        let requirements = build.python.as_ref().map(BuildPython::resolutions).unwrap_or_default();
        let records = artifact.records().cloned().collect();
        build.workspace.save(key, State { requirements, records, ..State::default() })?;
    }
    if !is_base {
        ui::status("Built", format_args!("{} in {:.1} s", spec.id, started.elapsed().as_secs_f64()));
    }
    Ok((artifact, products.summary))
}

impl<'a> Build<'a> {
    /// `name` is that of its workspace.
    pub fn new(
        run: &'a Run,
        spec: &'a BuildSpec,
        prepared: &'a PreparedToolchain,
        name: &str,
    ) -> Result<Self> {
        let workspace = Workspace::new(run.places, name, run.snapshot)?;
        let python = BuildPython::choose(run, spec, prepared, &workspace)?;
        Ok(Self {
            run,
            spec,
            prepared,
            workspace,
            python,
            downloads: Downloads::of_caller(),
            opened: OnceCell::new(),
        })
    }

    pub fn driver(&'a self) -> Result<Box<dyn Driver + 'a>> {
        Ok(match &self.spec.recipe {
            Recipe::CMake(recipe) => Box::new(CMakeDriver { build: self, recipe }),
            Recipe::Pep517(recipe) => {
                let python = self.python.as_ref().context("a backend needs a Python")?;
                Box::new(Pep517Driver { recipe, frontend: Frontend { build: self, python } })
            }
        })
    }

    /// Gives a hash of all inputs but the Python requirements, unless one of them cannot be known.
    pub fn key(&self) -> Option<String> {
        let (Run { snapshot, options, .. }, prepared) = (self.run, self.prepared);
        let python = self.python.as_ref();
        let own_packages = match python.filter(|it| self.spec.runs_as_caller() && !it.is_isolated()) {
            Some(python) => python.stamp_of_own_packages()?,
            None => String::new(),
        };
        let passed =
            Vec::from_iter(passed_names(self.spec).into_iter().map(|it| (std::env::var_os(&it), it)));
        // On the host, the build sees its real folder.
        let folder = prepared.identity.is_none().then(|| self.workspace.folder.as_os_str());
        Some(fingerprint(&(
            files::stamp_of_this_program(),
            self.spec,
            snapshot.identity(),
            passed,
            (prepared.rootfs.kind(), &prepared.identity, &prepared.provenance, folder),
            (options.compile.plain, options.pep517.no_isolation),
            (python.map(|it| it.interpreter.identity()), own_packages),
        )))
    }

    /// Gives the artifact of the last build, if that had the same inputs and its files are still the same.
    fn stored(&self, key: Option<&str>) -> Result<Option<Artifact>> {
        let Some(state) = self.workspace.state(key).filter(|_| self.run.shard.is_none()) else {
            return Ok(None);
        };
        let Ok(artifact) = Artifact::load(self.spec, self.run.places) else { return Ok(None) };
        let is_whole =
            artifact.records().eq(&state.records) && artifact.libraries.iter().all(Library::has_its_bundle);
        let Some(python) = self.python.as_ref().filter(|it| is_whole && it.is_isolated()) else {
            return Ok(is_whole.then_some(artifact));
        };
        // The matrix may give pip's settings among its variables.
        let installer = Context::new(self, self.enter(&[])?)?.installer();
        let mut log = Log::create(self.run.places.log(&format!("{}.requirements", self.spec.id)))?;
        Ok(python.still_resolves(&state.requirements, &installer, &mut log)?.then_some(artifact))
    }

    /// Leaves an empty build tree, and a new copy of the source with the matrix's downloads.
    pub(crate) fn reset(&self) -> Result<()> {
        self.workspace.reset(self.run.snapshot)?;
        downloads::unpack_all(self)
    }

    /// Gives the folder with pyproject.toml, in the copy.
    pub fn project(&self) -> PathBuf {
        self.spec.project.under(&self.workspace.source)
    }

    /// Reads the file as it now is in the copy. An error names the user's own.
    pub fn pyproject(&self) -> Result<Pyproject> {
        let shown = self.spec.project.under(self.run.snapshot.folder()).join(pyproject::FILE_NAME);
        Pyproject::parse(
            &std::fs::read(self.project().join(pyproject::FILE_NAME)).unwrap_or_default(),
            &shown,
        )
    }

    /// Tells whether its HIP files are meant to be split by GPU.
    pub fn splits(&self) -> bool {
        !self.run.options.compile.plain && self.spec.target.gpus().next().is_some()
    }

    /// Opens the toolchain, unless it is open. Only the first call's mounts count.
    pub fn enter(&self, mounts: &[Mount]) -> Result<&OpenToolchain> {
        self.enter_by(
            if self.spec.runs_as_caller() { toolchain::enter_without_sdk } else { toolchain::enter },
            mounts,
        )
    }

    pub(crate) fn enter_by(
        &self,
        open: fn(&PreparedToolchain, &Target, Access) -> Result<OpenToolchain>,
        further: &[Mount],
    ) -> Result<&OpenToolchain> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let launcher = self.run.session.mounts(&self.workspace.launcher)?;
        let python = self.python.as_ref().map(BuildPython::mounts).unwrap_or_default();
        let mounts =
            [&self.workspace.mounts(), &launcher, &python, &self.downloads.mounts(), further].concat();
        let opened = open(self.prepared, &self.spec.target, Access { mounts, ..Access::default() })?;
        Ok(self.opened.get_or_init(|| opened))
    }

    /// Announces the build, and holds the SDK to the target.
    pub fn check(&self, OpenToolchain { environment, sdk }: &OpenToolchain, verb: &str) -> Result<()> {
        let (spec, target) = (self.spec, &self.spec.target);
        if spec.runs_as_caller() {
            ui::status("Packaging", "the base wheel");
            return Ok(());
        } else if spec.base_wheel().is_some() {
            ui::status("Packaging", format_args!("the base wheel in {}", target.name));
            return Ok(());
        }
        let gpus = join(target.architectures(), " ");
        let hip = sdk.hip.as_ref().map(|hip| format!("HIP {}, {gpus}, ", hip.version)).unwrap_or_default();
        ui::status(verb, format_args!("{} ({hip}under {})", spec.id, self.prepared.rootfs.kind()));
        sdk.check(
            environment,
            target,
            self.prepared,
            if spec.pep517().is_none() {
                hipwheel_plan::matrix::Driver::CMake
            } else {
                hipwheel_plan::matrix::Driver::Pep517
            },
        )
    }

    /// Runs one step of the build. It gives what the job printed, or a [`Failure`].
    pub fn step(
        &self,
        step: &'static str,
        job: &Job,
        environment: &Environment,
        log: &mut Log,
    ) -> Result<String> {
        let output = log.run(&job.to_string(), environment.command(job))?;
        self.require_success(step, output, environment, log)
    }

    /// Gives what a step printed, or the [`Failure`] that its output shows.
    pub(crate) fn require_success(
        &self,
        step: &'static str,
        output: Output,
        environment: &Environment,
        log: &Log,
    ) -> Result<String> {
        if output.status.success() {
            return Ok(output.answer);
        }
        environment.check_running()?;
        let root = match &self.spec.target.toolchain {
            Toolchain::Debian(root) if !self.spec.runs_as_caller() => Some(root),
            _ => None,
        };
        let (copy, snapshot) = (environment.path(&self.workspace.source), self.run.snapshot);
        let failure = Failure::new(step, &output.text, &copy, snapshot.folder(), root, log.path());
        if failure.may_lack_a_file() {
            snapshot.warn_of_absent_submodules();
        }
        Err(failure.into())
    }

    /// Serves the compiles that `work` starts. `work` is told how many commands it may run at once.
    pub fn compiling<T>(&self, division: Option<Division>, work: impl FnOnce(usize) -> T) -> (T, Summary) {
        let (name, gpus) =
            (format!("{} {}", self.spec.package, self.spec.target.name), self.spec.target.gpus());
        self.run.session.run(&name, &Vec::from_iter(gpus), &self.workspace.build, division, work)
    }

    /// Takes the outcome of [`Build::compiling`]. A failed or interrupted build prints its counts too.
    pub(crate) fn counted<T>(&self, (result, summary): (Result<T>, Summary)) -> Result<(T, Summary)> {
        if result.is_err() && summary.has_counts() {
            summary.print(self.run.options.compile.explain);
        }
        Ok((result?, summary))
    }
}
