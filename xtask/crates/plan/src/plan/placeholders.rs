//! `{name}` in the matrix's values.

use std::collections::BTreeMap;

use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::{did_you_mean, join};

use crate::matrix::Variables;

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

    /// The first placeholder in `text` that has no value here.
    pub fn lacking<'a>(&self, text: &'a str) -> Option<&'a str> {
        placeholders(text).map(|(_, name)| name).find(|name| self.0.get(name).is_some_and(Option::is_none))
    }

    /// Replaces the placeholders that have a value. All other braces stay text.
    pub fn expand(&self, text: &str) -> String {
        let known = self.0.iter().filter_map(|(name, value)| Some((*name, value.clone()?)));
        expand(text, &known.collect::<Vec<_>>())
    }

    /// Nothing, where `text` needs a value that is lacking.
    pub fn fill(&self, text: &str) -> Option<String> {
        self.lacking(text).is_none().then(|| self.expand(text))
    }

    /// Leaves out the variables that need a value that is lacking.
    pub fn fill_all(&self, typed: &Variables) -> Variables {
        typed.iter().filter_map(|(name, text)| Some((name.clone(), self.fill(text)?))).collect()
    }
}

pub fn mentions(text: &str, name: &str) -> bool {
    placeholders(text).any(|(_, found)| found == name)
}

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
