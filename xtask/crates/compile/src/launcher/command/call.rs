//! One compiler command, as the build system gave it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::amend;
use super::line::{Goal, Line};
use crate::journal;
use crate::launcher::paths::roots::Roots;
use crate::launcher::paths::varying;
use crate::protocol::{Outcome, Report};
use crate::task::UnitId;

pub struct Call {
    pub compiler: String,
    /// These are the line's words, and for a HIP compile also its id.
    pub arguments: Vec<String>,
    pub is_hip: bool,
    pub folder: String,
    pub roots: Roots,
    /// This is the object's name in any checkout and for any Python.
    pub object: String,
    line: Line,
    /// This is the source, relative to the project where it is in it.
    pub file: String,
    /// This file changes with `run --arch`, which has chosen the command's GPUs or could.
    pub gpu_stamp: Option<String>,
}

impl Call {
    pub fn new(compiler: String, line: Line, folder: String, roots: &Roots) -> Self {
        let object = varying::steady(&roots.fixed(&journal::whole(&folder, line.value("-o").unwrap_or("?"))));
        let file = roots.label(&folder, line.sources().next().map_or("?", |it| it.name()));
        let is_hip = line.compiles_hip() && line.sources().count() == 1;
        let arguments = line.words();
        Self {
            roots: roots.as_mapped_by(&arguments),
            compiler,
            arguments,
            is_hip,
            folder,
            object,
            line,
            file,
            gpu_stamp: None,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.compiler);
        command.args(&self.arguments);
        command
    }

    pub fn source(&self) -> &str {
        self.line.sources().next().map_or("", |it| it.name())
    }

    pub fn output(&self) -> Option<&str> {
        self.line.value("-o")
    }

    /// Only a compile of one file into one file can be cached.
    pub(crate) fn check_form(&self) -> Result<()> {
        let is_file = |name: &str| name != "-" && !name.starts_with("/dev/");
        ensure!(self.line.goal() == Goal::Object, "the command compiles and links at once");
        ensure!(
            self.line.sources().count() == 1 && is_file(self.source()) && self.output().is_some_and(is_file),
            "the command does not compile one file into one file"
        );
        Ok(())
    }

    /// Gives where the build system looks for the list of what was read, if it asks for one.
    pub(crate) fn depfile(&self) -> Option<PathBuf> {
        let beside = || Some(Path::new(self.output()?).with_extension("d"));
        let is_asked = self.line.has("-MD") || self.line.has("-MMD");
        is_asked.then(|| self.line.value("-MF").map(Into::into).or_else(beside))?
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    pub fn unit(&self, architecture: Option<&str>) -> UnitId {
        UnitId {
            object: self.object.clone(),
            file: self.file.clone(),
            architecture: architecture.map(Into::into),
        }
    }

    pub fn report(&self, architecture: Option<&str>, outcome: Outcome) -> Report {
        Report {
            unit: self.unit(architecture),
            outcome,
            key: None,
            flags: self
                .roots
                .fixed_arguments(self.arguments.iter().filter(|it| amend::gpu_list(it).is_none())),
            front_end_of: None,
            code_of: None,
            gpus_at_once: 0,
            not_split: None,
            not_cached: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(root: &str, line: &str) -> Call {
        let arguments = Line::parse(line.replace("ROOT", root).split(' ').map(String::from));
        let build = format!("{root}/build");
        Call::new("clang++".into(), arguments, build.clone(), &Roots::new(&format!("{root}/src"), &build))
    }

    #[test]
    fn the_source_and_the_depfile_are_found_in_any_form() {
        let torch = call("/hipwheel", "-c -c ../src/a.hip -oa.o");
        assert_eq!((torch.source(), torch.output(), torch.depfile()), ("../src/a.hip", Some("a.o"), None));
        assert_eq!(torch.unit(None).file, "a.hip");
        assert_eq!(call("/hipwheel", "-MMD -c a.c -o x/a.o").depfile(), Some("x/a.d".into()));
        assert!(call("/hipwheel", "-x c -c - -o a.o").check_form().is_err());
    }
}
