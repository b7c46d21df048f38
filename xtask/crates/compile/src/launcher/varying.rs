//! Folders whose names differ from one build or one Python to the next. Each gets a fixed name, as the
//! checkout does, so that neither a key nor an object depends on it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hipwheel_toolchain::engine::INSIDE;
use regex_automata::meta::Regex;

use super::line::Line;
use super::roots::Roots;

/// What varies in a name, and what stands in its place: Python's temporary folders, then its tags.
const PARTS: [(&str, &str); 4] = [
    (r"^tmp[a-z0-9_]{8}$", "tmpXXXXXXXX"),
    (r"^\.mesonpy-[a-z0-9_]{8}$", ".mesonpy-XXXXXXXX"),
    (r"cpython-3[0-9]+t?", "cpython-3XX"),
    (r"cp3[0-9]+t?(-abi3|-cp3[0-9]+t?)?", "cp3XX"),
];

/// `path` with the varying parts of its names replaced.
pub fn steady(path: &str) -> String {
    static ANY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new_many(&PARTS.map(|(pattern, _)| pattern)).expect("fixed patterns"));
    let name = |name: &str| {
        let may_vary = ["tmp", "mesonpy", "cp3", "cpython"].iter().any(|it| name.contains(it));
        match may_vary.then(|| ANY.find(name)).flatten() {
            Some(found) => [&name[..found.start()], PARTS[found.pattern()].1, &name[found.end()..]].concat(),
            None => name.to_owned(),
        }
    };
    path.split('/').map(name).collect::<Vec<_>>().join("/")
}

/// Adds those of one command to `pairs`, each with its real and fixed path, an outer one first.
pub fn add(pairs: &mut Vec<(String, String)>, line: &Line, folder: &str) {
    let (known, roots) = (pairs.clone(), Roots::of(pairs));
    let mut add = |real: &str, fixed: String| {
        if pairs.iter().all(|it| it.0 != real && it.1 != fixed) {
            pairs.push((real.to_owned(), fixed));
        }
    };
    let output = Path::new(line.value("-o").unwrap_or_default()).parent().unwrap_or(Path::new(""));
    // Meson puts the object's folder on the search path by its relative name.
    let is_searched = |path: &&Path| line.items.iter().any(|it| it.value("-I") == path.to_str());
    let relative = Some(output).filter(is_searched);
    let whole: PathBuf = Path::new(folder).join(output).components().collect();
    for path in [Path::new(folder), &whole].into_iter().chain(relative) {
        for inner in Vec::from_iter(path.ancestors()).into_iter().rev() {
            let name = inner.file_name().unwrap_or_default().to_string_lossy();
            if steady(&name) != name && !known.iter().any(|(root, _)| Path::new(root).starts_with(inner)) {
                let real = inner.to_string_lossy();
                add(&real, steady(&roots.fixed(&real)));
            }
        }
    }
    let mut searched = line.items.iter().filter_map(|it| it.value("-I").or_else(|| it.value("-isystem")));
    if let Some(headers) = searched.find(|it| it.starts_with('/') && Path::new(it).join("Python.h").is_file())
    {
        add(headers.trim_end_matches('/'), format!("{INSIDE}/python/include/python3.XX"));
    }
}

#[cfg(test)]
mod tests {
    use super::super::line::tests::line;
    use super::*;

    fn added(folder: &str, text: &str) -> Vec<String> {
        let mut pairs = vec![("/tmpabcdefgh/src".to_owned(), "/hipwheel/src".to_owned())];
        add(&mut pairs, &line(text), &format!("/tmpabcdefgh/src{folder}"));
        pairs[1..]
            .iter()
            .map(|(real, fixed)| format!("{real} {fixed}").replace("/tmpabcdefgh/src", ""))
            .collect()
    }

    #[test]
    fn each_backends_build_folder_gets_a_fixed_name() {
        assert_eq!(
            added("/tmp/tmpx_1y2z3w/build", "-o a/k.o"),
            ["/tmp/tmpx_1y2z3w /hipwheel/src/tmp/tmpXXXXXXXX"]
        );
        assert_eq!(
            added("", "-o build/temp.linux-cpython-314t/a/k.o"),
            ["/build/temp.linux-cpython-314t /hipwheel/src/build/temp.linux-cpython-3XX"]
        );
        assert_eq!(added("/cp312-abi3-linux", ""), ["/cp312-abi3-linux /hipwheel/src/cp3XX-linux"]);
        assert_eq!(
            added("/.mesonpy-abcd1234", "-Ia.cpython-312.so.p -o a.cpython-312.so.p/k.o"),
            [
                "/.mesonpy-abcd1234 /hipwheel/src/.mesonpy-XXXXXXXX",
                "/.mesonpy-abcd1234/a.cpython-312.so.p /hipwheel/src/.mesonpy-XXXXXXXX/a.cpython-3XX.so.p",
                "a.cpython-312.so.p a.cpython-3XX.so.p",
            ]
        );
    }

    #[test]
    fn other_folders_keep_their_names_and_no_two_share_one() {
        assert!(added("/tmp/build", "-Icp312 -o k.o").is_empty());
        assert_eq!(added("/cp310", "-o /tmpabcdefgh/src/cp312/k.o").len(), 1);
    }
}
