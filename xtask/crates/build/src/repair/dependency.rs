//! A library to bundle, and how it waits in `output/` between `build` and `wheel`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hipwheel_support::files;
use serde::{Deserialize, Serialize};

/// Keeps a stored file from being taken for one of the project's own libraries.
const SUFFIX: &str = ".bundled";

/// How a record names a library to bundle.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Need {
    /// It is spelled as `DT_NEEDED` has it.
    pub name: String,
    pub sha256: String,
}

/// The package that a library belongs to, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub package: Option<String>,
    pub version: Option<String>,
    pub purl: Option<String>,
    /// These are the licences' texts, by file name.
    pub licences: BTreeMap<String, String>,
    /// A step of the project's own build made it, so the project's licence files speak for it.
    #[serde(default)]
    pub is_own: bool,
}

#[derive(Debug, Clone)]
pub struct Dependency {
    pub need: Need,
    /// This path is on the host. It is only read.
    pub file: PathBuf,
    pub origin: Origin,
}

/// `libgomp.so.1` becomes `libgomp-1a2b3c4d.so.1`.
pub(crate) fn hashed_name(name: &str, hash: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let (stem, rest) = name.split_at(name.find(".so").unwrap_or(name.len()));
    let hash: String = hash.chars().filter(char::is_ascii_hexdigit).take(8).collect();
    format!("{stem}-{hash}{rest}")
}

impl Need {
    /// Gives the library and its origin.
    fn paths(&self, folder: &Path) -> [PathBuf; 2] {
        let name = hashed_name(&self.name, &self.sha256);
        ["", ".json"].map(|end| folder.join(format!("{name}{SUFFIX}{end}")))
    }

    /// Gives `None` if `folder` does not hold it.
    pub(crate) fn stored_in(&self, folder: &Path) -> Result<Option<Dependency>> {
        let [file, origin] = self.paths(folder);
        if !file.exists() || !origin.exists() {
            return Ok(None);
        }
        ensure!(files::sha256_file(&file)? == self.sha256, "{} has changed since the build", file.display());
        let parsed = serde_json::from_slice(&fs_err::read(&origin)?);
        let origin = parsed.with_context(|| format!("cannot read {}", origin.display()))?;
        Ok(Some(Dependency { need: self.clone(), file, origin }))
    }

    pub(crate) fn withdraw(&self, folder: &Path) -> Result<()> {
        self.paths(folder).iter().try_for_each(|path| files::remove(path))
    }
}

impl Dependency {
    pub fn store(&self, folder: &Path, staging: &Path) -> Result<()> {
        let [file, origin] = self.need.paths(folder);
        files::publish(
            staging,
            &origin,
            |out| Ok(out.write_all(&serde_json::to_vec_pretty(&self.origin)?)?),
        )?;
        files::publish_copy(staging, &self.file, &file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_goes_before_the_version_and_no_folder_survives() {
        assert_eq!(hashed_name("libgomp.so.1", "1a2b3c4d5e"), "libgomp-1a2b3c4d.so.1");
        assert_eq!(hashed_name("/opt/libglib-2.0.so", "1a2b3c4d5e"), "libglib-2.0-1a2b3c4d.so");
        assert_eq!(hashed_name("../plugin", "../1a"), "plugin-1a");
    }
}
