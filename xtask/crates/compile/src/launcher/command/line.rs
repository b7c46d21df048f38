//! Reads a command line of GCC or clang: what it makes, and from which files.

use std::path::Path;

/// The value of one of these options may be the next word.
const SEPARATE: &str = "-o -x -I -D -U -A -B -F -L -l -u -z -T -e -include -imacros -isystem -iquote -idirafter \
    -isysroot -iprefix -iwithprefix -iwithprefixbefore -iwithsysroot -imultilib -imultiarch -cxx-isystem \
    -isystem-after -include-pch -ivfsoverlay -MF -MT -MQ -MJ -mllvm --param -target -arch --sysroot --config \
    -aux-info -dumpdir -dumpbase -dumpbase-ext -resource-dir -rpath -wrapper -specs --specs --output --include \
    --serialize-diagnostics -serialize-diagnostics -working-directory";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Language {
    /// It is c or C++.
    Host,
    Hip,
    /// It is assembly, a header, or anything else that is compiled.
    Other,
}

/// A flag with its value, or an input file.
#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub words: Vec<String>,
    /// It is set for a source file.
    pub language: Option<Language>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    /// It makes no file, as with `--version`.
    Answer,
    /// It makes preprocessed text, assembly, dependencies, or only diagnostics.
    Text,
    Object,
    Link,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    pub items: Vec<Item>,
}

impl Item {
    pub fn flag(word: impl Into<String>) -> Self {
        Self { words: vec![word.into()], language: None }
    }

    pub fn pair(flag: &str, value: impl Into<String>) -> Self {
        Self { words: vec![flag.to_owned(), value.into()], language: None }
    }

    pub fn name(&self) -> &str {
        &self.words[0]
    }

    pub fn is_file(&self) -> bool {
        self.name() == "-" || !self.name().starts_with('-')
    }

    /// Gives the value of `flag`, joined to it or not.
    pub fn value(&self, flag: &str) -> Option<&str> {
        match &self.words[..] {
            [name, value] if name == flag => Some(value),
            [word] if !word.starts_with("-obj") => word.strip_prefix(flag).filter(|it| !it.is_empty()),
            _ => None,
        }
    }
}

impl Line {
    pub fn parse(words: impl IntoIterator<Item = String>) -> Self {
        let (mut words, mut items, mut stated) = (words.into_iter(), Vec::new(), None);
        while let Some(word) = words.next() {
            let takes_value = word.starts_with("-X") || SEPARATE.split_whitespace().any(|it| it == word);
            let mut item = Item::flag(word);
            item.words.extend(takes_value.then(|| words.next()).flatten());
            if let Some(name) = item.value("-x") {
                stated = match name {
                    "none" => None,
                    "hip" => Some(Language::Hip),
                    "c" | "c++" => Some(Language::Host),
                    _ => Some(Language::Other),
                };
            } else if item.is_file() && !item.name().starts_with('@') {
                item.language = stated.or_else(|| language_of(item.name()));
            }
            items.push(item);
        }
        Self { items }
    }

    pub fn words(&self) -> Vec<String> {
        self.items.iter().flat_map(|item| item.words.clone()).collect()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.items.iter().any(|item| item.name() == flag)
    }

    /// Gives the last value of `flag`.
    pub fn value(&self, flag: &str) -> Option<&str> {
        self.items.iter().rev().find_map(|item| item.value(flag))
    }

    pub fn sources(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.language.is_some())
    }

    pub(crate) fn compiles_hip(&self) -> bool {
        self.sources().any(|item| item.language == Some(Language::Hip))
    }

    pub fn is_hip(&self) -> bool {
        self.compiles_hip() || (self.goal() == Goal::Link && self.has("--hip-link"))
    }

    pub fn goal(&self) -> Goal {
        let is_question = |it: &Item| {
            [
                "--version",
                "--help",
                "-print-file-name",
                "-print-prog-name",
                "-print-search-dirs",
                "-dumpversion",
                "-dumpmachine",
            ]
            .iter()
            .any(|flag| it.name().starts_with(flag))
        };
        if !self.items.iter().any(Item::is_file) || self.items.iter().any(is_question) {
            Goal::Answer
        } else if ["-E", "-S", "-M", "-MM", "-fsyntax-only", "-###"].iter().any(|it| self.has(it)) {
            Goal::Text
        } else if ["-c", "--cuda-device-only", "--offload-device-only"].iter().any(|it| self.has(it)) {
            Goal::Object
        } else {
            Goal::Link
        }
    }
}

fn language_of(file: &str) -> Option<Language> {
    match Path::new(file).extension()?.to_str()? {
        "hip" => Some(Language::Hip),
        "c" | "cc" | "cp" | "cpp" | "cxx" | "c++" | "C" | "CC" | "CPP" => Some(Language::Host),
        "s" | "S" | "sx" | "i" | "ii" | "cu" | "h" | "hh" | "hpp" | "hxx" | "m" | "mm" | "ll" | "bc"
        | "cl" | "cppm" | "f" | "f90" | "F" | "F90" => Some(Language::Other),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn line(text: &str) -> Line {
        Line::parse(shell_words::split(text).unwrap())
    }

    #[test]
    fn sources_are_told_from_the_values_of_flags() {
        let parsed = line("-c -c -include a.hip -x hip k.cu -x none b.cpp c.o -Xclang d.c -ok.o -MF e.c");
        let sources: Vec<_> = parsed.sources().map(|it| (it.name(), it.language.unwrap())).collect();
        assert_eq!(sources, [("k.cu", Language::Hip), ("b.cpp", Language::Host)]);
        assert_eq!((parsed.value("-o"), parsed.value("-MF")), (Some("k.o"), Some("e.c")));
    }

    #[test]
    fn the_goal_follows_the_flags() {
        for (text, goal, is_hip) in [
            ("--hip-link --version", Goal::Answer, false),
            ("-c -E k.hip", Goal::Text, true),
            ("--offload-arch=gfx90a -fopenmp -c a.cpp", Goal::Object, false),
            ("-shared k.hip", Goal::Link, true),
            ("--hip-link a.o", Goal::Link, true),
            ("@objects.rsp", Goal::Link, false),
        ] {
            assert_eq!((line(text).goal(), line(text).is_hip()), (goal, is_hip), "{text}");
        }
    }
}
