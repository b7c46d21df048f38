//! Make-style dependency files, as compilers write them and Ninja reads them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::call::Call;
use super::line::Item;
use crate::launcher::inputs::is_toolchains;

/// Gives the prerequisites of the first rule.
pub fn parse(text: &str) -> Vec<String> {
    let text = text.replace("\\\n", " ");
    let (_, list) = text.lines().next().and_then(|rule| rule.split_once(": ")).unwrap_or_default();
    // No path holds a NUL, so it can stand for a space that belongs to one.
    let list = list.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    list.split_ascii_whitespace().map(|path| path.replace('\0', " ")).collect()
}

pub fn read(path: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(parse(&fs_err::read_to_string(path.as_ref())?))
}

/// Gives the variables that make every pass of clang add the headers that it reads to the file at `path`.
pub(crate) fn header_variables(path: &str) -> [(&'static str, String); 2] {
    [("CC_PRINT_HEADERS", "1".to_owned()), ("CC_PRINT_HEADERS_FILE", path.to_owned())]
}

pub(crate) fn read_headers(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let listed = fs_err::read_to_string(path.as_ref())?;
    Ok(listed.lines().map(|path| path.replace("\\\"", "\"").replace("\\\\", "\\")).collect())
}

fn escape(path: &str) -> String {
    path.replace('$', "$$").replace('#', "\\#").replace(' ', "\\ ")
}

fn render<'a>(targets: &str, paths: impl IntoIterator<Item = &'a String>) -> String {
    let list: String = paths.into_iter().map(|path| format!(" \\\n  {}", escape(path))).collect();
    format!("{targets}:{list}\n")
}

/// Tells the build system of the files that the object depends on, where the command asks for that. `programs` are the
/// compiler's own. `-MMD` asks for nothing that comes with the toolchain.
pub fn write(call: &Call, mut read: BTreeSet<String>, programs: BTreeSet<String>) -> Result<()> {
    let Some(depfile) = call.depfile() else { return Ok(()) };
    match call.line().has("-MD") {
        true => read.extend(programs),
        false => read.retain(|it| !is_toolchains(&call.roots.fixed(it))),
    }
    read.remove(call.source());
    let target = |item: &Item| item.value("-MT").map(Into::into).or_else(|| item.value("-MQ").map(escape));
    let named = call.line().items.iter().filter_map(target).reduce(|all, next| format!("{all} {next}"));
    let (source, stamp) = (call.source().to_owned(), call.gpu_stamp.iter());
    let targets = named.unwrap_or_else(|| escape(call.output().unwrap_or_default()));
    let mut text = render(&targets, [&source].into_iter().chain(&read).chain(stamp.clone()));
    // Make fails on a file that is gone, unless that has a rule.
    let phony = read.iter().filter(|_| call.line().has("-MP")).chain(stamp);
    text.extend(phony.map(|it| format!("{}:\n", escape(it))));
    Ok(fs_err::write(depfile, text)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_paths_survive() {
        let paths = ["/a b/c:d.h", "é,#1/$x.h", "plain.h"].map(String::from);
        assert_eq!(parse(&render("o.o", &paths)), paths);
    }

    #[test]
    fn phony_rules_are_no_prerequisites() {
        assert_eq!(parse("a.o: a.c \\\n b.h\nb.h:\n"), ["a.c", "b.h"]);
    }
}
