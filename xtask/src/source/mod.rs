//! The user's source folder: what is in it, its digest, and copies of it. The folder itself is only read.

mod git;
mod list;
mod versioning;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use git::LOCATING as GIT_LOCATING;
use git::Repository;
use list::{inner_link, list};
pub use versioning::uses_git;

use crate::matrix::Subfolder;
use crate::plan::Plan;
use crate::support::error::{Fault, Hint};
use crate::support::files::{self, slashed};
use crate::support::ui;

/// The content of each file, by its path from the source folder.
pub type Manifest = BTreeMap<String, String>;

/// A file changed this recently could change again within the resolution of its timestamp.
const UNSETTLED: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The size and times under which the hashes were taken.
    seen: Option<(u64, SystemTime, i64)>,
    exact: String,
    /// The same in a Linux and a Windows checkout.
    portable: String,
    link: Option<PathBuf>,
}

pub struct Snapshot {
    folder: PathBuf,
    entries: BTreeMap<String, Entry>,
    /// Only for a project that reads git.
    repository: Option<Repository>,
}

impl Snapshot {
    pub fn take(plan: &Plan) -> Result<Self> {
        let folder =
            dunce::canonicalize(plan.source()).ok().filter(|folder| folder.is_dir()).ok_or_else(|| {
                plan.file.error_at("project/source", format!("{} is not a folder", plan.source().display()))
            })?;
        let memo = plan.places.state().join("source.json");
        let known: BTreeMap<String, Entry> =
            std::fs::read(&memo).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let read = |name: String| Ok((name.clone(), Entry::read(&folder, &name, known.get(&name))?));
        let entries = list(&folder, plan)?.into_par_iter().map(read).collect::<Result<_>>()?;
        if entries != known {
            files::publish(&plan.places.staging(), &memo, |file| {
                Ok(std::io::Write::write_all(file, &serde_json::to_vec(&entries)?)?)
            })?;
        }
        Ok(Self { repository: repository(plan, &folder)?, folder, entries })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Refuses a matrix whose `key` names a folder with none of `names`, or leaves out one that has it.
    pub fn require(&self, plan: &Plan, key: &str, folder: &Subfolder, names: &[&str]) -> Result<()> {
        if names
            .iter()
            .any(|name| self.entries.contains_key(&slashed(&folder.under(Path::new("")).join(name))))
        {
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

    /// Changes with the commit, the tags and whether anything is uncommitted, where the project reads git.
    pub fn git_identity(&self) -> Option<String> {
        self.repository.as_ref().map(Repository::identity)
    }

    /// Where the source is in `copy`. With a repository, `copy` stands for its top.
    pub fn within(&self, copy: &Path) -> PathBuf {
        copy.iter().chain(self.repository.iter().flat_map(|repository| &repository.prefix)).collect()
    }

    /// Said only after a failure, since many projects have submodules that most builds do without.
    pub fn warn_of_absent_submodules(&self) {
        for path in git::absent_submodules(&self.folder) {
            ui::advise(
                &Fault::new(format!("the submodule {} is not checked out", path.display()))
                    .hint("run `git submodule update --init --recursive`"),
            );
        }
    }

    pub fn manifest(&self) -> Manifest {
        self.entries.iter().map(|(name, entry)| (name.clone(), entry.exact.clone())).collect()
    }

    /// Blind to line endings and permissions, so that every checkout of one commit gives the same.
    pub fn digest(&self) -> String {
        let lines = self.entries.iter().map(|(name, entry)| format!("{}  {name}\n", entry.portable));
        format!("sha256:{}", files::sha256(lines.collect::<String>()))
    }

    /// Copies into `copy` the files that differ from `present`, which describes what it holds.
    pub fn copy_to(&self, copy: &Path, present: &Manifest) -> Result<()> {
        let source = self.within(copy);
        fs_err::create_dir_all(&source)?;
        let changed =
            self.entries.par_iter().filter(|(name, entry)| present.get(*name) != Some(&entry.exact));
        changed.try_for_each(|(name, entry)| -> Result<()> {
            let (from, to) = (self.folder.join(name), source.join(name));
            fs_err::create_dir_all(to.parent().context("a file has a folder")?)?;
            files::remove(&to)?;
            #[cfg(unix)]
            if let Some(target) = &entry.link {
                return Ok(fs_err::os::unix::fs::symlink(target, &to)?);
            }
            if entry.link.is_some() && !from.is_file() {
                return Ok(());
            }
            // A new file, so that it is writable and Ninja sees it as changed.
            let mut options = fs_err::OpenOptions::new();
            #[cfg(unix)]
            fs_err::os::unix::fs::OpenOptionsExt::mode(
                &mut options,
                if entry.exact.ends_with("+x") { 0o755 } else { 0o644 },
            );
            std::io::copy(
                &mut fs_err::File::open(from)?,
                &mut options.write(true).create_new(true).open(to)?,
            )?;
            Ok(())
        })?;
        let mirrored = self.repository.iter().try_for_each(|repository| repository.mirror(copy));
        mirrored.context("cannot give the copy of the source its git repository")
    }
}

/// A source archive has no repository, and holds its version in a file; so only `git: true` insists on one.
fn repository(plan: &Plan, folder: &Path) -> Result<Option<Repository>> {
    let repository = match uses_git(plan).then(|| Repository::read(folder)).transpose() {
        Ok(repository) => repository,
        Err(_) if plan.project().git.is_none() && folder.join("PKG-INFO").exists() => None,
        Err(error) => {
            let why = format!("the project reads git, and {} is no checkout: {error:#}", folder.display());
            if plan.project().git.is_some() {
                return Err(plan
                    .file
                    .error_at("project/git", Fault::new(why).hint("build in a clone, or remove the key")));
            }
            ui::advise(&Fault::new(why).hint("build in a clone, or set `project.git: false`"));
            None
        }
    };
    if repository.as_ref().is_some_and(|repository| repository.is_cut_from_tags(folder)) {
        ui::advise(
            &Fault::new("this shallow clone reaches no tag, so a version from git will be wrong").hint(
                "run `git fetch --unshallow --tags`; in GitHub Actions, check out with `fetch-depth: 0`",
            ),
        );
    }
    Ok(repository)
}

impl Entry {
    fn read(folder: &Path, name: &str, known: Option<&Self>) -> Result<Self> {
        let path = folder.join(name);
        if let Some(target) = inner_link(folder, Path::new(name)) {
            // Git on Windows checks a link out as a file that holds its target.
            let hash = files::sha256(slashed(&target));
            return Ok(Self {
                seen: None,
                exact: format!("{hash}+link"),
                portable: hash,
                link: Some(target),
            });
        }
        let metadata = fs_err::metadata(&path)?;
        #[cfg(unix)]
        let (changed, executable) = {
            use std::os::unix::fs::MetadataExt;
            (
                metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()),
                metadata.mode() & 0o100 != 0,
            )
        };
        #[cfg(not(unix))]
        let (changed, executable) = (0, false);
        let seen = (metadata.len(), metadata.modified()?.max(SystemTime::UNIX_EPOCH), changed);
        if let Some(known) = known.filter(|known| known.seen == Some(seen)) {
            return Ok(known.clone());
        }
        let (exact, portable) = hash_both_ways(fs_err::File::open(&path)?)?;
        let settled = seen.1.elapsed().is_ok_and(|age| age > UNSETTLED);
        Ok(Self {
            seen: settled.then_some(seen),
            exact: if executable { exact + "+x" } else { exact },
            portable,
            link: None,
        })
    }
}

/// The hashes of the bytes as they are, and with each CRLF as LF.
fn hash_both_ways(file: impl std::io::Read) -> Result<(String, String)> {
    use std::io::{BufRead, Read};
    let (mut exact, mut portable) = (Sha256::new(), Sha256::new());
    let mut reader = std::io::BufReader::with_capacity(1 << 16, file);
    let mut line = Vec::new();
    while reader.by_ref().take(1 << 20).read_until(b'\n', &mut line)? > 0 {
        exact.update(&line);
        match line.strip_suffix(b"\r\n") {
            Some(text) => [text, b"\n"].iter().for_each(|part| portable.update(part)),
            None => portable.update(&line),
        }
        line.clear();
    }
    Ok((hex::encode(exact.finalize()), hex::encode(portable.finalize())))
}
