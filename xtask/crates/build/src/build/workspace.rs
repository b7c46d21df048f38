//! One build's folder under `.hipwheel/targets/`, and what is known of the last build that ended well there.
//!
//! A build tree is never continued. Ninja does not know of a file that CMake read, that a custom command opened
//! or that `.incbin` names, and no other build tool does either. So either all inputs are the same and the
//! result stands, or the build starts in an empty tree, which the compile cache makes cheap.

use std::path::PathBuf;

use anyhow::Result;
use hipwheel_support::files;
use hipwheel_support::places::Places;
use hipwheel_toolchain::engine::Mount;
use serde::{Deserialize, Serialize};

use super::python::Resolution;
use crate::artifact::record::Record;
use crate::source::Snapshot;

pub struct Workspace {
    pub folder: PathBuf,
    /// This is what the toolchain sees of the checkout: the source or, where the project reads git, the repository.
    pub copy: PathBuf,
    /// This is the source folder in `copy`.
    pub source: PathBuf,
    pub build: PathBuf,
    /// This folder holds the compiler launcher's files.
    pub launcher: PathBuf,
}

/// It is written when a build has ended well, and absent while one runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// This is a hash of all its inputs, except the Python requirements.
    pub key: String,
    pub requirements: Vec<Resolution>,
    pub records: Vec<Record>,
}

impl Workspace {
    pub fn new(places: &Places, name: &str, snapshot: &Snapshot) -> Result<Self> {
        let folder = places.target(name);
        let (copy, build) = (folder.join("src"), folder.join("build"));
        let source = snapshot.within(&copy);
        fs_err::create_dir_all(&source)?;
        fs_err::create_dir_all(&build)?;
        Ok(Self { source, copy, build, launcher: folder.join("launcher"), folder })
    }

    /// The copy is writable, since some projects put their library there.
    pub fn mounts(&self) -> Vec<Mount> {
        vec![Mount::writable(&self.copy, "src"), Mount::writable(&self.build, "build")]
    }

    /// Gives every path in the build tree and in the copy.
    pub(crate) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let trees = [&self.build, &self.copy].into_iter().flat_map(walkdir::WalkDir::new);
        trees.flatten().map(walkdir::DirEntry::into_path)
    }

    fn state_file(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    /// Gives the state of the last build, if that had these inputs. Without a key, nothing is known to be the same.
    pub fn state(&self, key: Option<&str>) -> Option<State> {
        let state: State = serde_json::from_slice(&std::fs::read(self.state_file()).ok()?).ok()?;
        (Some(state.key.as_str()) == key).then_some(state)
    }

    pub fn save(&self, key: Option<String>, state: State) -> Result<()> {
        key.map_or(Ok(()), |key| {
            files::write(&self.state_file(), serde_json::to_vec(&State { key, ..state })?)
        })
    }

    /// Leaves an empty build tree and a new copy of the source.
    pub(crate) fn reset(&self, snapshot: &Snapshot) -> Result<()> {
        files::remove(&self.state_file())?;
        files::empty_in_place(&self.copy)?;
        files::empty_in_place(&self.build)?;
        snapshot.copy_to(&self.copy)
    }
}
