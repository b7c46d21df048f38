//! Visual Studio's compiler, headers and libraries. Every Windows build needs them, a HIP one too: the SDK's
//! clang brings no C++ library of its own.

use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use find_msvc_tools::{Env, EnvGetter};

use crate::engine::Environment;
use crate::plan::Target;
use crate::rocm::Backend;
use crate::support::error::Hint;

/// The target's `env` over the caller's, so that a matrix can choose a toolset with `VCToolsVersion`.
struct Settings<'a>(&'a Target);

impl EnvGetter for Settings<'_> {
    fn get_env(&self, name: &'static str) -> Option<Env> {
        let own = self.0.env.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        own.map(|(_, value)| OsString::from(value)).or_else(|| std::env::var_os(name)).map(Env::Owned)
    }
}

/// Does what the x64 Developer Prompt does, unless the caller is in one. A machine without Visual Studio is
/// left as it is, since it can still test a wheel.
pub fn activate(environment: &mut Environment, target: &Target) {
    let Some(compiler) = find_msvc_tools::find_tool_with_env("x64", "cl.exe", &Settings(target)) else {
        return;
    };
    let text = |text: &OsString| text.to_string_lossy().into_owned();
    environment.variables.extend(compiler.env().into_iter().map(|(name, value)| (text(name), text(value))));
    // CMake would take a MinGW that is on PATH, as it is on GitHub's runners. HIP builds name their own.
    if target.backend != Backend::Hip && ["CC", "CXX"].iter().all(|name| environment.variable(name).is_none())
    {
        environment.variables.extend(["CC", "CXX"].map(|name| (name.to_owned(), "cl".to_owned())));
    }
}

/// Refuses a build that needs Visual Studio where there is none.
pub fn require(environment: &Environment, target: &Target) -> Result<()> {
    let names_another = target.backend == Backend::Cpu
        && (environment.variable("CXX").is_some() || target.cmake.contains_key("CMAKE_CXX_COMPILER"));
    let toolset = environment.variable("VCToolsVersion").map(|version| format!(" of version {version}"));
    ensure!(
        names_another || environment.find_program("cl").is_some(),
        anyhow!(
            "this machine has no Visual Studio C++ tools{} for x64, or no Windows SDK",
            toolset.unwrap_or_default()
        )
        .hint(
            "install the workload \"Desktop development with C++\" of Visual Studio or of \
         its Build Tools"
        )
    );
    Ok(())
}

/// Whether `compiler` is Microsoft's, which has options of its own.
pub fn is_cl(compiler: &str) -> bool {
    std::path::Path::new(compiler).file_stem().is_some_and(|name| name.eq_ignore_ascii_case("cl"))
}
