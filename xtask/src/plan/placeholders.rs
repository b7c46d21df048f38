//! `{name}` in the matrix's values.

use crate::support::error::{Fault, Hint};
use crate::support::text::{did_you_mean, join};

/// Replaces each known `{name}`, in one pass, so that a value is never read as a placeholder.
pub fn expand(text: &str, values: &[(&str, String)]) -> String {
    let mut expanded = String::new();
    let mut done = 0;
    for (start, name) in placeholders(text) {
        if let Some((_, value)) = values.iter().find(|(known, _)| *known == name) {
            expanded.extend([&text[done..start], value]);
            done = start + name.len() + 2;
        }
    }
    expanded + &text[done..]
}

/// Refuses a placeholder that is not in `known`.
pub fn check(text: &str, known: &[&str]) -> Result<(), Fault> {
    match placeholders(text).find(|(_, name)| !known.contains(name)) {
        Some((_, name)) => Err(Fault::new(format!(
            "unknown placeholder `{{{name}}}`{}",
            did_you_mean(name, known.iter().copied())
        ))
        .hint(format!("this value can hold {}", join(known.iter().map(|name| format!("{{{name}}}")), ", ")))),
        None => Ok(()),
    }
}

/// Each `{word}` with its offset. `${word}` belongs to CMake or the shell.
pub fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(move |(start, _)| {
        let rest = &text[start + 1..];
        let name = &rest[..rest.find(|c: char| !c.is_ascii_alphabetic())?];
        (!name.is_empty() && rest[name.len()..].starts_with('}') && !text[..start].ends_with('$'))
            .then_some((start, name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_shell_syntax_stay_text() {
        let values = [("rocm", "{os}".to_owned()), ("os", "Linux".to_owned())];
        assert_eq!(expand("{rocm}-{os} ${os} {a,b} {other} {", &values), "{os}-Linux ${os} {a,b} {other} {");
        assert!(check("${HOME} {a,b} {os}", &["os"]).is_ok());
        assert!(check("{rcom}", &["rocm"]).unwrap_err().message.contains("did you mean `rocm`"));
    }
}
