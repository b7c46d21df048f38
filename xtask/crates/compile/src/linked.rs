//! The shared libraries that a program loads.

use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Debug, PartialEq)]
pub struct Library {
    /// This is the name that it is asked for by. It is `None` for the loader itself, and for what is preloaded.
    pub name: Option<String>,
    pub path: PathBuf,
}

/// There are none for a script or a static program.
pub fn libraries(program: &Path) -> Vec<Library> {
    let output = Command::new("ldd").arg(program).env_remove("LD_PRELOAD").output();
    output.map(|output| parse(&String::from_utf8_lossy(&output.stdout))).unwrap_or_default()
}

fn parse(listing: &str) -> Vec<Library> {
    let library = |line: &str| {
        let (line, _address) = line.trim().rsplit_once(" (0x")?;
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        let name = (!name.starts_with('/')).then(|| name.to_owned());
        path.starts_with('/').then(|| Library { name, path: path.into() })
    };
    listing.lines().filter_map(library).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_are_listed() {
        let listing = "\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => /a b/libc-2.31.so (0x2)\n\tlibx.so => not found\n\
                       \t/lib64/ld-linux-x86-64.so.2 (0x3)\n";
        let libc = Library { name: Some("libc.so.6".into()), path: "/a b/libc-2.31.so".into() };
        assert_eq!(
            parse(listing),
            [libc, Library { name: None, path: "/lib64/ld-linux-x86-64.so.2".into() }]
        );
    }
}
