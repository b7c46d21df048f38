//! `driver: cmake`: hipwheel runs CMake and Ninja, and collects the libraries.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hipwheel_compile::{Division, Shard, Summary};
use hipwheel_formats::binary::Linkage;
use hipwheel_plan::plan::CMakeRecipe;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, slashed};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::Job;

use super::context::Context;
use super::diagnose::{CONFIGURE, NoHipCode};
use super::graph::Graph;
use super::runner::{Build, Driver, Products};
use super::shell::Scripts;
use crate::artifact::collect::{self, Found};

const SHARD_GOAL: &str = "hipwheel-shard";

pub struct CMakeDriver<'a> {
    pub build: &'a Build<'a>,
    pub recipe: &'a CMakeRecipe,
}

impl Driver for CMakeDriver<'_> {
    fn drive(&self, context: &Context, before: Summary, log: &mut Log) -> Result<Products> {
        let (build, context) = (self.build, self.configured(context, log)?);
        let graph = Graph { context: &context, goals: &self.recipe.targets };
        let mut summary = self.compile(&context, graph.goals, None, log)?.after(before);
        if build.splits() {
            summary.expect_device_code();
        }
        summary.print(build.run.options.compile.explain);
        let natives = self.collect(&graph)?;
        let (journal, pyproject) = (graph.journal()?, build.pyproject().ok());
        let requires = pyproject.iter().flat_map(|it| it.texts("project.dependencies")).map(str::to_owned);
        Ok(Products { requires: requires.collect(), summary, natives, journal, wheel: None })
    }

    /// Asks Ninja only for the shard's objects.
    fn drive_shard(&self, shard: Shard, context: &Context, log: &mut Log) -> Result<Summary> {
        let context = self.configured(context, log)?;
        let compiles = Graph { context: &context, goals: &self.recipe.targets }.compiles()?;
        let has_hip = compiles.iter().any(|it| it.is_hip);
        let (goals, division) = shard.divide(compiles);
        let mut summary = Summary::default();
        if !goals.is_empty() {
            // The list may be too long for a command line.
            let escaped = goals.iter().map(|it| it.replace('$', "$$").replace(' ', "$ ").replace(':', "$:"));
            let mut graph = fs_err::OpenOptions::new()
                .append(true)
                .open(self.build.workspace.build.join("build.ninja"))?;
            writeln!(graph, "build {SHARD_GOAL}: phony {}", join(escaped, " "))?;
            summary = self.compile(&context, &[SHARD_GOAL.to_owned()], Some(division), log)?;
        }
        if !has_hip {
            summary.expect_device_code();
        }
        Ok(summary)
    }

    fn scripts(&self, context: &Context, _: &mut Log) -> Result<Scripts> {
        let context = self.with_own_options(context);
        let configure = Some(self.configure(&context).arguments);
        Ok(Scripts { template: context.job([""; 0]), configure, goals: self.recipe.targets.clone() })
    }
}

impl CMakeDriver<'_> {
    fn with_own_options<'a>(&self, context: &Context<'a>) -> Context<'a> {
        let mut context = context.clone();
        // Libraries end up side by side in a wheel, and must not point back to the machine that built them.
        let mut own = vec![
            (
                "CMAKE_BUILD_TYPE".to_owned(),
                self.build.spec.chosen_build_type().unwrap_or_default().to_owned(),
            ),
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
        context
    }

    fn configure(&self, context: &Context) -> Job {
        let definitions = context.definitions.iter().map(|(name, value)| format!("-D{name}={value}"));
        let source = slashed(&self.recipe.source.under(Path::new(&context.source)));
        context.job(["cmake", "-G", "Ninja", "-S", &source, "-B", &context.build]).args(definitions)
    }

    fn configured<'a>(&self, context: &Context<'a>, log: &mut Log) -> Result<Context<'a>> {
        let context = self.with_own_options(context);
        let printed = self.build.step(CONFIGURE, &self.configure(&context), context.environment, log)?;
        let unread = context.unread_options(&printed);
        ensure!(
            unread.is_empty(),
            anyhow!("the project never reads the CMake option {}", join(unread, ", "))
                .hint("check its spelling; an option for some targets only belongs under their own `cmake`")
        );
        Ok(context)
    }

    fn compile(
        &self,
        context: &Context,
        goals: &[String],
        division: Option<Division>,
        log: &mut Log,
    ) -> Result<Summary> {
        let ninja = |jobs: usize| {
            let job = context.job(["ninja", "-j", &jobs.to_string(), "--"]).args(goals);
            self.build.step("the build", &job, context.environment, log)
        };
        Ok(self.build.counted(self.build.compiling(division, ninja))?.1)
    }

    /// Copies the libraries into one folder, as the wheel will hold them.
    fn collect(&self, graph: &Graph) -> Result<Vec<Found>> {
        let mut made = graph.outputs()?;
        let matches =
            |path: &Path| self.recipe.libraries.iter().any(|it| it.matches(&files::file_name(path)));
        let is_foreign =
            |path: &Path| Linkage::of_file(path).is_ok_and(|it| it.format.os() != self.build.spec.target.os);
        made.retain(|path| !(matches(path) && is_foreign(path)));
        let mut libraries = collect::require(&made, &self.recipe.libraries).map_err(|error| {
            let has_hip = graph.compiles().is_ok_and(|all| all.iter().any(|it| it.is_hip));
            if has_hip { error } else { NoHipCode::mark(self.build, error) }
        })?;
        let folder = files::fresh_folder(self.build.workspace.build.join("hipwheel-natives"))?;
        for library in &mut libraries {
            let path = folder.join(&library.name);
            fs_err::copy(&library.path, &path)?;
            library.path = path;
        }
        Ok(libraries)
    }
}
