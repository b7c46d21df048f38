//! Loads a target's libraries inside its toolchain, which finds unresolved symbols with no GPU.

use anyhow::Result;
use hipwheel_support::files;
use hipwheel_support::process::Log;
use hipwheel_toolchain::toolchain::python;

use super::runner::{Build, Products};
use crate::repair::Dependency;

/// ctypes binds every symbol at once. Each library gets a process of its own, since one that is loaded
/// already would answer for a sibling that cannot find it.
const SCRIPT: &str = r#"
import ctypes, os, sys
for path in sys.argv[1:]:
    if os.fork() == 0:
        try: ctypes.CDLL(path)
        except OSError as error: sys.exit("error: %s: %s" % (os.path.basename(path), error))
        os._exit(0)
    status = os.wait()[1]
    if os.WIFSIGNALED(status): sys.exit("error: loading %s ended in signal %d" % (path, os.WTERMSIG(status)))
    if status: sys.exit(1)
"#;

/// The libraries lie side by side, as in the wheel. They find what it will bundle in a folder of its own.
pub fn check(build: &Build, products: &Products, bundles: &[Vec<Dependency>], log: &mut Log) -> Result<()> {
    let (context, folder) = (&products.context, build.workspace.build.join("hipwheel-bundled"));
    let (environment, python) = (context.environment, python::find(context.environment)?);
    let paths = products.natives.iter().map(|library| environment.path(&library.path));
    let mut job = context.job([&python, "-I", "-S", "-c", SCRIPT]).args(paths);
    for Dependency { need, file, .. } in bundles.iter().flatten() {
        files::publish_copy(&folder, file, &folder.join(files::file_name(need.name.as_ref())))?;
    }
    if folder.exists() {
        environment.prepend_for(&mut job, "LD_LIBRARY_PATH", environment.path(&folder));
    }
    build.step("loading the library", &job, environment, log).map(drop)
}
