//! Response files, which a command names as `@FILE`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::line::Line;
use crate::protocol::{self, Connection};

/// The system refuses much longer command lines.
const LONGEST_EXPANSION: usize = 100_000;
const DEEPEST: u8 = 8;

/// Reads the command with its response files. A flag from one that holds a secret stays in a response file, since
/// any process can read a command line.
pub fn expand(words: Vec<String>, build: &Path) -> Result<Line> {
    let mut line = Line::parse(words.iter().flat_map(|word| expanded(word, DEEPEST)));
    let has_files = words.iter().any(|it| it.starts_with('@'));
    let Some(mut server) = has_files.then(|| Connection::open(build).ok()).flatten() else { return Ok(line) };
    if !server.holds_secret(line.words().join(" ").as_bytes())? {
        return Ok(line);
    }
    for item in line.items.iter_mut().filter(|it| !it.is_file() && it.value("-o").is_none()) {
        let is_hidden = !item.words.iter().all(|it| words.contains(it));
        if is_hidden && server.holds_secret(item.words.join(" ").as_bytes())? {
            let (mut file, path) = tempfile::NamedTempFile::new_in(protocol::folder(build))?.keep()?;
            for word in &item.words {
                writeln!(file, "\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""))?;
            }
            item.words = vec![format!("@{}", path.display())];
        }
    }
    Ok(line)
}

fn expanded(word: &str, depth: u8) -> Vec<String> {
    let text = word.strip_prefix('@').and_then(|path| std::fs::read_to_string(path).ok());
    match text.filter(|it| it.len() < LONGEST_EXPANSION && depth > 0) {
        Some(text) => {
            split(text.trim_start_matches('\u{feff}')).iter().flat_map(|it| expanded(it, depth - 1)).collect()
        }
        None => vec![word.to_owned()],
    }
}

/// Unlike a shell, GCC and clang know no comments here, and let a backslash escape anything anywhere.
fn split(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote, mut rest) = (Vec::new(), String::new(), None, text.chars());
    while let Some(c) = rest.next() {
        match (c, quote) {
            ('\\', _) => word.extend(rest.next()),
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            (_, None) if c.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.into_iter().chain([word]).filter(|it| !it.is_empty()).collect()
}
