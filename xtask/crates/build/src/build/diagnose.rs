//! Turns a failed step's output into its first real error and, where it is a known one, the cause.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use hipwheel_support::files;

/// With fewer free bytes than this, a failure is put down to the disk.
const FULL_BELOW: u64 = 1 << 20;
/// Lines shown from the first error on.
const EXCERPT: usize = 12;

/// What to look for, the cause, and the remedy. The full disk comes first.
const CAUSES: [(&[&str], &str, &str); 4] = [
    (
        &["No space left on device", "Disk quota exceeded", "not enough space on the disk"],
        "the disk is full",
        "free some space; `.hipwheel/` is safe to delete",
    ),
    (
        &[
            "Killed signal terminated",
            "unable to execute command: Killed",
            "due to signal 9",
            "[code=137]",
            "out of memory",
            "Cannot allocate memory",
            "out of heap space",
        ],
        "the compiler was killed, most likely for lack of memory",
        "lower --jobs",
    ),
    (
        &["cannot find ROCm device library"],
        "clang found no ROCm device library for an architecture",
        "install rocm-device-libs in the toolchain, or set HIP_DEVICE_LIB_PATH under `env`",
    ),
    (
        &["hip-lang-config.cmake", "\"hip-lang\""],
        "the SDK has no hip-lang CMake package",
        "install HIP's development package (libamdhip64-dev, hip-dev, or `rocm[devel]` and `rocm-sdk init`)",
    ),
];

pub const CONFIGURE: &str = "the configure";
/// Only where hipwheel itself has run CMake.
const FOR_A_BACKEND: (&[&str], &str, &str) = (
    &["nanobind", "pybind11", "SKBUILD", "scikit-build", "Torch", "Could NOT find Python"],
    "it needs what a Python build backend provides",
    "if the project builds an extension module, set `driver: pep517` under `project`",
);

/// A failed configure, compile or load.
#[derive(Debug)]
pub struct Failure {
    pub step: &'static str,
    /// From the first error on, with the paths of the user's own source folder.
    pub excerpt: Vec<String>,
    /// The first line of each error after the first, likewise.
    pub further: Vec<String>,
    /// That folder. CMake names files from there.
    pub source: PathBuf,
    cause: Option<(&'static str, &'static str)>,
    log: PathBuf,
}

impl Failure {
    /// `copy` is what the step called the source, and `source` is the user's own folder.
    pub fn new(step: &'static str, output: &str, copy: &str, source: &Path, log: &Path) -> Self {
        let lines: Vec<&str> = output.lines().collect();
        let is_error = |line: &&str| {
            [
                "error:",
                "error :",
                ": error ",
                ": fatal error ",
                "CMake Error",
                "undefined reference",
                "Error:",
            ]
            .iter()
            .any(|mark| line.contains(mark))
        };
        let first = lines.iter().position(is_error);
        let is_next_step = |line: &&&str| {
            line.starts_with(['[']) || line.starts_with("ninja: build stopped") || line.starts_with("-- ")
        };
        let shown: Vec<&&str> = match first {
            Some(first) => lines[first..=first]
                .iter()
                .chain(lines[first + 1..].iter().take_while(|line| !is_next_step(line)))
                .take(EXCERPT)
                .collect(),
            None => lines[lines.len().saturating_sub(EXCERPT)..].iter().collect(),
        };
        let folder = source.display().to_string();
        // CMake hands Microsoft's compiler its files with backslashes.
        let backslashed = copy.replace('/', "\\");
        let own_path =
            |line: &&str| line.replace(if line.contains(copy) { copy } else { &backslashed }, &folder);
        // Each architecture's pass repeats an error.
        let mut seen = HashSet::new();
        let errors = lines.iter().filter(|line| is_error(line) && seen.insert(**line));
        let named = CAUSES.iter().find(|(marks, ..)| marks.iter().any(|mark| output.contains(mark)));
        let is_for_a_backend = |line: &&&str| FOR_A_BACKEND.0.iter().any(|mark| line.contains(mark));
        let named =
            named.or((step == CONFIGURE && shown.iter().any(is_for_a_backend)).then_some(&FOR_A_BACKEND));
        // CMake ignores a failed write, and fails later on the empty file.
        let no_room = files::free_space(log).is_some_and(|free| free < FULL_BELOW);
        let cause = if no_room { Some(&CAUSES[0]) } else { named };
        Self {
            step,
            excerpt: shown.into_iter().map(own_path).collect(),
            further: errors.skip(1).map(own_path).collect(),
            source: source.to_owned(),
            cause: cause.map(|&(_, cause, remedy)| (cause, remedy)),
            log: log.to_owned(),
        }
    }

    pub fn remedy(&self) -> Option<&'static str> {
        self.cause.map(|(_, remedy)| remedy)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed", self.step)?;
        if let Some((cause, _)) = self.cause {
            write!(f, ", because {cause}")?;
        }
        self.excerpt.iter().filter(|line| !line.is_empty()).try_for_each(|line| write!(f, "\n    {line}"))?;
        write!(f, "\nfull log: {}", self.log.display())
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(output: &str) -> String {
        Failure::new("the build", output, "/hipwheel/src", Path::new("/me/k"), Path::new("x.log")).to_string()
    }

    #[test]
    fn shows_the_first_error_in_the_users_own_file() {
        let output = "[1/3] Building\nFAILED: a.o\nclang++ -Werror a.hip\n/hipwheel/src/a.hip:3:1: error: no\n  3 | x\n\
                      [2/3] Building\n/hipwheel/src/b.hip:1:1: error: later\nninja: build stopped";
        assert_eq!(
            explain(output),
            "the build failed\n    /me/k/a.hip:3:1: error: no\n      3 | x\nfull log: x.log"
        );
    }

    #[test]
    fn reads_microsofts_compiler() {
        let output = [
            r"FAILED: CMakeFiles/k.dir/a.cpp.obj",
            r"cl /nologo -c D:\k\.hipwheel\src\a.cpp",
            r"D:\k\.hipwheel\src\a.cpp(1): fatal error C1083: Cannot open include file",
            r"ninja: build stopped: subcommand failed.",
        ];
        let failure = Failure::new(
            "the build",
            &output.join("\n"),
            "D:/k/.hipwheel/src",
            Path::new(r"D:\k"),
            Path::new("x"),
        );
        assert_eq!(failure.excerpt, [r"D:\k\a.cpp(1): fatal error C1083: Cannot open include file"]);
    }

    #[test]
    fn names_the_known_causes() {
        for (output, cause) in [
            ("clang++: error: cannot find ROCm device library; provide its path", "no ROCm device library"),
            (
                "CMake Error at X:\n  /usr/lib/cmake/hip-lang/hip-lang-config.cmake",
                "no hip-lang CMake package",
            ),
            ("error: IO failure on output stream: No space left on device", "the disk is full"),
            ("clang++: error: unable to execute command: Killed", "lack of memory"),
            ("c++: fatal error: Killed signal terminated program cc1plus", "lack of memory"),
        ] {
            assert!(explain(output).contains(cause), "{output}");
        }
    }
}
