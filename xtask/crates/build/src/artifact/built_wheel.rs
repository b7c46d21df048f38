//! What a pep517 build leaves in `output/`: the backend's wheel, and its native files with their records.
//!
//! Those files may have been edited since the backend packed them, so they replace the wheel's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::{WheelName, tags};
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use serde::{Deserialize, Serialize};

use super::collect::{self, Found, Made};
use super::record::Record;

const FORMAT: u32 = 1;
const FILE_NAME: &str = "hipwheel-build.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuiltWheel {
    format: u32,
    /// The id of the build.
    pub build: String,
    /// Its `library` is the backend's wheel.
    pub wheel: Record,
    /// The native files, by their paths from the folder.
    files: Vec<String>,
    #[serde(skip)]
    folder: PathBuf,
}

impl BuiltWheel {
    /// Fills `folder`. The list of its files is written last, so a folder that has one is whole.
    pub fn store(
        build: &str,
        wheel: (&Path, Record),
        natives: &[Made],
        folder: &Path,
        staging: &Path,
    ) -> Result<Self> {
        let mut stored: Vec<String> = Vec::new();
        for (index, made @ Made { record, .. }) in natives.iter().enumerate() {
            let is_taken = stored.iter().any(|other| other.eq_ignore_ascii_case(&record.library));
            let subfolder = if is_taken { format!("{index}/") } else { String::new() };
            made.store(&folder.join(&subfolder), staging)?;
            stored.push(subfolder + &record.library);
        }
        files::publish_copy(staging, wheel.0, &folder.join(&wheel.1.library))?;
        let built = Self {
            format: FORMAT,
            build: build.to_owned(),
            wheel: wheel.1,
            files: stored,
            folder: folder.to_owned(),
        };
        files::write(&folder.join(FILE_NAME), serde_json::to_vec_pretty(&built)?)?;
        Ok(built)
    }

    pub fn in_folder(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(FILE_NAME);
        if !file.exists() {
            return Ok(None);
        }
        let parse = || {
            let json = fs_err::read(&file)?;
            super::record::check_format(&json, FORMAT)?;
            let built: Self = serde_json::from_slice(&json)?;
            let is_inside = |name: &String| {
                Path::new(name).components().all(|it| matches!(it, std::path::Component::Normal(_)))
            };
            ensure!(
                built.files.iter().chain([&built.wheel.library]).all(is_inside),
                "it names a file outside its folder"
            );
            Ok(Some(Self { folder: folder.to_owned(), ..built }))
        };
        parse().with_context(|| format!("cannot read {}", file.display()))
    }

    /// Those at any depth.
    pub fn all_under(folder: &Path) -> Result<Vec<Self>> {
        let lists =
            collect::files_under(folder)?.into_iter().filter(|path| files::file_name(path) == FILE_NAME);
        lists.filter_map(|path| Self::in_folder(path.parent()?).transpose()).collect()
    }

    /// The backend's name for the wheel, with the Python tags that its contents allow.
    pub fn name(&self) -> Result<WheelName> {
        let natives = self.natives();
        let linkages = natives.iter().map(|it| Linkage::of_file(&it.path)).collect::<Result<Vec<_>>>()?;
        let files = natives.iter().map(|it| it.name.as_str()).zip(&linkages);
        Ok(tags::by_contents(&WheelName::of(Path::new(&self.wheel.library))?, files, self.wheel.python))
    }

    /// The backend's wheel, once it is known to be the file that the build stored.
    pub fn checked_wheel(&self) -> Result<PathBuf> {
        let path = self.folder.join(&self.wheel.library);
        ensure!(
            files::sha256_file(&path)? == self.wheel.sha256,
            anyhow!("{} is not the file that its record describes", path.display()).hint("build it again")
        );
        Ok(path)
    }

    pub fn natives(&self) -> Vec<Found> {
        let found =
            |name: &String| Found { name: files::file_name(Path::new(name)), path: self.folder.join(name) };
        self.files.iter().map(found).collect()
    }
}
