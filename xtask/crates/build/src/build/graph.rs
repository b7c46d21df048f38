//! What Ninja knows of a configured build.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_compile::LAUNCH;
use hipwheel_compile::journal::Journal;
use hipwheel_toolchain::engine::Job;

use super::cmake::CMake;

impl CMake<'_> {
    /// The objects with device code that the build makes through the launcher, relative to the build folder.
    pub fn hip_objects(&self) -> Result<Vec<String>> {
        let job = self.0.job(["ninja", "-t", "commands"]).args(self.0.project.cmake_targets.iter());
        let commands = self.0.environment.capture(&job)?.success("reading Ninja's commands")?;
        let object = |command: &str| {
            let words =
                shell_words::split(command).ok().filter(|words| words.iter().any(|it| it == LAUNCH))?;
            let is_hip =
                words.windows(2).any(|it| it == ["-x", "hip"] || it[0].starts_with("--offload-arch="));
            let is_hip = is_hip && words.iter().any(|it| it == "-c");
            words.windows(2).rfind(|pair| is_hip && pair[0] == "-o").map(|pair| pair[1].clone())
        };
        Ok(commands.lines().filter_map(object).collect())
    }

    /// The launcher's notes, and Ninja's links. An older CMake has no launcher for a link with HIP code.
    pub fn journal(&self) -> Result<Journal> {
        let job = self.0.job(["ninja", "-t", "commands"]).args(self.0.project.cmake_targets.iter());
        let commands = self.0.environment.capture(&job)?.success("reading Ninja's commands")?;
        let mut journal = Journal::of(&self.0.environment.host_path(self.0.build.as_ref()));
        journal.add_links(&self.0.build, &commands);
        Ok(journal)
    }

    /// The files that this build makes, as host paths.
    pub fn outputs(&self) -> Result<Vec<PathBuf>> {
        let ask = |job: Job| self.0.environment.capture(&job)?.success("reading Ninja's build graph");
        let every = ask(self.0.job(["ninja", "-t", "targets", "all"]))?;
        let goals = if self.0.project.cmake_targets.is_empty() {
            &["all".to_owned()][..]
        } else {
            &self.0.project.cmake_targets
        };
        let graph = ask(self.0.job(["ninja", "-t", "graph"]).args(goals))?;
        let reached: HashSet<&str> =
            graph.lines().filter_map(|line| line.split_once("[label=\"")?.1.strip_suffix("\"]")).collect();
        let made =
            every.lines().filter_map(|line| line.rsplit_once(": ")).filter(|(_, rule)| *rule != "phony");
        let on_host = |path: &str| self.0.environment.host_path(&Path::new(&self.0.build).join(path));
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
