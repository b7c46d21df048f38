//! CMake's text as a list of calls. Text that CMake would refuse gives odd calls, and never an error.

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// It is in lower case.
    pub name: String,
    pub arguments: Vec<Argument>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Argument {
    pub text: String,
    pub quoted: bool,
}

pub fn parse(text: &str) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    let (mut rest, mut name, mut depth) = (text, String::new(), 0_usize);
    while let Some(token) = next_token(&mut rest) {
        let mark = if token.quoted { "" } else { token.text.as_str() };
        match (mark, depth) {
            ("(", 0) => {
                calls.push(Call { name: std::mem::take(&mut name), arguments: Vec::new() });
                depth = 1;
            }
            (_, 0) => name = token.text.to_lowercase(),
            (")", 1) => depth = 0,
            _ => {
                depth = depth + usize::from(mark == "(") - usize::from(mark == ")");
                calls.last_mut().expect("a call is open").arguments.push(token);
            }
        }
    }
    calls
}

fn next_token(rest: &mut &str) -> Option<Argument> {
    *rest = rest.trim_start();
    while let Some(comment) = rest.strip_prefix('#') {
        let after = bracketed(comment).or_else(|| comment.split_once('\n'));
        *rest = after.map_or("", |(_, after)| after).trim_start();
    }
    let (text, after, quoted) = if let Some((text, after)) = bracketed(rest) {
        (text, after, true)
    } else if let Some(inside) = rest.strip_prefix('"') {
        let (text, after) = until(inside, |c| c == '"');
        (text, after.get(1..).unwrap_or_default(), true)
    } else if rest.chars().next().map(|c| "()".contains(c))? {
        (&rest[..1], &rest[1..], false)
    } else {
        let (text, after) = until(rest, |c| c.is_whitespace() || "()\"#".contains(c));
        (text, after, false)
    };
    *rest = after;
    Some(Argument { text: text.to_owned(), quoted })
}

/// Splits at the first `end` that no backslash escapes.
fn until(text: &str, end: impl Fn(char) -> bool) -> (&str, &str) {
    let mut escaped = false;
    let stop = text.find(|c| {
        let stops = !escaped && end(c);
        escaped = !escaped && c == '\\';
        stops
    });
    text.split_at(stop.unwrap_or(text.len()))
}

/// Gives what a leading `[==[ ]==]` holds, and the text after it.
fn bracketed(text: &str) -> Option<(&str, &str)> {
    let after = text.strip_prefix('[')?;
    let equals = after.len() - after.trim_start_matches('=').len();
    let inside = after[equals..].strip_prefix('[')?;
    Some(inside.split_once(&format!("]{}]", &after[..equals])).unwrap_or((inside, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_quotes_and_brackets_hide_what_they_hold() {
        let text = "# a(\r\n#[=[ b() ]] ]=] IF ((x) # c)\r\n \"d \\\" )\" [[e)]])\r\nf()";
        let calls = parse(text);
        assert_eq!(calls.iter().map(|call| call.name.as_str()).collect::<Vec<_>>(), ["if", "f"]);
        let arguments: Vec<&str> = calls[0].arguments.iter().map(|it| it.text.as_str()).collect();
        assert_eq!(arguments, ["(", "x", ")", "d \\\" )", "e)"]);
    }
}
