//! Flags under which one object is not a compile's whole result, or its inputs are not all known.

use super::steps::Step;

pub(crate) const SIDE_FILES: &str = "writes files beside the object";
const HIDDEN_INPUTS: &str = "reads files that the compiler does not report";

/// These flags are given by their start. They are looked for in the command, and again in the steps that the driver
/// makes of it.
const OBSTACLES: [(&str, &str); 3] = [
    (
        "-save-temps --save-temps -save-stats -fprofile-note \
         -fcallgraph-info -ftime-trace -fsave-optimization-record -opt-record-file \
         -fdump- -fopt-info -aux-info -MJ -serialize-diagnostic --serialize-diagnostics -header-include-file \
         -fdiagnostics-format=sarif-file -fdiagnostics-format=json-file -fdiagnostics-add-output \
         -fdiagnostics-set-output -fproc-stat-report -fthin-link-bitcode -fdeps-file -Wa,-a -Wa,--MD -Wp,-M",
        SIDE_FILES,
    ),
    (
        "-include-pch -emit-pch -fmodules -fmodule-file -fmodule-output -fmodule-mapper \
         -fprebuilt-module-path -fprofile-use -fauto-profile -fbranch-probabilities -ivfsoverlay -vfsoverlay \
         -iwithprefix -iwithsysroot -iplugindir -working-directory -fthinlto-index @",
        HIDDEN_INPUTS,
    ),
    ("-fuse-cuid=random", "gives another object each time"),
];

/// Says why a command must reach the compiler as it is, and its result cannot be kept.
pub fn find(arguments: &[String], steps: &[Step]) -> Option<String> {
    let listed = arguments.iter().chain(steps.iter().flatten()).find_map(|argument| {
        let applies = |flags: &str| flags.split_whitespace().any(|flag| argument.starts_with(flag));
        let (_, why) = OBSTACLES.iter().find(|(flags, _)| applies(flags))?;
        Some(format!("`{argument}` {why}"))
    });
    let is_library = |pair: &&[String]| pair[0].starts_with("-Xoffload-linker") && pair[1].starts_with("-l");
    let library = || arguments.windows(2).find(is_library).map(|pair| pair.join(" "));
    listed.or_else(|| Some(format!("`{}` {HIDDEN_INPUTS}", library()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::command::line::tests::line;

    #[test]
    fn obstacles_are_named_and_other_flags_pass() {
        let found = |text| find(&line(text).words(), &[]);
        assert_eq!(found("-O2 -ftime-trace=x").unwrap(), "`-ftime-trace=x` writes files beside the object");
        assert!(found("-Xoffload-linker -lmine").unwrap().ends_with(HIDDEN_INPUTS));
        assert_eq!(
            found("-fgpu-rdc -g -MMD -Winvalid-pch -lm --offload-new-driver --offload-compress"),
            None
        );
    }
}
