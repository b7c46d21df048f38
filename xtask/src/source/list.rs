//! Which files are the source.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use super::git;
use crate::binary::is_library_name;
use crate::plan::Plan;
use crate::rocm::Backend;
use crate::support::error::Hint;
use crate::support::files::{self, slashed};

/// The target of `name`, if it is a link that stays inside `folder` and so works in a copy.
pub fn inner_link(folder: &Path, name: &Path) -> Option<PathBuf> {
    let target = std::fs::read_link(folder.join(name)).ok()?;
    let depth = name.parent()?.join(&target).components().try_fold(0_usize, |depth, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    });
    depth.map(|_| target)
}

/// What git tracks, submodules included, and what it does not ignore; outside git, all but build leftovers.
pub fn list(folder: &Path, plan: &Plan) -> Result<BTreeSet<String>> {
    let mut paths = git::tracked(folder);
    let in_git = !paths.is_empty();
    let (places, libraries) = (plan.places.clone(), plan.project().libraries.clone());
    let package: PathBuf = plan.project().package.split('.').collect();
    // A build by hand may have put one there, and the wheel backend would pack it beside the new ones.
    let is_old_library = move |path: &Path, name: &str| {
        path.parent().is_some_and(|parent| parent.ends_with(&package))
            && is_library_name(name)
            && Backend::ALL.into_iter().flat_map(|backend| libraries.of(backend)).any(|it| it.matches(name))
    };
    let is_leftover = move |path: &Path| {
        let name = files::file_name(path);
        let holds = |marker: &str| path.join(marker).exists();
        places.is_generated(path)
            || is_old_library(path, &name)
            // Wheels and cache bundles that were written here. Those that git tracks are kept.
            || in_git && (name.ends_with(".whl") || name.ends_with(".tar.gz"))
            || [".git", ".hipwheel", "__pycache__", ".DS_Store"].contains(&name.as_str())
            || path.is_dir()
                && (name.ends_with(".egg-info")
                    || ["CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG"].into_iter().any(holds))
    };
    // A user's own ignore files are left out, since they would make the digest differ between machines.
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .git_ignore(in_git)
        .parents(in_git)
        .filter_entry(move |entry| !is_leftover(entry.path()));
    for entry in walk.build() {
        paths.push(entry?.into_path());
    }

    let mut names = BTreeSet::new();
    let mut add = |path: &Path| -> Result<()> {
        let name = path.strip_prefix(folder)?;
        name.to_str()
            .with_context(|| format!("the name of {} is not UTF-8", path.display()))
            .hint("rename the file")?;
        names.insert(slashed(name));
        Ok(())
    };
    for path in paths {
        if path.is_file() || inner_link(folder, path.strip_prefix(folder)?).is_some() {
            add(&path)?;
        } else if path.is_symlink() && path.is_dir() {
            // It leads out of the source, so the copy gets the files themselves.
            for entry in walkdir::WalkDir::new(&path)
                .into_iter()
                .filter_entry(|it| it.file_name() != ".git" && it.file_name() != ".hipwheel")
            {
                Some(entry?.path()).filter(|path| path.is_file()).map(&mut add).transpose()?;
            }
        }
    }
    Ok(names)
}
