//! What a build leaves in `output/`: its native files with their records and, from a backend, its wheel.

pub(crate) mod collect;
pub(crate) mod device_code;
mod foreign;
pub mod identify;
pub(crate) mod library;
mod manifest;
pub mod record;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use collect::Found;
pub use foreign::collect_from;
use hipwheel_formats::python::{WheelName, tags};
use hipwheel_plan::matrix::WheelSettings;
use hipwheel_plan::plan::{BuildSpec, FAMILY_PREFIX, Plan, Recipe, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::places::Places;
use library::{BuiltLibrary, Library};
use manifest::Manifest;
use record::Record;

const BUILD_FIRST: &str = "run `hipwheel build` first with the same selection, or name a folder with --libs";

#[derive(Clone, Default)]
pub(crate) struct Artifact {
    pub wheel: Option<Pep517Wheel>,
    /// These may have been edited since a backend packed them, so they replace the wheel's own.
    pub libraries: Vec<Library>,
}

/// A wheel as the project's backend made it.
#[derive(Clone)]
pub(crate) struct Pep517Wheel {
    /// This is the id of its build.
    pub build: String,
    pub path: PathBuf,
    pub record: Record,
}

impl Artifact {
    /// Fills the build's folder. A wheel's manifest is written last, so a folder that has one is whole.
    pub fn store(
        spec: &BuildSpec,
        places: &Places,
        wheel: Option<Pep517Wheel>,
        built: &[BuiltLibrary],
    ) -> Result<Self> {
        let (folder, staging) = (places.root.join(&spec.output), places.staging());
        let (mut names, mut libraries) = (Vec::<String>::new(), Vec::new());
        for (index, library) in built.iter().enumerate() {
            let name = &library.record.library;
            let is_taken = names.iter().any(|other| other.eq_ignore_ascii_case(name));
            let subfolder = if is_taken { format!("{index}/") } else { String::new() };
            let stored = library.store(&folder.join(&subfolder), &staging)?;
            libraries.push(Library::read(library.record.sha256.clone(), stored)?);
            names.push(subfolder + name);
        }
        let mut artifact = Self { wheel: None, libraries };
        if let Some(wheel) = wheel {
            let path = folder.join(&wheel.record.library);
            files::publish_copy(&staging, &wheel.path, &path)?;
            Manifest::write(&folder, wheel.build.clone(), wheel.record.clone(), names)?;
            artifact.wheel = Some(Pep517Wheel { path, ..wheel });
        }
        Ok(artifact)
    }

    /// Reads what the build left, and holds it to its hashes and to the build's target.
    pub fn load(spec: &BuildSpec, places: &Places) -> Result<Self> {
        let (folder, target) = (places.root.join(&spec.output), &spec.target);
        let Recipe::CMake(recipe) = &spec.recipe else {
            ensure!(
                folder.join(manifest::FILE_NAME).exists(),
                anyhow!("{} has no finished build in {}", spec.id, folder.display()).hint(BUILD_FIRST)
            );
            let artifact = Self::of_manifest(&folder)?;
            if let Some(departure) = artifact.records().find_map(|record| record.departure_from(target)) {
                bail!(
                    anyhow!("{} is not the build of {}: {departure}", folder.display(), spec.id)
                        .hint(BUILD_FIRST)
                );
            }
            return Ok(artifact);
        };
        let (own, others) = library::records_in(&folder, &target.name);
        let matches = |name: &str| recipe.libraries.iter().any(|pattern| pattern.matches(name));
        let stand_ins = others.iter().filter(|record| own.is_empty() && matches(&record.library));
        for record in own.iter().chain(stand_ins) {
            if let Some(departure) = record.departure_from(target) {
                bail!(
                    anyhow!("{} is not the library of {}: {departure}", record.library, target.name)
                        .hint(format!("build {} first, with the same selection", target.name))
                );
            }
        }
        if own.is_empty() {
            // A record that cannot be read is the likelier cause, so it speaks first.
            for path in collect::files_under(&folder).unwrap_or_default() {
                if matches(&file_name(&path)) {
                    Record::beside(&path)?;
                }
            }
            bail!(
                anyhow!("{} has no library with a record in {}", spec.id, folder.display()).hint(BUILD_FIRST)
            );
        }
        let found = own.into_iter().map(|it| Found { path: folder.join(&it.library), name: it.library });
        Ok(Self { wheel: None, libraries: Library::read_all(found.collect())? })
    }

    /// Finds the builds by a backend at any depth.
    pub(crate) fn all_under(folder: &Path) -> Result<Vec<Self>> {
        let mut manifests = collect::files_under(folder)?;
        manifests.retain(|path| file_name(path) == manifest::FILE_NAME);
        manifests
            .iter()
            .map(|path| Self::of_manifest(path.parent().context("a file needs a folder")?))
            .collect()
    }

    fn of_manifest(folder: &Path) -> Result<Self> {
        let Manifest { build, wheel: record, files: names, .. } = Manifest::read(folder)?;
        let path = folder.join(&record.library);
        let found =
            names.iter().map(|name| Found { name: file_name(Path::new(name)), path: folder.join(name) });
        let (libraries, sha256) =
            rayon::join(|| Library::read_all(found.collect()), || files::sha256_file(&path));
        let libraries = libraries?;
        ensure!(
            sha256? == record.sha256,
            anyhow!("{} is not the file that its record describes", path.display()).hint("build it again")
        );
        if let Some(lost) = libraries.iter().find(|it| it.record.as_ref().is_none_or(|it| it.path.is_none()))
        {
            bail!(anyhow!("{} has lost its record", lost.path.display()).hint("build it again"));
        }
        Ok(Self { wheel: Some(Pep517Wheel { build, path, record }), libraries })
    }

    /// Takes the build's earlier artifact away, so that none outlives the build that made it.
    pub(crate) fn withdraw(spec: &BuildSpec, places: &Places) -> Result<()> {
        let folder = places.root.join(&spec.output);
        match spec.recipe {
            Recipe::CMake(_) => library::withdraw(&folder, &spec.target.name),
            Recipe::Pep517(_) => files::remove(&folder),
        }
    }

    /// Gives the wheel's record, then those of the libraries.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        let of_libraries = self.libraries.iter().filter_map(|library| library.record.as_ref());
        self.wheel.iter().map(|wheel| &wheel.record).chain(of_libraries)
    }

    /// Gives the backend's name for the wheel, with the Python tags that the finished wheel will have.
    pub fn wheel_name(&self, settings: &WheelSettings) -> Result<Option<WheelName>> {
        let Some(wheel) = &self.wheel else { return Ok(None) };
        let files = self.libraries.iter().map(|it| (it.name.as_str(), &it.linkage));
        Ok(Some(tags::final_tags(
            &WheelName::from_path(&wheel.path)?,
            settings.python_tag.as_ref(),
            files,
            wheel.record.python,
        )))
    }
}

/// Takes the target's libraries out of the folders where it put them under another `wheel.per` or other families.
pub(crate) fn withdraw_strays(plan: &Plan, target: &Target) -> Result<()> {
    let (platform, families) = (plan.places.output(target.os), plan.file.matrix.families(target));
    let folder_for = |family: Option<&String>| {
        let part = Target { family: family.cloned(), ..target.clone() };
        plan.places.root.join(plan.build_of(&part, &Default::default()).output)
    };
    let mut current = Vec::from_iter(families.keys().map(|family| folder_for(Some(family))));
    current.extend(families.is_empty().then(|| folder_for(None)));
    for top in [platform.join(&target.name), platform] {
        let mut folders =
            Vec::from_iter(std::fs::read_dir(&top).into_iter().flatten().flatten().map(|it| it.path()));
        folders.retain(|path| file_name(path).starts_with(FAMILY_PREFIX));
        for folder in folders
            .iter()
            .chain([&top])
            .filter(|it| !current.contains(it) && !it.join(manifest::FILE_NAME).exists())
        {
            library::withdraw(folder, &target.name)?;
        }
    }
    Ok(())
}
