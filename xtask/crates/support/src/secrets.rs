//! Keeps credentials out of logs, whichever program prints them.

use std::sync::Mutex;

pub const TELLING_NAMES: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "_KEY"];
/// Blanking a shorter value, such as `1` or `ON`, would blank ordinary words and numbers too.
const SHORTEST_BY_NAME: usize = 8;
const SHORTEST_DECLARED: usize = 4;

static DECLARED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Makes the values of these variables secret for the rest of the run, whatever their names.
pub fn declare(names: &[String]) {
    DECLARED.lock().expect("extending does not panic").extend_from_slice(names);
}

/// Gives the values of the declared variables and of those that are named like secrets, and the passwords of URLs in
/// any variable. The longest come first, so that blanking one leaves no part of another.
pub fn in_environment() -> Vec<String> {
    let declared = DECLARED.lock().expect("extending does not panic");
    let mut secrets = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let shortest = match declared.iter().any(|it| it.eq_ignore_ascii_case(&name)) {
            true => SHORTEST_DECLARED,
            false if TELLING_NAMES.iter().any(|word| name.to_uppercase().contains(word)) => SHORTEST_BY_NAME,
            false => usize::MAX,
        };
        secrets.extend(value.lines().filter(|line| line.len() >= shortest).map(str::to_owned));
        let urls = value.split_whitespace().filter_map(|word| reqwest::Url::parse(word).ok());
        let passwords = urls.filter_map(|url| url.password().map(str::to_owned));
        secrets.extend(passwords.filter(|password| password.len() >= SHORTEST_BY_NAME));
    }
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// Blanks `secrets`, and the user, password and query of any URL.
pub fn redact(text: &str, secrets: &[String]) -> String {
    let text = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        let (user, rest) = authority.rfind('@').map_or(("", part), |at| ("***", &part[at..]));
        // What may follow a URL in prose, YAML or JSON.
        let end = rest.find(|c: char| c.is_whitespace() || "\"\\#".contains(c)).unwrap_or(rest.len());
        match rest[..end].split_once('?') {
            Some((path, _)) => clean.extend(["://", user, path, "?***", &rest[end..]]),
            None => clean.extend(["://", user, rest]),
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn blanks_known_values_and_url_credentials_only() {
        let line = "GET https://me:p@ss@host/a@b via http://proxy:80 with hunter22";
        assert_eq!(
            redact(line, &["hunter22".into()]),
            "GET https://***@host/a@b via http://proxy:80 with ***"
        );
        assert_eq!(
            redact(r#"["http://h/x?key=k#sha256=0", "why?"]"#, &[]),
            r#"["http://h/x?***#sha256=0", "why?"]"#
        );
    }
}
