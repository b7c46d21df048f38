//! Finds where Python code looks up an installed distribution by its name, which a rename would break.

use std::collections::BTreeMap;

use super::metadata::{escaped, split_name};

/// These are the functions that take a distribution's name first, after the last part of their module's or class's
/// name.
const LOOKUPS: [(&str, &str); 4] = [
    ("metadata", OF_IMPORTLIB),
    ("importlib_metadata", OF_IMPORTLIB),
    ("Distribution", "from_name"),
    ("pkg_resources", "get_distribution require load_entry_point get_entry_map get_entry_info"),
];
const OF_IMPORTLIB: &str = "version metadata distribution files requires";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Token<'a> {
    /// This is a keyword or a name, with its dots.
    Name(&'a str),
    Text(&'a str),
    /// This is any other character. A line end counts only outside brackets.
    Mark(char),
}
use Token::{Mark, Name, Text};

/// Gives the function with which the module at `path` looks up the distribution `old`, unless the module can
/// also find it as `new`.
pub fn stale_lookup(path: &str, source: &str, old: &str, new: &str) -> Option<String> {
    if !source.contains("metadata") && !source.contains("pkg_resources") {
        return None;
    }
    let (tokens, old, new) = (tokens(source), escaped(old), escaped(new));
    let finds_new = |pair: &[Token]| match *pair {
        [Name(name), _] => name.ends_with("packages_distributions"),
        // A name that is put together counts by its fixed start.
        [Text(text), next] if text.contains(['{', '%']) || next == Mark('+') => {
            let start = escaped(split_name(text).0);
            start.len() > old.len() && new.starts_with(&start)
        }
        [Text(text), _] => escaped(text) == new,
        _ => false,
    };
    if tokens.windows(2).any(finds_new) {
        return None;
    }
    let module = Module::read(path, &tokens);
    for (at, pair) in tokens.windows(2).enumerate() {
        let [Name(function), Mark('(')] = *pair else { continue };
        let (names, rest) = match &tokens[at + 2..] {
            [Name(_), Mark('='), argument @ ..] | argument => module.values(argument),
        };
        if matches!(rest, [Mark(')' | ','), ..])
            && names.iter().any(|name| escaped(split_name(name).0) == old)
            && module.is_lookup(function)
        {
            return Some(function.to_owned());
        }
    }
    None
}

/// What the names in one file stand for, in any of its scopes.
#[derive(Default)]
struct Module<'a> {
    /// This has the dotted names that each name was imported or assigned from. Those of `*` are whole modules.
    aliases: BTreeMap<&'a str, Vec<String>>,
    texts: BTreeMap<&'a str, Vec<String>>,
}

impl<'a> Module<'a> {
    fn read(path: &str, tokens: &[Token<'a>]) -> Self {
        let name = path.trim_end_matches(".py").replace('/', ".");
        let package = name.rsplit_once('.').unwrap_or_default().0;
        let name = name.trim_end_matches(".__init__");
        let mut module = Self::default();
        let own = [
            ("__name__", name),
            ("__spec__.name", name),
            ("__package__", package),
            ("__spec__.parent", package),
        ];
        module.texts.extend(own.map(|(variable, value)| (variable, vec![value.to_owned()])));
        for at in 0..tokens.len() {
            match &tokens[at..] {
                [Name("import"), rest @ ..] => match tokens[..at] {
                    [.., Name("from"), Name(from)] => module.import(&format!("{from}."), rest),
                    _ => module.import("", rest),
                },
                [Name(variable), Mark('=') | Name("in"), value @ ..]
                | [Name(variable), Mark(':'), Name(_), Mark('='), value @ ..] => {
                    module.assign(variable, value)
                }
                _ => {}
            }
        }
        module
    }

    fn import(&mut self, prefix: &str, tokens: &[Token<'a>]) {
        let line = tokens.split(|token| matches!(token, Mark('\n' | ';'))).next().unwrap_or_default();
        for item in line.split(|token| matches!(token, Mark(',' | '(' | ')'))) {
            let (alias, name) = match *item {
                [Name(name), Name("as"), Name(alias)] => (alias, name),
                [Name(name)] => (name, name),
                [Mark('*')] => ("*", ""),
                _ => continue,
            };
            self.aliases.entry(alias).or_default().push(format!("{prefix}{name}"));
        }
    }

    fn assign(&mut self, variable: &'a str, mut value: &[Token<'a>]) {
        if let [Name(name), Mark('\n'), ..] = value {
            let origins = self.origins(name);
            self.aliases.entry(variable).or_default().extend(origins);
        }
        let is_list = matches!(value, [Mark('(' | '['), ..]);
        value = &value[usize::from(is_list)..];
        loop {
            let (texts, rest) = self.values(value);
            let known = self.texts.entry(variable).or_default();
            known.extend(texts);
            known.truncate(32);
            match rest {
                [Mark(','), next @ ..] if is_list => value = next,
                _ => break,
            }
        }
    }

    /// Gives the strings that the expression at the start of `tokens` may be, and the tokens after it.
    fn values<'t>(&self, tokens: &'t [Token<'a>]) -> (Vec<String>, &'t [Token<'a>]) {
        let known = |name: &str| self.texts.get(name).cloned().unwrap_or_default();
        match tokens {
            [Text(text), rest @ ..] => (vec![(*text).to_owned()], rest),
            // The top package, as in `__name__.split(".")[0]`.
            [Name(call), Mark('('), Text("."), Mark(')'), Mark('['), Name("0"), Mark(']'), rest @ ..]
            | [
                Name(call),
                Mark('('),
                Text("."),
                Mark(','),
                Name(_),
                Mark(')'),
                Mark('['),
                Name("0"),
                Mark(']'),
                rest @ ..,
            ] => {
                let whole = known(call.trim_end_matches(".split").trim_end_matches(".partition"));
                (whole.iter().filter_map(|it| it.split('.').next()).map(str::to_owned).collect(), rest)
            }
            [Name(first), Name("or"), Name(second), rest @ ..] => {
                ([known(first), known(second)].concat(), rest)
            }
            [Name(first), Name("or"), Text(text), rest @ ..] => {
                ([known(first), vec![(*text).to_owned()]].concat(), rest)
            }
            [Name(name), rest @ ..] => (known(name), rest),
            _ => (Vec::new(), tokens),
        }
    }

    /// Gives the dotted names that `name` may stand for.
    fn origins(&self, name: &str) -> Vec<String> {
        let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
        let of = |alias| self.aliases.get(alias).into_iter().flatten().take(8);
        let whole = of("*").map(|module| format!("{module}{name}"));
        of(first).map(|origin| format!("{origin}{rest}")).chain(whole).chain([name.to_owned()]).collect()
    }

    fn is_lookup(&self, function: &str) -> bool {
        self.origins(function).iter().any(|origin| {
            let mut parts = origin.rsplit('.');
            let (name, owner) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            LOOKUPS.iter().any(|(known, names)| *known == owner && names.split(' ').any(|it| it == name))
        })
    }
}

/// Comments are left out, and the expressions of an f-string follow it.
fn tokens(source: &str) -> Vec<Token<'_>> {
    let is_of_name = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let (mut all, mut rest, mut depth) = (Vec::new(), source, 0_usize);
    while let Some(first) = rest.chars().next() {
        let (name, after) = rest.split_at(rest.find(|c| !is_of_name(c)).unwrap_or(rest.len()));
        let is_prefix = name.len() <= 2 && name.chars().all(|c| "rbufRBUF".contains(c));
        let quote =
            ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| is_prefix && after.starts_with(quote));
        if let Some(quote) = quote {
            let body = &after[quote.len()..];
            let is_escaped =
                |at: &usize| body[..*at].bytes().rev().take_while(|it| *it == b'\\').count() % 2 == 1;
            let end = body.match_indices(quote).map(|(at, _)| at).find(|at| !is_escaped(at));
            let text = &body[..end.unwrap_or(body.len())];
            all.push(Text(text));
            if name.contains(['f', 'F']) {
                all.extend(text.split('{').skip(1).flat_map(|it| tokens(it.split('}').next().unwrap_or(it))));
            }
            rest = body.get(text.len() + quote.len()..).unwrap_or_default();
        } else if !name.is_empty() {
            all.push(Name(name));
            rest = after;
        } else {
            rest = &rest[first.len_utf8()..];
            match first {
                '#' => rest = &rest[rest.find('\n').unwrap_or(rest.len())..],
                '\\' => rest = rest.trim_start(),
                '\n' if depth == 0 => all.push(Mark(first)),
                _ if first.is_whitespace() => {}
                _ => all.push(Mark(first)),
            }
            depth = (depth + usize::from("([{".contains(first)))
                .saturating_sub(usize::from(")]}".contains(first)));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaks(path: &str, source: &str) -> bool {
        stale_lookup(path, &format!("{source}\n"), "my-pkg", "my-pkg-rocm72").is_some()
    }

    #[test]
    fn a_lookup_of_the_old_name_is_found_however_it_is_written() {
        for source in [
            "import importlib.metadata\nv = importlib.metadata.version('my-pkg')",
            "from importlib import metadata as md\r\nmd.distribution(distribution_name=\"My_Pkg\")",
            "from importlib_metadata import (\n  PackageNotFoundError,  # (\n  version as _v,\n)\n_v(__name__)",
            "from importlib.metadata import *\nprint(f'it is {version(\"my.pkg\")}')",
            "import pkg_resources as pr\npr.require('my-pkg>=1')[0]",
            "from pkg_resources import get_distribution\nget = get_distribution\nget(__package__ or __name__)",
            "from ._compat import metadata\nNAME: str = 'my-pkg'\nmetadata.version(NAME)",
            "from importlib.metadata import version\nfor it in ('my-pkg-cuda', 'my-pkg'): version(it)",
        ] {
            assert!(breaks("my_pkg/__init__.py", source), "{source}");
        }
        for name in ["__package__", "__name__.split('.')[0]"] {
            assert!(breaks("my_pkg/_version.py", &format!("importlib.metadata.version({name})")), "{name}");
        }
    }

    #[test]
    fn what_a_rename_leaves_working_is_not_reported() {
        for source in [
            "# version('my-pkg')",
            "'''Use version(\"my-pkg\").'''",
            "version('numpy'); print('my-pkg')",
            "version(__name__)",
            "from importlib.resources import files\nfiles(__package__)",
            "try: version('my-pkg')\nexcept Exception: version('my_pkg_rocm72')",
            "for it in ('my-pkg', f'my-pkg-rocm{hip}'): version(it)",
            "name = packages_distributions().get('my_pkg', ['my-pkg'])[0]\nversion(name)",
            "version('my-pkg' + suffix)",
        ] {
            assert!(
                !breaks("my_pkg/a.py", &format!("from importlib.metadata import version\n{source}")),
                "{source}"
            );
        }
    }
}
