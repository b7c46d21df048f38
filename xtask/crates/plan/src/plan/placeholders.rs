//! `{name}` in the matrix's values.

use std::collections::BTreeMap;

use hipwheel_formats::rocm::RocmRelease;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::{did_you_mean, join};

use crate::matrix::Variables;

/// These write the value of `{rocm}` with two parts and with three. They work wherever it does.
const ROCM_FORMS: [&str; 2] = ["rocm-minor", "rocm-patch"];

/// The placeholders of one build or wheel. Some have no value there, as a CPU target has no `{architectures}`.
#[derive(Debug, Clone, Default)]
pub struct Values(BTreeMap<&'static str, Option<String>>);

impl Values {
    pub fn new(values: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Self {
        Self(values.into_iter().collect())
    }

    pub fn with(mut self, name: &'static str, value: Option<String>) -> Self {
        self.0.insert(name, value);
        self
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.get(name)?.as_ref()
    }

    /// Gives the first placeholder in `text` that has no value here.
    pub fn lacking<'a>(&self, text: &'a str) -> Option<&'a str> {
        placeholders(text)
            .map(|(_, name)| name)
            .find(|name| self.0.get(value_name(name)).is_some_and(Option::is_none))
    }

    /// Replaces the placeholders that have a value. All other braces stay text.
    pub fn expand(&self, text: &str) -> String {
        let known = self.0.iter().filter_map(|(name, value)| Some((*name, value.clone()?)));
        expand(text, &known.collect::<Vec<_>>())
    }

    /// Replaces the placeholders in a shell's command, so that each value stays text, within quotes or not.
    pub fn expand_in_command(&self, command: &str) -> String {
        let (mut expanded, mut done) = (String::new(), 0);
        for (start, name) in placeholders(command) {
            let Some(value) = self.get(name) else { continue };
            let text = match open_quote(&command[..start]) {
                Some('"') if cfg!(windows) => value.clone(),
                _ if cfg!(windows) => format!("\"{value}\""),
                None => shell_words::quote(value).into_owned(),
                // The user's quotes end before the value, and start again after it.
                Some(quote) => format!("{quote}{}{quote}", shell_words::quote(value)),
            };
            expanded.extend([&command[done..start], &text]);
            done = start + name.len() + 2;
        }
        expanded + &command[done..]
    }

    /// Gives `None` where `text` needs a value that is lacking.
    pub fn fill(&self, text: &str) -> Option<String> {
        self.lacking(text).is_none().then(|| self.expand(text))
    }

    /// Leaves out the variables that need a value that is lacking.
    pub fn fill_all(&self, typed: &Variables) -> Variables {
        typed.iter().filter_map(|(name, text)| Some((name.clone(), self.fill(text)?))).collect()
    }
}

/// Gives the quotation mark that is still open at the end of a shell's `text`.
fn open_quote(text: &str) -> Option<char> {
    let (mut open, mut characters) = (None, text.chars());
    while let Some(character) = characters.next() {
        match (open, character) {
            (None | Some('"'), '\\') if cfg!(unix) => drop(characters.next()),
            (None, '#')
                if cfg!(unix)
                    && text[..text.len() - characters.as_str().len() - 1].ends_with([' ', '\n']) =>
            {
                characters.find(|it| *it == '\n');
            }
            (None, '"') => open = Some(character),
            (None, '\'') if cfg!(unix) => open = Some(character),
            (Some(quote), _) if quote == character => open = None,
            _ => {}
        }
    }
    open
}

pub fn mentions(text: &str, name: &str) -> bool {
    placeholders(text).any(|(_, found)| value_name(found) == name)
}

/// Gives the name of the value that a placeholder shows.
fn value_name(placeholder: &str) -> &str {
    if ROCM_FORMS.contains(&placeholder) { "rocm" } else { placeholder }
}

/// Replaces each known `{name}`, in one pass, so that a value is never read as a placeholder.
pub fn expand(text: &str, values: &[(&str, String)]) -> String {
    let mut expanded = String::new();
    let mut done = 0;
    for (start, name) in placeholders(text) {
        let Some((_, value)) = values.iter().find(|(known, _)| *known == value_name(name)) else { continue };
        expanded += &text[done..start];
        done = start + name.len() + 2;
        match (name, value.parse::<RocmRelease>()) {
            ("rocm-minor", Ok(release)) => expanded += &release.series().to_string(),
            ("rocm-patch", Ok(release)) => expanded += &release.with_patch().to_string(),
            _ => expanded += value,
        }
        // A requirement may not have `.*` after a version such as 2.15.0.dev20261230, which is exact without it.
        if name == "torch" && text[done..].starts_with(".*") && value.contains(char::is_alphabetic) {
            done += ".*".len();
        }
    }
    expanded + &text[done..]
}

/// Refuses a placeholder that is not in `known`.
pub fn check(text: &str, known: &[&str]) -> Result<(), Fault> {
    let known = [known, if known.contains(&"rocm") { &ROCM_FORMS } else { &[] }].concat();
    match placeholders(text).find(|(_, name)| !known.contains(name)) {
        Some((_, name)) => Err(Fault::new(format!(
            "unknown placeholder `{{{name}}}`{}",
            did_you_mean(name, known.iter().copied())
        ))
        .hint(format!("this value can hold {}", join(known.iter().map(|name| format!("{{{name}}}")), ", ")))),
        None => Ok(()),
    }
}

/// Gives each `{word}` with its offset. Only the forms of `{rocm}` have two words. `${word}` belongs to CMake or the
/// shell.
pub fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(move |(start, _)| {
        let rest = &text[start + 1..];
        let is_in_name = |c: char| c.is_ascii_alphabetic() || rest.starts_with("rocm") && "-_".contains(c);
        let name = &rest[..rest.find(|c| !is_in_name(c))?];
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

    #[test]
    fn a_release_is_written_with_as_many_parts_as_asked() {
        for (release, written) in [("7.2.4", "7.2.4 7.2 7.2.4"), ("10.0", "10.0 10.0 10.0.0")] {
            assert_eq!(expand("{rocm} {rocm-minor} {rocm-patch}", &[("rocm", release.to_owned())]), written);
        }
        assert_eq!(Values::new([("rocm", None)]).fill("{rocm-minor}"), None);
        assert!(check("{rocm-minor} {a-b}", &["rocm"]).is_ok() && check("{rocm-minor}", &["os"]).is_err());
        assert!(check("{rocm_minor}", &["rocm"]).unwrap_err().message.contains("did you mean `rocm-minor`"));
    }
}
