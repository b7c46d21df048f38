//! Makes a wheel load on other machines as it did where it was built. docs/portable.md describes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::binary::{Format, Linkage};
use hipwheel_formats::provided::{Provider, is_openmp, links_pytorch, provider};
use hipwheel_formats::python::archive::{base_name, site_path};
use hipwheel_formats::python::metadata::Metadata;
use hipwheel_formats::python::runpath::{Place, place_of};
use hipwheel_formats::rocm::Os;
use hipwheel_plan::matrix::{AuditSettings, Rule};
use hipwheel_support::error::Hint;
use hipwheel_support::{files, interrupt, ui};
use rayon::prelude::*;

use super::bundle::{Closure, Names};
use super::contents::{Contents, Native};
use crate::repair::{
    Edit, Editor, ElfImage, Exempt, Finder, LibraryLocation, Sibling, Siblings, rocm_folders,
};

pub struct Repair<'a> {
    pub audit: &'a AuditSettings,
    /// This says whether the user has chosen this one among a library's several names.
    pub keep: &'a dyn Fn(&str) -> bool,
    pub strip: bool,
    pub editor: &'a Editor<'a>,
}

impl Contents {
    /// Bundles libraries, sets runpaths and strips. A wheel that another tool built needs a `finder`. Without one,
    /// each file gets the libraries that its build stored.
    pub fn repair(&mut self, repair: &Repair, finder: Option<&mut Finder>) -> Result<()> {
        if self.os != Os::Linux {
            return Ok(());
        }
        let aliases = self.merge_copies(repair.keep)?;
        let (bundled, edits) = self.plan_edits(repair.audit, &aliases, finder)?;
        for native in bundled {
            for (file, text) in native.bundled.iter().flat_map(|it| &it.origin.licences) {
                self.set_metadata(
                    &format!("licenses/bundled/{}/{}", native.name(), base_name(file)),
                    text.as_str(),
                );
            }
            self.adopt(native);
        }
        let (debug, editor, scratch) =
            (repair.strip.then(|| self.debug_folder()), repair.editor, &self.scratch);
        self.natives.par_iter_mut().with_max_len(1).try_for_each(|native| {
            let Some(edit) = edits.get(&native.path) else { return Ok(()) };
            rewrite(native, edit, editor, debug.as_deref(), scratch).with_context(|| native.path.clone())
        })
    }

    /// Gives the folder in which the debug files wait until the wheel is written.
    pub(super) fn debug_folder(&self) -> PathBuf {
        self.scratch.join("debug")
    }

    /// Gives the libraries to add, and the edit of each Linux file by its path.
    fn plan_edits(
        &self,
        audit: &AuditSettings,
        aliases: &BTreeMap<String, String>,
        mut finder: Option<&mut Finder>,
    ) -> Result<(Vec<Native>, BTreeMap<String, Edit>)> {
        let natives = Vec::from_iter(self.natives.iter().filter(|it| it.linkage.format == Format::Elf));
        let mut exempt = Exempt::new(audit, Metadata::parse(&self.metadata("METADATA")?).requirements());
        exempt.has_pytorch = natives.iter().any(|it| links_pytorch(&it.linkage));
        if let Some(finder) = &mut finder {
            finder.requires.clone_from(&exempt.requires);
        }
        let siblings = Siblings::new(natives.iter().map(|it| it.as_sibling()).collect(), aliases);
        let skip = |name: &str, needer: &str, linkage: &Linkage| {
            exempt.covers(name, needer, linkage) || siblings.has(name)
        };
        let closures =
            natives.iter().map(|native| Closure::find(native, finder.as_deref_mut(), &exempt, &skip));
        let closures = closures.collect::<Result<Vec<_>>>()?;
        let (names, folder) =
            (Names::choose(self, &closures, &exempt)?, format!("{}.libs", self.name.distribution));

        let (mut added, mut edits) = (BTreeMap::<String, Native>::new(), BTreeMap::new());
        for (native, closure) in natives.iter().zip(&closures) {
            let edit = |file: &Native, is_dropped: &dyn Fn(&str) -> bool| {
                siblings.edit(&file.as_sibling(), is_dropped, &|name| {
                    if !exempt.covers(name, native.name(), &file.linkage) {
                        let is_bundled = closure.0.contains_key(name);
                        let at = is_bundled
                            .then(|| LibraryLocation::At(folder.clone(), names.get(closure, name).clone()));
                        return at.unwrap_or(LibraryLocation::Sibling);
                    }
                    // Such a file may be loaded before PyTorch, and must still find PyTorch's runtime.
                    let borrows_openmp = is_openmp(name)
                        && provider(name, &[], exempt.has_pytorch) == Some(Provider::PyTorch)
                        && !links_pytorch(&file.linkage)
                        && !siblings.has(name)
                        && site_path(&file.path).is_some();
                    if borrows_openmp {
                        LibraryLocation::At("torch/lib".to_owned(), name.to_owned())
                    } else {
                        LibraryLocation::Outside
                    }
                })
            };
            let search_rocm = |file: &Native, edit: &mut Edit| {
                let release = native.record.as_ref().and_then(|record| record.rocm);
                let mut outside = file.linkage.clone();
                outside.needed.retain(|name| !siblings.has(name));
                let folders = rocm_folders(&outside, release, exempt.uses_pytorch());
                if folders.is_empty() || audit.waiver(Rule::Runpath, file.name()).is_some() {
                    return anyhow::Ok(());
                }
                // A wheel that needs no other edit can still be made where this one cannot.
                if edit.is_empty() && (cfg!(windows) || ElfImage::read(&file.file)?.appended.is_some()) {
                    ui::warn(format_args!(
                        "{} cannot be edited here, so it gets no runpath to ROCm",
                        file.path
                    ));
                } else {
                    siblings.search_too(&file.as_sibling(), &folders, edit);
                }
                Ok(())
            };
            // Our builds take their own folders out. Another that is left may hold what users have, so it is the
            // audit's to report.
            let mut own = edit(native, &|_| false)?;
            if (finder.is_some() || !own.is_empty()) && audit.waiver(Rule::Runpath, native.name()).is_none() {
                own = edit(native, &|runpath| place_of(runpath) == Place::Build)?;
            }
            search_rocm(native, &mut own)?;
            edits.entry(native.path.clone()).or_insert(own);

            for (needed, (dependency, _)) in &closure.0 {
                let name = names.get(closure, needed);
                let path = format!("{folder}/{name}");
                if let Some(other) = added.get(&path).and_then(|it| it.bundled.as_ref()) {
                    ensure!(
                        other.need.sha256 == dependency.need.sha256,
                        anyhow!("{needed} has to keep its name, and two different libraries have that name")
                            .hint("link all of the wheel's files against the same one")
                    );
                    continue;
                }
                ui::status("Bundling", format_args!("{needed} for {}", native.path));
                if dependency.origin.licences.is_empty() && !dependency.origin.is_own {
                    ui::warn(format_args!(
                        "no licence was found for {needed}; add its text to the project's licence files"
                    ));
                }
                let copy = Native::read(path.clone(), dependency.file.clone())?;
                // Its own runpaths were for where it was installed.
                let soname = (!names.is_kept(needed)).then(|| name.clone());
                let mut own = Edit { soname, ..edit(&copy, &|_| true)? };
                search_rocm(&copy, &mut own)?;
                edits.insert(path.clone(), own);
                added.insert(path, Native { bundled: Some(dependency.clone()), ..copy });
            }
        }
        Ok((added.into_values().collect(), edits))
    }
}

impl Native {
    fn as_sibling(&self) -> Sibling<'_> {
        Sibling { path: &self.path, file: &self.file, linkage: &self.linkage }
    }
}

/// With a `debug` folder it strips the file first, since objcopy does not understand patchelf's layout.
fn rewrite(
    native: &mut Native,
    edit: &Edit,
    editor: &Editor,
    debug: Option<&Path>,
    scratch: &Path,
) -> Result<()> {
    interrupt::check()?;
    let work = scratch.join(files::fingerprint(&native.path));
    let [stripped, edited] = ["stripped", "edited"].map(|step| work.with_extension(step));
    if let Some(folder) = debug
        && editor.strip(
            &native.path,
            &native.file,
            &stripped,
            &folder.join(format!("{}.debug", native.path)),
        )?
    {
        (native.file, native.is_edited) = (stripped.clone(), true);
    }
    if !edit.is_empty() {
        editor.apply(edit, &native.file, &edited)?;
        (native.file, native.is_edited) = (edited, true);
        files::remove(&stripped)?;
    }
    Ok(())
}
