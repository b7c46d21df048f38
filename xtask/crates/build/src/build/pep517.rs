//! `driver: pep517`: the project's own backend compiles, inside the target's toolchain.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_compile::Summary;
use hipwheel_compile::journal::Journal;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::rocm::HipVersion;
use hipwheel_plan::matrix::{Variables, WheelSettings};
use hipwheel_plan::plan::Variant;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::Job;
use hipwheel_toolchain::toolchain::Entered;

use super::backend::{self, Backend, InstalledTorch, Prepared};
use super::context::{CMAKE_GPU_LISTS, Context};
use super::portable::{Portability, Survey};
use super::target::Build;
use super::workspace::State;
use super::{Built, natives, prebuilt};
use crate::artifact::built_wheel::BuiltWheel;
use crate::artifact::collect::{self, Made};
use crate::artifact::record::Record;

/// A backend, with what it is told.
pub struct Call<'a> {
    pub backend: Backend<'a>,
    pub variant: &'a Variant,
    pub settings: &'a WheelSettings,
}

impl Call<'_> {
    /// Its part of a build's key.
    pub fn inputs(&self, no_isolation: bool) -> impl serde::Serialize {
        let WheelSettings { source, env, config_settings, .. } = self.settings;
        let index = self.variant.torch.as_ref().map(|torch| &torch.index);
        (source, env, config_settings, self.variant, index, self.backend.python.identity(), no_isolation)
    }
}

impl Build<'_> {
    pub fn call<'a>(
        &'a self,
        variant: &'a Variant,
        settings: &'a WheelSettings,
        compiles: bool,
    ) -> Result<Call<'a>> {
        let (folder, pyproject) = (&self.plan.project().wheel.source, self.snapshot.pyproject(self.plan)?);
        self.snapshot.require(self.plan, "project/wheel/source", folder, &backend::BUILD_SCRIPTS)?;
        let request = backend::Request { folder, pyproject, variant, compiles };
        let backend = Backend::new(request, &self.plan.places, self.ready, &self.workspace, self.options)?;
        Ok(Call { backend, variant, settings })
    }

    pub fn run_pep517(&self, variant: &Variant) -> Result<Built> {
        let Self { plan, target, workspace, .. } = self;
        let (started, output) = (Instant::now(), plan.output_of_build(target, self.id));
        let call = self.call(variant, &target.wheel, true)?;
        let key = self.key(&call.inputs(self.options.backend.no_isolation));
        let mut log = Log::create(plan.places.log(self.id))?;
        let entered = self.enter(&call.backend.mounts())?;
        if let Some(state) = workspace.state(key.as_deref()).filter(|_| self.shard.is_none())
            && let Some(stored) = still_stored(&state, &output)
            && call.backend.still_gets(
                &state.requirements,
                &entered.environment,
                &self.plain_job(),
                &mut log,
            )?
        {
            ui::status("Fresh", self.id);
            return Built::wheel(target, &stored, state.records, Summary::default());
        }

        files::remove(&output)?;
        workspace.reset(self.snapshot)?;
        self.check(&entered, "Building")?;
        let (prepared, summary) = self.run_backend(&call, &entered, &mut log)?;
        let wheel = call.backend.wheel()?;
        let unpacked = natives::unpack(&wheel, &workspace.build.join("hipwheel-natives"))?;
        prebuilt::refuse(self, &call.backend.answer(), &summary, &unpacked.files)?;
        if self.shard.is_some() {
            return Ok(self.cached(summary, started));
        }
        let metadata = Metadata::parse(&Archive::open(&wheel)?.metadata("METADATA")?);
        metadata
            .get("Requires-Python")
            .map_or(Ok(()), |wanted| call.backend.python.version.require(wanted))?;
        ensure!(
            !unpacked.files.is_empty(),
            anyhow!("{} made {}, which holds no native file", backend::STEP, file_name(&wheel)).hint(
                "check that the project's option or variable for compiling is set; if its backend packs only Python \
                 files, use `driver: cmake`"
            )
        );
        let (journal, requires) = (Journal::of(&workspace.build), metadata.requirements());
        let surveyed = Survey { build: self, entered: &entered, journal, requires, beside: Vec::new() }
            .run(&unpacked.files)?;
        natives::finish(self, &entered, &unpacked.files)?;
        natives::require_device_code(self, &unpacked.files, unpacked.has_loose_code)?;

        let record = |name: &str, path: &Path| {
            anyhow::Ok(Record {
                python: Some(call.backend.python.version),
                torch: variant.torch_version().cloned(),
                torch_version: prepared.torch.as_ref().map(|torch| torch.version.clone()),
                ..self.record(&file_name(Path::new(name)), path, &entered.sdk)?
            })
        };
        let with_record = |(it, found): (&collect::Found, Portability)| {
            let record =
                found.noted_in(Record { path: Some(it.name.clone()), ..record(&it.name, &it.path)? });
            Ok(Made { path: it.path.clone(), record, bundle: found.bundle })
        };
        let files: Vec<Made> = unpacked.files.iter().zip(surveyed).map(with_record).collect::<Result<_>>()?;
        let own = (wheel.as_path(), record(&file_name(&wheel), &wheel)?);
        let stored = BuiltWheel::store(self.id, own, &files, &output, &plan.places.staging())?;
        let records: Vec<Record> = files.into_iter().map(|it| it.record).collect();
        workspace.save(
            key,
            State { requirements: prepared.requirements, records: records.clone(), ..State::default() },
        )?;
        ui::status("Built", format_args!("{} in {:.1} s", self.id, started.elapsed().as_secs_f64()));
        Built::wheel(target, &stored, records, summary)
    }

    /// For pip, which needs none of the build's own variables.
    pub fn plain_job(&self) -> Job {
        Job::default().passing(self.plan.project().pass_env.iter())
    }

    /// Installs the requirements, and gives the command that builds the wheel.
    pub fn prepare_backend<'a>(
        &'a self,
        call: &Call,
        entered: &'a Entered,
        log: &mut Log,
    ) -> Result<(Prepared, Context<'a>)> {
        let variant = Variant { python: Some(call.backend.python.version), ..call.variant.clone() };
        let mut context = Context::new(self, entered, &variant, call.backend.roots())?;
        context.variables.extend(context.values.fill_all(&call.settings.env));
        self.ready.sysroot.iter().for_each(|sysroot| sysroot.lead(&mut context.variables));
        self.instruct_cmake(&mut context)?;
        let temporary = self.workspace.build.join("tmp");
        fs_err::create_dir_all(&temporary)?;
        // With a fixed seed, a set of file names in setup.py has the same order each time.
        for (name, value) in
            [("TMPDIR", entered.environment.path(&temporary)), ("PYTHONHASHSEED", "0".to_owned())]
        {
            context.variables.entry(name.to_owned()).or_insert(value);
        }
        let settings = context.values.fill_all(&call.settings.config_settings);
        let hip = entered.sdk.hip.as_ref().map(|hip| hip.version);
        let judge = |torch: Option<&InstalledTorch>| {
            torch.map_or(Ok(()), |torch| check_torch(torch, call.variant, hip))
        };
        let prepared =
            call.backend.prepare(&entered.environment, &context.job([""; 0]), &settings, judge, log);
        Ok((prepared.map_err(|error| prebuilt::explain_failure(self, error))?, context))
    }

    pub fn run_backend(&self, call: &Call, entered: &Entered, log: &mut Log) -> Result<(Prepared, Summary)> {
        let (prepared, context) = self.prepare_backend(call, entered, log)?;
        let build = |_| self.step(backend::STEP, &prepared.job, &entered.environment, log);
        let (printed, mut summary) =
            self.session.run(&self.plan.project().package, self.target, &self.workspace.build, None, build);
        let printed = printed.map_err(|error| prebuilt::explain_failure(self, error))?;
        let is_driver = self.plan.project().driver == hipwheel_plan::matrix::Driver::Pep517;
        if is_driver && self.splits() && !summary.units.is_empty() {
            summary.expect_device_code();
        }
        summary.print(self.options.compile.explain);
        let unread = context.unread_options(&printed);
        if !unread.is_empty() && is_driver {
            ui::warn(format_args!("the project never reads the CMake option {}", join(unread, ", ")));
        }
        Ok((prepared, summary))
    }

    /// Gives the definitions to any CMake that the backend runs. Most backends pass `CMAKE_ARGS` on, and every
    /// CMake reads the file that `CMAKE_TOOLCHAIN_FILE` names.
    fn instruct_cmake(&self, context: &mut Context) -> Result<()> {
        let build_type = &self.plan.project().build_type;
        if build_type != "Release" {
            context.variables.entry("SKBUILD_CMAKE_BUILD_TYPE".to_owned()).or_insert(build_type.clone());
        }
        let is_binding =
            |name: &String| context.from_matrix.contains(name) || CMAKE_GPU_LISTS.contains(&name.as_str());
        let binding: Variables =
            context.definitions.clone().into_iter().filter(|(name, _)| is_binding(name)).collect();
        let mut lines: Vec<String> = Vec::new();
        for (typed, value) in &context.definitions {
            let (name, kind) = typed.split_once(':').unwrap_or((typed, "STRING"));
            let force = if binding.contains_key(typed) { " FORCE" } else { "" };
            lines.push(format!(
                "set({} {} CACHE {} \"\"{force})\n",
                bracketed(name),
                bracketed(value),
                bracketed(kind)
            ));
        }
        let file = self.workspace.build.join("hipwheel-toolchain.cmake");
        let path = context.environment.path(&file);
        let theirs = std::mem::replace(context.variable("CMAKE_TOOLCHAIN_FILE".to_owned()), path);
        lines.extend((!theirs.is_empty()).then(|| format!("include({})\n", bracketed(&theirs))));
        fs_err::write(file, lines.concat())?;

        // Many a setup.py splits this at spaces and leaves quotes in, so only what needs them gets them.
        let word = |(name, value): (&String, &String)| match format!("-D{name}={value}") {
            word if word.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c)) => {
                shell_words::quote(&word).into_owned()
            }
            word => word,
        };
        let arguments = context.variable("CMAKE_ARGS".to_owned());
        *arguments = format!("{} {arguments}", join(binding.iter().map(word), " ")).trim().to_owned();
        Ok(())
    }
}

/// As a CMake argument that stays text.
fn bracketed(text: &str) -> String {
    let marks = "=".repeat(text.matches('=').count() + 1);
    format!("[{marks}[{text}]{marks}]")
}

/// What the last build stored, if `output` still holds exactly that.
fn still_stored(state: &State, output: &Path) -> Option<BuiltWheel> {
    let stored = BuiltWheel::in_folder(output).ok()??;
    let natives = stored.natives();
    let is_stored = |(native, record): (&collect::Found, &Record)| {
        native.path.parent().is_some_and(|it| collect::is_stored(record, it))
    };
    let is_whole = natives.len() == state.records.len() && natives.iter().zip(&state.records).all(is_stored);
    (is_whole && stored.checked_wheel().is_ok()).then_some(stored)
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
