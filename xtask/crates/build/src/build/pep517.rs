//! The project's own backend makes a wheel: the whole one under `driver: pep517`, and otherwise the base wheel.

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_compile::journal::Journal;
use hipwheel_compile::{Shard, Summary};
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::rocm::HipVersion;
use hipwheel_plan::plan::{Pep517Recipe, Variant};
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::Job;

use super::backend::{self, Frontend, InstalledTorch};
use super::context::Context;
use super::runner::{Driver, Products, WheelProduct};
use super::shell::Scripts;
use super::{Failure, NoHipCode, natives, prebuilt};

const RUNS_CMAKE: &str = "it runs CMake itself. If it builds an extension module, use `driver: pep517`; otherwise turn \
                          that off in `project.wheel.env` or `config-settings` (for scikit-build-core, `wheel.cmake: false`)";

pub struct Pep517Driver<'a> {
    pub recipe: &'a Pep517Recipe,
    pub frontend: Frontend<'a>,
}

impl Pep517Driver<'_> {
    /// Installs the requirements, and gives the command that builds the wheel.
    fn prepare(&self, context: &Context, log: &mut Log) -> Result<(Job, Option<InstalledTorch>)> {
        let settings = context.values.fill_all(&self.recipe.config_settings);
        let hip = context.opened.sdk.hip.as_ref().map(|hip| hip.version);
        let judge = |torch: &InstalledTorch| check_torch(torch, &self.recipe.variant, hip);
        let (mut job, torch) =
            self.frontend.prepare(context, context.project_job(), &settings, judge, log)?;
        if !self.frontend.build.spec.runs_as_caller() {
            context.cmake_options.intercept(context.environment, &mut job)?;
        }
        Ok((job, torch))
    }

    /// Adds the likely cause to a failure of the backend.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let from_cmake =
            |it: &Failure| it.excerpt.iter().chain(&it.further).any(|line| line.contains("CMake Error"));
        if self.frontend.build.spec.runs_as_caller() && error.downcast_ref().is_some_and(from_cmake) {
            return error.hint(RUNS_CMAKE);
        }
        if let Some(failure) = error.downcast_ref() {
            prebuilt::warn_of_a_download(self.frontend.build, failure);
        }
        error
    }
}

impl Driver for Pep517Driver<'_> {
    fn drive(&self, context: &Context, before: Summary, log: &mut Log) -> Result<Products> {
        let (build, is_whole) = (self.frontend.build, self.recipe.base.is_none());
        let (job, torch) = self.prepare(context, log).map_err(|error| self.explain(error))?;
        let ran = build.compiling(None, |_| build.step(backend::STEP, &job, context.environment, log));
        let (printed, summary) = build.counted(ran).map_err(|error| self.explain(error))?;
        let mut summary = summary.after(before);
        if cfg!(unix)
            && build.splits()
            && !summary.has_device_code()
            && prebuilt::clang_made_device_code(build)
        {
            // CMake gets the flags in a variable too.
            ensure!(
                build.spec.target.hip_flags.is_empty() || context.cmake_options.were_read(),
                anyhow!(
                    "`hip-flags` did not reach the HIP compiler, since the build calls it by its full path"
                )
                .hint("have it call `hipcc` or `$HIPCXX`, or give it the flags in its own way")
            );
            summary.expect_device_code();
        }
        if is_whole || !summary.units.is_empty() {
            summary.print(build.run.options.compile.explain);
        }

        let (path, python) = (self.frontend.wheel()?, self.frontend.python.interpreter.version);
        let unpacked =
            natives::unpack(&path, &build.workspace.build.join("hipwheel-natives"), build.spec.target.os)?;
        let metadata = Metadata::parse(&Archive::open(&path)?.metadata("METADATA")?);
        if is_whole {
            prebuilt::refuse(build, &summary, &unpacked.files)?;
            context.cmake_options.check_arrived(build, &printed)?;
            let unread = context.unread_options(&printed);
            if !unread.is_empty() {
                ui::warn(format_args!("the project never reads the CMake option {}", join(unread, ", ")));
            }
            metadata.get("Requires-Python").map_or(Ok(()), |wanted| python.require(wanted))?;
            ensure!(
                !unpacked.files.is_empty(),
                NoHipCode::mark(build, anyhow!("{} made {}, which holds no native file for {}", backend::STEP, file_name(&path), build.spec.target.os).hint(
                    "check that the project's option or variable for compiling is set; if its backend packs only Python \
                     files, use `driver: cmake`"
                ))
            );
        }
        let (torch, has_loose_code) = (torch.map(|torch| torch.version), unpacked.has_loose_code);
        Ok(Products {
            summary,
            natives: unpacked.files,
            journal: Journal::read(&build.workspace.build),
            requires: metadata.requirements(),
            wheel: Some(WheelProduct { path, torch, has_loose_code }),
        })
    }

    /// A backend cannot be asked for single objects. It runs whole, and gets empty files for the other shards' objects.
    fn drive_shard(&self, shard: Shard, context: &Context, log: &mut Log) -> Result<Summary> {
        let (build, (job, _)) =
            (self.frontend.build, self.prepare(context, log).map_err(|error| self.explain(error))?);
        let step = |_| build.step(backend::STEP, &job, context.environment, log);
        let (result, summary) = build.compiling(Some(shard.divide_by_folder()), step);
        if result.as_ref().is_err_and(|error| error.is::<Failure>()) && summary.lacks_only_stubs() {
            ui::note(
                "the backend stopped, most likely for lack of the other shards' objects; the last job does the rest",
            );
            return Ok(summary);
        }
        Ok(build.counted((result, summary)).map_err(|error| self.explain(error))?.1)
    }

    fn scripts(&self, context: &Context, log: &mut Log) -> Result<Scripts> {
        Ok(Scripts { template: self.prepare(context, log)?.0, configure: None, goals: Vec::new() })
    }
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
