//! The one reader of pyproject.toml.

use std::path::Path;

use anyhow::Result;
use hipwheel_support::{text, usage};
use toml::{Table, Value};

use super::PythonVersion;

pub const FILE_NAME: &str = "pyproject.toml";
/// This is what PEP 517 prescribes for a project that names no backend.
const LEGACY_BACKEND: &str = "setuptools.build_meta:__legacy__";
const LEGACY_REQUIREMENTS: [&str; 2] = ["setuptools>=40.8.0", "wheel"];
const GIT_PLUG_INS: [&str; 10] = [
    "dunamai",
    "flit-scm",
    "hatch-vcs",
    "poetry-dynamic-versioning",
    "setuptools-git-versioning",
    "setuptools-scm",
    "uv-dynamic-versioning",
    "vcs-versioning",
    "versioneer",
    "versioningit",
];

/// Its values are read by dotted paths, such as `project.name`. A project without the file has an empty one.
#[derive(Debug, Clone, Default)]
pub struct Pyproject(Table);

impl Pyproject {
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let file = folder.join(FILE_NAME);
        if file.exists() { Self::parse(&fs_err::read(&file)?, &file) } else { Ok(Self::default()) }
    }

    /// An error names `file`.
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self> {
        let table = text::decode(bytes).parse();
        table.map(Self).map_err(|error| usage!("cannot read {}: {error}", file.display()))
    }

    pub fn at(&self, path: &str) -> Option<&Value> {
        let mut keys = path.split('.');
        keys.next().and_then(|first| keys.try_fold(self.0.get(first)?, |value, key| value.get(key)))
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.at(path)?.as_str()
    }

    /// Gives one string, a list's strings or a table's.
    pub fn texts(&self, path: &str) -> Vec<&str> {
        match self.at(path) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            Some(Value::Table(table)) => table.values().filter_map(Value::as_str).collect(),
            other => other.and_then(Value::as_str).into_iter().collect(),
        }
    }

    pub fn name(&self) -> &str {
        self.text("project.name").or(self.text("tool.poetry.name")).unwrap_or_default()
    }

    pub fn backend(&self) -> &str {
        self.text("build-system.build-backend").unwrap_or(LEGACY_BACKEND)
    }

    pub fn uses_setuptools(&self) -> bool {
        let is_setuptools = |requirement: &&str| package_of(requirement) == "setuptools";
        self.backend().starts_with("setuptools") || self.build_requirements().iter().any(is_setuptools)
    }

    pub fn build_requirements(&self) -> Vec<&str> {
        match self.at("build-system.requires") {
            Some(_) => self.texts("build-system.requires"),
            None => LEGACY_REQUIREMENTS.to_vec(),
        }
    }

    /// Refuses a Python that `requires-python` excludes.
    pub fn admits(&self, python: PythonVersion) -> Result<()> {
        self.text("project.requires-python").map_or(Ok(()), |wanted| python.require(wanted))
    }

    pub fn takes_version_from_git(&self) -> bool {
        let is_plug_in = |requirement: &&str| GIT_PLUG_INS.contains(&package_of(requirement).as_str());
        // The last two backends get their plug-in themselves.
        self.build_requirements().iter().any(is_plug_in)
            || self
                .text("tool.scikit-build.metadata.version.provider")
                .is_some_and(|it| it.ends_with("setuptools_scm"))
            || self.text("tool.pdm.version.source") == Some("scm")
    }
}

/// Gives the package that a requirement names: `Setuptools_SCM[toml]>=6` names `setuptools-scm`.
pub fn package_of(requirement: &str) -> String {
    let plain = requirement.trim().to_lowercase().replace(['_', '.'], "-");
    plain.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_git(text: &str) -> bool {
        Pyproject::parse(text.as_bytes(), Path::new(FILE_NAME)).unwrap().takes_version_from_git()
    }

    #[test]
    fn only_a_plug_in_that_reads_git_turns_it_on() {
        for text in [
            "build-system.requires = ['setuptools', 'Setuptools_SCM[toml]>=6.2']",
            "\u{feff}[build-system]\r\nrequires = ['hatch-vcs']\r\n",
            "[tool.scikit-build]\nmetadata.version.provider = 'scikit_build_core.metadata.setuptools_scm'",
            "[tool.pdm.version]\nsource = 'scm'",
        ] {
            assert!(reads_git(text), "{text}");
        }
        for text in [
            "build-system.requires = ['setuptools'] # not setuptools-scm",
            "build-system.requires = ['hatch-vcs-like']\nproject.dependencies = ['dunamai']",
            "[tool.pdm.version]\nsource = 'file'",
        ] {
            assert!(!reads_git(text), "{text}");
        }
    }
}
