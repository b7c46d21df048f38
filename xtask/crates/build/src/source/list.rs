//! Which files, links and empty folders are the source.
//!
//! In a checkout they are what git tracks and what `git add` would add. Elsewhere they are everything. Of what git
//! does not track, [`Leftovers`] stay out. The matrix may include more.

use std::collections::BTreeMap;
use std::fs::FileType;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::Hint;
use hipwheel_support::files::slashed;
use rayon::prelude::*;

use super::git::{self, Status};
use super::leftovers::Leftovers;

pub enum Listed {
    File { is_tracked: bool },
    Link(PathBuf),
    EmptyFolder,
}

pub fn list(top: &Path, plan: &Plan) -> Result<BTreeMap<String, Listed>> {
    let files = git::files(top)?;
    let leftovers = Leftovers::new(plan, top, files.is_none() && git::is_sdist(top));
    let above = vec![(top.to_owned(), top.to_owned())];
    let mut listing = Listing { top, leftovers, above, found: BTreeMap::new() };
    listing.add_folder(top, files)?;
    for path in super::include::files(top, plan)? {
        if !listing.found.contains_key(&slashed(path.strip_prefix(top)?)) {
            listing.add(&path, fs_err::symlink_metadata(&path)?.file_type(), false)?;
        }
    }
    Ok(listing.found)
}

struct Listing<'a> {
    top: &'a Path,
    leftovers: Leftovers<'a>,
    /// These are the top and each folder to which a link has led on the way here: its real place, and its path in the
    /// source.
    above: Vec<(PathBuf, PathBuf)>,
    found: BTreeMap<String, Listed>,
}

impl Listing<'_> {
    /// Adds the `files` that git has listed for the folder, or else all that it holds.
    fn add_folder(&mut self, folder: &Path, files: Option<Vec<(PathBuf, Status)>>) -> Result<()> {
        let Some(files) = files else {
            let entries: Vec<_> = fs_err::read_dir(folder)?.collect::<Result<_, _>>()?;
            if entries.is_empty() && folder != self.top {
                self.insert(folder, Listed::EmptyFolder)?;
            }
            for entry in entries {
                let (path, kind) = (entry.path(), entry.file_type()?);
                match self.leftovers.contain(&path, kind.is_dir()) {
                    true => {}
                    false if kind.is_dir() => self.add_folder(&path, None)?,
                    false => self.add(&path, kind, false)?,
                }
            }
            return Ok(());
        };
        let kinds: Vec<_> =
            files.par_iter().map(|(path, _)| Some(path.symlink_metadata().ok()?.file_type())).collect();
        for ((path, status), kind) in files.into_iter().zip(kinds) {
            // A tracked file may have been deleted, or lie outside a sparse checkout.
            let Some(kind) = kind else { continue };
            if status == Status::Untracked && self.leftovers.contain(&path, kind.is_dir()) {
                continue;
            }
            if !kind.is_dir() {
                self.add(&path, kind, status == Status::Tracked)?;
            } else if path.join(".git").exists() {
                self.add_folder(&path, git::files(&path)?)?;
            } else if status == Status::Submodule {
                self.add_folder(&path, None)?;
            }
        }
        Ok(())
    }

    /// Adds anything but a folder. The copy cannot reach what a link out of the source leads to, so it gets that.
    fn add(&mut self, path: &Path, kind: FileType, is_tracked: bool) -> Result<()> {
        if kind.is_file() {
            return self.insert(path, Listed::File { is_tracked });
        }
        let Ok(target) = std::fs::read_link(path) else { return Ok(()) };
        let stays = cfg!(unix) && self.above.len() == 1 && self.works_in_a_copy(path, &target);
        // A link that leads nowhere here may lead somewhere inside the toolchain.
        let (false, Ok(real)) = (stays, dunce::canonicalize(path)) else {
            return self.insert(path, Listed::Link(target));
        };
        if real.is_file() {
            self.insert(path, Listed::File { is_tracked })?;
        } else if let Some((_, outer)) = self.above.iter().find(|(place, _)| *place == real) {
            let levels = path.strip_prefix(outer)?.components().count() - 1;
            self.insert(path, Listed::Link(PathBuf::from("../".repeat(levels) + ".")))?;
        } else if real.is_dir() {
            self.above.push((real, path.to_owned()));
            self.add_folder(path, git::files(path)?)?;
            self.above.pop();
        }
        Ok(())
    }

    /// Tells whether the link stays inside the source at every step. After a link to elsewhere, `..` does not.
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
