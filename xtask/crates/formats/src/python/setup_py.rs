//! What the text of a build script, such as setup.py, shows without running it.

/// These are the modules that build scripts often import without declaring them, each with the requirement that has
/// it.
const REQUIREMENTS: [(&str, &str); 13] = [
    ("Cython", "cython"),
    ("cffi", "cffi"),
    ("jinja2", "jinja2"),
    ("ninja", "ninja"),
    ("numpy", "numpy"),
    // Later releases of setuptools no longer hold it.
    ("pkg_resources", "setuptools<81"),
    ("psutil", "psutil"),
    ("pybind11", "pybind11"),
    ("requests", "requests"),
    ("setuptools_scm", "setuptools-scm"),
    ("skbuild", "scikit-build"),
    ("tabulate", "tabulate"),
    ("yaml", "pyyaml"),
];
/// This many tokens after a variable's name can still be about its value.
const NEARBY: usize = 80;

/// Gives the requirement that provides a top-level module, if the module is a well-known one.
pub fn requirement_for(module: &str) -> Option<&'static str> {
    REQUIREMENTS.iter().find(|(known, _)| *known == module).map(|(_, requirement)| *requirement)
}

#[derive(Debug, PartialEq)]
enum Token {
    Name(String),
    /// This is the content of a string.
    Text(String),
    Mark(char),
    /// A statement starts. It is `true` where the statement is not indented.
    Line(bool),
}
use Token::{Line, Mark, Name, Text};

/// The tokens of one or more scripts. Comments and docstrings are left out.
#[derive(Default)]
pub struct Script(Vec<Token>);

/// A place where a script reads an environment variable.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub name: &'a str,
    after: &'a [Token],
}

pub struct Import<'a> {
    /// These are the parts of the module's dotted name.
    pub module: Vec<&'a str>,
    /// The statement is outside every function, condition and `try`.
    pub always_runs: bool,
}

impl Script {
    /// Adds a file's text. Text that Python would refuse gives odd tokens, and never an error.
    pub fn add(&mut self, mut rest: &str) {
        let (tokens, mut depth) = (&mut self.0, 0_usize);
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        tokens.push(Line(true));
        while let Some(first) = rest.chars().next() {
            let mut after = &rest[first.len_utf8()..];
            match first {
                '#' => after = &rest[rest.find('\n').unwrap_or(rest.len())..],
                '\\' => after = after.trim_start(),
                '\n' if depth == 0 => tokens.push(Line(!after.starts_with([' ', '\t']))),
                '"' | '\'' => {
                    let text;
                    (text, after) = split_string(rest);
                    let is_prefix = |it: &str| ["f", "r", "b", "u", "rf", "fr", "rb"].contains(&it);
                    let prefix = tokens.pop_if(|last| matches!(last, Name(it) if is_prefix(it)));
                    if !matches!(tokens.last(), Some(Line(_))) {
                        tokens.push(Text(text.to_owned()));
                    }
                    if matches!(prefix, Some(Name(it)) if it.contains('f')) {
                        // A field holds no brace, so this goes one level deep.
                        for (field, _) in text.split('{').skip(1).filter_map(|it| it.split_once('}')) {
                            let mut inner = Self::default();
                            inner.add(field);
                            tokens.extend(inner.0.into_iter().skip(1));
                        }
                    }
                }
                _ if is_word(first) => {
                    let word;
                    (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
                    tokens.push(Name(word.to_owned()));
                }
                _ if first.is_whitespace() => {}
                _ => {
                    depth += usize::from("([{".contains(first));
                    depth = depth.saturating_sub(usize::from(")]}".contains(first)));
                    tokens.push(Mark(first));
                }
            }
            rest = after;
        }
    }

    /// Tells whether the code, outside its strings, uses one of `names`.
    pub fn uses(&self, names: &[&str]) -> bool {
        self.0.iter().any(|token| matches!(token, Name(name) if names.contains(&name.as_str())))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        texts(&self.0)
    }

    /// Tells whether a string names `program`, alone, at the end of a path, or at the start of a command.
    pub fn runs(&self, program: &str) -> bool {
        self.texts().any(|text| text.split(' ').next().unwrap_or(text).rsplit('/').next() == Some(program))
    }

    /// Gives the strings that are assigned to `name`, or passed as that keyword, directly or through a constant.
    pub fn values(&self, name: &str) -> Vec<&str> {
        let mut constants = std::collections::HashMap::new();
        let mut values = Vec::new();
        for window in self.0.windows(3) {
            let [Name(left), Mark('='), right] = window else { continue };
            let value = match right {
                Text(text) => *constants.entry(left).insert_entry(text).get(),
                Name(constant) if constants.contains_key(constant) => constants[constant],
                _ => continue,
            };
            if left == name {
                values.push(value.as_str());
            }
        }
        values
    }

    /// Gives the first argument of each call to a function whose name ends in `end`, where that is a string.
    pub fn first_arguments<'a>(&'a self, end: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.windows(3).filter_map(move |window| match window {
            [Name(function), Mark('('), Text(text)] if function.ends_with(end) => Some(text.as_str()),
            _ => None,
        })
    }

    /// Gives the folder of `package_dir={"": FOLDER}`.
    pub fn package_root(&self) -> Option<&str> {
        let folder = self.0.windows(6).find_map(|window| match window {
            [Name(key), Mark('='), Mark('{'), Text(name), Mark(':'), folder] => {
                (key == "package_dir" && name.is_empty()).then_some(folder)
            }
            _ => None,
        });
        match folder? {
            Text(folder) => Some(folder),
            Name(constant) => self.values(constant).pop(),
            _ => None,
        }
    }

    pub fn imports(&self) -> Vec<Import<'_>> {
        let mut imports = Vec::new();
        for start in 0..self.0.len() {
            let [Line(always_runs), Name(keyword), rest @ ..] = &self.0[start..] else { continue };
            let mut module = Vec::new();
            for pair in rest.chunks(2).take_while(|_| keyword == "import" || keyword == "from") {
                let Name(part) = &pair[0] else { break };
                module.push(part.as_str());
                if pair.get(1) != Some(&Mark('.')) {
                    break;
                }
            }
            if !module.is_empty() {
                imports.push(Import { module, always_runs: *always_runs });
            }
        }
        imports
    }

    /// Gives each read of a variable: through `os`, or through a function or a constant with `env` in its name.
    pub fn variables(&self) -> Vec<Variable<'_>> {
        let is_env = |name: &str| name.to_lowercase().contains("env");
        let mut variables = Vec::new();
        for (at, token) in self.0.iter().enumerate() {
            let Text(name) = token else { continue };
            let (before, after) = (&self.0[..at], &self.0[at + 1..]);
            let is_read = match (before, after) {
                (_, [Mark(']'), Mark('='), next, ..]) if *next != Mark('=') => false,
                ([.., Name(map), Mark('.'), Name(method), Mark('(')], _) if is_env(map) => method == "get",
                ([.., Name(reader), Mark('(' | '[' | '=')], _) if is_env(reader) => true,
                (_, [Name(word), ..]) if word == "in" || word == "not" => {
                    after.iter().take(5).any(|it| matches!(it, Name(map) if map == "environ"))
                }
                _ => false,
            };
            let is_name = name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.len() <= 100
                && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            if is_read && is_name {
                variables.push(Variable { name, after: &after[..after.len().min(NEARBY)] });
            }
        }
        variables
    }
}

impl<'a> Variable<'a> {
    /// Gives the value that the script takes where the variable is unset.
    pub fn default(&self) -> Option<&'a str> {
        match self.after {
            [Mark(','), Text(value), ..] => Some(value),
            [Mark(','), Name(value), Mark(')'), ..]
                if ["0", "1", "True", "False"].contains(&value.as_str()) =>
            {
                Some(value)
            }
            _ => None,
        }
    }

    /// Gives the value that turns it on: one that its statement compares it with, or one spelled like its default.
    pub fn on(&self) -> &'a str {
        let statement = self.after.split(|it| matches!(it, Line(_))).next().unwrap_or_default();
        let statement =
            statement.split(|it| matches!(it, Name(word) if word == "or" || word == "and")).next();
        let usual = match self.default() {
            Some("FALSE") => "TRUE",
            Some("False") => "True",
            Some("false") => "true",
            Some("OFF") => "ON",
            _ => "1",
        };
        texts(statement.unwrap_or_default()).find(|text| is_on(text)).unwrap_or(usual)
    }

    /// Gives the argument of the first `split` that follows closely. Without one, Python splits at spaces.
    pub fn separator(&self) -> Option<&'a str> {
        self.after.windows(3).find_map(|window| match window {
            [Name(method), Mark('('), Text(separator)] if method.ends_with("split") => {
                Some(separator.as_str())
            }
            [Name(method), Mark('('), Mark(')')] if method == "split" => Some(" "),
            _ => None,
        })
    }

    pub fn nearby_texts(&self) -> impl Iterator<Item = &'a str> {
        texts(self.after)
    }

    /// Tells whether it makes the script compile where that would otherwise download a finished wheel.
    pub fn forces_a_build(&self) -> bool {
        self.name.ends_with("FORCE_BUILD")
    }
}

pub fn is_on(value: &str) -> bool {
    ["1", "true", "on", "yes", "y"].iter().any(|on| on.eq_ignore_ascii_case(value))
}

fn texts(tokens: &[Token]) -> impl Iterator<Item = &str> {
    tokens.iter().filter_map(|token| if let Text(text) = token { Some(text.as_str()) } else { None })
}

/// Gives the content of the string that `text` starts with, and the text after that string.
fn split_string(text: &str) -> (&str, &str) {
    let quote = &text[..if text.starts_with("\"\"\"") || text.starts_with("'''") { 3 } else { 1 }];
    let (inside, mut escaped) = (&text[quote.len()..], false);
    for (at, c) in inside.char_indices() {
        if !escaped && inside[at..].starts_with(quote) {
            return (&inside[..at], &inside[at + quote.len()..]);
        }
        escaped = !escaped && c == '\\';
    }
    (inside, "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn script(text: &str) -> Script {
        let mut script = Script::default();
        script.add(text);
        script
    }

    #[test]
    fn a_variable_counts_only_where_code_reads_it() {
        let script = script(
            "'''os.getenv(\"A\")'''\r\nx = 1 # os.getenv('B')\r\nos.environ['C'] = 'D'\nos.environ.pop('E')\n\
             if os.environ['F'] == 'yes' or 'G' not in os.environ: f\"{os.getenv('H', 'FALSE')}\"\n\
             env_flag(\n'I')",
        );
        let read = Vec::from_iter(script.variables().iter().map(|it| (it.name, it.on())));
        assert_eq!(read, [("F", "yes"), ("G", "1"), ("H", "TRUE"), ("I", "1")]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_text_panics(text in r#"(f|env|A|é|import|name|'''|[ ()\[\]{}"'\\#=.,\n]){0,40}"#) {
            let script = script(&text);
            script.imports();
            script.values("name");
            for variable in script.variables() {
                prop_assert!(text.contains(variable.name) && is_on(variable.on()));
            }
        }
    }
}
