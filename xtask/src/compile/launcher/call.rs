//! One compiler command, as the build system gave it.

use std::path::Path;
use std::process::Command;

use super::line::Line;
use super::roots::Roots;
use crate::compile::pool::UnitId;
use crate::engine::INSIDE;
use crate::support::files::fingerprint;

const SIDE_FILES: &str = "writes files beside the object";
const HIDDEN_INPUTS: &str = "reads files that the compiler does not report";

/// Flags, by their start, under which one object is not the whole result or its inputs are not all known.
/// They are looked for in the command, and again in the steps that the driver makes of it.
const OBSTACLES: [(&str, &str); 5] = [
    ("-fgpu-rdc -fcuda-rdc", "leaves the device code to the link step"),
    ("--offload-new-driver", "is a driver mode that hipwheel cannot split"),
    (
        "-save-temps --save-temps -save-stats -gsplit-dwarf -split-dwarf --coverage -coverage -ftest-coverage \
         -fprofile-arcs -fstack-usage -fcallgraph-info -ftime-trace -fsave-optimization-record -opt-record-file \
         -fdump- -fopt-info -aux-info -MJ -serialize-diagnostic --serialize-diagnostics -header-include-file \
         -fdiagnostics-format=sarif-file -fdiagnostics-format=json-file -fproc-stat-report -Wa,-a",
        SIDE_FILES,
    ),
    (
        "-include-pch -emit-pch -Winvalid-pch -fmodules -fmodule-file -fmodule-output -fmodule-mapper \
         -fprebuilt-module-path -fprofile-use -fauto-profile -fbranch-probabilities -ivfsoverlay -vfsoverlay \
         -iwithprefix -iwithsysroot -MMD -Wp,-M",
        HIDDEN_INPUTS,
    ),
    ("-fuse-cuid=random", "gives another object each time"),
];

pub struct Call {
    pub compiler: String,
    /// With the id that hipwheel adds to a HIP compile.
    pub arguments: Vec<String>,
    pub is_hip: bool,
    pub folder: String,
    pub roots: Roots,
    object: String,
    file: String,
}

impl Call {
    pub fn new(compiler: String, mut arguments: Vec<String>, folder: String, roots: &Roots) -> Self {
        let line = Line::parse(arguments.clone());
        let path =
            |name: Option<&str>| roots.fixed(&Path::new(&folder).join(name.unwrap_or("?")).to_string_lossy());
        let (object, source) = (path(line.value("-o")), path(line.sources().next().map(|it| it.name())));
        let is_hip = line.compiles_hip() && line.sources().count() == 1;
        // The driver's own id hashes the checkout's path and the architecture list. Host and device code must
        // agree on it, and it must differ between objects: the object's name is enough for that.
        if is_hip && !arguments.iter().any(|it| it.starts_with("-cuid=") || it.starts_with("-fuse-cuid=")) {
            let id = format!("-cuid={}", fingerprint(&(&object, &source)));
            let quiet = ["--start-no-unused-arguments", &id, "--end-no-unused-arguments"];
            arguments.splice(0..0, quiet.map(String::from));
        }
        let file = source.strip_prefix(&format!("{INSIDE}/src/")).unwrap_or(&source).to_owned();
        Self { roots: roots.as_mapped_by(&arguments), compiler, arguments, is_hip, folder, object, file }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.compiler);
        command.args(&self.arguments);
        command
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        value(&self.arguments, flag)
    }

    pub fn unit(&self, architecture: Option<&str>) -> UnitId {
        UnitId {
            object: self.object.clone(),
            file: self.file.clone(),
            architecture: architecture.map(Into::into),
        }
    }

    /// The arguments that a person would compare between two builds.
    pub fn flags(&self) -> Vec<String> {
        self.roots.fixed_arguments(self.arguments.iter().filter(|it| !names_gpus(it)))
    }
}

fn names_gpus(argument: &str) -> bool {
    ["--offload-arch=gfx", "--cuda-gpu-arch=gfx", "--amdgpu-target="]
        .iter()
        .any(|it| argument.starts_with(it))
}

/// What follows the last `flag`.
pub fn value<'a>(arguments: &'a [String], flag: &str) -> Option<&'a str> {
    arguments.windows(2).rfind(|pair| pair[0] == flag).map(|pair| pair[1].as_str())
}

/// Why these arguments must reach the compiler as they are.
pub fn obstacle<'a>(arguments: impl IntoIterator<Item = &'a String>) -> Option<String> {
    arguments.into_iter().find_map(|argument| {
        let applies = |flags: &str| flags.split_whitespace().any(|flag| argument.starts_with(flag));
        let (_, why) = OBSTACLES.iter().find(|(flags, _)| applies(flags))?;
        Some(format!("`{argument}` {why}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(root: &str, line: &str) -> Call {
        let arguments = line.replace("ROOT", root).split(' ').map(String::from).collect();
        let build = format!("{root}/build");
        Call::new("clang++".into(), arguments, build.clone(), &Roots::new(&format!("{root}/src"), &build))
    }

    fn id(root: &str, line: &str) -> Vec<String> {
        call(root, line).arguments.into_iter().filter(|it| it.starts_with("-cuid=")).collect()
    }

    #[test]
    fn the_id_follows_the_object_alone() {
        let first = id("/hipwheel", "--offload-arch=gfx90a -o a.o -x hip -c ROOT/src/a.hip");
        assert_eq!(first.len(), 1);
        assert_eq!(first, id("/elsewhere", "-O3 --offload-arch=gfx942 -o a.o -x hip -c ROOT/src/a.hip"));
        assert_ne!(first, id("/hipwheel", "--offload-arch=gfx90a -o b/a.o -x hip -c ROOT/src/a.hip"));
        assert_eq!(id("/hipwheel", "-cuid=mine -o a.o -x hip -c a.hip"), ["-cuid=mine"]);
        assert!(id("/hipwheel", "-o a.o -c a.cpp").is_empty());
    }

    #[test]
    fn obstacles_are_named_and_their_opposites_pass() {
        let found = |line| obstacle(&call("/hipwheel", line).arguments);
        assert_eq!(found("-O2 -fgpu-rdc").unwrap(), "`-fgpu-rdc` leaves the device code to the link step");
        assert!(found("-ftime-trace=x.json").unwrap().ends_with(SIDE_FILES));
        assert_eq!(found("-fno-gpu-rdc -g -MD -Wall --no-offload-new-driver --offload-compress"), None);
    }
}
