//! Divides GCC's C++ library between the user's `libstdc++.so.6` and the project's own libraries.
//!
//! A process has one exception in flight, one `cout` and one set of error categories, so all such state comes from
//! the shared library. Only the functions that an old one lacks are linked statically.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use hipwheel_formats::python::platform::first_policy_allowing;
use hipwheel_plan::matrix::Glibc;
use hipwheel_support::files::slashed;
use hipwheel_support::process;

use super::{GCC, TRIPLE};

/// This is a shared library that holds only names and versions. It is linked against, and never loaded.
pub(crate) const STUB: &str = "libstdc++.so.6";
/// This is the archive of all that the stub lacks.
pub(crate) const NEWER: &str = "libstdc++_newer.a";
/// This is the whole library, for a project that asks for `-static-libstdc++`.
pub const WHOLE: &str = "libstdc++.a";
/// These members of the archive keep their state in variables that are not exported.
const HIDDEN_STATE: [&str; 4] = ["ios_init.o", "locale.o", "locale_init.o", "localename.o"];
/// `old_libstdcxx.cc` stands in for these functions, and falls back on them under other names.
const GETTERS: [&str; 4] = [
    "_ZNSt3_V216generic_categoryEv",
    "_ZNSt3_V215system_categoryEv",
    "_ZSt13get_terminatev",
    "_ZSt15get_new_handlerv",
];
const FOR_OLD_LIBSTDCXX: &str = include_str!("../../../assets/old_libstdcxx.cc");

struct Export<'a> {
    version: &'a str,
    /// This says whether every system with the target's glibc has this version.
    is_old: bool,
    kind: &'a str,
    size: &'a str,
}

/// Makes the three files in `folder`, with the GCC in `prefix`.
pub fn divide(prefix: &Path, glibc: Glibc, folder: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(folder)?;
    let write = |name: &str, text: &str| fs_err::write(scratch.path().join(name), text);
    let run = |tool: &str, arguments: &[&str]| {
        let mut command = Command::new(prefix.join(format!("bin/{TRIPLE}-{tool}")));
        command.args(arguments).current_dir(&scratch);
        process::capture(command)?.success(tool)
    };
    let [stub, newer, whole] = [STUB, NEWER, WHOLE].map(|name| slashed(&folder.join(name)));
    let nm = || run("nm", &["--defined-only", "--print-file-name", "--portability", "--quiet", &newer]);
    let table = run("readelf", &["--wide", "--dyn-syms", &slashed(&prefix.join("lib").join(STUB))])?;
    let mut exports = exports(&table, glibc);

    // Nine tenths of the archive are debug data, which would end up in every library.
    let original = slashed(&prefix.join(format!("lib/gcc/{TRIPLE}/{GCC}/{WHOLE}")));
    run("objcopy", &["-D", "--strip-debug", &original, &whole])?;
    fs_err::copy(&whole, &newer)?;
    let (listed, mut stateful, mut old_functions) = (nm()?, BTreeSet::from(HIDDEN_STATE), String::new());
    for (member, name, class) in definitions(&listed) {
        let Some(export) = exports.get(name) else { continue };
        if GETTERS.contains(&name) && !export.is_old {
            run("ar", &["x", &newer, member])?;
            run("objcopy", &[&format!("--redefine-sym={name}=own{name}"), member])?;
            run("ar", &["rsD", &newer, member])?;
        }
        // A string's `npos` is only a constant.
        if ["B", "D", "u"].contains(&class) && !name.ends_with("4nposE") {
            stateful.insert(member);
        } else if class == "T" && export.is_old {
            old_functions.extend([name, "\n"]);
        }
    }
    run("ar", &[vec!["dsD", &newer], Vec::from_iter(stateful)].concat())?;
    // A member that is linked for one new function must not also stand in for old ones, such as `set_terminate`.
    write("old", &old_functions)?;
    run("objcopy", &["-D", "--localize-symbols=old", &newer])?;
    write("more.cc", FOR_OLD_LIBSTDCXX)?;
    let parts = ["-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1", "-DGETTERS"];
    for (part, object) in parts.into_iter().zip(["old_abi.o", "new_abi.o", "getters.o"]) {
        run("g++", &["-O2", "-fPIC", part, "-c", "more.cc", "-o", object])?;
        run("ar", &["rsD", &newer, object])?;
    }

    // What is too new and has state stays shared. A library that uses it gets a newer tag, and not a second copy.
    for (_, name, class) in definitions(&nm()?) {
        if ["T", "W", "V", "R", "u"].contains(&class) && exports.get(name).is_some_and(|it| !it.is_old) {
            exports.remove(name);
        }
    }
    let (mut assembly, mut versions) = (String::new(), BTreeMap::<&str, String>::new());
    for (name, Export { version, kind, size, .. }) in exports {
        let (section, kind) = match kind {
            "OBJECT" => (".bss", "object"),
            "TLS" => (".tbss", "tls_object"),
            _ => (".text", "function"),
        };
        assembly += &format!(
            ".section {section}\n.balign 32\n.globl {name}\n.type {name},@{kind}\n.size {name},{size}\n\
             {name}: .zero {size}\n"
        );
        versions.entry(version).or_default().extend([name, ";"]);
    }
    write("stub.s", &(assembly + ".section .note.GNU-stack\n"))?;
    write("versions", &String::from_iter(versions.iter().map(|(it, names)| format!("{it} {{{names}}};\n"))))?;
    run("as", &["stub.s", "-o", "stub.o"])?;
    run("ld", &["-shared", "-soname", STUB, "--version-script=versions", "stub.o", "-o", &stub]).map(drop)
}

/// Reads readelf's table. Of a name's versions it takes an old one if there is any, and then the default one.
fn exports(table: &str, glibc: Glibc) -> BTreeMap<&str, Export<'_>> {
    let mut found = Vec::new();
    for line in table.lines() {
        if let [_, _, size, kind, .., section, symbol] = Vec::from_iter(line.split_whitespace())[..]
            && section.parse::<u16>().is_ok()
            && let Some((name, marked)) = symbol.split_once('@')
        {
            let version = marked.trim_start_matches('@');
            let is_old = first_policy_allowing(version).is_some_and(|first| first <= glibc.minor);
            found.push(((is_old, marked != version), name, Export { version, is_old, kind, size }));
        }
    }
    found.sort_by_key(|(preference, ..)| *preference);
    let mut exports = BTreeMap::new();
    exports.extend(found.into_iter().map(|(_, name, export)| (name, export)));
    exports
}

/// Reads nm's list of an archive, and gives each symbol's member, name and class.
fn definitions(listed: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    listed.lines().filter_map(|line| {
        let (file, symbol) = line.rsplit_once("]: ")?;
        let mut fields = symbol.split(' ');
        Some((file.rsplit_once('[')?.1, fields.next()?, fields.next()?))
    })
}
