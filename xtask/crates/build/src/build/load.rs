//! Loads a target's libraries inside its toolchain, which finds unresolved symbols with no GPU.

use std::path::Path;

use anyhow::Result;
use hipwheel_support::files;
use hipwheel_toolchain::engine::{Environment, Job};
use hipwheel_toolchain::toolchain::python;

use crate::artifact::collect::Found;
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

/// Lets `job` find the libraries that the wheel will carry. They are copied to a new folder under `folder`.
pub fn supply<'a>(
    environment: &Environment,
    job: &mut Job,
    bundle: impl Iterator<Item = &'a Dependency>,
    folder: &Path,
) -> Result<()> {
    let folder = folder.join("bundled");
    for Dependency { need, file, .. } in bundle {
        files::publish_copy(&folder, file, &folder.join(files::file_name(need.name.as_ref())))?;
    }
    if folder.exists() {
        environment.prepend_for(job, "LD_LIBRARY_PATH", environment.path(&folder));
    }
    Ok(())
}

/// The job that loads the libraries, which lie side by side as in the wheel.
pub fn job(environment: &Environment, libraries: &[Found]) -> Result<Job> {
    let job = Job::new([&python::find(environment)?, "-I", "-S", "-c", SCRIPT]);
    Ok(job.args(libraries.iter().map(|library| environment.path(&library.path))))
}
