//! What the text of a build script, such as setup.py or meson.build, gives away. It is never run.

use std::io::Read;
use std::path::Path;

use hipwheel_formats::python::setup_py;
use hipwheel_plan::matrix::Variables;

/// The rest of a longer file is not read.
const MAX_BYTES: u64 = 1_000_000;

/// Without its comment lines. A missing file is empty.
pub struct Script(String);

pub fn read_start(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    }
    hipwheel_support::text::decode(&bytes)
}

impl Script {
    pub fn read(path: &Path) -> Self {
        Self(
            read_start(path)
                .split_inclusive('\n')
                .filter(|line| !line.trim_start().starts_with('#'))
                .collect(),
        )
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
    }

    /// Whether one of `parts`, which are in lower case, is anywhere in it.
    pub fn mentions(&self, parts: &[&str]) -> bool {
        let lower = self.0.to_ascii_lowercase();
        parts.iter().any(|part| lower.contains(part))
    }

    /// The quoted text that follows `start`, as in `Extension("NAME"` or `Extension(name="NAME"`.
    pub fn text_after(&self, start: &str) -> Option<&str> {
        self.0.split(start).skip(1).find_map(|rest| quoted(rest.trim_start().trim_start_matches("name")))
    }

    /// A variable such as `EXAMPLE_SKIP_CMAKE`, with the value that turns it on.
    pub fn skip_variable(&self) -> Variables {
        let skips = |(name, _): &(&str, &str)| {
            let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
            has(&["SKIP", "NO", "DISABLE"]) && has(&["CMAKE", "BUILD", "COMPILE", "NATIVE"])
        };
        setup_py::variables(&self.0)
            .find(skips)
            .map(|(name, rest)| switched_on(name, rest, "1"))
            .into_iter()
            .collect()
    }

    /// Variables such as `MAMBA_FORCE_BUILD`. Without them, setup.py downloads a finished wheel.
    pub fn force_build_variables(&self) -> Variables {
        let mut found = Variables::new();
        for (name, rest) in setup_py::force_build_variables(&self.0).take(10) {
            // The first mention is where the script reads it.
            let (name, value) = switched_on(name, rest, "TRUE");
            found.entry(name).or_insert(value);
        }
        found
    }
}

/// `name` with the value that the rest of its line compares it with, where that value means "on".
fn switched_on(name: &str, rest: &str, usual: &str) -> (String, String) {
    let line = rest.lines().next().unwrap_or_default();
    let compared = [" in (", " in [", " in {", "=="].iter().find_map(|it| quoted(line.split_once(it)?.1));
    let value = compared.filter(|value| super::cmake::truth(value) == Some(true));
    (name.to_owned(), value.unwrap_or(usual).to_owned())
}

fn quoted(text: &str) -> Option<&str> {
    let inside =
        text.trim_start_matches(|c: char| c.is_whitespace() || c == '=').strip_prefix(['"', '\''])?;
    Some(inside.split_once(['"', '\''])?.0)
}
