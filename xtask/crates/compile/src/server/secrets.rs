//! Keeps the run's secrets out of the cache and out of what is said about a compile.

use std::path::Path;

use hipwheel_support::secrets::{self, TELLING_NAMES};

/// A shorter value is found in sources by chance, and is taken for a setting.
const SHORTEST: usize = 8;
/// This limit holds where the variable is also named like a secret.
const SHORTEST_IF_NAMED: usize = 6;
/// Build types, the names of processors, and flags that only steer the compiler start like this.
const SETTINGS: &str =
    "Release RelWithDebInfo MinSizeRel gfx x86_64 x86-64 aarch64 -O -g -m -f -W -std= -pipe";

pub struct Secrets {
    /// These are blanked in text.
    values: Vec<String>,
    /// A unit that is given one of these is not stored.
    withheld: Vec<String>,
}

impl Secrets {
    pub(crate) fn of_this_run() -> Self {
        let (values, mut withheld) = (secrets::in_environment(), Vec::new());
        for value in &values {
            let is_named = std::env::vars_os().any(|(name, its)| {
                let name = name.to_string_lossy().to_uppercase();
                its == **value && TELLING_NAMES.iter().any(|word| name.contains(word))
            });
            withheld.extend(forms(value, is_named));
        }
        Self { values, withheld }
    }

    pub fn redact(&self, text: &str) -> String {
        secrets::redact(text, &self.values)
    }

    pub(crate) fn are_withheld(&self) -> bool {
        !self.withheld.is_empty()
    }

    pub(crate) fn appear_in(&self, content: &[u8]) -> bool {
        self.withheld.iter().any(|it| memchr::memmem::find(content, it.as_bytes()).is_some())
    }
}

/// Gives the forms in which a value may reach a compiler: as it is, as a C string, or as the macros among its flags.
/// A harmless value has none.
fn forms(value: &str, is_named: bool) -> Vec<String> {
    let is_path = |it: &str| it.starts_with('/') && Path::new(it).exists();
    let is_setting = |it: &str| is_path(it) || SETTINGS.split(' ').any(|start| it.starts_with(start));
    let is_harmless = match is_named {
        true => value.len() < SHORTEST_IF_NAMED || is_path(value),
        false => value.len() < SHORTEST || value.split_whitespace().all(is_setting),
    };
    if is_harmless {
        return Vec::new();
    }
    let mut forms = shell_words::split(value).unwrap_or_default();
    forms.retain(|word| word.starts_with("-D") && word.contains('=') && word.len() >= SHORTEST);
    forms.extend([value.to_owned(), value.replace('\\', r"\\").replace('"', r#"\""#)]);
    forms.dedup();
    forms
}

#[cfg(test)]
mod tests {
    use super::forms;

    #[test]
    fn only_a_value_that_can_be_a_secret_is_looked_for() {
        for value in [
            "1",
            "x86_64",
            "x86_64-linux-gnu",
            "gfx90a;gfx1100",
            "RelWithDebInfo",
            "-O2 -g -fPIC",
            "/usr/bin",
        ] {
            assert!(forms(value, false).is_empty(), "{value}");
        }
        assert_eq!(forms("sesame", true), ["sesame"]);
        assert_eq!(forms(r#"open"sesame"#, false), [r#"open"sesame"#, r#"open\"sesame"#]);
        assert_eq!(forms("-O2 -DWORD='open'", false)[0], "-DWORD=open");
    }
}
