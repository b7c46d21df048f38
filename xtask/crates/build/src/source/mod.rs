//! The user's source folder, read once into a snapshot.
//!
//! The digest, every build, the wheel and the test all come from that snapshot, so an edit during a run
//! changes none of them. The folder itself is only read.

mod commit;
mod entry;
mod git;
mod include;
mod leftovers;
mod list;
mod store;
mod versioning;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

pub use commit::Commit;
use entry::Entry;
pub(crate) use git::LOCATING as GIT_LOCATING;
use git::Repository;
pub(crate) use leftovers::is_setuptools_folder;
use list::Listed;
use store::Store;
pub use versioning::uses_git;

use hipwheel_formats::python::pyproject::{self, Pyproject};
use hipwheel_plan::matrix::Subfolder;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, slashed};
use hipwheel_support::text::join;
use hipwheel_support::ui;

/// The newest files of a copy have this time, and each older one is a second before the next.
const NEWEST: Duration = Duration::from_secs(946_684_800);

pub struct Snapshot {
    folder: PathBuf,
    /// This is the matrix's name in `entries`, and a folder with an empty file for each hash that it has had.
    matrix: (String, PathBuf),
    store: Store,
    /// The keys are paths from the source folder.
    entries: BTreeMap<String, Entry>,
    /// It is there only for a project that reads git.
    repository: Option<Repository>,
    /// It is there only where a wheel is named after it.
    pub(crate) commit: Option<Commit>,
    identity: String,
    digest: String,
}

impl Snapshot {
    /// The caller holds the checkout's lock, and keeps it while it makes copies.
    pub fn take(plan: &Plan) -> Result<Self> {
        let folder = dunce::canonicalize(plan.source()).ok().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| {
            plan.file.error_at("project/source", format!("{} is not a folder", plan.source().display()))
        })?;
        let kept = plan.places.state().join("source");
        let (memo, store) = (kept.join("entries.json"), Store::open(kept.join("files"))?);
        let recall = || serde_json::from_slice::<BTreeMap<String, Entry>>(&std::fs::read(&memo).ok()?).ok();
        let (known, listed) = rayon::join(|| recall().unwrap_or_default(), || list::list(&folder, plan));
        let read = |(name, listed): (String, Listed)| {
            let entry = match listed {
                Listed::File { is_tracked } => {
                    Entry::of_file(&folder.join(&name), is_tracked, known.get(&name), &store).transpose()?
                }
                Listed::Link(target) => Ok(Entry::Link(target)),
                Listed::EmptyFolder => Ok(Entry::EmptyFolder),
            };
            Some(entry.map(|entry| (name, entry)))
        };
        let entries: BTreeMap<_, _> = listed?.into_par_iter().filter_map(read).collect::<Result<_>>()?;
        if entries != known {
            files::write(&memo, serde_json::to_vec(&entries)?)?;
            store.keep_only(&entries.values().filter_map(Entry::hash).collect())?;
        }
        let matrix =
            (slashed(plan.file.path().strip_prefix(&folder).unwrap_or(Path::new(""))), kept.join("matrices"));
        if let Some(hash) =
            entries.get(&matrix.0).and_then(Entry::portable).filter(|it| !matrix.1.join(it).exists())
        {
            files::write(&matrix.1.join(hash), "")?;
        }
        let (identity, digest) = rayon::join(|| identity(&entries), || digest(&entries, None));
        let commit = Commit::if_needed(plan, &folder)?;
        let mut snapshot =
            Self { folder, matrix, store, entries, repository: None, commit, identity, digest };
        let reads_git = uses_git(plan, snapshot.pyproject(plan).ok().as_ref());
        snapshot.repository = versioning::repository(plan, &snapshot.folder, reads_git)?;
        snapshot.identity.extend(snapshot.repository.as_ref().map(Repository::identity));
        Ok(snapshot)
    }

    /// Gives the source folder, for messages. Its files may have changed since.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Changes with anything that a build can see in its copy, git's answers included.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The digest is blind to line endings and permissions, so that every checkout of one commit gives the same.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Tells whether a build that recorded this digest had this source. The matrix may have been edited in this
    /// checkout since then, because its settings are compared apart, and most of them do not concern a build.
    pub(crate) fn has_digest(&self, recorded: &str) -> bool {
        let (name, hashes) = &self.matrix;
        let mut hashes = std::fs::read_dir(hashes).into_iter().flatten().flatten();
        recorded == self.digest
            || hashes
                .any(|hash| recorded == digest(&self.entries, Some((name, &files::file_name(&hash.path())))))
    }

    /// Tells whether some file of the source has these bytes.
    pub fn holds(&self, sha256: &str) -> bool {
        self.entries.values().any(|entry| entry.hash() == Some(sha256))
    }

    pub fn has(&self, folder: &Subfolder, name: &str) -> bool {
        self.file(&folder.under(Path::new("")).join(name)).is_some()
    }

    pub(crate) fn has_anywhere(&self, name: &str) -> bool {
        self.entries.keys().any(|path| path.rsplit('/').next() == Some(name))
    }

    /// Gives a file's bytes, or none if there is no such file.
    pub fn read(&self, folder: &Subfolder, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let hash = self.file(&folder.under(Path::new("")).join(name));
        hash.map_or(Ok(()), |hash| self.store.write_out(hash, &mut bytes)).map(|()| bytes)
    }

    pub fn pyproject(&self, plan: &Plan) -> Result<Pyproject> {
        let folder = &plan.project().wheel.source;
        Pyproject::parse(
            &self.read(folder, pyproject::FILE_NAME)?,
            &folder.under(&self.folder).join(pyproject::FILE_NAME),
        )
    }

    /// Gives the hash of the file that `path` leads to, through any links.
    fn file(&self, path: &Path) -> Option<&str> {
        const MOST_STEPS: usize = 4096;
        let (mut place, mut rest) = (PathBuf::new(), Vec::from_iter(path.components().rev()));
        for _ in 0..MOST_STEPS {
            match rest.pop() {
                None => return self.entries.get(&slashed(&place))?.hash(),
                Some(Component::Normal(name)) => match self.entries.get(&slashed(&place.join(name))) {
                    Some(Entry::Link(target)) => rest.extend(target.components().rev()),
                    _ => place.push(name),
                },
                Some(Component::ParentDir) if place.pop() => {}
                Some(Component::CurDir) => {}
                Some(_) => return None,
            }
        }
        None
    }

    /// Refuses a matrix whose `key` names a folder with none of `names`, or leaves out one that has it.
    pub fn require(&self, plan: &Plan, key: &str, folder: &Subfolder, names: &[&str]) -> Result<()> {
        if names.iter().any(|name| self.has(folder, name)) {
            return Ok(());
        }
        let elsewhere = self.entries.keys().filter_map(|path| path.strip_suffix(names[0])?.strip_suffix('/'));
        let hint = match elsewhere.min_by_key(|path| path.matches('/').count()) {
            Some(other) => format!("`{other}` has one; name it in `{}`", key.replace('/', ".")),
            None => "`project.source` must hold the whole project".to_owned(),
        };
        let at = if *folder == Subfolder::default() { "project/source" } else { key };
        let folder = folder.under(&self.folder);
        Err(plan
            .file
            .error_at(at, Fault::new(format!("{} has no {}", folder.display(), names[0])).hint(hint)))
    }

    /// Tells where the source is in `copy`. With a repository, `copy` stands for its top.
    pub fn within(&self, copy: &Path) -> PathBuf {
        copy.iter().chain(self.repository.iter().flat_map(|repository| &repository.prefix)).collect()
    }

    /// This is said only after a failure, since many projects have submodules that most builds do without.
    pub(crate) fn warn_of_absent_submodules(&self) {
        for path in git::absent_submodules(&self.folder) {
            let absent = Fault::new(format!("the submodule {} is not checked out", path.display()));
            ui::advise(&absent.hint("run `git submodule update --init --recursive`"));
        }
    }

    /// Names the Python files of the package that were not copied, unless the backend has made them itself.
    /// `members` are the paths in the backend's wheel.
    pub(crate) fn warn_of_ignored_modules(&self, members: &[String]) {
        let members = BTreeSet::from_iter(
            members.iter().map(|it| it.split_once(".data/purelib/").map_or(&**it, |it| it.1)),
        );
        let mut missing = BTreeSet::new();
        for (package, folder) in self.packages(&members) {
            let walk = walkdir::WalkDir::new(self.folder.join(folder)).min_depth(1).into_iter();
            let is_importable =
                |entry: &walkdir::DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
            for file in walk.filter_entry(is_importable).flatten() {
                let name = slashed(file.path().strip_prefix(&self.folder).unwrap_or(file.path()));
                let is_left_out = name.ends_with(".py") && !self.entries.contains_key(&name);
                if is_left_out && !members.contains(&*name.replacen(folder, package, 1)) {
                    missing.insert(name);
                }
            }
        }
        if !missing.is_empty() {
            let why = Fault::new(format!(
                "the wheel lacks what git ignores in the package: {}",
                join(missing, ", ")
            ));
            ui::advise(
                &why.hint(
                    "if the package needs it, list it under `project.include`, or have the build make it",
                ),
            );
        }
    }

    /// Finds the folder of the source from which each top folder of a wheel has most of its files.
    fn packages<'a>(&'a self, members: &BTreeSet<&'a str>) -> BTreeMap<&'a str, &'a str> {
        let by_rest = BTreeSet::from_iter(
            members.iter().filter_map(|it| it.split_once('/')).map(|(top, rest)| (rest, top)),
        );
        let mut counts = BTreeMap::<_, usize>::new();
        for name in self.entries.keys().filter(|name| name.ends_with(".py")) {
            for (folder, rest) in name.match_indices('/').map(|(at, _)| (&name[..at], &name[at + 1..])) {
                for (_, package) in by_rest.range((rest, "")..).take_while(|it| it.0 == rest) {
                    *counts.entry((*package, folder)).or_default() += 1;
                }
            }
        }
        let mut found = Vec::from_iter(counts);
        found.sort_by_key(|((package, folder), count)| (*count, Path::new(folder).ends_with(package)));
        let mut packages = BTreeMap::new();
        packages.extend(found.into_iter().map(|(pair, _)| pair));
        packages
    }

    /// Fills `copy`, which is empty or absent.
    pub fn copy_to(&self, copy: &Path) -> Result<()> {
        let source = self.within(copy);
        let folders: BTreeSet<&Path> =
            self.entries.keys().filter_map(|name| Path::new(name).parent()).collect();
        fs_err::create_dir_all(&source)?;
        folders.iter().try_for_each(|folder| fs_err::create_dir_all(source.join(folder)))?;
        let order = Vec::from_iter(BTreeSet::from_iter(self.entries.values().map(Entry::freshness)));
        self.entries.par_iter().try_for_each(|(name, entry)| {
            let newer = order.len() - order.partition_point(|it| *it <= entry.freshness());
            let time = SystemTime::UNIX_EPOCH + NEWEST - Duration::from_secs(newer as u64);
            entry.create(&source.join(name), time, &self.store)
        })?;
        let mirrored = self.repository.iter().try_for_each(|repository| repository.mirror(copy));
        mirrored.context("cannot give the copy of the source its git repository")
    }
}

fn identity(entries: &BTreeMap<String, Entry>) -> String {
    let mut hasher = Sha256::new();
    for (name, entry) in entries {
        let (kind, content) = entry.exact();
        hasher.update([name.as_bytes(), kind.as_bytes(), content, b""].join(&0));
    }
    hex::encode(hasher.finalize())
}

/// Stored records hold this hash, so its recipe never changes. `replaced` gives one file another hash.
fn digest(entries: &BTreeMap<String, Entry>, replaced: Option<(&String, &String)>) -> String {
    let mut hasher = Sha256::new();
    for (name, entry) in entries {
        if let Some(own) = entry.portable() {
            let hash = replaced.filter(|(other, _)| *other == name).map_or(&own, |(_, hash)| hash);
            hasher.update(format!("{hash}  {name}\n"));
        }
    }
    format!("sha256:{}", hex::encode(hasher.finalize()))
}
