//! The source copy and the build tree, wherever they are, under the names that they have in a container.

use std::cmp::Reverse;

use hipwheel_toolchain::engine::INSIDE;

use super::varying;
use crate::journal;

#[derive(Debug, Clone, Default)]
pub struct Roots {
    /// Each pair has a real and a fixed name. An empty list leaves every path as it is.
    pairs: Vec<(String, String)>,
    /// The compiler is told to write the fixed names too.
    pub are_mapped: bool,
}

impl Roots {
    pub fn from_pairs(pairs: &[(String, String)]) -> Self {
        Self {
            pairs: pairs.iter().filter(|(real, fixed)| real != fixed).cloned().collect(),
            are_mapped: false,
        }
    }

    #[cfg(test)]
    pub fn new(source: &str, build: &str) -> Self {
        let pairs = [(source, "src"), (build, "build")];
        Self::from_pairs(&pairs.map(|(real, name)| (real.to_owned(), format!("{INSIDE}/{name}"))))
    }

    /// Gives the roots of one command. A prefix map cannot name a path that holds `=`.
    pub(crate) fn as_mapped_by(&self, arguments: &[String]) -> Self {
        let is_mapped = |(real, fixed): &(String, String)| {
            !real.contains('=') && arguments.contains(&format!("-ffile-prefix-map={real}={fixed}"))
        };
        Self { are_mapped: self.pairs.iter().all(is_mapped), ..self.clone() }
    }

    pub fn fixed(&self, text: &str) -> String {
        replace(text, self.pairs.iter().map(|(real, fixed)| (real, fixed)))
    }

    /// Names a file for people, relative to the project where it is in it.
    pub fn label(&self, folder: &str, file: &str) -> String {
        let path = self.fixed(&journal::whole(folder, file));
        path.strip_prefix(&format!("{INSIDE}/src/")).unwrap_or(&path).to_owned()
    }

    pub fn real(&self, text: &str) -> String {
        replace(text, self.pairs.iter().map(|(real, fixed)| (fixed, real)))
    }

    /// A macro's value is text that ends up in the program, so a path in it stays as it is.
    pub(crate) fn fixed_arguments<'a>(&self, arguments: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let mut after_define = false;
        let fix = |argument: &String| {
            let is_macro =
                std::mem::replace(&mut after_define, argument == "-D") || argument.starts_with("-D");
            if is_macro { argument.clone() } else { self.fixed(argument) }
        };
        arguments.into_iter().map(fix).collect()
    }

    /// Names this checkout, where its path is not the fixed one.
    pub fn place(&self) -> Option<String> {
        (!self.pairs.is_empty()).then(|| hipwheel_support::files::fingerprint(&self.pairs))
    }

    /// A prefix map may have cut off the start of a path, so a varying name counts on its own.
    pub(crate) fn appear_in(&self, content: &[u8]) -> bool {
        self.pairs.iter().any(|(real, _)| {
            let name = real.rsplit('/').next().filter(|name| varying::steady(name) != *name);
            memchr::memmem::find(content, name.unwrap_or(real).as_bytes()).is_some()
        })
    }

    /// A project's own prefix map wins over ours, and would show the real names of the roots below its folder.
    /// These maps follow it, and give what it would give if those roots had their fixed names.
    pub(crate) fn maps_after(&self, flag: &str) -> Vec<String> {
        let Some((kind, map)) = flag.split_once("-prefix-map=") else { return Vec::new() };
        let Some((from, to)) = map.split_once('=') else { return Vec::new() };
        let mut maps = Vec::new();
        for (real, fixed) in &self.pairs {
            if real.starts_with(from) && real != from && !real.contains('=') {
                let shown =
                    fixed.strip_prefix(&self.fixed(from)).map_or(fixed.clone(), |rest| [to, rest].concat());
                maps.push(format!("{kind}-prefix-map={real}={shown}"));
            }
        }
        maps
    }
}

/// Replaces in one pass, so that no replacement is replaced again. Of two that start at one place, the longer wins.
fn replace<'a>(mut text: &str, pairs: impl Iterator<Item = (&'a String, &'a String)> + Clone) -> String {
    let mut replaced = String::new();
    loop {
        let found = pairs.clone().filter_map(|(from, to)| Some((text.find(from)?, Reverse(from.len()), to)));
        let Some((at, Reverse(length), to)) = found.min() else { return replaced + text };
        replaced.extend([&text[..at], to]);
        text = &text[at + length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_fixed_only_where_the_output_cannot_tell() {
        let roots = Roots::new("/a b/src", "/a b/build");
        let mut arguments =
            ["-I/a b/src/x", "-D", "A=/a b/src", "-DB=/a b/src", "/a b/src/k.hip"].map(String::from).to_vec();
        assert!(!roots.as_mapped_by(&arguments).are_mapped);
        arguments
            .extend(["src", "build"].map(|name| format!("-ffile-prefix-map=/a b/{name}=/hipwheel/{name}")));
        assert!(roots.as_mapped_by(&arguments).are_mapped);
        assert_eq!(
            roots.fixed_arguments(&arguments)[..5],
            ["-I/hipwheel/src/x", "-D", "A=/a b/src", "-DB=/a b/src", "/hipwheel/src/k.hip"]
        );
    }
}
