//! `hipwheel-build.json` lists what a build by the project's backend left in its folder.

use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use hipwheel_support::files;
use serde::{Deserialize, Serialize};

use super::record::{Record, check_format};

const FORMAT: u32 = 1;
pub const FILE_NAME: &str = "hipwheel-build.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// This is the id of the build.
    pub build: String,
    /// Its `library` is the backend's wheel.
    pub wheel: Record,
    /// These are the native files, by their paths from the folder.
    pub files: Vec<String>,
}

impl Manifest {
    pub fn write(folder: &Path, build: String, wheel: Record, files: Vec<String>) -> Result<()> {
        let manifest = Self { format: FORMAT, build, wheel, files };
        files::write(&folder.join(FILE_NAME), serde_json::to_vec_pretty(&manifest)?)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(FILE_NAME);
        let parse = || {
            let json = fs_err::read(&file)?;
            check_format(&json, FORMAT)?;
            let manifest: Self = serde_json::from_slice(&json)?;
            let is_inside =
                |name: &String| Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
            ensure!(
                manifest.files.iter().chain([&manifest.wheel.library]).all(is_inside),
                "it names a file outside its folder"
            );
            Ok(manifest)
        };
        parse().with_context(|| format!("cannot read {}", file.display()))
    }
}
