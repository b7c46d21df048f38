//! Finds needed libraries as the loader of a toolchain, or of this machine, would.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hipwheel_formats::binary::{Format, Linkage};
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_toolchain::engine::{Environment, Job};

use super::{Dependency, Need, Shape, origin};

/// Given a name and some paths, prints each that is a file and then its real path. The system's own come last.
const CANDIDATES: &str = r#"
name=$1; shift
{
  printf '%s\n' "$@"
  PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | grep -F -- "$name " | while read -r found rest; do
    [ "$found" != "$name" ] || printf '%s\n' "${rest#* => }"
  done
  for folder in /lib/x86_64-linux-gnu /usr/lib/x86_64-linux-gnu /lib64 /usr/lib64 /lib /usr/lib; do
    printf '%s\n' "$folder/$name"
  done
} | while IFS= read -r path; do
  [ ! -f "$path" ] || printf '%s\n%s\n' "$path" "$(readlink -f -- "$path")"
done"#;

/// Says whether a library need not be found. It is given that name, and the needer's name and linkage.
pub type Skip<'a> = &'a dyn Fn(&str, &str, &Linkage) -> bool;

pub struct Finder<'a> {
    environment: &'a Environment,
    /// On the host, and writable in the environment.
    scratch: PathBuf,
    /// Searched before all else.
    first: Vec<String>,
    library_path: Vec<String>,
    /// Searched after `LD_LIBRARY_PATH` and the runpaths, and before the system's folders.
    pub further: Vec<String>,
    /// What to do about a library that is missing.
    hint: &'a str,
    found: BTreeMap<(String, Vec<String>), Located>,
}

#[derive(Clone)]
struct Located {
    dependency: Dependency,
    linkage: Linkage,
    /// In the environment.
    folder: String,
}

impl<'a> Finder<'a> {
    pub fn new(environment: &'a Environment, scratch: PathBuf, hint: &'a str) -> Self {
        let listed = environment.variable("LD_LIBRARY_PATH").unwrap_or_default();
        let library_path = listed.split(':').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        Self {
            environment,
            scratch,
            first: Vec::new(),
            library_path,
            further: Vec::new(),
            hint,
            found: BTreeMap::new(),
        }
    }

    #[must_use]
    pub fn preferring(self, first: Vec<String>) -> Self {
        Self { first, ..self }
    }

    /// Everything that `file`, which is called `name`, needs directly or through others, except what is skipped.
    pub fn closure(&mut self, name: &str, file: &Path, skip: Skip) -> Result<Vec<Dependency>> {
        let mut all: Vec<Dependency> = Vec::new();
        let first = (name.to_owned(), file.to_owned(), Linkage::of_file(file)?, None::<String>, Vec::new());
        let mut queue = VecDeque::from([first]);
        while let Some((chain, file, linkage, folder, inherited)) = queue.pop_front() {
            // A waiver for the wheel's own file covers all that it brings in.
            let needer = name.rsplit('/').next().unwrap_or(name);
            let is_new =
                |it: &&String| !skip(it, needer, &linkage) && all.iter().all(|had| had.need.name != **it);
            let wanted: Vec<&String> = linkage.needed.iter().filter(is_new).collect();
            if wanted.is_empty() {
                continue;
            }
            let own = linkage.runpaths.iter().filter_map(|path| expand(path, folder.as_deref()));
            let runpaths: Vec<String> = own.chain(inherited).collect();
            let order = match Shape::of(&file)?.uses_rpath {
                true => [&runpaths[..], &self.library_path, &self.further],
                false => [&self.library_path[..], &runpaths, &self.further],
            };
            // A library's own folder comes last: a build often finds its neighbours by a path that is gone now.
            let folders = [self.first.clone(), order.concat(), Vec::from_iter(folder)].concat();
            for library in wanted {
                let Located { dependency, linkage, folder } = self
                    .locate(library, &folders)
                    .with_context(|| format!("cannot bundle {library}, which {chain} needs"))?;
                let chain = format!("{library} (needed by {chain})");
                queue.push_back((chain, dependency.file.clone(), linkage, Some(folder), runpaths.clone()));
                all.push(dependency);
            }
        }
        Ok(all)
    }

    fn locate(&mut self, name: &str, folders: &[String]) -> Result<Located> {
        let key = (name.to_owned(), folders.to_vec());
        if let Some(known) = self.found.get(&key) {
            return Ok(known.clone());
        }
        let paths = match name.contains('/') {
            true => vec![name.to_owned()],
            false => folders.iter().map(|folder| format!("{folder}/{name}")).collect(),
        };
        let job = Job::new(["sh", "-c", CANDIDATES, "hipwheel", name]).args(paths);
        let printed = self.environment.capture(&job)?.success("the search for it")?;
        let lines: Vec<&str> = printed.lines().collect();
        let mut passed_over = None;
        for pair in lines.chunks_exact(2) {
            let (path, real) = (pair[0], pair[1]);
            let file = self.fetch(real)?;
            let damaged = |error: anyhow::Error| anyhow!("{path} is damaged: {}", error.root_cause());
            let linkage = Linkage::of_file(&file).map_err(damaged).hint("install or build it again")?;
            // The loader goes on to the next folder too.
            if (linkage.format, linkage.machine) != (Format::Elf, "x86_64") {
                let (os, machine) = (linkage.format.os(), linkage.machine);
                passed_over
                    .get_or_insert(format!("{path} is built for {os} on {machine}, and not for x86_64"));
                continue;
            }
            let need = Need { name: name.to_owned(), sha256: files::sha256_file(&file)? };
            let same = self.found.values().find(|it| it.dependency.need.sha256 == need.sha256);
            let origin =
                same.map_or_else(|| origin::of(self.environment, real), |it| it.dependency.origin.clone());
            let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned();
            let located = Located { dependency: Dependency { need, file, origin }, linkage, folder };
            return Ok(self.found.entry(key).or_insert(located).clone());
        }
        Err(anyhow!(passed_over.unwrap_or("it was not found".to_owned())).hint(self.hint))
    }

    /// A copy on the host.
    fn fetch(&self, real: &str) -> Result<PathBuf> {
        let copy = self.scratch.join(files::fingerprint(&real)).join(files::file_name(real.as_ref()));
        if !copy.exists() {
            fs_err::create_dir_all(copy.parent().expect("it was joined"))?;
            let job = Job::new(["cp", "--", real, &self.environment.path(&copy)]);
            self.environment.capture(&job)?.success("copying it")?;
        }
        Ok(copy)
    }
}

/// A runpath as a folder. A file in a wheel has no `origin` on this machine.
fn expand(runpath: &str, origin: Option<&str>) -> Option<String> {
    match runpath.strip_prefix("$ORIGIN").or_else(|| runpath.strip_prefix("${ORIGIN}")) {
        Some(rest) => Some(format!("{}{rest}", origin?)),
        None => runpath.starts_with('/').then(|| runpath.to_owned()),
    }
}
