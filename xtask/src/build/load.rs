//! Loads a target's libraries inside its toolchain, which finds unresolved symbols with no GPU.

use std::path::Path;

use anyhow::Result;

use crate::artifact::collect::Found;
use crate::engine::{Environment, Job};
use crate::support::files;
use crate::toolchain::python;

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

/// Lays the libraries out in `folder` as the wheel will, and gives the job that loads them.
pub fn job(environment: &Environment, libraries: &[Found], folder: &Path) -> Result<Job> {
    let python = python::find(environment)?;
    files::fresh_folder(folder.to_owned())?;
    let mut job = Job::new([&python, "-I", "-S", "-c", SCRIPT]);
    for library in libraries {
        let path = folder.join(&library.name);
        fs_err::hard_link(&library.path, &path).or_else(|_| fs_err::copy(&library.path, &path).map(drop))?;
        job = job.args([environment.path(&path)]);
    }
    Ok(job)
}
