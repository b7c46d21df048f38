//! No isolation: the machine's own programs, in a reduced environment.

use std::process::Command;

use hipwheel_plan::matrix::Variables;

use super::{Engine, Job};

/// These variables find the machine's tools and its SDK. Flags such as `CXXFLAGS` stay out, as in a container.
const KEPT: [&str; 20] = [
    "PATH",
    "HOME",
    "USER",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "CC",
    "CXX",
    "HIPCXX",
    "CUDACXX",
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_CLANG_PATH",
    "HIP_DEVICE_LIB_PATH",
    "CUDA_PATH",
    "CUDA_HOME",
    "CMAKE_PREFIX_PATH",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
];

/// Windows programs depend on too many variables to list, so there only those stay out that add flags, or that
/// would lead git to the user's repository.
const DROPPED: [&str; 13] = [
    "CFLAGS",
    "CXXFLAGS",
    "HIPFLAGS",
    "CUDAFLAGS",
    "LDFLAGS",
    "CL",
    "_CL_",
    "LINK",
    "_LINK_",
    "CMAKE_TOOLCHAIN_FILE",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
];

/// Gives the caller's variables that reach a host build.
pub fn inherited() -> Variables {
    KEPT.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect()
}

pub struct Host;

impl Engine for Host {
    fn command(&self, job: &Job) -> Command {
        let mut command = Command::new(&job.arguments[0]);
        match job.arguments[1..].split_last() {
            #[cfg(windows)]
            Some((line, arguments)) if job.verbatim => {
                std::os::windows::process::CommandExt::raw_arg(command.args(arguments), line)
            }
            Some((last, arguments)) => command.args(arguments).arg(last),
            None => &mut command,
        };
        if cfg!(unix) {
            command.env_clear().envs(inherited());
        } else {
            for name in DROPPED {
                command.env_remove(name);
            }
        }
        command.envs(job.values());
        if let Some(folder) = &job.folder {
            command.current_dir(folder);
        }
        command
    }
}
