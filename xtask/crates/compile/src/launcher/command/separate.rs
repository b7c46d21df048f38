//! Takes apart a command that compiles several files, or compiles and links at once, so that each compile
//! can be split and cached.

use std::path::Path;

use super::line::{Goal, Item, Language, Line};

/// With these, the driver makes something other than an object for each file, or names other files after it.
const KEEPS_WHOLE: [&str; 6] =
    ["--cuda-host-only", "--offload-host-only", "-emit-llvm", "--precompile", "--analyze", "-fprofile-arcs"];

#[derive(Debug, PartialEq)]
pub struct Separate {
    /// Each has one source, `-c` and `-o`.
    pub compiles: Vec<Line>,
    pub link: Option<Link>,
}

#[derive(Debug, PartialEq)]
pub struct Link {
    pub line: Line,
    /// This folder holds the objects until they are linked. Its name is the same in each build, as it goes into their
    /// keys.
    pub folder: String,
}

/// Gives `None` for a command that needs no taking apart, or does not bear it.
pub(crate) fn separate(line: &Line, is_clang: bool) -> Option<Separate> {
    let sources: Vec<usize> = (0..line.items.len()).filter(|at| line.items[*at].language.is_some()).collect();
    let (links, output) = (line.goal() == Goal::Link, line.value("-o"));
    let is_odd = |it: &Item| it.language == Some(Language::Other) || it.name() == "-";
    if sources.is_empty()
        || line.sources().any(is_odd)
        || KEEPS_WHOLE.iter().any(|it| line.has(it))
        || output.is_some_and(|it| !links || it == "-" || it.starts_with("/dev/"))
        || !(links || line.has("-c"))
    {
        return None;
    }
    let output = output.unwrap_or("a.out");
    let folder = format!("{output}.hipwheel-objects");
    let object = |at: usize| {
        let stem = Path::new(line.items[at].name()).file_stem().unwrap_or_default().to_string_lossy();
        let number = sources.iter().take_while(|it| **it < at).count();
        if links { format!("{folder}/{number}-{stem}.o") } else { format!("{stem}.o") }
    };
    // A compile has no use for a link's flags, and the reverse. GCC does not mind them.
    let quiet = (links && is_clang).then(|| Item::flag("-Qunused-arguments"));

    let compile = |source: usize| {
        let stays = |(at, item): &(usize, &Item)| match item.is_file() {
            true => *at == source,
            false => item.value("-o").is_none() && (*at < source || item.value("-x").is_none()),
        };
        let mut items = Vec::from_iter(quiet.clone());
        items.extend(links.then(|| Item::flag("-c")));
        items.push(Item::pair("-o", object(source)));
        if links && (line.has("-MD") || line.has("-MMD")) {
            let depfile = Path::new(output).with_extension("d").display().to_string();
            items.extend(line.value("-MF").is_none().then(|| Item::pair("-MF", depfile)));
            items
                .extend(line.value("-MT").or(line.value("-MQ")).is_none().then(|| Item::pair("-MQ", output)));
        }
        items.extend(line.items.iter().enumerate().filter(stays).map(|(_, item)| item.clone()));
        Line { items }
    };
    let link = || {
        let mut items = Vec::from_iter(quiet.clone());
        items.extend((line.compiles_hip() && !line.has("--hip-link")).then(|| Item::flag("--hip-link")));
        for (at, item) in line.items.iter().enumerate().filter(|(_, it)| it.value("-x").is_none()) {
            items.push(if sources.contains(&at) { Item::flag(object(at)) } else { item.clone() });
        }
        Link { line: Line { items }, folder: folder.clone() }
    };
    Some(Separate { compiles: sources.iter().copied().map(compile).collect(), link: links.then(link) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::command::line::tests::line;

    fn commands(text: &str) -> Vec<String> {
        let Some(Separate { compiles, link }) = separate(&line(text), false) else { return Vec::new() };
        let lines = compiles.into_iter().chain(link.map(|it| it.line));
        lines.map(|it| it.words().join(" ").replace(".hipwheel-objects", "")).collect()
    }

    #[test]
    fn each_source_is_compiled_and_its_object_takes_its_place_in_the_link() {
        assert_eq!(
            commands("-shared -x hip a/k.cu -x none b.o k.cpp -lm -o x.so"),
            [
                "-c -o x.so/0-k.o -shared -x hip a/k.cu -lm",
                "-c -o x.so/1-k.o -shared -x hip -x none k.cpp -lm",
                "--hip-link -shared x.so/0-k.o b.o x.so/1-k.o -lm -o x.so",
            ]
        );
        assert_eq!(commands("-c a/k.hip b.c"), ["-o k.o -c a/k.hip", "-o b.o -c b.c"]);
        assert_eq!(commands("-MD a.c -o x.so")[0], "-c -o x.so/0-a.o -MF x.d -MQ x.so -MD a.c");
    }

    #[test]
    fn other_commands_stay_as_they_are() {
        for text in [
            "-c k.hip -o k.o",
            "a.o b.o",
            "a.c b.S",
            "-x c -",
            "--cuda-device-only k.hip",
            "a.c -o /dev/null",
        ] {
            assert!(commands(text).is_empty(), "{text}");
        }
    }
}
