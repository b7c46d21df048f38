//! `driver: cmake`: hipwheel runs CMake and Ninja, and collects the libraries.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use hipwheel_compile::Summary;
use hipwheel_formats::rocm::Os;
use hipwheel_plan::plan::Variant;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, slashed};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::engine::Job;
use hipwheel_toolchain::toolchain::Entered;

use super::context::Context;
use super::portable::Survey;
use super::target::Build;
use super::workspace::State;
use super::{Built, load, natives};
use crate::artifact::collect::{self, Claims, Made};
use crate::artifact::record::Record;

/// One target's configure and build commands.
pub struct CMake<'a>(pub Context<'a>);

impl<'a> CMake<'a> {
    pub fn new(build: &Build<'a>, entered: &'a Entered) -> Result<Self> {
        let mut context = Context::new(build, entered, &Variant::default(), Vec::new())?;
        // Libraries end up side by side in a wheel, and must not point back to the machine that built them.
        let mut own = vec![
            ("CMAKE_BUILD_TYPE".to_owned(), context.project.build_type.clone()),
            ("CMAKE_BUILD_WITH_INSTALL_RPATH".to_owned(), "ON".to_owned()),
            ("CMAKE_INSTALL_RPATH".to_owned(), "$ORIGIN".to_owned()),
        ];
        let wired = context.wired.clone();
        for language in ["C", "CXX", "HIP"].into_iter().filter(|_| !wired.launcher.is_empty()) {
            own.push((format!("CMAKE_{language}_COMPILER_LAUNCHER"), wired.launcher.join(";")));
            context.add_flags(language, wired.flags.clone());
        }
        for (name, value) in own {
            context.definitions.entry(name).or_insert(value);
        }
        Ok(Self(context))
    }

    pub fn configure(&self) -> Job {
        let Self(context) = self;
        let definitions = context.definitions.iter().map(|(name, value)| format!("-D{name}={value}"));
        let source = slashed(&context.project.cmake_source.under(Path::new(&context.source)));
        context.job(["cmake", "-G", "Ninja", "-S", &source, "-B", &context.build]).args(definitions)
    }

    pub fn compile(&self, jobs: usize, goals: &[String]) -> Job {
        self.0.job(["ninja", "-j", &jobs.to_string(), "--"]).args(goals)
    }
}

impl Build<'_> {
    pub fn run_cmake(&self, claims: &mut Claims) -> Result<Built> {
        let Self { plan, target, workspace, .. } = self;
        let (output, key) = (plan.output_of(target), self.key(&()));
        let is_stored =
            |state: &State| state.records.iter().all(|record| collect::is_stored(record, &output));
        if let Some(state) =
            workspace.state(key.as_deref()).filter(|it| self.shard.is_none() && is_stored(it))
        {
            state.records.iter().try_for_each(|record| claims.claim(record, &output))?;
            ui::status("Fresh", self.id);
            return Ok(Built::libraries(target, state.records, &output, Summary::default()));
        }

        let started = Instant::now();
        collect::withdraw(plan, target)?;
        workspace.reset(self.snapshot)?;
        let entered = self.enter(&[])?;
        self.check(&entered, "Building")?;
        let cmake = CMake::new(self, &entered)?;
        let mut log = Log::create(plan.places.log(self.id))?;
        let printed =
            self.step(super::diagnose::CONFIGURE, &cmake.configure(), &entered.environment, &mut log)?;
        let unread = cmake.0.unread_options(&printed);
        ensure!(
            unread.is_empty(),
            anyhow!("the project never reads the CMake option {}", join(unread, ", "))
                .hint("check its spelling; an option for some targets only belongs under their own `cmake`")
        );
        let summary = self.compile(&cmake, &mut log)?;
        if self.shard.is_some() {
            return Ok(self.cached(summary, started));
        }

        let made = self.collect(&cmake, &entered, &mut log)?;
        made.iter().try_for_each(|it| claims.claim(&it.record, &output))?;
        made.iter().try_for_each(|it| it.store(&output, &plan.places.staging()))?;
        let records: Vec<Record> = made.into_iter().map(|it| it.record).collect();
        workspace.save(key, State { records: records.clone(), ..State::default() })?;
        ui::status("Built", format_args!("{} in {:.1} s", self.id, started.elapsed().as_secs_f64()));
        Ok(Built::libraries(target, records, &output, summary))
    }

    /// Runs Ninja. A shard asks it only for the HIP objects.
    fn compile(&self, cmake: &CMake, log: &mut Log) -> Result<Summary> {
        let project = self.plan.project();
        let goals = if self.shard.is_some() { cmake.hip_objects()? } else { project.cmake_targets.to_vec() };
        if self.shard.is_some() && goals.is_empty() {
            let mut summary = Summary::default();
            summary.expect_device_code();
            summary.print(false);
            return Ok(summary);
        }
        let ninja = |jobs| self.step("the build", &cmake.compile(jobs, &goals), cmake.0.environment, log);
        let (compiled, mut summary) =
            self.session.run(&project.package, self.target, &self.workspace.build, self.shard, ninja);
        compiled?;
        if self.shard.is_none() && self.splits() {
            summary.expect_device_code();
        }
        summary.print(self.options.compile.explain);
        Ok(summary)
    }

    /// Lays the libraries out as the wheel will, checks them there, and gives each with its record.
    fn collect(&self, cmake: &CMake, entered: &Entered, log: &mut Log) -> Result<Vec<Made>> {
        let Self { plan, target, workspace, .. } = self;
        let mut libraries =
            collect::require(&cmake.outputs()?, plan.project().libraries.of(target.backend()))?;
        let folder = files::fresh_folder(workspace.build.join("hipwheel-load"))?;
        for library in &mut libraries {
            let path = folder.join(&library.name);
            fs_err::copy(&library.path, &path)?;
            library.path = path;
        }
        let pyproject = self.snapshot.pyproject(plan).ok();
        let requires =
            pyproject.iter().flat_map(|it| it.texts("project.dependencies")).map(str::to_owned).collect();
        let survey = Survey { build: self, entered, journal: cmake.journal()?, requires, beside: Vec::new() };
        let surveyed = survey.run(&libraries)?;
        natives::finish(self, entered, &libraries)?;
        if target.os == Os::Linux {
            let job = load::job(&entered.environment, &libraries)?;
            let mut job = cmake.0.job(&job.arguments);
            load::supply(&entered.environment, &mut job, surveyed.iter().flat_map(|it| &it.bundle), &folder)?;
            self.step("loading the library", &job, &entered.environment, log)?;
        }
        natives::require_device_code(self, &libraries, false)?;
        let made = libraries.into_iter().zip(surveyed).map(|(library, found)| {
            let record = found.noted_in(self.record(&library.name, &library.path, &entered.sdk)?);
            Ok(Made { path: library.path, record, bundle: found.bundle })
        });
        made.collect()
    }
}
