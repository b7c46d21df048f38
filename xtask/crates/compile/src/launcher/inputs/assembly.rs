//! Finds inline assembly that may read a file, which no compiler reports.

use super::tokens::tokens;

/// These directives read a file, or can put the name of one that does together.
const DIRECTIVES: [&str; 4] = [".incbin", ".include", ".macro", ".irp"];

/// Says what in `text` may read a file. Before preprocessing, that includes any assembly that a macro supplies.
pub fn warning(text: &str) -> Option<&'static str> {
    const UNREADABLE: &str = "inline assembly that is not plain text";
    let mut rest = tokens(text).filter(|it| *it != "\n");
    while rest.any(|it| matches!(it, "asm" | "__asm" | "__asm__")) {
        match rest.find(|it| !matches!(it.trim_matches('_'), "volatile" | "inline" | "goto")) {
            Some("(") => {}
            // It is a folder of headers.
            Some("/") => continue,
            _ => return Some(UNREADABLE),
        }
        let mut code = String::new();
        for token in rest.by_ref().take_while(|it| !matches!(*it, ":" | ")")) {
            match token.strip_prefix('"') {
                Some(literal) => code += literal.strip_suffix('"').unwrap_or(literal),
                None if token.starts_with("R\"") => code += token,
                None => return Some(UNREADABLE),
            }
        }
        let code = code.to_lowercase();
        if let Some(directive) = DIRECTIVES.into_iter().find(|it| code.contains(it)) {
            return Some(directive);
        }
        if code
            .split('\\')
            .skip(1)
            .any(|it| it.starts_with(|c: char| c.is_ascii_digit() || "xou".contains(c)))
        {
            return Some(UNREADABLE);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::warning;

    #[test]
    fn only_assembly_that_is_known_to_read_nothing_passes() {
        for text in [
            r#"asm(".inc" /* ) */ "bin \"a\"");"#,
            r#"int n = 1'000; __asm__ __volatile__(".in" PIECE);"#,
            r#"asm(".\151ncbin");"#,
            r#"asm(R"(.irp x, bin)");"#,
            "#define CODE asm volatile\nint a;",
        ] {
            assert!(warning(text).is_some(), "{text}");
        }
        let harmless = "#include <asm/types.h>\n// asm is\nasm volatile(\"s_nop 0\\n\\t\"\n\"%0\" : \"=v\"(é)); f(\"asm\");";
        assert_eq!(warning(harmless), None);
    }
}
