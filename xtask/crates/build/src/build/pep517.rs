//! The project's own backend makes a wheel: the whole one under `driver: pep517`, and otherwise the base wheel.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_compile::journal::Journal;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::rocm::HipVersion;
use hipwheel_plan::plan::{BackendRecipe, Variant};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name, fingerprint};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::{Job, Mount};
use hipwheel_toolchain::toolchain::interpreter::Interpreter;

use super::backend::{self, Backend, InstalledTorch, Prepared, Request};
use super::cmake_options::CMakeOptions;
use super::context::{Context, passed_names};
use super::runner::{Build, Driver, Products, WheelProduct};
use super::shell::Scripts;
use super::workspace::State;
use super::{Failure, natives, prebuilt};

const RUNS_CMAKE: &str = "it runs CMake itself. If it builds an extension module, use `driver: pep517`; otherwise turn \
                          that off in `project.wheel.env` or `config-settings` (for scikit-build-core, `wheel.cmake: false`)";

pub struct BackendDriver<'a> {
    build: &'a Build<'a>,
    recipe: &'a BackendRecipe,
    backend: Backend<'a>,
}

impl<'a> BackendDriver<'a> {
    pub fn new(build: &'a Build<'a>, recipe: &'a BackendRecipe) -> Result<Self> {
        let (variant, run) = (&recipe.variant, build.run);
        let compiles = recipe.base.is_none() || variant.python.is_some();
        let request =
            Request { folder: &build.spec.project, pyproject: build.pyproject()?, variant, compiles };
        let backend = Backend::new(request, run.places, build.ready, &build.workspace, run.options)?;
        Ok(Self { build, recipe, backend })
    }

    /// Installs the requirements, and gives the command that builds the wheel.
    fn prepare(&self, log: &mut Log) -> Result<(Prepared, Context<'a>, CMakeOptions)> {
        let (build, backend) = (self.build, &self.backend);
        let entered = build.enter(&backend.mounts())?;
        let mut context = Context::new(build, entered, Some(backend.python.version), backend.roots())?;
        let options = CMakeOptions::add_to(&mut context, build)?;
        let temporary = build.workspace.build.join("tmp");
        fs_err::create_dir_all(&temporary)?;
        // With a fixed seed, a set of file names in setup.py has the same order each time.
        for (name, value) in
            [("TMPDIR", entered.environment.path(&temporary)), ("PYTHONHASHSEED", "0".to_owned())]
        {
            context.variables.entry(name.to_owned()).or_insert(value);
        }
        let settings = context.values.fill_all(&self.recipe.config_settings);
        let hip = entered.sdk.hip.as_ref().map(|hip| hip.version);
        let judge = |torch: Option<&InstalledTorch>| {
            torch.map_or(Ok(()), |torch| check_torch(torch, &self.recipe.variant, hip))
        };
        let mut prepared =
            backend.prepare(&entered.environment, &context.job([""; 0]), &settings, judge, log)?;
        if !build.spec.runs_as_caller() {
            options.intercept(&entered.environment, &mut prepared.job)?;
        }
        Ok((prepared, context, options))
    }

    /// Adds the likely cause to a failure of the backend.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let from_cmake =
            |it: &Failure| it.excerpt.iter().chain(&it.further).any(|line| line.contains("CMake Error"));
        if self.build.spec.runs_as_caller() && error.downcast_ref().is_some_and(from_cmake) {
            return error.hint(RUNS_CMAKE);
        }
        prebuilt::warn_of_a_download(self.build);
        error
    }
}

impl Driver for BackendDriver<'_> {
    fn mounts(&self) -> Vec<Mount> {
        self.backend.mounts()
    }

    fn identity(&self) -> Option<String> {
        let python = &self.backend.python;
        let uses_the_callers =
            self.build.spec.runs_as_caller() && self.build.run.options.backend.no_isolation;
        let packages = if uses_the_callers { installed_packages(python)? } else { String::new() };
        Some(fingerprint(&(python.identity(), packages)))
    }

    fn has_same_requirements(&self, state: &State) -> Result<bool> {
        let log =
            &mut Log::create(self.build.run.places.log(&format!("{}.requirements", self.build.spec.id)))?;
        let (environment, like) = (&self.build.enter(&self.mounts())?.environment, Job::default());
        self.backend.still_gets(
            &state.requirements,
            environment,
            &like.passing(passed_names(self.build.spec)),
            log,
        )
    }

    fn drive(&self, log: &mut Log) -> Result<Products<'_>> {
        let (build, is_whole) = (self.build, self.recipe.base.is_none());
        let (mut prepared, context, options) = self.prepare(log).map_err(|error| self.explain(error))?;
        prebuilt::note_compiles(build, context.environment, &mut prepared.job);
        let (printed, mut summary) =
            build.compiling(None, |_| build.step(backend::STEP, &prepared.job, context.environment, log));
        let printed = printed.map_err(|error| self.explain(error))?;
        if is_whole && build.splits() && !summary.units.is_empty() {
            summary.expect_device_code();
        }
        summary.print(build.run.options.compile.explain);

        let (path, python) = (self.backend.wheel()?, self.backend.python.version);
        let unpacked =
            natives::unpack(&path, &build.workspace.build.join("hipwheel-natives"), build.spec.target.os)?;
        let metadata = Metadata::parse(&Archive::open(&path)?.metadata("METADATA")?);
        if is_whole {
            prebuilt::refuse(build, &summary, &unpacked.files)?;
            options.check_arrived(build, &printed)?;
            let unread = context.unread_options(&printed);
            if !unread.is_empty() {
                ui::warn(format_args!("the project never reads the CMake option {}", join(unread, ", ")));
            }
            metadata.get("Requires-Python").map_or(Ok(()), |wanted| python.require(wanted))?;
            ensure!(
                !unpacked.files.is_empty() || build.run.shard.is_some(),
                anyhow!("{} made {}, which holds no native file for {}", backend::STEP, file_name(&path), build.spec.target.os).hint(
                    "check that the project's option or variable for compiling is set; if its backend packs only Python \
                     files, use `driver: cmake`"
                )
            );
        }
        let (torch, requirements) = (prepared.torch.map(|torch| torch.version), prepared.requirements);
        Ok(Products {
            context,
            summary,
            natives: unpacked.files,
            journal: Journal::of(&build.workspace.build),
            requires: metadata.requirements(),
            wheel: Some(WheelProduct {
                path,
                python,
                torch,
                requirements,
                has_loose_code: unpacked.has_loose_code,
            }),
        })
    }

    fn scripts(&self, log: &mut Log) -> Result<Scripts> {
        Ok(Scripts { like: self.prepare(log)?.0.job, configure: None, goals: Vec::new() })
    }
}

/// Gives the state of the packages that a backend without isolation can import. It cannot be known where one of them
/// is an editable install, or `PYTHONPATH` adds more.
fn installed_packages(python: &Interpreter) -> Option<String> {
    let entries = python.packages.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut names = entries.map(|entry| file_name(&entry.path()));
    if names.any(|name| name.contains("editable") || name.ends_with(".egg-link"))
        || std::env::var_os("PYTHONPATH").is_some()
    {
        return None;
    }
    Some(fingerprint(&Vec::from_iter(
        python.packages.iter().map(|folder| files::stamp_of_tree(Path::new(folder))),
    )))
}

/// An extension shares its process, and so its HIP runtime, with PyTorch.
fn check_torch(torch: &InstalledTorch, variant: &Variant, sdk: Option<HipVersion>) -> Result<()> {
    let version = &torch.version;
    if let Some(wanted) = variant.torch_version().filter(|wanted| !wanted.includes(version)) {
        bail!(
            anyhow!("the matrix asks for PyTorch {wanted}, and {version} is installed")
                .hint("leave out --no-isolation, or pass --torch")
        );
    }
    let Some(sdk) = sdk else { return Ok(()) };
    match torch.hip.as_ref().and_then(|hip| hip.parse::<HipVersion>().ok()) {
        Some(hip) if hip.major == sdk.major => Ok(()),
        Some(hip) => Err(anyhow!("PyTorch {version} was built for HIP {hip}, and the SDK has HIP {sdk}; their major versions must agree")
            .hint("choose another `torch`, or name the index for this SDK in `torch-index`")),
        None => Err(anyhow!("PyTorch {version} was not built for ROCm, and this is a HIP target")
            .hint("list its versions under `project.torch`, and hipwheel takes it from the index for the target's ROCm release")),
    }
}
