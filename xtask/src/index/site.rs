//! The pages of an index, in memory, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_formats::python::metadata::is_name;
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::text::join;

use super::entry::{Entry, PACKAGES, YANKED};
use super::html::{FILE_NAME, Link, Page};
use super::incoming::Incoming;

/// One project's page in one channel.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shelf {
    pub channel: String,
    pub project: String,
}

impl Shelf {
    pub fn folder(&self, top: &Path) -> PathBuf {
        top.join(&self.channel).join(&self.project)
    }
}

#[derive(Default)]
pub(super) struct Site {
    pub pages: BTreeMap<Shelf, Vec<Entry>>,
}

impl Site {
    /// Reads each page that its channel's page lists or that hipwheel wrote, and those of `wanted`. The folder may
    /// hold other things too.
    pub fn read(top: &Path, wanted: &BTreeSet<&Shelf>) -> Result<Self> {
        let mut site = Self::default();
        for channel in folders_in(top)? {
            // A fault in a channel's own page shows when that page is to be written.
            let root = Page::read(&top.join(&channel)).ok().flatten().unwrap_or_default();
            let listed = BTreeSet::from_iter(root.links.iter().map(Link::name).filter(|name| is_name(name)));
            for project in &listed | &BTreeSet::from_iter(folders_in(&top.join(&channel))?) {
                let is_listed = listed.contains(&project);
                let shelf = Shelf { channel: channel.clone(), project };
                let (folder, is_wanted) = (shelf.folder(top), wanted.contains(&shelf));
                match Page::read(&folder) {
                    Ok(Some(page)) if is_wanted || is_listed && root.is_ours() || page.is_ours() => {
                        site.pages.insert(shelf, page.links.into_iter().map(Entry::new).collect());
                    }
                    Ok(None) if is_wanted && is_listed => bail!(
                        anyhow!(
                            "{} is missing, and a new one would lose its entries",
                            folder.join(FILE_NAME).display()
                        )
                        .hint("bring all of the index's pages here; the wheels are not needed")
                    ),
                    Err(error) if is_wanted || is_listed && root.is_ours() => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(site)
    }

    /// Refuses a wheel whose name is new to the index, unless it holds a package that a listed wheel holds too, as
    /// the wheel of another GPU family does.
    pub fn require_known(&self, wheel: &Incoming) -> Result<()> {
        let (projects, own) =
            (BTreeSet::from_iter(self.pages.keys().map(|it| &it.project)), wheel.entry.link.list(PACKAGES));
        ensure!(
            projects.is_empty()
                || projects.contains(&wheel.project)
                || self.pages.values().flatten().any(|entry| !entry.link.list(PACKAGES).is_disjoint(&own)),
            anyhow!(
                "it is of another project, {}, and this is the index of {}",
                wheel.project,
                join(projects, ", ")
            )
            .hint("if it belongs here too, add it with --new-project")
        );
        Ok(())
    }

    /// Gives whether the wheel is new. One that is listed already only takes its new address.
    pub fn add(&mut self, shelf: &Shelf, new: &Entry) -> Result<bool> {
        let differs = |old: &Entry| old.sha256() != new.sha256();
        let address = Some(new.link.url()).filter(|url| url.contains('/'));
        let replaced = address.is_some_and(|url| {
            self.pages.values().flatten().any(|old| old.link.url() == url && differs(old))
        });
        let entries = self.pages.entry(shelf.clone()).or_default();
        let same = entries.iter().position(|old| old.has_name_of(new));
        ensure!(
            !replaced && !same.is_some_and(|at| differs(&entries[at])),
            anyhow!("the index already lists this name, and not with these bytes")
                .hint("users may have locked the listed file, so give this one a new version")
        );
        if let Some(at) = same {
            let yanked = entries[at].link.attributes.remove_entry(YANKED);
            entries[at] = new.clone();
            entries[at].link.attributes.extend(yanked);
            return Ok(false);
        }
        if let Some((old, [ours, theirs])) = entries.iter().find_map(|old| Some((old, new.clash_with(old)?)))
        {
            bail!(
                anyhow!(
                    "it is for {ours}, and the channel {} has {} for {theirs}",
                    shelf.channel,
                    old.link.name()
                )
                .hint("an installer could pick either, so give each pair its own `wheel.local` or --channel")
            );
        }
        entries.push(new.clone());
        Ok(true)
    }

    /// Takes out all but the newest `count` development versions of a page. Gives what was taken out.
    pub fn keep(&mut self, shelf: &Shelf, count: usize) -> Vec<Entry> {
        let entries = self.pages.entry(shelf.clone()).or_default();
        // Two builds that differ only in their commit have no order but that in which they came.
        let mut versions =
            Vec::from_iter(entries.iter().filter_map(Entry::version).filter(|it| it.is_dev()).cloned());
        versions.sort_by_cached_key(|version| version.clone().without_local());
        let mut newest = BTreeSet::new();
        for version in versions.into_iter().rev() {
            if newest.len() < count {
                newest.insert(version);
            }
        }
        entries
            .extract_if(.., |it| it.version().is_some_and(|it| it.is_dev() && !newest.contains(it)))
            .collect()
    }
}

fn folders_in(folder: &Path) -> Result<Vec<String>> {
    let paths = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths
        .iter()
        .filter(|it| it.is_dir())
        .map(|it| file_name(it))
        .filter(|it| !it.starts_with('.'))
        .collect())
}
