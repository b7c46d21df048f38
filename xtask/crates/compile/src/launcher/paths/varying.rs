//! Folders whose names differ from one build or one Python to the next. Each gets a fixed name, as the
//! checkout does, so that neither a key nor an object depends on it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hipwheel_toolchain::engine::INSIDE;
use regex_automata::meta::Regex;

use super::roots::Roots;
use crate::launcher::command::line::Line;

/// This stands for the random part of a name.
pub(crate) const RANDOM: &str = "XXXXXXXX";

/// This has what varies in a name, and what stands in its place: Python's temporary folders, then its tags.
const PARTS: [(&str, &str); 4] = [
    (r"^tmp[a-z0-9_]{8}(\.build-temp)?$", "tmpXXXXXXXX"),
    (r"^\.mesonpy-[a-z0-9_]{8}$", ".mesonpy-XXXXXXXX"),
    (r"cpython-3[0-9]+t?", "cpython-3XX"),
    (r"cp3[0-9]+t?(-abi3|-cp3[0-9]+t?)?", "cp3XX"),
];

/// Gives `path` with the varying parts of its names replaced.
pub(crate) fn steady(path: &str) -> String {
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

/// Adds those of one command to `pairs`, each with its real and fixed path, an outer one first. Every folder
/// directly in `temporary` counts as randomly named.
pub fn add(pairs: &mut Vec<(String, String)>, line: &Line, folder: &str, temporary: Option<&Path>) {
    let parent = |file| Path::new(file).parent().unwrap_or(Path::new(""));
    let whole = |path: &Path| PathBuf::from_iter(Path::new(folder).join(path).components());
    let output = parent(line.value("-o").unwrap_or_default());
    let mut folders = vec![PathBuf::from(folder), whole(output)];
    // Meson puts the object's folder on the search path by its relative name.
    if line.items.iter().any(|it| it.value("-I") == output.to_str()) {
        folders.push(output.into());
    }
    for item in &line.items {
        let searched = ["-I", "-isystem", "-iquote"].into_iter().find_map(|flag| item.value(flag));
        let file = item.value("-include").or(item.language.map(|_| item.name()));
        let read = searched.map(Path::new).or(file.map(parent));
        folders.extend(read.filter(|it| temporary.is_some_and(|outer| it.starts_with(outer))).map(whole));
    }
    for inner in folders.iter().flat_map(|it| Vec::from_iter(it.ancestors()).into_iter().rev()) {
        let name = inner.file_name().unwrap_or_default().to_string_lossy();
        let is_temporary = temporary.is_some() && inner.parent() == temporary;
        let fixed_name = if is_temporary { format!("tmp{RANDOM}") } else { steady(&name) };
        if fixed_name == name || pairs.iter().any(|(root, _)| Path::new(root).starts_with(inner)) {
            continue;
        }
        let mut fixed = Roots::from_pairs(pairs).fixed(&inner.with_file_name(fixed_name).to_string_lossy());
        while pairs.iter().any(|it| it.1 == fixed) {
            fixed.push('X');
        }
        pairs.push((inner.display().to_string(), fixed));
    }
    let searched = line.items.iter().filter_map(|it| it.value("-I").or_else(|| it.value("-isystem")));
    let is_pythons = |it: &&str| it.starts_with('/') && Path::new(it).join("Python.h").is_file();
    if let Some(headers) = searched.map(|it| it.trim_end_matches('/')).find(is_pythons) {
        let fixed = format!("{INSIDE}/python/include/python3.XX");
        if pairs.iter().all(|it| it.0 != headers && it.1 != fixed) {
            pairs.push((headers.into(), fixed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::command::line::tests::line;

    fn added(folder: &str, text: &str) -> Vec<String> {
        let mut pairs = vec![("/tmpabcdefgh/src".to_owned(), "/hipwheel/src".to_owned())];
        add(&mut pairs, &line(text), &format!("/tmpabcdefgh/src{folder}"), Some("/t".as_ref()));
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
        assert_eq!(
            added("", "-I/t/headers-x1/a -I/tmp_storage -c /t/tmp.Ab3/k.hip"),
            ["/t/headers-x1 /t/tmpXXXXXXXX", "/t/tmp.Ab3 /t/tmpXXXXXXXXX"]
        );
    }
}
