//! Which files, links and empty folders are the source.

use std::collections::BTreeMap;
use std::fs::FileType;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::binary::{is_library_name, is_module_name};
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, slashed};

use super::git::Checkout;

#[derive(Debug, PartialEq)]
pub enum Listed {
    File,
    Link(PathBuf),
    EmptyFolder,
}

/// In a checkout: what git tracks, submodules included, and whatever else it does not ignore. Elsewhere:
/// everything. Leftovers of other builds stay out unless git tracks them.
pub fn list(folder: &Path, plan: &Plan, checkout: &Checkout) -> Result<BTreeMap<String, Listed>> {
    let in_git = !matches!(checkout, Checkout::None);
    let mut listing =
        Listing { top: folder, leftovers: Leftovers::of(plan, folder, in_git), found: BTreeMap::new() };
    let leftovers = listing.leftovers.clone();
    // A user's own ignore files are left out, since they would make the digest differ between machines.
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).git_ignore(in_git).parents(in_git).filter_entry(move |entry| {
        !leftovers.include(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()))
    });
    for entry in walk.build().skip(1) {
        match entry {
            Ok(entry) => listing.add(entry.path(), entry.file_type().context("an entry has a type")?)?,
            Err(error) if error.io_error().is_some_and(|it| it.kind() == std::io::ErrorKind::NotFound) => {}
            Err(error) => return Err(error.into()),
        }
    }
    for name in checkout.tracked() {
        if !listing.found.contains_key(name)
            && let Ok(metadata) = folder.join(name).symlink_metadata()
        {
            listing.add(&folder.join(name), metadata.file_type())?;
        }
    }
    Ok(listing.found)
}

struct Listing<'a> {
    top: &'a Path,
    leftovers: Leftovers,
    found: BTreeMap<String, Listed>,
}

impl Listing<'_> {
    fn add(&mut self, path: &Path, kind: FileType) -> Result<()> {
        match kind.is_symlink().then(|| std::fs::read_link(path).ok()).flatten() {
            Some(target) if cfg!(unix) && self.works_in_a_copy(path, &target) => {
                self.insert(path, Listed::Link(target))
            }
            Some(_) => self.add_followed(path, &mut vec![(self.top.to_owned(), self.top.to_owned())]),
            None if kind.is_file() => self.insert(path, Listed::File),
            None if kind.is_dir() && path.read_dir().is_ok_and(|mut it| it.next().is_none()) => {
                self.insert(path, Listed::EmptyFolder)
            }
            None => Ok(()),
        }
    }

    /// What a link out of the source leads to, since the copy cannot reach it. `above` pairs the real place of
    /// each folder on the way here with its path in the source.
    fn add_followed(&mut self, path: &Path, above: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
        let Ok(real) = dunce::canonicalize(path) else {
            // It leads nowhere here, and may lead somewhere inside the toolchain.
            return std::fs::read_link(path).map_or(Ok(()), |target| self.insert(path, Listed::Link(target)));
        };
        if !real.is_dir() {
            return if real.is_file() { self.insert(path, Listed::File) } else { Ok(()) };
        }
        if let Some((_, outer)) = above.iter().find(|(place, _)| *place == real) {
            let levels = path.strip_prefix(outer)?.components().count() - 1;
            return self.insert(path, Listed::Link(PathBuf::from("../".repeat(levels) + ".")));
        }
        let names: Vec<_> =
            fs_err::read_dir(&real)?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
        if names.is_empty() {
            return self.insert(path, Listed::EmptyFolder);
        }
        above.push((real.clone(), path.to_owned()));
        for name in
            names.iter().filter(|name| ![".git", ".hipwheel", "__pycache__"].iter().any(|it| it == *name))
        {
            if !self.leftovers.places.is_generated(&real.join(name)) {
                self.add_followed(&path.join(name), above)?;
            }
        }
        above.pop();
        Ok(())
    }

    /// Whether the link stays inside the source at every step. After a link to elsewhere, `..` does not.
    fn works_in_a_copy(&self, link: &Path, target: &Path) -> bool {
        let mut place = link.parent().unwrap_or(link).to_owned();
        target.components().all(|part| match part {
            Component::Normal(name) => {
                place.push(name);
                true
            }
            Component::CurDir => true,
            Component::ParentDir => {
                place = dunce::canonicalize(&place).unwrap_or_else(|_| place.clone());
                place.pop() && place.starts_with(self.top)
            }
            _ => false,
        })
    }

    fn insert(&mut self, path: &Path, listed: Listed) -> Result<()> {
        let name = path.strip_prefix(self.top)?;
        name.to_str()
            .with_context(|| format!("the name of {} is not UTF-8", path.display()))
            .hint("rename the file")?;
        self.found.insert(slashed(name), listed);
        Ok(())
    }
}

/// What hipwheel, other builds and tools leave in a source folder.
#[derive(Clone)]
struct Leftovers {
    places: hipwheel_support::places::Places,
    libraries: hipwheel_plan::matrix::Libraries,
    package: PathBuf,
    /// Where setuptools builds, if that is the project's backend.
    setuptools: Option<PathBuf>,
    backend_compiles: bool,
    in_git: bool,
}

impl Leftovers {
    fn of(plan: &Plan, folder: &Path, in_git: bool) -> Self {
        let project = plan.project().wheel.source.under(folder);
        let has_setuptools = Pyproject::of_folder(&project).is_ok_and(|it| it.uses_setuptools());
        Self {
            places: plan.places.clone(),
            libraries: plan.project().libraries.clone(),
            package: plan.project().package.split('.').collect(),
            setuptools: has_setuptools.then(|| project.join("build")),
            backend_compiles: plan.project().driver == hipwheel_plan::matrix::Driver::Pep517,
            in_git,
        }
    }

    fn include(&self, path: &Path, is_folder: bool) -> bool {
        let name = files::file_name(path);
        if [".git", ".hipwheel", "__pycache__", ".DS_Store"].contains(&name.as_str()) {
            return true;
        }
        if !is_folder {
            // Wheels and cache bundles that were written here.
            let is_data =
                || path.ancestors().any(|it| it.ends_with(&self.package) && it.join("__init__.py").exists());
            let is_archive =
                self.in_git && (name.ends_with(".whl") || name.ends_with(".tar.gz")) && !is_data();
            let is_linked_output =
                ["dist", "output"].contains(&name.as_str()) && self.places.is_generated(path);
            // `build_ext --inplace` leaves these, and Python may import one in place of the new module.
            let is_old_module = self.backend_compiles && is_module_name(&name);
            return is_archive || is_linked_output || is_old_module || self.is_old_library(path, &name);
        }
        self.places.is_generated(path)
            || name.ends_with(".egg-info")
            || name == "_skbuild"
            || path.parent() == self.setuptools.as_deref() && is_setuptools_folder(&name)
            || ["CMakeCache.txt", "meson-private", "pyvenv.cfg", "CACHEDIR.TAG"]
                .iter()
                .any(|mark| path.join(mark).exists())
    }

    /// A build by hand may have put one into the package, and the backend would pack it beside the new ones.
    fn is_old_library(&self, path: &Path, name: &str) -> bool {
        let mut patterns = Backend::ALL.into_iter().flat_map(|backend| self.libraries.of(backend));
        is_library_name(name)
            && path.parent().is_some_and(|parent| parent.ends_with(&self.package))
            && patterns.any(|pattern| pattern.matches(name))
    }
}

/// Whether setuptools makes a folder of this name under `build/`. It packs whatever it finds there.
pub fn is_setuptools_folder(name: &str) -> bool {
    name == "lib" || ["lib.", "temp.", "bdist.", "scripts-"].iter().any(|start| name.starts_with(start))
}
