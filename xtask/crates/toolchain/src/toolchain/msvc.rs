//! Visual Studio's compiler, headers and libraries. Every Windows build needs them, a HIP one too: the SDK's
//! clang brings no C++ library of its own.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use find_msvc_tools::{Env, EnvGetter, Tool};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::Target;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::file_name;
use hipwheel_support::ui;

use crate::engine::Environment;

const TOOLSET: &str = "VCToolsVersion";
/// From this toolset on, HIP's headers do not compile with `<cmath>` (ROCm/llvm-project#2669).
const BREAKS_HIP: [u32; 2] = [14, 51];

/// Gives a variable from the target's `env`, or else from the caller's.
fn setting(target: &Target, name: &str) -> Option<OsString> {
    let own = target.env.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    own.map(|(_, value)| OsString::from(value)).or_else(|| std::env::var_os(name))
}

struct Search<'a> {
    target: &'a Target,
    /// `None` stands for Visual Studio's default.
    toolset: Option<&'a str>,
}

impl EnvGetter for Search<'_> {
    fn get_env(&self, name: &'static str) -> Option<Env> {
        let value =
            if name == TOOLSET { self.toolset.map(OsString::from) } else { setting(self.target, name) };
        value.map(Env::Owned)
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.trim().split('.').map_while(|part| part.parse().ok()).collect()
}

fn breaks_hip(toolset: &str) -> bool {
    numbers(toolset)[..] >= BREAKS_HIP[..]
}

/// Gives the folder `VERSION` of `MSVC/VERSION/bin/HostX64/x64/cl.exe`.
fn toolset_folder(compiler: &Path) -> Option<&Path> {
    compiler.ancestors().nth(4).filter(|folder| folder.parent().is_some_and(|it| it.ends_with("MSVC")))
}

/// Gives the toolset to take in place of the `usual` one: the newest that starts with `asked`, or that HIP works with.
fn choose<'a>(
    installed: &'a [String],
    usual: &str,
    asked: Option<&str>,
    for_hip: bool,
) -> Option<&'a String> {
    let fits = |toolset: &&String| match asked.map(numbers) {
        Some(asked) => !asked.is_empty() && numbers(toolset).starts_with(&asked),
        None => for_hip && breaks_hip(usual) && !breaks_hip(toolset),
    };
    installed.iter().filter(fits).max_by_key(|toolset| numbers(toolset))
}

fn find_compiler(target: &Target) -> Option<Tool> {
    let find = |toolset: Option<&str>| {
        find_msvc_tools::find_tool_with_env("x64", "cl.exe", &Search { target, toolset })
    };
    let asked = setting(target, TOOLSET).and_then(|text| text.into_string().ok());
    let another = || {
        let usual = find(None)?;
        let usual = toolset_folder(usual.path())?;
        let folders = std::fs::read_dir(usual.parent()?).ok()?.flatten().map(|entry| entry.path());
        let installed = Vec::from_iter(folders.filter(|it| it.join("bin").is_dir()).map(|it| file_name(&it)));
        find(Some(choose(&installed, &file_name(usual), asked.as_deref(), target.backend() == Backend::Hip)?))
    };
    another().or_else(|| find(asked.as_deref()))
}

/// Does what the x64 Developer Prompt does, unless the caller is in one. A machine without Visual Studio is
/// left as it is, since it can still test a wheel.
pub fn activate(environment: &mut Environment, target: &Target) {
    let Some(compiler) = find_compiler(target) else { return };
    let text = |text: &OsString| text.to_string_lossy().into_owned();
    environment.variables.extend(compiler.env().into_iter().map(|(name, value)| (text(name), text(value))));
    // Without this, setuptools runs vcvarsall again and replaces the toolset, and PyTorch's builder refuses to start.
    environment.variables.insert("DISTUTILS_USE_SDK".to_owned(), "1".to_owned());
    // CMake would take a MinGW that is on PATH, as it is on GitHub's runners. HIP builds name their own.
    if target.backend() != Backend::Hip
        && ["CC", "CXX"].iter().all(|name| environment.variable(name).is_none())
    {
        environment.variables.extend(["CC", "CXX"].map(|name| (name.to_owned(), "cl".to_owned())));
    }
}

/// Refuses a build that needs Visual Studio where there is none.
pub fn require(environment: &Environment, target: &Target) -> Result<()> {
    let names_another = target.backend() == Backend::Cpu
        && (environment.variable("CXX").is_some() || target.cmake.contains_key("CMAKE_CXX_COMPILER"));
    let compiler = environment.find_program("cl");
    let toolset = environment.variable(TOOLSET).map(|version| format!(" of version {version}"));
    ensure!(
        names_another || compiler.is_some(),
        anyhow!(
            "this machine has no Visual Studio C++ tools{} for x64, or no Windows SDK",
            toolset.unwrap_or_default()
        )
        .hint(
            "install the workload \"Desktop development with C++\" of Visual Studio or of \
         its Build Tools"
        )
    );
    let found = compiler.and_then(|path| toolset_folder(Path::new(&path)).map(file_name));
    if let Some(found) = found.filter(|found| target.backend() == Backend::Hip && breaks_hip(found)) {
        let fault = Fault::new(format!("HIP's headers may not compile with the MSVC toolset {found}"));
        ui::advise(&fault.hint(
            "add toolset 14.44 in the Visual Studio Installer, and run hipwheel outside a Developer Prompt",
        ));
    }
    Ok(())
}

/// Tells whether `compiler` is Microsoft's, which has options of its own.
pub(crate) fn is_cl(compiler: &str) -> bool {
    Path::new(compiler).file_stem().is_some_and(|name| name.eq_ignore_ascii_case("cl"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hip_gets_the_newest_toolset_that_it_works_with_unless_one_is_asked_for() {
        let installed = ["14.9.1", "14.44.35207", "14.44.9", "14.51.36231", "14.52.1"].map(String::from);
        for (usual, asked, for_hip, expected) in [
            ("14.51.36231", None, true, Some("14.44.35207")),
            ("14.51.36231", None, false, None),
            ("14.44.9", None, true, None),
            ("14.44.9", Some("14.51"), true, Some("14.51.36231")),
            ("14.52.1", Some("14.44"), false, Some("14.44.35207")),
            ("14.52.1", Some("14.4"), true, None),
            ("14.52.1", Some("latest"), true, None),
        ] {
            assert_eq!(choose(&installed, usual, asked, for_hip).map(String::as_str), expected, "{asked:?}");
        }
        assert_eq!(choose(&installed[3..], "14.52.1", None, true), None);
        let folder = toolset_folder(Path::new("C:/VS/VC/Tools/MSVC/14.51.1/bin/HostX64/x64/cl.exe"));
        assert_eq!(folder.map(file_name).as_deref(), Some("14.51.1"));
    }
}
