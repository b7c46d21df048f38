//! Cuts C and C++ into tokens, as far as finding comments, `asm` and `__has_include` needs.

/// Joins the lines that end in a backslash.
pub(crate) fn spliced(content: &[u8]) -> String {
    String::from_utf8_lossy(content).replace("\\\r\n", "").replace("\\\n", "")
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// Gives words, literals, line ends and single marks. Comments and spaces are left out.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80;
    let after = move |start: usize, end: &str| {
        text[start..].find(end).map_or(text.len(), |it| start + it + end.len())
    };
    std::iter::from_fn(move || {
        while at < bytes.len() {
            let start = at;
            at += 1;
            match (bytes[start], bytes.get(at)) {
                (b'/', Some(b'/')) => at += text[at..].find('\n').unwrap_or(text.len() - at),
                (b'/', Some(b'*')) => at = after(at + 1, "*/"),
                (b' ' | b'\t' | b'\r' | 0xC, _) => {}
                (first, _) => {
                    if first == b'"' || first == b'\'' {
                        while at < bytes.len() && bytes[at] != first && bytes[at] != b'\n' {
                            at += if bytes[at] == b'\\' { 2 } else { 1 };
                        }
                        at = bytes.len().min(at + usize::from(bytes.get(at) == Some(&first)));
                    } else if in_word(first) {
                        // A number may have apostrophes between its digits.
                        while bytes
                            .get(at)
                            .is_some_and(|it| in_word(*it) || *it == b'\'' && first.is_ascii_digit())
                        {
                            at += 1;
                        }
                        if bytes.get(at) == Some(&b'"')
                            && ["R", "LR", "uR", "UR", "u8R"].contains(&&text[start..at])
                        {
                            at = after(
                                at,
                                &format!("){}\"", text[at + 1..].split('(').next().unwrap_or_default()),
                            );
                        }
                    }
                    return Some(&text[start..at]);
                }
            }
        }
        None
    })
}
