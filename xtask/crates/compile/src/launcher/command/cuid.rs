//! The id that ties a HIP file's host code to its device code. Two objects with one id cannot be linked together.
//!
//! The driver's own id hashes the whole command, so it changes with the checkout's path, a temporary folder's name
//! and the list of GPUs. This one does not, and still differs wherever the driver's would within one build.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use hipwheel_support::files::fingerprint;

use super::amend::quietly;
use super::call::Call;
use super::line::Item;
use crate::launcher::inputs::mentions::PYTHON_MACROS;
use crate::launcher::paths::roots::Roots;
use crate::launcher::paths::varying::RANDOM;

/// This folder of the build tree has a file for each id in use, which names its command. It stays for as long as the
/// objects do.
const FOLDER: &str = ".hipwheel-cuids";

/// The flags that make several objects of one source start like this.
const VARIANT_FLAGS: [&str; 6] = ["-D", "-U", "-I", "-i", "-O", "-std"];

/// Gives a HIP compile its id, unless the project has chosen one.
pub fn add(mut call: Call, roots: &Roots, build: &Path) -> Call {
    let is_chosen = call.arguments.iter().any(|it| it.starts_with("-cuid=") || it.starts_with("-fuse-cuid="));
    if call.is_hip && !is_chosen {
        let command = fingerprint(&(&call.folder, &call.arguments));
        let id = claim(&build.join(FOLDER), &description(&call, roots), &command).unwrap_or(command);
        call.arguments.splice(0..0, quietly(vec![Item::flag(format!("-cuid={id}"))]).flat_map(|it| it.words));
    }
    call
}

/// Describes the compile in the same way in every build. A random folder does not tell two compiles apart, so there
/// the flags and a generated source do. Otherwise their ids would depend on which of them started first.
fn description(call: &Call, roots: &Roots) -> String {
    let mut parts = vec![call.object.clone(), call.file.clone()];
    if call.object.contains(RANDOM) {
        for item in &call.line().items {
            let is_python =
                item.value("-D").is_some_and(|it| PYTHON_MACROS.iter().any(|name| it.starts_with(name)));
            if VARIANT_FLAGS.iter().any(|it| item.name().starts_with(it)) && !is_python {
                parts.extend(item.words.iter().map(|it| roots.fixed(it)));
            }
        }
    }
    if call.file.contains(RANDOM) {
        parts.push(roots.fixed(&String::from_utf8_lossy(&std::fs::read(call.source()).unwrap_or_default())));
    }
    fingerprint(&parts)
}

/// Finds the first id for `description` that no other command of this build has taken.
fn claim(folder: &Path, description: &str, command: &str) -> io::Result<String> {
    std::fs::create_dir_all(folder)?;
    let mut id = description.to_owned();
    loop {
        match File::create_new(folder.join(&id)) {
            Ok(mut file) => return file.write_all(command.as_bytes()).map(|()| id),
            Err(_) if std::fs::read_to_string(folder.join(&id))? == command => return Ok(id),
            Err(_) => id = fingerprint(&id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::line::tests::line;
    use super::*;

    /// Gives the ids that these commands get, one after another, in a new build tree.
    fn ids<const N: usize>(commands: [&str; N]) -> [Option<String>; N] {
        let (build, roots) = (tempfile::tempdir().unwrap(), Roots::default());
        commands.map(|text| {
            let call =
                add(Call::new("clang++".into(), line(text), "/b".into(), &roots), &roots, build.path());
            call.arguments.into_iter().find(|it| it.starts_with("-cuid="))
        })
    }

    #[test]
    fn an_id_is_the_same_in_every_build_and_differs_within_one() {
        let (half, single) =
            ("-DT=half -c k.hip -o tmpaaaaaaaa/k.o", "-DT=float -c k.hip -o tmpbbbbbbbb/k.o");
        let twin = "--offload-arch=gfx942 -DPy_LIMITED_API -DT=half -c k.hip -o tmpcccccccc/k.o";
        let [first, second, third, again] = ids([half, single, twin, half]);
        assert!(first != second && first != third && second != third && first == again);
        assert_eq!(ids([single, twin]), [second, first]);
        assert_eq!(ids(["-cuid=mine -c k.hip -o k.o", "-c a.cpp -o a.o"]), [Some("-cuid=mine".into()), None]);
    }
}
