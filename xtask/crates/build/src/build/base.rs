//! The base wheel, to which the cmake driver's libraries are added: the Python files and the metadata, as the
//! project's own backend packs them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use hipwheel_compile::Session;
use hipwheel_compile::journal::Journal;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::python::{PythonVersion, WheelName};
use hipwheel_formats::rocm::Backend as Vendor;
use hipwheel_plan::matrix::{Variables, WheelSettings};
use hipwheel_plan::plan::{Plan, Target, Values, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::process::Log;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::{Access, Job};
use hipwheel_toolchain::toolchain::interpreter::Interpreter;
use hipwheel_toolchain::toolchain::{Ready, python};

use super::backend::{self, Backend};
use super::portable::{self, Survey};
use super::target::Build;
use super::workspace::{State, Workspace};
use super::{Options, natives};
use crate::artifact::collect::Found;
use crate::artifact::device_code::DeviceCode;
use crate::repair::Dependency;
use crate::source::{GIT_LOCATING, Snapshot};

const RUNS_CMAKE: &str = "it runs CMake itself. If it builds an extension module, use `driver: pep517`; otherwise turn \
                          that off in `project.wheel.env` or `config-settings` (for scikit-build-core, `wheel.cmake: false`)";
/// A shell sets these for its own use. They would make every call look like a new one.
const OF_THE_SHELL: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

pub struct BaseWheel {
    pub path: PathBuf,
    /// The one that ran the backend.
    pub python: Option<PythonVersion>,
    /// Its native files, where hipwheel has edited them. Each is named by its path in the finished wheel.
    pub natives: Vec<Found>,
    /// The libraries to bundle for those, by the same names.
    pub bundle: BTreeMap<String, Vec<Dependency>>,
}

impl BaseWheel {
    pub fn unedited(path: PathBuf, python: Option<PythonVersion>) -> Self {
        Self { path, python, natives: Vec::new(), bundle: BTreeMap::new() }
    }
}

/// Makes the base wheel of `wheel`, or finds the one that the same inputs gave before. `values` fill the
/// placeholders of its settings, and `libraries` are the names of those that will be added to it.
pub fn base_wheel(
    plan: &Plan,
    snapshot: &Snapshot,
    wheel: &WheelPlan,
    values: &Values,
    libraries: Vec<String>,
    options: &Options,
) -> Result<BaseWheel> {
    let maker = wheel.settings.toolchain.as_ref().and_then(|name| plan.target(name));
    let name = wheel.variant.id(&format!("{}+base", wheel.owner().map_or("wheel", |owner| &owner.name)));
    let workspace = Workspace::new(&plan.places, &name, snapshot)?;
    let expand =
        |typed: &Variables| typed.iter().map(|(name, text)| (name.clone(), values.expand(text))).collect();
    let settings = WheelSettings {
        env: expand(&wheel.settings.env),
        config_settings: expand(&wheel.settings.config_settings),
        ..wheel.settings.clone()
    };
    let maker = maker.map(|maker| with_gpus_of(maker, wheel));
    let base =
        Base { plan, snapshot, wheel, settings, options, log: Log::create(plan.places.log("base.wheel"))? };
    match maker {
        Some(maker) => base.in_toolchain(&maker, &name, workspace, libraries),
        None => base.on_host(&workspace, values),
    }
}

/// A HIP target that only lends its toolchain compiles for the wheel's GPUs, not for its own.
fn with_gpus_of(maker: &Target, wheel: &WheelPlan) -> Target {
    let maker = wheel.targets.iter().find(|own| own.name == maker.name).unwrap_or(maker);
    let gpus: Vec<_> = wheel.architectures().into_iter().filter(|it| it.amd().is_some()).collect();
    let lends = maker.backend() == Vendor::Hip && !wheel.holds(&maker.name) && !gpus.is_empty();
    if lends { maker.with_architectures(gpus) } else { maker.clone() }
}

struct Base<'a> {
    plan: &'a Plan,
    snapshot: &'a Snapshot,
    wheel: &'a WheelPlan,
    settings: WheelSettings,
    options: &'a Options,
    log: Log,
}

impl Base<'_> {
    /// As a build of `maker`, with its GPUs, flags and launcher.
    fn in_toolchain(
        mut self,
        maker: &Target,
        id: &str,
        workspace: Workspace,
        beside: Vec<String>,
    ) -> Result<BaseWheel> {
        let Self { plan, snapshot, options, wheel, .. } = self;
        let ready = &portable::toolchain(plan, maker, options)?;
        let session = &Session::start(&options.compile, options.toolchain.offline)?;
        let build =
            Build { plan, id, target: maker, snapshot, options, session, shard: None, ready, workspace };
        let call = build.call(&wheel.variant, &self.settings, wheel.variant.python.is_some())?;
        let key = build.key(&call.inputs(options.backend.no_isolation));
        let entered = build.enter(&call.backend.mounts())?;
        match build.workspace.state(key.as_deref()).filter(|_| call.backend.wheel().is_ok()) {
            Some(state)
                if call.backend.still_gets(
                    &state.requirements,
                    &entered.environment,
                    &build.plain_job(),
                    &mut self.log,
                )? =>
            {
                ui::status("Reusing", "the base wheel");
            }
            _ => {
                build.workspace.reset(snapshot)?;
                ui::status("Packaging", format_args!("the base wheel in {}", maker.name));
                let (prepared, _) = build.run_backend(&call, &entered, &mut self.log)?;
                build
                    .workspace
                    .save(key, State { requirements: prepared.requirements, ..State::default() })?;
            }
        }
        let path = call.backend.wheel()?;
        let natives =
            natives::unpack(&path, &files::fresh_folder(build.workspace.build.join("hipwheel-natives"))?)?
                .files;
        let journal = Journal::of(&build.workspace.build);
        let requires = Metadata::parse(&Archive::open(&path)?.metadata("METADATA")?).requirements();
        let surveyed =
            Survey { build: &build, entered: &entered, journal, requires, beside }.run(&natives)?;
        natives
            .iter()
            .zip(&surveyed)
            .for_each(|(it, found)| portable::warn_of_native_cpu(&it.name, &found.native_cpu));
        let bundle =
            natives.iter().zip(surveyed).map(|(it, found)| (it.name.clone(), found.bundle)).collect();
        natives::finish(&build, &entered, &natives)?;
        if maker.backend() == Vendor::Hip {
            natives::require_gpus(&build, &natives).map(drop)
        } else {
            self.require_gpus(&natives)
        }?;
        Ok(BaseWheel { path, python: Some(call.backend.python.version), natives, bundle })
    }

    /// With all the caller's variables, so those are part of the key.
    fn on_host(mut self, workspace: &Workspace, values: &Values) -> Result<BaseWheel> {
        let Self { plan, snapshot, options, wheel, .. } = self;
        if !options.backend.no_isolation && wheel.variant.python.is_none() {
            python::with_pip(&options.toolchain)?;
        }
        let ready = Ready::host(&options.toolchain);
        let (folder, variant) = (&plan.project().wheel.source, &wheel.variant);
        snapshot.require(plan, "project/wheel/source", folder, &backend::BUILD_SCRIPTS)?;
        let request = backend::Request {
            folder,
            pyproject: snapshot.pyproject(plan)?,
            variant,
            compiles: variant.python.is_some(),
        };
        let backend = Backend::new(request, &plan.places, &ready, workspace, options)?;
        let as_it_is = |path| BaseWheel::unedited(path, Some(backend.python.version));
        let environment = ready.open(Access::default())?;
        let values =
            values.clone().with("source", Some(environment.path(&workspace.source))).with("sdk", None);
        let values = values.with("python", Some(backend.python.version.to_string()));
        let [env, settings] =
            [&self.settings.env, &self.settings.config_settings].map(|typed| fill(typed, &values));

        let is_seen =
            |name: &String| !OF_THE_SHELL.contains(&name.as_str()) && !GIT_LOCATING.contains(&name.as_str());
        let mut of_caller: Vec<_> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok().filter(is_seen)?, value)))
            .collect();
        of_caller.sort();
        // The copy lies inside the user's checkout, whose repository is not the copy's.
        let ceiling =
            Variables::from([("GIT_CEILING_DIRECTORIES".to_owned(), environment.path(&workspace.folder))]);
        let like = Job::default().passing(of_caller.iter().map(|(name, _)| name)).with(&ceiling).with(&env);
        let installed = if options.backend.no_isolation {
            installed_packages(&backend.python)
        } else {
            Some(String::new())
        };
        let key = installed.map(|installed| {
            let own = (files::stamp_of_this_program(), snapshot.identity(), &self.settings.source);
            fingerprint(&(
                own,
                &env,
                &settings,
                &of_caller,
                backend.python.identity(),
                installed,
                &workspace.folder,
            ))
        });
        if let Some(state) = workspace.state(key.as_deref())
            && let Ok(path) = backend.wheel()
            && backend.still_gets(&state.requirements, &environment, &like, &mut self.log)?
        {
            ui::status("Reusing", "the base wheel");
            return Ok(as_it_is(path));
        }

        workspace.reset(snapshot)?;
        ui::status("Packaging", "the base wheel");
        let prepared = backend.prepare(&environment, &like, &settings, |_| Ok(()), &mut self.log)?;
        let ran = self.log.run(backend::STEP, environment.command(&prepared.job))?;
        let runs_cmake = ran.text.contains("CMake Error");
        ran.success(backend::STEP).map_err(|error| {
            let error = anyhow!("{error}\nfull log: {}", self.log.path().display());
            if runs_cmake { error.hint(RUNS_CMAKE) } else { error }
        })?;
        let path = backend.wheel()?;
        // What this machine's own compilers made depends on more than a key can hold.
        if WheelName::of(&path)?.platform == "any" {
            workspace.save(key, State { requirements: prepared.requirements, ..State::default() })?;
        } else {
            self.require_gpus(&natives::unpack(&path, &workspace.build.join("hipwheel-natives"))?.files)?;
        }
        Ok(as_it_is(path))
    }

    /// Device code that a backend compiled outside any HIP target must serve all the wheel's GPUs.
    fn require_gpus(&self, natives: &[Found]) -> Result<()> {
        let gpus = self.wheel.architectures();
        for file in natives {
            if !self.snapshot.holds(&files::sha256_file(&file.path)?) {
                let checked = DeviceCode::of(&file.name, &file.path)?
                    .require(gpus.iter().filter_map(|it| it.amd()), &self.plan.file.matrix.audit);
                checked.hint("use `driver: pep517`, so that the backend is told the GPUs")?;
            }
        }
        Ok(())
    }
}

/// A placeholder that has no single value for the wheel stays text, as it did before it was one.
fn fill(typed: &Variables, values: &Values) -> Variables {
    for (name, lacking) in typed.iter().filter_map(|(name, text)| Some((name, values.lacking(text)?))) {
        ui::warn(format_args!(
            "`{{{lacking}}}` in the wheel's {name} has no single value for this wheel, so it stays text"
        ));
    }
    typed.iter().map(|(name, text)| (name.clone(), values.expand(text))).collect()
}

/// The state of the packages that a backend without isolation can import. It cannot be known where one of them
/// is an editable install, or `PYTHONPATH` adds more.
fn installed_packages(python: &Interpreter) -> Option<String> {
    let names = python.packages.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let is_editable = names
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .any(|name| name.contains("editable") || name.ends_with(".egg-link"));
    let stamps = || {
        fingerprint(&Vec::from_iter(
            python.packages.iter().map(|folder| files::stamp_of_tree(Path::new(folder))),
        ))
    };
    (!is_editable && std::env::var_os("PYTHONPATH").is_none()).then(stamps)
}
