//! What a runpath means on a machine other than the one that built the library.

use hipwheel_support::files::{normalize, slashed};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Portable,
    /// Only the build machine has it; on any other, whoever makes it decides what is loaded.
    Build,
    Sdk,
    /// This is where a compiler or other software was installed on the build machine.
    Installed,
}

pub fn place_of(path: &str) -> Place {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    let is_build = |part: &&str| {
        ["build", "_build", "_skbuild", ".hipwheel"].contains(part) || part.starts_with("cmake-build-")
    };
    let is_sdk = |part: &&str| {
        let name = part.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
        ["rocm", "cuda", "oneapi"].contains(&name) || part.starts_with("_rocm_sdk")
    };
    match parts[..] {
        ["$ORIGIN" | "${ORIGIN}", ..] if !path.starts_with('/') => Place::Portable,
        _ if !path.starts_with('/') || parts.iter().any(is_build) => Place::Build,
        _ if parts.iter().any(is_sdk) => Place::Sdk,
        ["lib" | "lib64"] | ["usr", "lib" | "lib64"] => Place::Portable,
        ["lib", triple] | ["usr", "lib", triple] if triple.ends_with("-linux-gnu") => Place::Portable,
        ["usr", "src", ..] | ["usr", "local", "src", ..] => Place::Build,
        ["opt" | "usr" | "lib" | "lib64", ..] => Place::Installed,
        _ => Place::Build,
    }
}

/// Gives what follows `$ORIGIN` in a runpath that starts with it.
pub fn after_origin(runpath: &str) -> Option<&str> {
    runpath.strip_prefix("$ORIGIN").or_else(|| runpath.strip_prefix("${ORIGIN}"))
}

/// Gives the wheel's folder that a runpath names, for a file in the folder `origin`.
pub fn leads_to(origin: &str, runpath: &str) -> Option<String> {
    resolve(origin, after_origin(runpath)?)
}

/// Gives the runpath that leads from one of a wheel's folders to another.
pub fn from_origin(from: &str, to: &str) -> String {
    let (from, to) = (parts(from), parts(to));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    [vec!["$ORIGIN"], vec![".."; from.len() - shared], to[shared..].to_vec()].concat().join("/")
}

/// Follows a relative `path` from one of a wheel's folders. `None` means that it leaves the wheel.
pub fn resolve(folder: &str, path: &str) -> Option<String> {
    let whole = slashed(&normalize(format!("./{folder}/{path}")));
    let parts = parts(&whole);
    (!parts.contains(&"..")).then(|| parts.join("/"))
}

fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !["", "."].contains(part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runpath_leads_to_its_folder() {
        for (from, to, runpath) in [
            ("a", "a", "$ORIGIN"),
            ("", "x.libs", "$ORIGIN/x.libs"),
            ("a/b", "x.libs", "$ORIGIN/../../x.libs"),
            ("a/b", "a/lib", "$ORIGIN/../lib"),
            ("a", "", "$ORIGIN/.."),
        ] {
            assert_eq!(from_origin(from, to), runpath);
            assert_eq!(leads_to(from, runpath).as_deref(), Some(to));
        }
        assert_eq!(leads_to("a", "$ORIGIN/../.."), None);
    }

    #[test]
    fn places() {
        for (place, paths) in [
            (Place::Portable, "$ORIGIN:${ORIGIN}/../build:/usr/lib64:/usr/lib/x86_64-linux-gnu/"),
            (
                Place::Build,
                ":.:lib:/hipwheel/tree:/a/.hipwheel/targets/x:/opt/x/build:/home/a/rocm-kernels/out:/$ORIGIN",
            ),
            (
                Place::Sdk,
                "/opt/rocm/core-10.0/lib:/opt/rocm-7.2.4/lib:/usr/local/cuda-12.8/lib:/v/_rocm_sdk_core/lib",
            ),
            (Place::Installed, "/opt/rh/gcc-toolset-9/root/usr/lib64:/usr/lib/llvm-19/lib:/usr/local/lib"),
        ] {
            paths.split(':').for_each(|path| assert_eq!(place_of(path), place, "{path}"));
        }
    }
}
