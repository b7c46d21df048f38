//! What a build's commands did that its libraries do not show: which files were compiled for the build machine's
//! own CPU, and where the linker found other libraries.
//!
//! The launcher leaves a note for each such command in the build folder. A clang that went past the launcher writes
//! its commands there itself.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::binary::is_library_name;
use hipwheel_support::files::{self, file_name, slashed};
use serde::{Deserialize, Serialize};

pub(crate) const FOLDER: &str = ".hipwheel-journal";

/// Tells whether a path is one where CMake or Meson tries out the compiler, under names that never repeat.
pub(crate) fn is_trial(path: &str) -> bool {
    ["/CMakeScratch/", "/CMakeFiles/CMakeTmp", "/CompilerId", "/meson-private"]
        .iter()
        .any(|it| path.contains(it))
}

/// Tells whether the arguments of a compiler proper list this machine's features, as a driver does for
/// `-march=native`. No other flag makes clang name `cmov`, or GCC all of these four.
pub(crate) fn lists_this_cpu(step: &[String]) -> bool {
    let names = |feature: &&str| {
        step.iter().any(|it| it.strip_prefix("-mno-").or(it.strip_prefix("-m")) == Some(feature))
    };
    step.windows(2).any(|it| it == ["-target-feature", "+cmov"])
        || ["lwp", "tbm", "sahf", "fxsr"].iter().all(names)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NativeCpu {
    /// This is the source file, relative to the project where it is in it.
    pub file: String,
    pub flag: String,
}

impl NativeCpu {
    pub const FIX: &str =
        "turn off the project's option for that, or name an instruction set, such as -march=x86-64-v3";
}

impl fmt::Display for NativeCpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was compiled with {}", self.file, self.flag)
    }
}

/// One command of a compiler. Its paths are whole, and as the toolchain sees them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Note {
    output: String,
    sources: Vec<String>,
    native: Vec<NativeCpu>,
    link: Option<Link>,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Link {
    objects: BTreeSet<String>,
    /// It also takes objects that it does not name, from an archive or a response file.
    takes_others: bool,
    /// It finds shared libraries in these folders.
    folders: Vec<String>,
}

impl Note {
    /// The command runs in `folder`, and compiles `sources`.
    pub fn new(folder: &str, arguments: &[String], sources: &[String]) -> Self {
        let output = arguments.windows(2).rfind(|pair| pair[0] == "-o").map_or("", |pair| &pair[1]);
        // autoconf only tries the flag out.
        let real =
            sources.iter().filter(|file| !file.contains("conftest.") && !is_trial(&whole(folder, output)));
        let flag = native_flag(arguments)
            .map(String::as_str)
            .or(lists_this_cpu(arguments).then_some("-march=native"));
        let native = |file: &String| Some(NativeCpu { file: file.clone(), flag: flag?.into() });
        let links = !arguments.iter().any(|it| it == "-c");
        Self {
            output: whole(folder, output),
            sources: sources.to_vec(),
            native: real.filter_map(native).collect(),
            link: links.then(|| Link::parse(folder, arguments)),
        }
    }

    /// Reads the entry of a compilation database that clang has written for one compile.
    fn from_clang(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Entry {
            directory: String,
            file: String,
            output: String,
            arguments: Vec<String>,
        }
        let Entry { directory, file, output, mut arguments } =
            serde_json::from_str(text.trim_end().trim_end_matches(',')).ok()?;
        let is_host_code = !arguments.iter().any(|it| it == "-E" || it.starts_with("--target=amdgcn"));
        arguments.extend(["-c".into(), "-o".into(), output]);
        is_host_code.then(|| Self::new(&directory, &arguments, &[file_name(file.as_ref())]))
    }

    /// Replaces the note of an earlier command that made the same file from the same sources.
    pub fn keep(&self, build: &Path) -> Result<()> {
        let path = build.join(FOLDER).join(files::fingerprint(&(&self.output, &self.sources)));
        match self.native.is_empty() && self.link.is_none() {
            true => files::remove(&path),
            false => files::write(&path, serde_json::to_vec(self)?),
        }
    }
}

impl Link {
    fn parse(folder: &str, arguments: &[String]) -> Self {
        let (mut link, mut previous) = (Self::default(), "");
        for word in arguments.iter().flat_map(|it| it.split(if it.starts_with("-Wl,") { ',' } else { '\0' }))
        {
            if let Some(searched) = word.strip_prefix("-L").or((previous == "-L").then_some(word)) {
                link.folders.extend((!searched.is_empty()).then(|| whole(folder, searched)));
            } else if word.starts_with('@') || word.ends_with(".a") {
                link.takes_others = true;
            } else if word.starts_with('-') || ["-o", "-soname"].contains(&previous) {
            } else if is_library_name(word) {
                link.folders.push(whole(folder, &format!("{word}/..")));
            } else if word.ends_with(".o") {
                link.objects.insert(whole(folder, word));
            }
            previous = word;
        }
        // `-lx` may be an archive that the project made.
        let searches = arguments.iter().any(|it| it.starts_with("-L"));
        link.takes_others |= searches && arguments.iter().any(|it| it.starts_with("-l"));
        link
    }
}

/// A later flag of the same kind wins. `-mtune=native` and an explicit instruction set are harmless.
fn native_flag(arguments: &[String]) -> Option<&String> {
    let for_host = |at: &usize| *at == 0 || arguments[at - 1] != "-Xarch_device";
    let last = |kind| {
        (0..arguments.len()).rev().filter(for_host).map(|at| &arguments[at]).find(|it| it.starts_with(kind))
    };
    ["-march=", "-mcpu="].into_iter().filter_map(last).find(|flag| flag.contains("=native"))
}

pub(crate) fn whole(folder: &str, path: &str) -> String {
    slashed(&files::normalize(Path::new(folder).join(path)))
}

/// The notes of one build.
#[derive(Debug, Default)]
pub struct Journal(BTreeSet<Note>);

impl Journal {
    pub fn read(build: &Path) -> Self {
        let entries = std::fs::read_dir(build.join(FOLDER)).into_iter().flatten().flatten();
        let texts = entries.filter_map(|entry| std::fs::read_to_string(entry.path()).ok());
        Self(
            texts
                .filter_map(|text| serde_json::from_str(&text).ok().or_else(|| Note::from_clang(&text)))
                .collect(),
        )
    }

    /// Adds the links among a shell's command lines, for those that did not go through the launcher.
    pub fn add_links(&mut self, folder: &str, lines: &str) {
        for words in lines.lines().filter_map(|line| shell_words::split(line).ok()) {
            let commands =
                words.split(|word| word == "&&").filter(|it| it.iter().any(|word| word == "-shared"));
            self.0.extend(commands.map(|command| Note::new(folder, command, &[])));
        }
    }

    /// Gives the commands that linked the file called `name`. A library has several names, which differ after `.so`.
    fn links_of(&self, name: &str) -> Vec<(&Note, &Link)> {
        let stem = |path: &str| file_name(path.as_ref()).split(".so").next().map(str::to_owned);
        let own = self.0.iter().filter(|note| stem(&note.output) == stem(name));
        own.filter_map(|note| Some((note, note.link.as_ref()?))).collect()
    }

    pub fn folders_of(&self, name: &str) -> Vec<String> {
        self.links_of(name).into_iter().flat_map(|(_, link)| link.folders.clone()).collect()
    }

    /// Gives the files in `name` that were compiled for this machine's CPU. Where that cannot be known, a file counts.
    pub fn native_in(&self, name: &str) -> Vec<NativeCpu> {
        let own = self.links_of(name);
        let is_placed = |note: &Note| {
            let links = |it: &Note| {
                it.link
                    .as_ref()
                    .is_some_and(|link| it.output == note.output || link.objects.contains(&note.output))
            };
            self.0.iter().any(links)
        };
        let is_in = |note: &&Note| {
            own.is_empty()
                || own.iter().any(|(linker, link)| {
                    linker.output == note.output
                        || link.objects.contains(&note.output)
                        || link.takes_others && !is_placed(note)
                })
        };
        let notes = self.0.iter().filter(|note| !note.native.is_empty()).filter(is_in);
        Vec::from_iter(BTreeSet::from_iter(notes.flat_map(|note| note.native.clone())))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn only_a_flag_that_is_in_force_counts() {
        for (line, flag) in [
            ("-O2 -march=native -mtune=generic", Some("-march=native")),
            ("-march=x86-64 -Xarch_host -march=native", Some("-march=native")),
            ("-mcpu=native", Some("-mcpu=native")),
            ("-march=native -march=x86-64-v3", None),
            ("-mtune=native -mavx2 --offload-arch=native -Xarch_device -mcpu=native", None),
        ] {
            assert_eq!(native_flag(&words(line)).map(String::as_str), flag, "{line}");
        }
    }

    #[test]
    fn a_file_counts_for_the_libraries_that_may_hold_it() {
        let compile =
            |it| Note::new("/b", &words(&format!("-march=native -c -o {it}.o")), &[format!("{it}.c")]);
        let mut journal = Journal(["own", "tool", "archived"].map(compile).into());
        journal.0.insert(Note::new("/b/x", &words("../tool.o -o tool"), &[]));
        journal.add_links(
            "/b",
            ": && c++ -shared -o liba.so.1 ./own.o && :\nc++ -shared -o libb.so libs.a\nc++ -shared -o libc.so c.o",
        );
        let files = |name| Vec::from_iter(journal.native_in(name).into_iter().map(|it| it.file));
        assert_eq!(files("p/liba.so"), ["own.c"]);
        assert_eq!(files("libb.so"), ["archived.c"]);
        assert!(files("libc.so").is_empty());
        assert_eq!(files("renamed.so").len(), 3);
    }

    #[test]
    fn a_link_names_the_folders_of_its_libraries() {
        let mut journal = Journal::default();
        journal.add_links(
            "/b",
            "c++ -shared -Wl,-soname,libx.so -o libx.so -L ../a -Wl,-L/c /opt/d/libd.so.1 -le",
        );
        assert_eq!(journal.folders_of("libx.so"), ["/a", "/c", "/opt/d"]);
    }
}
