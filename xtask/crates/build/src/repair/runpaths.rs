//! Decides the runpaths and needed names with which a file finds the other files of its wheel.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::archive::{base_name, folder_of, site_path};
use hipwheel_formats::python::runpath::{Place, from_origin, leads_to, place_of};
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_support::text::join;

use super::{Edit, Editor};

/// A native file of a wheel.
pub struct Sibling<'a> {
    /// This is its path in the wheel.
    pub path: &'a str,
    pub file: &'a Path,
    pub linkage: &'a Linkage,
}

impl Sibling<'_> {
    /// Gives its folder below site-packages, if it is installed there.
    fn folder(&self) -> Option<&str> {
        site_path(self.path).map(folder_of)
    }

    /// Gives the folders below site-packages that `runpaths` would make it search, in order.
    fn searched(&self, runpaths: &[String]) -> Vec<String> {
        runpaths.iter().filter_map(|runpath| leads_to(self.folder()?, runpath)).collect()
    }
}

/// Where a needed library is.
pub enum LibraryLocation {
    /// It is among the wheel's own files, if anywhere.
    Sibling,
    /// It is in this folder below site-packages, and has this name.
    At(String, String),
    /// It is left to the user's machine.
    Outside,
}

pub struct Siblings<'a> {
    files: Vec<Sibling<'a>>,
    /// These are the paths of copies that were dropped, each with the path that takes its place.
    aliases: &'a BTreeMap<String, String>,
    names: BTreeSet<&'a str>,
}

impl<'a> Siblings<'a> {
    pub fn new(files: Vec<Sibling<'a>>, aliases: &'a BTreeMap<String, String>) -> Self {
        let paths = files.iter().map(|it| it.path).chain(aliases.keys().map(String::as_str));
        let names =
            paths.map(base_name).chain(files.iter().filter_map(|it| it.linkage.soname.as_deref())).collect();
        Self { files, aliases, names }
    }

    /// Tells whether one of the files answers to this name.
    pub fn has(&self, needed: &str) -> bool {
        self.names.contains(base_name(needed))
    }

    /// Gives the edit after which `file` loads what it did before, and has no runpath that `is_dropped`.
    pub fn edit(
        &self,
        file: &Sibling,
        is_dropped: &dyn Fn(&str) -> bool,
        answer: &dyn Fn(&str) -> LibraryLocation,
    ) -> Result<Edit> {
        let (mut runpaths, mut has_lost) = (Vec::new(), false);
        for runpath in &file.linkage.runpaths {
            match is_dropped(runpath).then(|| self.translate(file, runpath)) {
                None => runpaths.push(runpath.clone()),
                Some(None) => has_lost = true,
                Some(Some(own)) => runpaths.extend((!runpaths.contains(&own)).then_some(own)),
            }
        }
        let (before, mut renames, mut choices) = (file.searched(&runpaths), Vec::new(), Vec::new());
        // A new runpath changes no choice between the wheel's folders, and comes before an installed SDK.
        let mut at = after_own(&runpaths);
        for needed in &file.linkage.needed {
            let is_alias = self.aliases.keys().any(|path| base_name(path) == needed);
            let (folder, name) = match answer(needed) {
                LibraryLocation::At(folder, name) => (folder, name),
                LibraryLocation::Outside if !is_alias => continue,
                LibraryLocation::Outside | LibraryLocation::Sibling => {
                    let chosen = self.choose(file, needed, &before, has_lost)?;
                    choices.push((needed, chosen));
                    let Some(chosen) = chosen else { continue };
                    (chosen.folder().unwrap_or_default().to_owned(), base_name(chosen.path).to_owned())
                }
            };
            let own = file.folder().with_context(|| {
                let path = file.path;
                anyhow!("{path} needs {needed}, and is installed outside site-packages, where no runpath can lead to it")
                    .hint("move the program into the package, and start it from an entry point")
            })?;
            if !file.searched(&runpaths).contains(&folder) {
                runpaths.insert(at, from_origin(own, &folder));
                at += 1;
            }
            if name != *needed && !renames.iter().any(|(old, _)| old == needed) {
                renames.push((needed.clone(), name));
            }
        }
        for (needed, chosen) in choices {
            if let Some(found) = first_in(&file.searched(&runpaths), &self.named(needed))
                && self.named(needed).len() > 1
                && chosen.is_none_or(|chosen| chosen.path != found.path)
            {
                return Err(self.ambiguity(file, needed));
            }
        }
        let runpaths = (runpaths != file.linkage.runpaths).then_some(runpaths);
        Ok(Edit { renames, runpaths, ..Edit::default() })
    }

    /// Makes `edit` also search `folders`: after the wheel's own, and before any SDK that the file names itself.
    pub(crate) fn search_too(&self, file: &Sibling, folders: &[&str], edit: &mut Edit) {
        let before = edit.runpaths.as_ref().unwrap_or(&file.linkage.runpaths);
        let mut runpaths = before.clone();
        for &folder in folders {
            if folder.starts_with('/') {
                runpaths.extend((!before.iter().any(|it| it == folder)).then(|| folder.to_owned()));
            } else if let Some(own) =
                file.folder().filter(|_| !file.searched(before).iter().any(|it| it == folder))
            {
                runpaths.insert(after_own(&runpaths), from_origin(own, folder));
            }
        }
        if runpaths != *before {
            // A user who chooses a ROCm with the variable must still get that one.
            edit.yields_to_variable = file.linkage.runpaths.is_empty() && self.inherited(file).is_empty();
            edit.runpaths = Some(runpaths);
        }
    }

    /// Gives the runpath to the wheel's folder that a folder of the build became, as `/build/lib/pkg` does `pkg`.
    fn translate(&self, file: &Sibling, runpath: &str) -> Option<String> {
        let folders = self.files.iter().filter_map(Sibling::folder);
        let same = folders
            .filter(|it| !it.is_empty() && runpath.starts_with('/') && Path::new(runpath).ends_with(it));
        Some(from_origin(file.folder()?, same.max_by_key(|it| it.len())?))
    }

    /// Gives the files in site-packages that the loader would take for `needed` if it searched their folders.
    fn named(&self, needed: &str) -> Vec<&Sibling<'a>> {
        let is_it = |path: &str| base_name(path) == base_name(needed);
        let stands_in = |it: &Sibling| self.aliases.iter().any(|(old, new)| is_it(old) && new == it.path);
        self.files.iter().filter(|it| it.folder().is_some() && (is_it(it.path) || stands_in(it))).collect()
    }

    /// Gives the sibling that `file` is to be pointed at. With `None`, it goes on finding the library as it did:
    /// through the file that loads it, or because the package has loaded one of several already.
    fn choose(
        &self,
        file: &Sibling,
        needed: &str,
        searched: &[String],
        has_lost: bool,
    ) -> Result<Option<&Sibling<'a>>> {
        let mut found = self.named(needed);
        let in_name = file.searched(&[folder_of(needed).to_owned()]);
        if let Some(reached) = first_in(&[&in_name, searched].concat(), &found) {
            return Ok(Some(reached));
        }
        let finds_its_own_way =
            file.folder().is_none() && file.linkage.runpaths.iter().any(|it| it.starts_with('$'));
        if finds_its_own_way || first_in(&self.inherited(file), &found).is_some() {
            return Ok(None);
        }
        if found.is_empty() {
            let has_soname = |it: &&Sibling| it.linkage.soname.as_deref() == Some(base_name(needed));
            found.extend(self.files.iter().filter(|it| it.folder().is_some()).filter(has_soname));
        }
        let hashes = found.iter().filter(|_| found.len() > 1).map(|it| files::sha256_file(it.file));
        if hashes.collect::<Result<BTreeSet<_>>>()?.len() <= 1 {
            let steps =
                |it: &&Sibling| from_origin(folder_of(file.path), folder_of(it.path)).matches('/').count();
            return Ok(found.into_iter().min_by_key(steps));
        }
        if !self.named(needed).is_empty() && (has_lost || needed.contains('/')) {
            bail!(self.ambiguity(file, needed));
        }
        Ok(None)
    }

    /// Gives the folders that `file` searches because of the `DT_RPATH` of the files that need it.
    fn inherited(&self, file: &Sibling) -> Vec<String> {
        let (mut folders, mut seen) = (Vec::new(), BTreeSet::from([file.path]));
        let mut next = Vec::from_iter((!file.linkage.has_runpath).then_some(file.path));
        while let Some(path) = next.pop() {
            let needers =
                self.files.iter().filter(|it| it.linkage.needed.iter().any(|name| name == base_name(path)));
            for needer in needers.filter(|it| seen.insert(it.path)) {
                next.push(needer.path);
                if !needer.linkage.has_runpath {
                    folders.extend(needer.searched(&needer.linkage.runpaths));
                }
            }
        }
        folders
    }

    fn ambiguity(&self, file: &Sibling, needed: &str) -> anyhow::Error {
        let paths = join(self.named(needed).iter().map(|it| it.path), " or ");
        anyhow!("{} needs {needed}, and its new runpaths could not keep whether that is {paths}", file.path)
            .hint("link it with a runpath from $ORIGIN to the right folder")
    }
}

/// Gives the place that follows the last runpath from `$ORIGIN`.
fn after_own(runpaths: &[String]) -> usize {
    runpaths.iter().rposition(|it| it.starts_with('$')).map_or(0, |last| last + 1)
}

fn first_in<'s, 'a>(folders: &[String], files: &[&'s Sibling<'a>]) -> Option<&'s Sibling<'a>> {
    folders.iter().find_map(|folder| files.iter().copied().find(|it| it.folder() == Some(folder)))
}

/// Takes a build's `own` folders out of the runpaths of its `files`, in place. A file that found another through
/// such a folder gets a runpath from its own folder instead.
///
/// Each file comes with its path in the wheel. One whose SHA-256 `is_ready_made` is left as it is.
pub(crate) fn clean_runpaths(
    files: &[(&str, &Path)],
    own: &[PathBuf],
    is_ready_made: &dyn Fn(&str) -> bool,
    editor: &Editor,
) -> Result<()> {
    let is_own = |runpath: &str| {
        // Without isolation, the build environment is wherever the caller keeps it.
        let is_environment = runpath.contains("/site-packages/") && place_of(runpath) == Place::Build;
        !runpath.starts_with(['/', '$'])
            || is_environment
            || own.iter().any(|it| Path::new(runpath).starts_with(it))
    };
    // What cannot be read is reported later.
    let read = Vec::from_iter(
        files.iter().filter_map(|&(path, file)| Some((path, file, Linkage::of_file(file).ok()?))),
    );
    let aliases = BTreeMap::new();
    let all = read.iter().map(|(path, file, linkage)| Sibling { path, file, linkage });
    let (siblings, mut edits) = (Siblings::new(all.collect(), &aliases), Vec::new());
    for file in siblings.files.iter().filter(|it| it.linkage.runpaths.iter().any(|runpath| is_own(runpath))) {
        if !is_ready_made(&files::sha256_file(file.file)?) {
            edits.push((file, siblings.edit(file, &is_own, &|_| LibraryLocation::Sibling)?));
        }
    }
    for (Sibling { path, file, .. }, edit) in edits {
        let edited = file.with_file_name(".edited");
        editor.apply(&edit, file, &edited).with_context(|| format!("cannot edit the runpath of {path}"))?;
        fs_err::set_permissions(&edited, fs_err::metadata(file)?.permissions())?;
        fs_err::rename(&edited, file)?;
    }
    Ok(())
}
