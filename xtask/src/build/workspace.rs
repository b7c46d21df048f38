//! One target's folder under `.hipwheel/targets/`, and what is known of the build that it holds.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::artifact::record::Record;
use crate::engine::Mount;
use crate::rocm::Architecture;
use crate::source::{Manifest, Snapshot};
use crate::support::files;
use crate::support::places::Places;

pub struct Workspace {
    folder: PathBuf,
    /// What the toolchain sees of the checkout: the source or, where the project reads git, the repository.
    pub copy: PathBuf,
    /// The source folder in `copy`.
    pub source: PathBuf,
    pub build: PathBuf,
    /// The compiler launcher's files.
    pub launcher: PathBuf,
}

/// Written when a build has ended by itself, and absent while one runs: a killed build starts afresh.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    /// Of everything that the build depends on, but for the source and the architectures.
    pub configuration: String,
    /// Of what the probe found.
    pub sdk: String,
    pub architectures: Vec<Architecture>,
    pub files: Manifest,
    /// Empty where the build failed.
    pub records: Vec<Record>,
}

impl State {
    /// Whether Ninja can bring this tree up to date with `files`. It cannot see a new file that a glob would
    /// match or that shadows a header, and CMake's cache would outlive an edit to the project's defaults.
    pub fn can_continue(&self, configuration: &str, files: &Manifest) -> bool {
        let is_cmake = |name: &str| name.ends_with("CMakeLists.txt") || name.ends_with(".cmake");
        self.configuration == configuration
            && self.files.keys().eq(files.keys())
            && files.iter().all(|(name, hash)| !is_cmake(name) || self.files[name] == *hash)
    }
}

impl Workspace {
    pub fn new(places: &Places, target: &str, snapshot: &Snapshot) -> Self {
        let folder = places.target(target);
        let copy = folder.join("src");
        Self {
            source: snapshot.within(&copy),
            copy,
            build: folder.join("build"),
            launcher: folder.join("launcher"),
            folder,
        }
    }

    /// The copy is writable, since some projects put their library there.
    pub fn mounts(&self) -> Vec<Mount> {
        vec![Mount::writable(&self.copy, "src"), Mount::writable(&self.build, "build")]
    }

    fn state_file(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    pub fn state(&self) -> Option<State> {
        let whole = self.source.is_dir() && self.build.join("build.ninja").is_file();
        serde_json::from_slice(&std::fs::read(self.state_file()).ok().filter(|_| whole)?).ok()
    }

    pub fn save(&self, state: &State) -> Result<()> {
        files::write(&self.state_file(), serde_json::to_vec(state)?)
    }

    /// Updates the copy of the source; without `earlier`, the whole folder starts empty.
    pub fn synchronise(&self, snapshot: &Snapshot, earlier: Option<&State>) -> Result<()> {
        files::remove(&self.state_file())?;
        fs_err::create_dir_all(&self.copy)?;
        fs_err::create_dir_all(&self.build)?;
        if earlier.is_none() {
            // The two folders themselves stay, since they may be mounted.
            for entry in fs_err::read_dir(&self.copy)?.chain(fs_err::read_dir(&self.build)?) {
                files::remove(&entry?.path())?;
            }
        }
        snapshot.copy_to(&self.copy, earlier.map_or(&Manifest::new(), |state| &state.files))
    }
}
