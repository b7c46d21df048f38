//! Finds needed libraries as the loader of a toolchain, or of this machine, would.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hipwheel_formats::binary::{Format, Linkage};
use hipwheel_formats::provided::Signs;
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::python::runpath::after_origin;
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_toolchain::engine::{Environment, Job};

use super::{Dependency, Need, origin, plugins};

/// Given a name and some paths, this script prints each that is a file and then its real path. An empty path stands
/// for the system's own folders.
const CANDIDATES: &str = r#"
name=$1; shift
for path; do
  [ -z "$path" ] || { printf '%s\n' "$path"; continue; }
  PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | grep -F -- "$name " | while read -r found rest; do
    [ "$found" != "$name" ] || printf '%s\n' "${rest#* => }"
  done
  for folder in /lib/x86_64-linux-gnu /usr/lib/x86_64-linux-gnu /lib64 /usr/lib64 /lib /usr/lib; do
    printf '%s\n' "$folder/$name"
  done
done | while IFS= read -r path; do
  [ ! -f "$path" ] || printf '%s\n%s\n' "$path" "$(readlink -f -- "$path")"
done"#;

/// Says whether a library need not be found. It is given that name, and the needer's name and linkage.
pub type Skip<'a> = &'a dyn Fn(&str, &str, &Linkage) -> bool;

pub struct Finder<'a> {
    environment: &'a Environment,
    /// This folder is on the host, and is writable in the environment.
    scratch: PathBuf,
    /// These folders are searched before all else.
    first: Vec<String>,
    library_path: Vec<String>,
    /// These folders are searched after `LD_LIBRARY_PATH` and the runpaths, and before the system's folders.
    pub further: Vec<String>,
    /// These are the wheel's requirements. A package among them may hold a library, which then is not bundled.
    pub requires: Vec<String>,
    /// This says what to do about a library that is missing.
    hint: &'a str,
    found: BTreeMap<(String, Vec<String>), Located>,
}

#[derive(Clone)]
struct Located {
    dependency: Dependency,
    linkage: Linkage,
    /// This path is the one that the environment sees.
    folder: String,
}

impl Located {
    /// A similar name counts only for a library in a Python environment, and a runpath for any but the system's.
    fn is_of_a_requirement(&self, signs: Signs) -> bool {
        let is_in_a_package =
            self.folder.split('/').any(|it| ["site-packages", "dist-packages"].contains(&it));
        let is_of_the_system = self.folder.starts_with("/usr/") || self.folder.starts_with("/lib");
        signs.any() && is_in_a_package || signs.runpath && !is_of_the_system
    }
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
            requires: Vec::new(),
            hint,
            found: BTreeMap::new(),
        }
    }

    #[must_use]
    pub(crate) fn preferring(self, first: Vec<String>) -> Self {
        Self { first, ..self }
    }

    /// Gives everything that `file`, which is called `name`, needs directly or through others, except what is skipped.
    pub(crate) fn closure(&mut self, name: &str, file: &Path, skip: Skip) -> Result<Vec<Dependency>> {
        // A waiver for the wheel's own file covers all that it brings in.
        let (needer, mut all) = (base_name(name), Vec::<Located>::new());
        let first = (name.to_owned(), Linkage::of_file(file)?, None::<String>, Vec::new(), Vec::new());
        let mut queue = VecDeque::from([first]);
        while let Some((chain, linkage, folder, inherited, mut last)) = queue.pop_front() {
            let own =
                Vec::from_iter(linkage.runpaths.iter().filter_map(|path| expand(path, folder.as_deref())));
            let rpaths = if linkage.has_runpath { inherited } else { [own.clone(), inherited].concat() };
            let searched = match linkage.has_runpath {
                true => [&self.library_path[..], &own].concat(),
                false => [&rpaths[..], &self.library_path].concat(),
            };
            // After the loader's own places come the folders of the files on the way here, since a build often
            // finds a library's neighbours by a path that is gone now.
            last.splice(..0, own.into_iter().chain(folder));
            let folders = [&self.first[..], &searched, &self.further, &[String::new()], &last].concat();
            for library in &linkage.needed {
                if skip(library, needer, &linkage) || all.iter().any(|it| it.dependency.need.name == *library)
                {
                    continue;
                }
                let signs = Signs::find(library, &linkage.runpaths, &self.requires);
                let cannot = || format!("cannot bundle {library}, which {chain} needs");
                let located = match self.locate(library, &folders).with_context(cannot)? {
                    Some(located) if located.is_of_a_requirement(signs) => continue,
                    Some(located) => located,
                    None if signs.any() => continue,
                    None => return Err(anyhow!("it was not found").hint(self.hint).context(cannot())),
                };
                let (chain, folder) =
                    (format!("{library} (needed by {chain})"), Some(located.folder.clone()));
                queue.push_back((chain, located.linkage.clone(), folder, rpaths.clone(), last.clone()));
                all.push(located);
            }
        }
        for Located { dependency, linkage, folder } in &all {
            let is_met = |name: &str| {
                skip(name, needer, linkage)
                    || all.iter().any(|it| stem(&it.dependency.need.name) == stem(name))
            };
            let checked = plugins::refuse(self.environment, dependency, linkage, folder, &is_met);
            checked.with_context(|| format!("cannot bundle {} for {name}", dependency.need.name))?;
        }
        Ok(all.into_iter().map(|it| it.dependency).collect())
    }

    fn locate(&mut self, name: &str, folders: &[String]) -> Result<Option<Located>> {
        let key = (name.to_owned(), folders.to_vec());
        if let Some(known) = self.found.get(&key) {
            return Ok(Some(known.clone()));
        }
        let paths = match name.contains('/') {
            true => vec![name.to_owned()],
            false => folders
                .iter()
                .map(|it| if it.is_empty() { String::new() } else { format!("{it}/{name}") })
                .collect(),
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
            let origin = same
                .map_or_else(|| origin::look_up(self.environment, real), |it| it.dependency.origin.clone());
            let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned();
            let located = Located { dependency: Dependency { need, file, origin }, linkage, folder };
            return Ok(Some(self.found.entry(key).or_insert(located).clone()));
        }
        passed_over.map_or(Ok(None), |why| Err(anyhow!(why).hint(self.hint)))
    }

    /// Gives a copy on the host.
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

fn stem(name: &str) -> Option<&str> {
    base_name(name).split(".so").next()
}

/// Gives a runpath as a folder. A file in a wheel has no `origin` on this machine.
pub(super) fn expand(runpath: &str, origin: Option<&str>) -> Option<String> {
    match after_origin(runpath) {
        Some(rest) => Some(format!("{}{rest}", origin?)),
        None => runpath.starts_with('/').then(|| runpath.to_owned()),
    }
}
