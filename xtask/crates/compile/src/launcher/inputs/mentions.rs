//! What a source file's text says about files that the compiler may have looked for and not found.
//!
//! This reads no conditions and expands no macros, so it finds too much, which at worst costs a compile.

use memchr::memmem;

/// Build backends define these macros for some Pythons only. They count only for a pass that mentions one.
pub(crate) const PYTHON_MACROS: [&str; 3] = ["Py_LIMITED_API", "Py_GIL_DISABLED", "NB_FREE_THREADED"];
/// One of these is left whole when such a name is pasted from two pieces.
const PYTHON_PIECES: [&str; 6] =
    ["Py_LIMI", "MITED_API", "Py_GIL_", "GIL_DISABLED", "NB_FREE", "REE_THREADED"];

#[derive(Debug, Default, PartialEq)]
pub struct Mentions {
    /// This has each `<name>` in a directive.
    pub angled: Vec<String>,
    /// This has each `"name"` in a directive.
    pub quoted: Vec<String>,
    /// This says whether a macro may bring in a name from another file, to be looked for beside this one.
    pub indirect: bool,
    pub embeds: bool,
    pub uses_date: bool,
    pub uses_python_macros: bool,
    /// This says what makes the output depend on something that no key holds.
    pub untracked: Option<&'static str>,
}

impl Mentions {
    pub fn scan(text: &[u8]) -> Self {
        let holds = |word: &&str| memmem::find(text, word.as_bytes()).is_some();
        let names_a_file =
            |at: usize| matches!(text[at + 8..].trim_ascii_start().first(), Some(b'"' | b'\\'));
        let includes =
            || [".include", ".INCLUDE"].into_iter().find(|it| memmem::find_iter(text, it).any(names_a_file));
        let mut mentions = Self {
            uses_date: ["__DATE__", "__TIME__"].iter().any(holds),
            uses_python_macros: PYTHON_PIECES.iter().any(holds),
            untracked: ["__TIMESTAMP__", ".incbin", "incbin", "INCBIN"]
                .into_iter()
                .find(holds)
                .or_else(includes),
            ..Self::default()
        };
        let mut end = 0;
        for start in memchr::memchr_iter(b'#', text) {
            if start >= end {
                let is_end = |&at: &usize| !text[..at].trim_ascii_end().ends_with(b"\\");
                let mut breaks = memchr::memchr_iter(b'\n', &text[start..]).map(|at| start + at);
                end = breaks.find(is_end).unwrap_or(text.len());
                mentions.directive(&String::from_utf8_lossy(&text[start + 1..end]));
            }
        }
        mentions
    }

    fn directive(&mut self, line: &str) {
        let line = line.trim_start();
        let (verb, rest) =
            line.split_at(line.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(line.len()));
        self.embeds |= verb == "embed";
        self.indirect |= matches!(verb, "include" | "include_next" | "import" | "embed")
            && !rest.trim_start().starts_with(['<', '"']);
        self.collect(rest);
    }

    /// Takes the names in any text that the preprocessor sees, such as a `-D` flag.
    pub fn collect(&mut self, text: &str) {
        let is_name = |name: &&str| !name.is_empty() && name.len() < 256 && !name.contains('\n');
        let angled = text.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
        self.angled.extend(angled.filter(is_name).map(String::from));
        self.quoted.extend(text.split('"').skip(1).step_by(2).filter(is_name).map(String::from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_header_is_found() {
        let text = "\u{feff}#include <a.h>\r\n  #  include\"b c.h\" // caf\u{e9}\n#define D \\\r\n \"d.h\"\n\
                    #if X < 2 && MY_HAS_INCLUDE(<e/f>)\nputs(\"no\");\n#endif";
        let mentions = Mentions::scan(text.as_bytes());
        assert_eq!(mentions.angled, ["a.h", "e/f"]);
        assert_eq!(mentions.quoted, ["b c.h", "d.h"]);
        assert!(!mentions.indirect && !mentions.uses_date);
        assert!(Mentions::scan(b"#include CONFIG\n").indirect);
        assert!(!Mentions::scan(b"#include <x>\n#").indirect);
    }

    #[test]
    fn assembly_that_reads_a_file_is_found() {
        for text in [r#"asm(".include \"a.s\"");"#, "\t.include\t\"a.s\"", r#"asm("." "incbin")"#, ".INCBIN"]
        {
            assert!(Mentions::scan(text.as_bytes()).untracked.is_some(), "{text}");
        }
        assert_eq!(Mentions::scan(b"set.include(x); a.includes = b.include").untracked, None);
    }
}
