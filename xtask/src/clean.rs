//! What hipwheel keeps on a machine and can make again: finding it, and removing it.
//!
//! The compile cache has its own command. `output/`, `dist/` and pulled images are the user's.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name};
use hipwheel_support::places::Places;
use hipwheel_support::text::{did_you_mean, join};
use hipwheel_support::usage;
use hipwheel_support::{process, ui};
use hipwheel_toolchain::engine::{self, Runtime};
use hipwheel_toolchain::toolchain::store::{self, PARTIAL};
use hipwheel_toolchain::toolchain::{download_folders, root_folders};
use rayon::prelude::*;
use serde::Serialize;

/// The names of the images that hipwheel derives start with these.
const DERIVED: [&str; 2] = ["localhost/hipwheel-setup:", "localhost/hipwheel-root:"];
/// These are the folders of `.hipwheel/`, besides the targets', that a run leaves.
const LEFT_BY_RUNS: [&str; 4] = ["logs", "source", "staging", "wheels"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Builds,
    Roots,
    Images,
    Downloads,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Builds, Self::Roots, Self::Images, Self::Downloads];

    fn word(self) -> &'static str {
        match self {
            Self::Builds => "builds",
            Self::Roots => "roots",
            Self::Images => "images",
            Self::Downloads => "downloads",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub name: String,
    /// This is a path, or the engine that holds the image.
    pub location: String,
    /// An image's count includes the layers that it shares with the pulled one.
    pub bytes: u64,
    #[serde(skip)]
    holder: Holder,
}

#[derive(Debug)]
enum Holder {
    /// A folder comes with the locks that whatever uses it holds, in the order in which that takes them.
    Folder(PathBuf, Vec<PathBuf>),
    Engine(Runtime),
}

/// Gives the items that `words` mean, each a kind or a name; with no words, all of them.
pub fn find(checkout: Option<&Places>, words: &[String]) -> Result<Vec<Item>> {
    let kind_of = |word: &String| Kind::ALL.into_iter().find(|kind| kind.word().eq_ignore_ascii_case(word));
    let kinds: Option<Vec<Kind>> = words.iter().map(kind_of).collect();
    let mut items = Vec::new();
    for kind in Kind::ALL {
        if kinds.as_ref().is_none_or(|kinds| kinds.is_empty() || kinds.contains(&kind)) {
            items.extend(of_kind(kind, checkout)?);
        }
    }
    let means =
        |word: &String, item: &Item| kind_of(word).map_or(*word == item.name, |kind| kind == item.kind);
    let is_unknown = |word: &&String| kind_of(word).is_none() && !items.iter().any(|item| means(word, item));
    if let Some(word) = words.iter().find(is_unknown) {
        let known =
            items.iter().map(|item| item.name.as_str()).chain(Kind::ALL.iter().map(|kind| kind.word()));
        return Err(usage!("nothing is named `{word}`{}", did_you_mean(word, known))
            .hint(format!("use {}, or a name that `hipwheel clean` lists", join(Kind::ALL, ", "))));
    }
    items.retain(|item| words.is_empty() || words.iter().any(|word| means(word, item)));
    items.par_iter_mut().for_each(Item::measure);
    Ok(items)
}

fn of_kind(kind: Kind, checkout: Option<&Places>) -> Result<Vec<Item>> {
    let folder = |path: PathBuf, locks| {
        let (name, location) = (file_name(&path), path.display().to_string());
        Item { kind, name, location, bytes: 0, holder: Holder::Folder(path, locks) }
    };
    let shared = |parents: [PathBuf; 3]| -> Result<Vec<Item>> {
        let paths = parents.iter().flat_map(|parent| entries(parent)).filter(|path| !parents.contains(path));
        paths.map(|path| Ok(folder(path.clone(), vec![store::lock_of(&file_name(&path))?]))).collect()
    };
    let own = |names: &[&str]| -> Vec<Item> {
        let Some(places) = checkout else { return Vec::new() };
        let paths = names.iter().map(|name| places.state().join(name)).filter(|path| path.exists());
        paths.map(|path| folder(path, vec![places.lock_file()])).collect()
    };
    Ok(match kind {
        Kind::Builds => {
            let trees = checkout.into_iter().flat_map(|places| {
                entries(&places.targets()).into_iter().map(|path| {
                    let locks = vec![places.target_lock(&file_name(&path)), places.lock_file()];
                    folder(path, locks)
                })
            });
            trees.chain(own(&LEFT_BY_RUNS)).collect()
        }
        Kind::Roots => shared(root_folders()?)?,
        Kind::Downloads => shared(download_folders()?)?,
        Kind::Images => {
            let runtimes =
                [engine::EngineKind::Docker, engine::EngineKind::Podman].into_iter().flat_map(Runtime::probe);
            runtimes.map(derived_images).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()
        }
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

fn derived_images(runtime: Runtime) -> Result<Vec<Item>> {
    let listing = runtime.command(["images", "--format", "{{.Repository}}:{{.Tag}} {{.Size}}"]);
    let listing = process::capture(listing)?.success(&format!("`{} images`", runtime.kind))?;
    let item = |line: &str| {
        let (name, size) =
            line.split_once(' ').filter(|_| DERIVED.iter().any(|start| line.starts_with(start)))?;
        Some(Item {
            kind: Kind::Images,
            name: name.to_owned(),
            location: runtime.kind.to_string(),
            bytes: size.parse().map_or(0, |size: bytesize::ByteSize| size.as_u64()),
            holder: Holder::Engine(runtime.clone()),
        })
    };
    Ok(listing.lines().filter_map(item).collect())
}

impl Item {
    fn measure(&mut self) {
        if let Holder::Folder(path, _) = &self.holder {
            let walk = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
            self.bytes =
                walk.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file()).map(|it| it.len()).sum();
        }
    }

    pub fn remove(&self) -> Result<()> {
        match &self.holder {
            Holder::Folder(path, locks) => {
                let _locks =
                    locks.iter().map(|lock| files::lock(lock, &self.name)).collect::<Result<Vec<_>>>()?;
                // Renamed first, so that a removal that is cut short leaves nothing that passes for whole.
                let doomed =
                    path.with_file_name(format!("{PARTIAL}{}", self.name.trim_start_matches(PARTIAL)));
                if doomed != *path && path.symlink_metadata().is_ok() {
                    files::remove(&doomed)?;
                    fs_err::rename(path, &doomed)?;
                }
                files::remove(&doomed)?;
            }
            Holder::Engine(runtime) => {
                let tag = self.name.rsplit(':').next().unwrap_or_default();
                let _lock = files::lock(&store::lock_of(tag)?, &self.name)?;
                process::capture(runtime.command(["rmi", &self.name]))?
                    .success(&format!("removing {}", self.name))?;
            }
        }
        ui::status("Removed", &self.name);
        Ok(())
    }
}
