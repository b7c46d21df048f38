//! Reads what the preprocessor prints under `-E -dD`. Two passes with the same tokens see the same program.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;
use sha2::{Digest, Sha256};

use super::tokens::{is_word, tokens};
use crate::launcher::paths::roots::Roots;

/// With one of these, a program can learn where its tokens stand.
const SHOW_POSITIONS: [&str; 4] = ["__builtin_LINE", "__builtin_COLUMN", "__builtin_FILE", "source_location"];
/// These give the names of types, and clang names a lambda's type by its place.
const SHOW_TYPES: [&str; 2] = ["__PRETTY_FUNCTION__", "__builtin_dump"];

/// With one of these, a front end may treat two GPUs differently although their tokens and lines are the same.
const TELL_GPUS_APART: [&str; 5] = [
    "amdgcn_processor_is",
    "amdgcn_is_invocable",
    "__builtin_cpu_",
    "__builtin_COLUMN",
    "__builtin_source_location",
];

const GPU_BUILTIN: &str = "__builtin_amdgcn_";

#[derive(Debug, Clone, PartialEq)]
pub struct Text {
    /// This digest covers the tokens, their indentation, and which of them are in system headers.
    pub tokens: String,
    /// This digest covers the file and the number of each line.
    pub layout: String,
    pub shows_positions: bool,
    pub tells_gpus_apart: bool,
    /// A token holds the real path of a root.
    pub holds_root: bool,
    pub gpu_builtins: BTreeSet<String>,
}

impl Text {
    /// Also gives the lines that the compiler would see. It gives `None` where a pragma's meaning cannot be known.
    pub fn read(printed: &str, roots: &Roots, is_gcc: bool) -> Option<(Self, String)> {
        let (mut code, mut hidden, mut layout) = (String::new(), Sha256::new(), Sha256::new());
        let mut macros = HashMap::<&str, Vec<&str>>::new();
        let (mut file, mut number, mut is_system) = ("", 0, false);
        let (mut last_file, mut was_system) = ("", false);
        for line in lines(printed) {
            if let Some((start, name, flags)) = marker(line) {
                (number, file, is_system) = (start, name, flags.contains('3'));
                continue;
            }
            if let Some(definition) = line.strip_prefix("#define ").or(line.strip_prefix("#undef ")) {
                macros
                    .entry(definition.split([' ', '(']).next().unwrap_or_default())
                    .or_default()
                    .push(definition);
            } else if !line.trim_start().is_empty() {
                if line.trim_start().starts_with("#pragma") {
                    definitions_in(line, &macros)?
                        .into_iter()
                        .for_each(|it| hidden.update([it, "\n"].concat()));
                }
                if std::mem::replace(&mut was_system, is_system) != is_system {
                    hidden.update(format!("system {}\n", code.len()));
                }
                if std::mem::replace(&mut last_file, file) != file {
                    layout.update(roots.fixed(file));
                }
                layout.update(usize::to_le_bytes(number));
                code.extend([line, "\n"]);
            }
            number += 1 + memchr::memchr_iter(b'\n', line.as_bytes()).count();
        }
        let holds = |word: &&str| memmem::find(code.as_bytes(), word.as_bytes()).is_some();
        let word_at = |at: usize| tokens(&code[at..]).next().unwrap_or_default().to_owned();
        let text = Self {
            tokens: hex::encode(hidden.chain_update(&code).finalize()),
            layout: hex::encode(layout.finalize()),
            shows_positions: SHOW_POSITIONS.iter().any(holds) || !is_gcc && SHOW_TYPES.iter().any(holds),
            tells_gpus_apart: TELL_GPUS_APART.iter().any(holds) || has_target_gpu(&code),
            holds_root: roots.appear_in(code.as_bytes()),
            gpu_builtins: memmem::find_iter(code.as_bytes(), GPU_BUILTIN).map(word_at).collect(),
        };
        Some((text, code))
    }
}

/// A raw string stays in one piece, since its lines may look like directives.
fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut end = memchr::memchr(b'\n', text.as_bytes()).unwrap_or(text.len());
        if memchr::memchr(b'"', &text.as_bytes()[..end]).is_some() && text[..end].contains("R\"") {
            let newline = tokens(text).find(|it| *it == "\n");
            end = newline.map_or(text.len(), |it| it.as_ptr().addr() - text.as_ptr().addr());
        }
        let line = (!text.is_empty()).then(|| &text[..end]);
        text = text.get(end + 1..).unwrap_or_default();
        line
    })
}

/// Reads `# 12 "file.h" 1 3`.
fn marker(line: &str) -> Option<(usize, &str, &str)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(" \"")?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some((number.parse().ok()?, file, flags))
}

/// The preprocessor prints `#pragma unroll N` as it is, but the compiler expands `N`. This gives every definition that
/// the expansion may use, or `None` if names are pasted together or the preprocessor's own macros take part.
fn definitions_in<'a>(pragma: &'a str, macros: &HashMap<&str, Vec<&'a str>>) -> Option<Vec<&'a str>> {
    let (mut found, mut seen, mut next) = (vec![pragma], BTreeSet::new(), 0);
    while let Some(&text) = found.get(next) {
        let is_dynamic = ["__LINE__", "__COUNTER__", "__INCLUDE_LEVEL__", "__FILE", "__has_", "__is_", "##"];
        if is_dynamic.iter().any(|it| text.contains(it)) {
            return None;
        }
        let words = tokens(text).filter(|word| is_word(word) && seen.insert(*word));
        for history in words.filter_map(|word| macros.get(word)) {
            // Of several definitions, `pop_macro` may have brought any back, and that is not printed.
            let [definition] = history[..] else { return None };
            found.push(definition);
        }
        next += 1;
    }
    Some(found)
}

/// Tells whether an attribute such as `target("arch=gfx1030")` may name a GPU, in any spelling.
fn has_target_gpu(code: &str) -> bool {
    memmem::find_iter(code.as_bytes(), "target").any(|at| {
        let mut rest = tokens(&code[at..]).filter(|it| *it != "\n").skip(1).peekable();
        let is_call = rest.next() == Some("(") && rest.peek().is_some_and(|it| it.ends_with('"'));
        let names_gpu = |argument: String| argument.contains(['\\', '(']) || argument.contains("gfx");
        is_call && names_gpu(String::from_iter(rest.take_while(|it| *it != ")")).replace('"', ""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(printed: &str) -> Text {
        Text::read(printed, &Roots::default(), false).unwrap().0
    }

    #[test]
    fn moved_lines_and_unused_macros_leave_the_tokens_as_they_are() {
        let first = read("# 1 \"k.hip\"\n#define A 1\nint a;\n");
        assert_eq!(first, read("# 1 \"k.hip\"\n# 1 \"h.h\" 1\n#define B\n# 2 \"k.hip\" 2\nint a;\n\n"));
        let moved = read("# 1 \"k.hip\"\n\n\nint a;\n");
        assert!(first.tokens == moved.tokens && first.layout != moved.layout);
    }

    #[test]
    fn what_only_the_compiler_expands_or_reads_counts() {
        for (text, old, new) in [
            ("#define M 2\n#define N (M)\n#pragma unroll N\n", "2", "4"),
            ("s = R\"(\n#define M 2\n)\";\n", "2", "4"),
            ("s = R\"(\n\n)\";\n", "\n\n", "\n"),
            ("# 1 \"h.h\" 3\nint a;\n", " 3", ""),
        ] {
            assert_ne!(read(text).tokens, read(&text.replace(old, new)).tokens, "{text}");
        }
        assert_eq!(
            Text::read("#define N 1\n#undef N\n#define N 2\n#pragma pack(N)\n", &Roots::default(), false),
            None
        );
        assert_eq!(Text::read("#define N(a) a##1\n#pragma unroll N(B)\n", &Roots::default(), false), None);
    }

    #[test]
    fn a_target_attribute_tells_gpus_apart_only_if_it_names_one() {
        for text in
            [r#"target("arch=gfx1030")"#, "__target__ (\n\"arch=g\" \"fx1030\")", r#"target("\147fx")"#]
        {
            assert!(read(text).tells_gpus_apart, "{text}");
        }
        assert!(
            !read(r#"target("dpp") f.target(gfx); target_arch::gfx1030 std::__is_invocable"#)
                .tells_gpus_apart
        );
    }
}
