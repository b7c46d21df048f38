//! A digest of a source file that an edit within a comment does not change. With it, such an edit is a hit before any
//! preprocessor has run. Every token keeps its line and its column, so `__LINE__` and warnings stay right.

use hipwheel_support::files::sha256;

use super::tokens::{is_word, tokens};

/// This stands for a line break within a comment, which does not end a directive.
const SOFT_BREAK: char = '\u{1}';

/// Gives `None` for a file whose comments only a real lexer can find.
pub(crate) fn digest(content: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(content).ok()?.replace("\r\n", "\n");
    if ["\r", "/\\\n", "R\\\n", "\\ \n", "\\\t\n", "??/"].iter().any(|it| text.contains(it)) {
        return None;
    }
    let kept = blanked(&text)?;
    Some(sha256(format!(
        "{} {} {}",
        text.len() == content.len(),
        text.ends_with('\n'),
        kept.trim_end_matches(['\n', SOFT_BREAK])
    )))
}

/// Tells whether a comment may be one by which GCC knows that a `case` is meant to run into the next.
pub(crate) fn marks_fallthrough(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("fall") && text.contains("thr")
}

fn blanked(text: &str) -> Option<String> {
    let (mut kept, mut end, mut previous) = (String::new(), 0, "");
    for token in tokens(text).chain([&text[text.len()..]]) {
        let start = token.as_ptr().addr() - text.as_ptr().addr();
        let gap = &text[end..start];
        if gap.contains("\\\n") || gap.trim_end().ends_with('\\') {
            return None;
        }
        // Compilers warn of some comments, and what touches a word may be part of a header's name.
        let is_plain = gap.trim().is_empty()
            || gap.is_ascii()
                && gap.matches("/*").count() == gap.matches("*/").count()
                && !marks_fallthrough(gap)
                && !(is_word(previous) && gap.starts_with('/'));
        if is_plain && previous != "\\" {
            kept.extend(gap.matches('\n').map(|_| SOFT_BREAK));
            let before = gap.rsplit('\n').next().filter(|_| !token.trim().is_empty()).unwrap_or_default();
            kept.extend(before.chars().map(|c| if c == '\t' { c } else { ' ' }));
        } else {
            kept += gap;
        }
        kept += token;
        (end, previous) = (start + token.len(), token);
    }
    Some(kept)
}

/// Tells whether `diagnostics` quote a line of `content` with another comment than it now has.
pub(crate) fn are_misquoted(diagnostics: &str, content: &str) -> bool {
    let squeezed = |line: &str| String::from_iter(line.split_whitespace());
    diagnostics.lines().filter_map(|line| line.split_once(" | ")).any(|(number, quoted)| {
        let own = number.trim().parse::<usize>().ok().and_then(|it| content.lines().nth(it.checked_sub(1)?));
        own.is_some_and(|own| tokens(own).eq(tokens(quoted)) && squeezed(own) != squeezed(quoted))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_alike(old: &str, new: &str) -> bool {
        digest(old.as_bytes()).is_some_and(|it| Some(it) == digest(new.as_bytes()))
    }

    #[test]
    fn an_edit_that_moves_no_token_changes_nothing() {
        for (old, new) in [
            ("int a; // one\n", "int a; // another, \"it's\"\n"),
            ("int a;\n", "int a;  \n\n// the end\n/* really\n */\n"),
            ("/* a\n b */\nint a;\r\n", "/* longer\n still */\nint a; // too\r\n"),
            ("f(/* a */ 1);\n", "f(/* b */ 1);\n"),
        ] {
            assert!(are_alike(old, new), "{new}");
        }
    }

    #[test]
    fn any_other_edit_does() {
        for (old, new) in [
            ("int a;\n", "// first\nint a;\n"),
            ("f(/* a */ 1);\n", "f(/* ab */ 1);\n"),
            ("s = \"// a\";\n", "s = \"// b\";\n"),
            ("s = R\"x(\n\" // a\n)x\";\n", "s = R\"x(\n\" // b\n)x\";\n"),
            ("s = \"\\\r\n// a\";\n", "s = \"\\\r\n// b\";\n"),
            ("#include <a//b>\n", "#include <a//c>\n"),
            ("#define A /*\n*/ 1\n", "#define A\n   1\n"),
            ("#define A \\\n1\n", "#define A \\ // b\n1\n"),
            ("// a\nint a;\n", "// a \\\nint a;\n"),
            ("case 1: f(); // falls through\n", "case 1: f(); // returns\n"),
            ("/* a */\n", "/* a /* b */\n"),
        ] {
            assert!(!are_alike(old, new), "{new}");
        }
    }

    #[test]
    fn a_warning_that_quotes_the_comment_is_stale() {
        let warning = "k.c:2:5: warning: unused\n    2 | int a; // old\n      |     ^\n";
        assert!(are_misquoted(warning, "\nint a; // new\n"));
        assert!(
            !are_misquoted(warning, "// new\nint a; // old\n")
                && !are_misquoted(warning, "\nint b; // new\n")
        );
    }
}
