//! Finds the names that `__has_include` may ask for. No compiler reports a header that it did not find.
//!
//! This reads no conditions. It follows a macro that only passes its argument on, or only stands for a name, and gives
//! up at any other.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::tokens::{is_word, spliced, tokens};

const OPERATORS: [&str; 3] = ["__has_include", "__has_include_next", "__has_embed"];

/// Gives the names, or the number of a text in which macros make one up. The command's macros are one of the texts.
pub fn names(texts: &[Vec<u8>]) -> Result<BTreeSet<String>, usize> {
    let askers = OPERATORS.map(String::from).into();
    let mut scanner = Scanner { definitions: definitions(texts), askers, names: BTreeSet::new() };
    // A text with none of these names no operator, neither whole nor in two pieces.
    let mut words =
        ["s_include", "__has_embed", "__has_,", "__has_#", "__has,", "__has#"].map(String::from).to_vec();
    while !words.is_empty() {
        let known = scanner.askers.clone();
        let finders = Vec::from_iter(words.iter().map(memmem::Finder::new));
        for (number, text) in texts.iter().enumerate() {
            if finders.iter().any(|it| it.find(text).is_some()) {
                let text = spliced(text);
                for line in Vec::from_iter(tokens(&text)).split(|it| *it == "\n") {
                    scanner.directive(line).ok_or(number)?;
                }
            }
        }
        words = scanner.askers.difference(&known).cloned().collect();
    }
    Ok(scanner.names)
}

/// Gives the first line of each body that a macro without parameters has. One that stands for itself is left out.
fn definitions(texts: &[Vec<u8>]) -> HashMap<&[u8], Vec<&[u8]>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    for text in texts {
        for at in memmem::find_iter(text, "define").filter(|at| text[..*at].trim_ascii_end().ends_with(b"#"))
        {
            let rest = text[at + "define".len()..].trim_ascii_start();
            let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
            let (name, body) =
                line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
            if body.trim_ascii() != name {
                found.entry(name).or_default().push(body);
            }
        }
    }
    found
}

struct Scanner<'a> {
    definitions: HashMap<&'a [u8], Vec<&'a [u8]>>,
    /// These are the operators, and the macros that stand for one.
    askers: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl Scanner<'_> {
    fn directive(&mut self, line: &[&str]) -> Option<()> {
        let (name, body) = match line {
            ["#", "if" | "elif", body @ ..] => (None, body),
            ["#", "define", name, body @ ..] => (Some(*name), body),
            _ => return Some(()),
        };
        // A macro that holds a declaration cannot be part of a condition.
        if body.contains(&";") || body.contains(&"{") {
            return Some(());
        }
        let parameters = match body {
            ["(", rest @ ..] if name.is_some() => rest.split(|it| *it == ")").next()?,
            _ => &[],
        };
        // `(__has_include(<a.h>))` is a body, and no list of parameters.
        let parameters = if parameters.contains(&"(") { &[] } else { parameters };
        for (at, word) in body.iter().enumerate() {
            if !self.askers.contains(*word) {
                let is_piece = word.len() >= 5 && OPERATORS[0].starts_with(word)
                    || ["has_include", "_has_include"].contains(word);
                if is_piece && body.iter().any(|it| matches!(*it, "#" | ",")) {
                    return None;
                }
            } else if !matches!(body[..at], [.., "defined"] | [.., "defined", "("]) {
                match body[at + 1..].split(|it| *it == ")").next()? {
                    // No macro is expanded in a name that a condition gives straight to the operator.
                    ["(", "<", parts @ .., ">"] if name.is_none() && OPERATORS.contains(word) => {
                        self.names.insert(parts.concat());
                    }
                    ["(", "__VA_ARGS__"] if parameters == ["."; 3] => drop(self.askers.insert(name?.into())),
                    ["(", operand @ ..] if operand != parameters => self.operand(operand, parameters, 8)?,
                    ["(", _] => drop(self.askers.insert(name?.into())),
                    [] if body.len() == 1 => drop(self.askers.insert(name?.into())),
                    _ => return None,
                }
            }
        }
        Some(())
    }

    /// `depth` bounds the chain of macros that is followed.
    fn operand(&mut self, operand: &[&str], parameters: &[&str], depth: u8) -> Option<()> {
        if operand.iter().any(|it| parameters.contains(it) && is_word(it) || *it == "__VA_ARGS__") {
            return None;
        }
        match operand {
            [quoted] if quoted.starts_with('"') => drop(self.names.insert(quoted.trim_matches('"').into())),
            // Macros may be expanded between the brackets.
            ["<", parts @ .., ">"]
                if parts.iter().all(|it| !self.definitions.contains_key(it.as_bytes())) =>
            {
                self.names.insert(parts.concat());
            }
            [word] if is_word(word) => {
                for body in self.definitions.get(word.as_bytes()).cloned().unwrap_or_default() {
                    self.operand(&Vec::from_iter(tokens(&spliced(body))), &[], depth.checked_sub(1)?)?;
                }
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    fn names(first: &str, second: &str) -> Option<String> {
        let found = super::names(&[first.into(), second.into()]).ok()?;
        Some(Vec::from_iter(found).join(" "))
    }

    #[test]
    fn a_name_that_is_written_out_is_found() {
        for (first, second) in [
            (
                "#if defined(__has_include) && /* \n */ __has_include ( <a/b.h> )",
                "// #if __has_include(X(y))",
            ),
            ("#if HAS(<a/b.h>)", "#define ASK(x) __has_include(x)\n#define HAS(x) ASK(x)\n#define HAS(x) 0"),
            ("#define NAME \"a/b.h\"", "#define __has_include(x) 0\n#if __has_include(NAME)"),
            ("#define HAS __has_include", "#define FOUND (HAS(\\\r\n\"a/b.h\"))"),
        ] {
            assert_eq!(names(first, second).as_deref(), Some("a/b.h"), "{first}");
        }
    }

    #[test]
    fn a_name_that_macros_make_up_is_unknown() {
        for (first, second) in [
            ("#if __has_include(TEXT(a))", ""),
            ("#if HAS(NAME)", "#define HAS(x) __has_include(x)\n#define NAME TEXT(a)"),
            ("#define HAS(x) __has_include(#x)", ""),
            ("#define HAS(x) __has_include(<x.h>)", ""),
            ("#define HAS(x) __has_include(x)\n#if HAS(<GPU/a.h>)", "#  define GPU cdna"),
            ("#if APPLY(__has_include, a)", ""),
            ("#if GLUE(__has_, include)(a)", ""),
        ] {
            assert_eq!(names(first, second), None, "{first}");
        }
    }
}
