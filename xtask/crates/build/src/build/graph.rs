//! What Ninja knows of a configured build.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_compile::journal::Journal;
use hipwheel_compile::{Compile, LAUNCH};

use super::context::Context;

pub struct Graph<'a> {
    pub context: &'a Context<'a>,
    /// With none, Ninja builds its default targets.
    pub goals: &'a [String],
}

impl Graph<'_> {
    fn ask(&self, tool: &str, arguments: &[String]) -> Result<String> {
        let job = self.context.job(["ninja", "-t", tool]).args(arguments);
        self.context.environment.capture(&job)?.success("reading Ninja's build graph")
    }

    /// Gives the compiles that go through the launcher. CMake ends each command with its source.
    pub(crate) fn compiles(&self) -> Result<Vec<Compile>> {
        let compile = |command: &str| {
            let words =
                shell_words::split(command).ok().filter(|words| words.iter().any(|it| it == LAUNCH))?;
            let value = |flag| words.windows(2).rfind(|pair| pair[0] == flag).map(|pair| &pair[1]);
            let source =
                self.context.environment.host_path(&Path::new(&self.context.build).join(value("-c")?));
            Some(Compile {
                object: value("-o")?.clone(),
                source_bytes: source.metadata().map_or(0, |it| it.len()),
                is_hip: words
                    .windows(2)
                    .any(|it| it == ["-x", "hip"] || it[0].starts_with("--offload-arch=")),
            })
        };
        Ok(self.ask("commands", self.goals)?.lines().filter_map(compile).collect())
    }

    /// Gives the launcher's notes, and Ninja's links. An older CMake has no launcher for a link with HIP code.
    pub fn journal(&self) -> Result<Journal> {
        let Context { environment, build, .. } = self.context;
        let mut journal = Journal::read(&environment.host_path(build.as_ref()));
        journal.add_links(build, &self.ask("commands", self.goals)?);
        Ok(journal)
    }

    /// Gives the files that this build makes, as host paths.
    pub fn outputs(&self) -> Result<Vec<PathBuf>> {
        let all = ["all".to_owned()];
        let every = self.ask("targets", &all)?;
        let graph = self.ask("graph", if self.goals.is_empty() { &all } else { self.goals })?;
        let reached: HashSet<&str> =
            graph.lines().filter_map(|line| line.split_once("[label=\"")?.1.strip_suffix("\"]")).collect();
        let made =
            every.lines().filter_map(|line| line.rsplit_once(": ")).filter(|(_, rule)| *rule != "phony");
        let on_host =
            |path: &str| self.context.environment.host_path(&Path::new(&self.context.build).join(path));
        let (named, others): (Vec<&str>, Vec<&str>) =
            made.map(|(path, _)| path).partition(|path| reached.contains(path.replace('\\', "/").as_str()));
        let mut outputs: Vec<PathBuf> = named.into_iter().map(on_host).collect();
        // One step makes all of a library's links, and the graph names only those that something asks for.
        let real: HashSet<PathBuf> = outputs.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_alias = |path: &PathBuf| path.canonicalize().is_ok_and(|file| real.contains(&file));
        outputs.extend(others.into_iter().map(on_host).filter(is_alias));
        Ok(outputs)
    }
}
