//! What git says of the user's checkout, and a repository in each copy that says the same.
//!
//! The user's `.git` is only read. The copy's is whole in itself, so it needs no mount of its own, and holds
//! none of the user's remotes, hooks or credentials.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint};
use xshell::{Cmd, Shell, cmd};

use super::leftovers::FOLDER_NAMES;

/// These are set inside a git hook. They would point every command, a wheel backend's too, at the user's repository.
pub(crate) const LOCATING: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
const SUBMODULE_MODE: &str = "160000 ";

struct Git {
    shell: Shell,
    folder: PathBuf,
}

impl Git {
    fn at(folder: &Path) -> Result<Self> {
        Ok(Self { shell: Shell::new()?, folder: folder.to_owned() })
    }

    /// Without optional locks, `git status` leaves the index as it is.
    fn command(&self, arguments: &[&str]) -> Cmd<'_> {
        let folder = &self.folder;
        let command = cmd!(self.shell, "git --no-optional-locks -C {folder} {arguments...}");
        LOCATING.into_iter().fold(command, Cmd::env_remove).quiet().ignore_status()
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        answer(self.command(arguments))
    }

    /// Runs git on a repository of our own, which an older git in a toolchain must be able to read.
    fn tell(&self, arguments: &[&str], input: &str) -> Result<()> {
        let command = self.command(arguments).stdin(input);
        answer(command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1")).map(drop)
    }

    /// Gives each entry of the index under the folder, as `MODE OBJECT STAGE<tab>PATH<nul>`.
    fn index(&self) -> Result<String> {
        self.ask(&["ls-files", "--stage", "-z"])
    }
}

fn answer(command: Cmd<'_>) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}

fn paths<'a>(index: &'a str, mode: &'a str) -> impl Iterator<Item = &'a str> {
    let entries = index.split_terminator('\0').filter(move |entry| entry.starts_with(mode));
    entries.filter_map(|entry| Some(entry.split_once('\t')?.1))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Tracked,
    Untracked,
    Submodule,
}

pub(crate) fn is_sdist(folder: &Path) -> bool {
    folder.join("PKG-INFO").exists()
}

/// Lists what git tracks under `folder`, and what it would add. Another repository in there is one entry.
///
/// There is no list outside a checkout, for a folder that git ignores whole, or for an sdist that git does not track.
pub fn files(folder: &Path) -> Result<Option<Vec<(PathBuf, Status)>>> {
    let real = dunce::canonicalize(folder)?;
    let Some(top) = files::repository_of(&real) else { return Ok(None) };
    let git = Git::at(folder)?;
    let listing = git.command(&["ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"]);
    let skipped = FOLDER_NAMES.map(|name| format!("--exclude={name}"));
    let listed = match listing.args(skipped).env("LC_ALL", "C").output() {
        Ok(output) if output.status.success() => output.stdout,
        _ if is_sdist(folder) => return Ok(None),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            // An archive may hold a stub of `.git`.
            if said.contains("not a git repository (or any") {
                return Ok(None);
            }
            let top = top.to_string_lossy();
            let fix = match said.contains("safe.directory") {
                true => {
                    format!("run `git config --global --add safe.directory {}`", shell_words::quote(&top))
                }
                false => format!(
                    "mend it, so that `git status` works there; or remove {top}/.git to copy all files"
                ),
            };
            bail!(anyhow!("git refuses the checkout: {}", said.lines().next().unwrap_or_default()).hint(fix))
        }
        // Even without git, it is plain that such a stub is no repository.
        Err(_) if top.join(".git").is_dir() && !top.join(".git/HEAD").exists() => return Ok(None),
        Err(_) => bail!(
            anyhow!("only git can tell which files of {} are source", top.display()).hint("install git")
        ),
    };
    let mut found = Vec::new();
    for entry in listed.split(|byte| *byte == 0) {
        // An entry is `? PATH` or `TAG MODE OBJECT STAGE<tab>PATH`.
        let (name, status) = match (entry, memchr::memchr(b'\t', entry)) {
            ([b'?', b' ', name @ ..], _) => (name, Status::Untracked),
            (_, Some(tab)) if entry[2..].starts_with(SUBMODULE_MODE.as_bytes()) => {
                (&entry[tab + 1..], Status::Submodule)
            }
            (_, Some(tab)) => (&entry[tab + 1..], Status::Tracked),
            _ => continue,
        };
        #[cfg(unix)]
        let name: &std::ffi::OsStr =
            std::os::unix::ffi::OsStrExt::from_bytes(name.strip_suffix(b"/").unwrap_or(name));
        #[cfg(not(unix))]
        let name = str::from_utf8(name)?.trim_end_matches('/');
        found.push((folder.join(name), status));
    }
    let is_untracked = found.iter().all(|(path, status)| *status == Status::Untracked || path == folder);
    let is_archive = is_untracked && (is_sdist(folder) || found.iter().all(|(path, _)| path == folder));
    Ok((!is_archive).then_some(found))
}

/// Gives the submodules under `folder`, at any depth, that have not been checked out.
pub(crate) fn absent_submodules(folder: &Path) -> Vec<PathBuf> {
    let index = Git::at(folder).and_then(|git| git.index()).unwrap_or_default();
    let within = |path: PathBuf| match path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        false => vec![path],
        true if path.join(".git").exists() => absent_submodules(&path),
        true => Vec::new(),
    };
    paths(&index, SUBMODULE_MODE).flat_map(|name| within(folder.join(name))).collect()
}

pub struct Repository {
    /// This is the path of the source folder from the repository's top.
    pub prefix: PathBuf,
    pub commit: String,
    /// This is a name such as `refs/heads/main`. It is `None` where HEAD is detached.
    branch: Option<String>,
    /// They are in the format of `packed-refs`.
    tags: String,
    /// These are the commits at which a shallow clone's history ends.
    shallow: Option<String>,
    /// These are its folder of objects, and those that it borrows from.
    stores: Vec<PathBuf>,
    index: String,
    /// These are the tracked files that differ from the commit, anywhere in the repository.
    pub changed: BTreeSet<String>,
    /// These are the submodules in the source folder, by their path from the top.
    submodules: Vec<(String, Self)>,
}

impl Repository {
    /// Gives the repository that tracks `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let git = Git::at(folder)?;
        let prefix = git.ask(&["rev-parse", "--show-prefix"])?;
        let top = folder.ancestors().nth(prefix.matches('/').count()).context("git names no top folder")?;
        let git = Git::at(top)?;
        let index = git.index()?;
        ensure!(paths(&index, "").any(|path| path.starts_with(&prefix)), "git tracks no file there");
        let commit = git.ask(&["rev-parse", "--verify", "--quiet", "HEAD"]).ok();
        let common = top.join(git.ask(&["rev-parse", "--git-common-dir"])?);
        let status = git.ask(&["status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"])?;
        let submodules = paths(&index, SUBMODULE_MODE)
            .filter(|path| path.starts_with(&prefix) && top.join(path).join(".git").exists())
            .map(|path| Ok((path.to_owned(), Self::read(&top.join(path)).context(path.to_owned())?)));
        Ok(Self {
            commit: commit.context("the repository has no commit yet")?,
            branch: git.ask(&["symbolic-ref", "--quiet", "HEAD"]).ok(),
            tags: git.ask(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])?,
            shallow: std::fs::read_to_string(common.join("shallow")).ok(),
            stores: stores(common.join("objects")),
            changed: status.split_terminator('\0').filter_map(|line| Some(line.get(3..)?.into())).collect(),
            submodules: submodules.collect::<Result<_>>()?,
            prefix: Path::new(&prefix).components().collect(),
            index,
        })
    }

    /// Changes whenever an answer of git in the copy could, such as a version or the list of tracked files.
    pub fn identity(&self) -> String {
        let Self { prefix, commit, branch, tags, shallow, index, changed, .. } = self;
        let submodules: Vec<_> = self.submodules.iter().map(|(path, it)| (path, it.identity())).collect();
        fingerprint(&(prefix, commit, branch, tags, shallow, index, changed, submodules))
    }

    /// Gives when the commit was made, in seconds since 1970.
    pub(crate) fn commit_time(&self, folder: &Path) -> Result<i64> {
        let printed = Git::at(folder)?.ask(&["rev-list", "--max-count=1", "--timestamp", &self.commit])?;
        Ok(printed.split(' ').next().unwrap_or_default().parse()?)
    }

    /// Tells whether a shallow clone has cut the commit off from every tag.
    pub(crate) fn is_cut_from_tags(&self, folder: &Path) -> bool {
        self.shallow.is_some() && Git::at(folder).and_then(|git| git.ask(&["describe", "--tags"])).is_err()
    }

    /// Makes `top` the work tree of a repository with the same commit, tags, history and changes.
    pub fn mirror(&self, top: &Path) -> Result<()> {
        let folder = files::fresh_folder(top.join(".git"))?;
        fs_err::create_dir_all(folder.join("refs"))?;
        self.stores.iter().try_for_each(|store| copy_objects(store, &folder.join("objects")))?;
        let write = |name: &str, lines: &[String]| fs_err::write(folder.join(name), lines.join("\n") + "\n");
        let mut refs: Vec<String> = self.tags.lines().map(str::to_owned).collect();
        refs.extend(self.branch.iter().map(|branch| format!("{} {branch}", self.commit)));
        if !refs.is_empty() {
            write("packed-refs", &refs)?;
        }
        write("HEAD", &[self.branch.as_ref().map_or(self.commit.clone(), |name| format!("ref: {name}"))])?;
        if let Some(ends) = &self.shallow {
            fs_err::write(folder.join("shallow"), ends)?;
        }
        if self.commit.len() == 64 {
            write(
                "config",
                &["[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256".into()],
            )?;
        }

        // A copy lacks the files outside the source, and the settings for line endings and filters. So the
        // user's git has decided what is unchanged, and this one takes its word.
        let git = Git::at(top)?;
        let own = ["--git-dir=.git", "update-index", "-z"];
        git.tell(&[&own[..], &["--index-info"]].concat(), &self.index)?;
        let unchanged = paths(&self.index, "").filter(|path| !self.changed.contains(*path));
        let unchanged: String = unchanged.flat_map(|path| [path, "\0"]).collect();
        git.tell(&[&own[..], &["--assume-unchanged", "--stdin"]].concat(), &unchanged)?;
        self.submodules.iter().try_for_each(|(path, submodule)| submodule.mirror(&top.join(path)))
    }
}

/// Gives `objects`, and the folders that `git clone --reference` or `--shared` made it depend on.
fn stores(objects: PathBuf) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = dunce::canonicalize(objects).into_iter().collect();
    let mut next = 0;
    while let Some(store) = found.get(next).cloned() {
        let listed = std::fs::read_to_string(store.join("info/alternates")).unwrap_or_default();
        for other in listed.lines().filter_map(|line| dunce::canonicalize(store.join(line)).ok()) {
            if !found.contains(&other) {
                found.push(other);
            }
        }
        next += 1;
    }
    found
}

/// Hard links would let a build change the user's own files, even by a mere `chmod -R`.
fn copy_objects(store: &Path, copy: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(store).min_depth(2).max_depth(2) {
        let from = entry?.into_path();
        let (name, to) = (files::file_name(&from), copy.join(from.strip_prefix(store)?));
        let is_object = name.chars().all(|c| c.is_ascii_hexdigit())
            || !name.starts_with('.') && (name.ends_with(".pack") || name.ends_with(".idx"));
        if is_object && !to.exists() {
            fs_err::create_dir_all(to.parent().context("an object has a folder")?)?;
            fs_err::copy(&from, &to)?;
        }
    }
    Ok(())
}
