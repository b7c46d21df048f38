//! The files that a pass read, and those that could take their place.
//!
//! Checking a cached result runs no preprocessor. Its files must have the same contents, and the names that
//! they mention must lead to the same files as before, in every folder that is searched.

mod assembly;
mod comments;
pub mod mentions;
mod optional;
pub mod text;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_support::files::sha256;
use hipwheel_toolchain::engine::INSIDE;
use regex_automata::meta::Regex;
use rustix::fs::{StatVfsMountFlags, statvfs};

use self::mentions::Mentions;
use crate::cache::entry::Inputs;
use crate::launcher::paths::roots::Roots;

/// This matches what `__DATE__`, `__TIME__` and `__TIMESTAMP__` become.
const DATE: &str = "[A-Z][a-z]{2} [ 0-9][0-9] [0-9]{4}|[0-9]{2}:[0-9]{2}:[0-9]{2}";

/// A header below one of these comes with the toolchain. It holds no secret, and its assembly reads no file.
const TOOLCHAIN_FOLDERS: [&str; 5] =
    ["/usr/include/", "/lib/clang/", "/lib/gcc/", "/include/c++/", "/include/hip/"];

const SOURCE_EXTENSIONS: &str = "c cc cpp cxx cu hip h hh hpp hxx cuh inc inl ipp tcc";

pub(crate) fn is_toolchains(path: &str) -> bool {
    !path.starts_with(&format!("{INSIDE}/src/")) && TOOLCHAIN_FOLDERS.iter().any(|it| path.contains(it))
}

/// Where a pass looks for headers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Search {
    pub folders: Vec<String>,
    /// These are names on the command line, which are looked for in the working folder too.
    pub names: BTreeSet<String>,
    /// GCC takes `NAME.gch` in place of a header, and does not say so.
    pub takes_gch: bool,
}

/// How much of its sources a pass's result depends on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensitivity {
    #[default]
    Tokens,
    /// It also depends on each token's line and column.
    Positions,
    Comments,
}

/// What a pass was told on its command line, as far as the key does not settle its effect.
#[derive(Debug, Clone, Default)]
pub struct PassOptions {
    pub search: Search,
    pub sees: Sensitivity,
    /// These are the definitions of `PYTHON_MACROS` that the key leaves out.
    pub python_macros: Vec<String>,
    /// These are all other arguments. A macro's value is source text like any other.
    pub text: String,
    /// This says whether the list of what it read may lack the files of `#embed`.
    pub hides_embeds: bool,
    /// These are its `-D` flags, as directives.
    pub definitions: String,
    /// This says whether `-w` keeps the compiler from reporting a use of the date.
    pub hides_date: bool,
    /// These commands print its preprocessed text.
    pub preprocessors: Vec<Vec<String>>,
}

struct File {
    digest: String,
    /// Only the project's own sources and headers have this digest.
    uncommented: Option<String>,
    mentions: Mentions,
}

/// What a closer look at a pass's files shows. Only a result that is to be stored needs one.
#[derive(Clone)]
struct Scan {
    asked: BTreeSet<String>,
    /// This is a file whose assembly only the preprocessor can make plain.
    assembly: Option<String>,
}

type Memo<K, V> = Mutex<HashMap<K, V>>;

/// The file system as one launcher first saw it. The passes over a file read much the same headers.
pub struct Files<'a> {
    roots: &'a Roots,
    /// This is the file system's own time from before anything was read.
    since: (i64, i64),
    files: Memo<String, Option<Arc<File>>>,
    nearby: Memo<(Vec<String>, BTreeSet<String>, Search), BTreeSet<String>>,
    /// This holds the outcome of reading the same files under the same macros.
    readings: Memo<(Vec<String>, String), Result<Scan, String>>,
}

impl<'a> Files<'a> {
    /// `new` is something that has just been created.
    pub fn new(roots: &'a Roots, new: &Path) -> Result<Self> {
        let metadata = fs_err::metadata(new)?;
        Ok(Self {
            roots,
            since: changed(&metadata),
            files: Memo::default(),
            nearby: Memo::default(),
            readings: Memo::default(),
        })
    }

    fn file(&self, path: &str) -> Option<Arc<File>> {
        let read = || {
            let content = Path::new(path).is_file().then(|| std::fs::read(path).ok())??;
            let uncommented = self.is_own_source(path).then(|| comments::digest(&content)).flatten();
            Some(Arc::new(File { digest: sha256(&content), uncommented, mentions: Mentions::scan(&content) }))
        };
        self.files.lock().unwrap().entry(path.to_owned()).or_insert_with(read).clone()
    }

    /// Tells whether a file is untouched since the launcher began. Making a Debian root from another one links their
    /// files, which counts as a change. So in a read-only toolchain, only the time of modification tells.
    fn is_old(&self, path: &str) -> Result<bool> {
        let it = fs_err::metadata(path)?;
        let is_read_only =
            || statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        Ok(changed(&it) <= self.since || (it.mtime(), it.mtime_nsec()) <= self.since && is_read_only())
    }

    fn is_own_source(&self, path: &str) -> bool {
        let is_own = |it: String| {
            !it.starts_with('/')
                || ["src", "build"].iter().any(|root| it.starts_with(&format!("{INSIDE}/{root}/")))
        };
        path.rsplit_once('.').is_some_and(|(_, it)| SOURCE_EXTENSIONS.split(' ').any(|known| known == it))
            && is_own(self.roots.fixed(path))
    }

    /// Gives a digest for a key. A source's comments are left to [`Files::change`], which knows whether they matter.
    pub fn uncommented_digest(&self, path: &str) -> Option<String> {
        self.file(path).map(|file| file.uncommented.as_ref().unwrap_or(&file.digest).clone())
    }

    /// Tells whether one of the project's files may have a comment that keeps GCC from warning.
    pub fn mark_fallthrough(&self, paths: &[String]) -> bool {
        let own = paths.iter().filter(|path| self.is_own_source(path));
        own.filter_map(|path| std::fs::read(path).ok()).any(|content| {
            String::from_utf8_lossy(&content)
                .lines()
                .any(|line| line.contains('/') && comments::marks_fallthrough(line))
        })
    }

    pub fn check_untouched(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            ensure!(self.is_old(path)?, "{} changed during the compile", shown(&self.roots.fixed(path)));
        }
        Ok(())
    }

    /// Gives the inputs of a pass that has just read `paths`. An error is a reason not to keep its result.
    /// `date_error` is what the compiler said, if it saw the date being used. `code` is the preprocessed text, if that
    /// is at hand.
    pub fn record(
        &self,
        paths: &[String],
        given: &PassOptions,
        date_error: Option<&str>,
        code: Option<&str>,
    ) -> Result<Inputs> {
        let (mut inputs, search) = (Inputs::default(), &given.search);
        let mut note = |name: &dyn Fn() -> String, mentions: &Mentions| {
            if let Some(word) =
                mentions.untracked.or((given.hides_embeds && mentions.embeds).then_some("#embed"))
            {
                bail!("{} uses {word}", name());
            }
            if mentions.uses_date {
                let why = || format!("{} uses the date, and SOURCE_DATE_EPOCH is not set", name());
                inputs.epoch = Some(epoch().with_context(why)?);
            }
            if mentions.uses_python_macros {
                inputs.python_macros = Some(given.python_macros.clone());
            }
            Ok(())
        };
        let (mut digests, mut uncommented, mut embeds) = (BTreeMap::new(), BTreeMap::new(), false);
        for path in paths {
            let name = || shown(&self.roots.fixed(path));
            let file = self.file(path).with_context(|| format!("{} cannot be read", name()))?;
            note(&name, &file.mentions)?;
            digests.insert(self.roots.fixed(path), file.digest.clone());
            uncommented.extend(file.uncommented.clone().map(|digest| (self.roots.fixed(path), digest)));
            embeds |= file.mentions.embeds;
        }
        note(&|| "a flag".to_owned(), &Mentions::scan(given.text.as_bytes()))?;
        if let Some(error) = date_error {
            note(
                &|| "a macro".to_owned(),
                &Mentions { uses_date: true, ..Mentions::scan(error.as_bytes()) },
            )?;
        }
        ensure!(!digests.is_empty(), "the compiler did not list the files that it read");
        let subject = (paths.to_vec(), given.definitions.clone());
        let read = || self.read_closely(paths, &given.definitions).map_err(|why| format!("{why:#}"));
        let reading = self.readings.lock().unwrap().entry(subject).or_insert_with(read).clone();
        let Scan { asked, assembly } = reading.map_err(anyhow::Error::msg)?;
        if assembly.is_some() || given.hides_date {
            let text = code.map_or_else(|| preprocess(&given.preprocessors), |it| Ok(it.to_owned()))?;
            let untracked = if assembly.is_some() { assembly::warning(&text) } else { None };
            let uses_date = given.hides_date && Regex::new(DATE)?.is_match(&text);
            let name = || assembly.clone().filter(|_| untracked.is_some()).unwrap_or("a macro".into());
            note(&name, &Mentions { untracked, uses_date, ..Mentions::default() })?;
        }
        (inputs.files, inputs.asked) = (digests, asked);
        if given.sees < Sensitivity::Comments && !embeds {
            inputs.uncommented = uncommented;
        }
        inputs.nearby = self.nearby(&inputs, search);
        for path in inputs.nearby.iter().map(|path| self.roots.real(path)) {
            ensure!(!path.ends_with(".gch"), "the precompiled header {} may have been read", shown(&path));
            ensure!(self.is_old(&path)?, "{path} appeared during the compile");
        }
        Ok(inputs)
    }

    fn read_closely(&self, paths: &[String], definitions: &str) -> Result<Scan> {
        let mut texts = paths.iter().map(fs_err::read).collect::<Result<Vec<_>, _>>()?;
        texts.push(definitions.into());
        let name =
            |number: usize| paths.get(number).map_or("a flag".into(), |it| shown(&self.roots.fixed(it)));
        let asked = optional::names(&texts).map_err(|number| {
            anyhow!("{} gives `__has_include` a name that macros put together", name(number))
        })?;
        let has_doubt = |number: &usize| {
            !paths.get(*number).is_some_and(|it| is_toolchains(&self.roots.fixed(it)))
                && memchr::memmem::find(&texts[*number], b"asm").is_some()
                && assembly::warning(&tokens::spliced(&texts[*number])).is_some()
        };
        Ok(Scan { asked, assembly: (0..texts.len()).find(has_doubt).map(name) })
    }

    /// Says what no longer holds of `inputs`, if anything. `diagnostics` are the result's, and may quote a comment.
    pub fn change(&self, inputs: &Inputs, given: &PassOptions, diagnostics: &str) -> Option<String> {
        for (path, digest) in &inputs.files {
            let real = self.roots.real(path);
            let has_same_code = |file: &File| {
                file.uncommented.is_some()
                    && file.uncommented.as_ref() == inputs.uncommented.get(path)
                    && std::fs::read_to_string(&real)
                        .is_ok_and(|it| !comments::are_misquoted(diagnostics, &it))
            };
            match self.file(&real) {
                Some(file) if file.digest == *digest || has_same_code(&file) => {}
                Some(_) => return Some(format!("{} changed", shown(path))),
                None => return Some(format!("{} is gone", shown(path))),
            }
        }
        if inputs.epoch.is_some() && inputs.epoch != epoch() {
            return Some("it uses the date, and SOURCE_DATE_EPOCH changed".into());
        }
        if inputs.python_macros.as_ref().is_some_and(|it| *it != given.python_macros) {
            return Some("it uses a macro that differs between Pythons".into());
        }
        let nearby = self.nearby(inputs, &given.search);
        let path = nearby.symmetric_difference(&inputs.nearby).next()?;
        let event = if nearby.contains(path) { "is new" } else { "is gone" };
        Some(format!("{} {event}, and an #include can find it", shown(path)))
    }

    fn nearby(&self, inputs: &Inputs, search: &Search) -> BTreeSet<String> {
        let paths: Vec<String> = inputs.files.keys().map(|path| self.roots.real(path)).collect();
        let find = |(paths, asked, search): &(Vec<String>, BTreeSet<String>, Search)| {
            let mut candidates = self.candidates(paths, search);
            let folders =
                paths.iter().map(|it| folder_of(it)).chain(search.folders.iter().map(String::as_str));
            for folder in BTreeSet::from_iter(folders) {
                candidates.extend(asked.iter().map(|name| joined(folder, name)));
            }
            let found = candidates.into_iter().filter(|path| !paths.contains(path));
            let exists = |path: &String| {
                std::fs::metadata(path).is_ok_and(|it| it.is_file() || path.ends_with(".gch"))
            };
            found.filter(exists).map(|path| self.roots.fixed(&path)).collect()
        };
        self.nearby
            .lock()
            .unwrap()
            .entry((paths, inputs.asked.clone(), search.clone()))
            .or_insert_with_key(find)
            .clone()
    }

    /// Gives the paths that the preprocessor may try, less those that a folder's listing rules out.
    fn candidates(&self, paths: &[String], search: &Search) -> HashSet<String> {
        let files: Vec<(&str, Arc<File>)> =
            paths.iter().filter_map(|path| Some((folder_of(path), self.file(path)?))).collect();
        let mut candidates: HashSet<String> = search.names.iter().cloned().collect();
        let mut folders: BTreeSet<&str> = search.folders.iter().map(String::as_str).collect();
        let mut names: HashSet<&str> = search.names.iter().map(String::as_str).collect();
        // A name that macros put together is nowhere in the text, but it is the end of the path that it found.
        for folder in &folders {
            names.extend(paths.iter().filter_map(|path| path.strip_prefix(folder)?.strip_prefix('/')));
        }
        for (folder, file) in &files {
            let Mentions { angled, quoted, indirect, .. } = &file.mentions;
            names.extend(angled.iter().chain(quoted).map(String::as_str));
            candidates.extend(quoted.iter().map(|name| joined(folder, name)));
            folders.extend(indirect.then_some(folder));
        }
        let mut by_start = HashMap::<&str, Vec<&str>>::new();
        for name in names {
            by_start.entry(name.split('/').next().unwrap_or(name)).or_default().push(name);
        }
        for folder in folders {
            let Ok(listing) = std::fs::read_dir(folder) else { continue };
            let listed = listing
                .flatten()
                .filter_map(|entry| by_start.get(entry.file_name().to_str()?.trim_end_matches(".gch")));
            let unlisted = ["", ".", ".."].into_iter().filter_map(|start| by_start.get(start));
            candidates.extend(listed.chain(unlisted).flatten().map(|name| joined(folder, name)));
        }
        if search.takes_gch {
            candidates.extend(Vec::from_iter(candidates.iter().map(|path| format!("{path}.gch"))));
        }
        candidates
    }
}

fn preprocess(commands: &[Vec<String>]) -> Result<String> {
    let mut text = String::new();
    for command in commands {
        let output = Command::new(&command[0]).args(&command[1..]).arg("-P").output()?;
        ensure!(output.status.success(), "the preprocessor fails when it runs alone");
        text += &String::from_utf8_lossy(&output.stdout);
    }
    Ok(text)
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

fn joined(folder: &str, name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { format!("{folder}/{name}") }
}

/// Unlike the time of modification, this one cannot be set.
fn changed(metadata: &std::fs::Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn epoch() -> Option<String> {
    std::env::var("SOURCE_DATE_EPOCH").ok().filter(|text| !text.is_empty())
}

fn shown(path: &str) -> String {
    path.strip_prefix(&format!("{INSIDE}/src/")).unwrap_or(path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives what changes for a pass that read `src/k.hip` and `late/a/b.h`, once `added` exists.
    fn after_adding(source: &str, added: &str) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", folder.path().display());
        let write = |name: &str, text| hipwheel_support::files::write(Path::new(&path(name)), text).unwrap();
        write("src/k.hip", source);
        write("late/a/b.h", "");
        write("now", "");
        let roots = Roots::new(&path("src"), &path("build"));
        let search =
            Search { folders: ["early", "late"].map(path).into(), takes_gch: true, ..Search::default() };
        let search = PassOptions { search, ..PassOptions::default() };
        let files = || Files::new(&roots, Path::new(&path("now"))).unwrap();
        let inputs = files().record(&["src/k.hip", "late/a/b.h"].map(path), &search, None, None).unwrap();
        assert_eq!(files().change(&inputs, &search, ""), None);
        write(added, "new");
        files().change(&inputs, &search, "").map(|change| change.replace(&path(""), ""))
    }

    #[test]
    fn a_header_that_an_include_can_find_is_a_change() {
        for (source, added) in [
            ("#include <a/b.h>", "early/a/b.h"),
            ("#include \"a/b.h\"", "src/a/b.h"),
            ("#include <a/b.h>", "late/a/b.h.gch"),
            ("#include PASTED", "early/a/b.h"),
            ("#include PASTED", "src/a/b.h"),
            ("#if __has_include(<c.h>)", "late/c.h"),
            ("#if __has_include(\"../c.h\")", "c.h"),
        ] {
            assert!(after_adding(source, added).is_some_and(|change| change.contains("is new")), "{added}");
        }
        assert_eq!(after_adding("", "late/a/b.h").unwrap(), "late/a/b.h changed");
    }

    #[test]
    fn any_other_new_file_is_none() {
        for added in ["early/c.h", "early/b.h", "early/a/c.h", "src/a/b.h", "src/other.hip"] {
            assert_eq!(after_adding("#include <a/b.h>", added), None, "{added}");
        }
    }
}
