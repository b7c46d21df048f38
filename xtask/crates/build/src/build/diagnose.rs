//! Turns a failed step's output into its cause and, where that is a known one, the remedy.

use std::fmt;
use std::path::{Path, PathBuf};

use hipwheel_formats::python::setup_py::requirement_for;
use hipwheel_formats::rocm::Backend;
use hipwheel_formats::rocm::debian::{self, ONLY_IN_EXPERIMENTAL};
use hipwheel_plan::matrix::{Debian, Variables};
use hipwheel_support::error::Fault;
use hipwheel_support::files;
use hipwheel_support::text::join;

use super::excerpt::{BuildLog, is_statement};
use super::runner::Build;

/// With fewer free bytes than this, a failure is put down to the disk.
const FULL_BELOW: u64 = 1 << 20;
/// A line is cut after this many characters, since it may quote a whole command.
const WIDTH: usize = 500;

/// Each row has what to look for, the cause, and the remedy. The full disk comes first.
const CAUSES: [(&[&str], &str, &str); 5] = [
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
        "give the machine more memory, split the file, or lower --jobs",
    ),
    (
        &[
            "relocation truncated to fit: R_X86_64_",
            "is not in [-2147483648, 2147483647]",
            "PC-relative offset overflow",
        ],
        "a library would be larger than 2 GiB, which x86-64 code cannot reach across. Device code is the usual cause",
        "add `--offload-compress` to `hip-flags`, build for fewer GPUs, or make several wheels with `wheel.families`",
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

pub(crate) const CONFIGURE: &str = "the configure";
/// This cause applies only where hipwheel itself has run CMake.
const FOR_A_BACKEND: (&[&str], &str, &str) = (
    &["nanobind", "pybind11", "SKBUILD", "scikit-build", "Torch", "Could NOT find Python"],
    "it needs what a Python build backend provides",
    "if the project builds an extension module, set `driver: pep517` under `project`",
);

/// This cause only shows in the line of source that the compiler quotes.
const IN_QUOTED_SOURCE: (&[&str], &str, &str) = (
    &["[[__gnu__::__noinline__]]"],
    "HIP's headers define `__noinline__` as a macro, which breaks this GCC's own headers",
    "set `glibc: 2.28` under `project`, which builds with GCC 13, or include the standard headers before HIP's",
);

/// The name of a header, a library or a CMake package that is missing stands between the two texts of one pair.
const MISSING: [(&str, &str); 8] = [
    ("fatal error: '", "' file not found"),
    ("fatal error: ", ": No such file"),
    ("cannot find -l", " "),
    ("unable to find library -l", " "),
    ("provided by \"", "\""),
    ("Could NOT find ", " "),
    ("Dependency \"", "\" not found"),
    ("library '", "' not found"),
];
const ABSENCES: [&str; 9] = [
    "not found",
    "no such file",
    "not find",
    "not contain",
    "not exist",
    "not an existing",
    "no sources",
    "missing",
    "submodule",
];

/// A failed configure, compile or load.
#[derive(Debug)]
pub struct Failure {
    pub step: &'static str,
    /// These lines state the cause, with the paths of the user's own source folder.
    pub excerpt: Vec<String>,
    /// This has the first line of each later error, with the same paths.
    pub further: Vec<String>,
    /// This is the user's own source folder. CMake names files from there.
    pub source: PathBuf,
    cause: Option<(String, String)>,
    log: PathBuf,
}

impl Failure {
    /// `copy` is what the step called the source, and `source` is the user's own folder. `root` is the toolchain,
    /// if that is a Debian root.
    pub fn new(
        step: &'static str,
        output: &str,
        copy: &str,
        source: &Path,
        root: Option<&Debian>,
        log: &Path,
    ) -> Self {
        let output = anstream::adapter::strip_str(output).to_string();
        let folder = source.display().to_string();
        // CMake hands Microsoft's compiler its files with backslashes.
        let backslashed = copy.replace('/', "\\");
        let shown = |line: &str| {
            let line = line.replace(if line.contains(copy) { copy } else { &backslashed }, &folder);
            line.char_indices().nth(WIDTH).map_or(line.clone(), |(end, _)| format!("{}…", &line[..end]))
        };
        let (excerpt, further) = BuildLog::new(&output).cause();
        let [excerpt, further] = [excerpt, further].map(|lines| lines.into_iter().map(shown).collect());
        let mut failure =
            Self { step, excerpt, further, source: source.to_owned(), cause: None, log: log.to_owned() };

        let is_said = |marks: &[&str]| {
            output.lines().any(|line| marks.iter().any(|mark| line.contains(mark)) && is_statement(line))
        };
        // CMake ignores a failed write, and fails later on the empty file.
        let no_room = files::free_space(log).is_some_and(|free| free < FULL_BELOW);
        let mut known = CAUSES.iter().find(|(marks, ..)| no_room || is_said(marks));
        if known.is_none() && step == CONFIGURE && failure.mentions(FOR_A_BACKEND.0) {
            known = Some(&FOR_A_BACKEND);
        }
        if known.is_none() && failure.excerpt.iter().any(|line| line.ends_with(IN_QUOTED_SOURCE.0[0])) {
            known = Some(&IN_QUOTED_SOURCE);
        }
        failure.cause = known
            .map(|&(_, cause, remedy)| (cause.to_owned(), remedy.to_owned()))
            .or_else(|| failure.missing_module())
            .or_else(|| failure.missing_packages(root?));
        failure
    }

    pub fn remedy(&self) -> Option<&str> {
        self.cause.as_ref().map(|(_, remedy)| remedy.as_str())
    }

    /// Tells whether the errors hold one of `marks`.
    pub(super) fn mentions(&self, marks: &[&str]) -> bool {
        let text = self.text();
        marks.iter().any(|mark| text.contains(mark))
    }

    /// Tells whether a file that is missing from the source could be the cause.
    pub(super) fn may_lack_a_file(&self) -> bool {
        let text = self.text().to_lowercase();
        self.cause.is_none() && ABSENCES.iter().any(|mark| text.contains(mark))
    }

    /// Gives all the errors as one line, since CMake wraps its messages. The name of the user's folder is left out.
    fn text(&self) -> String {
        let lines = self.excerpt.iter().chain(&self.further).filter(|line| is_statement(line));
        let text = join(lines, " ").replace(&self.source.display().to_string(), "");
        join(text.split_whitespace(), " ") + " "
    }

    fn missing_module(&self) -> Option<(String, String)> {
        let text = self.text();
        let module = text.split_once("No module named ")?.1.split(' ').next()?.trim_matches(['\'', '"']);
        // No requirement brings the project's own module, or another part of a package that is installed.
        let is_own =
            [module.to_owned(), format!("{module}.py")].iter().any(|it| self.source.join(it).exists());
        if is_own || module.contains('.') {
            return None;
        }
        let remedy = if module == "torch" {
            "list PyTorch's versions under `project.torch`, with `driver: pep517`".to_owned()
        } else {
            let requirement = requirement_for(module).unwrap_or(module);
            format!(
                "name the package that has it under `project`, as in `build-requires: [\"{requirement}\"]`"
            )
        };
        Some((format!("the Python module {module} is not among the build requirements"), remedy))
    }

    fn missing_packages(&self, root: &Debian) -> Option<(String, String)> {
        let (text, mut missing) = (self.text(), std::collections::BTreeSet::new());
        for (before, after) in MISSING {
            let names = text.split(before).skip(1).filter_map(|rest| Some(rest.split_once(after)?.0));
            let names = names.filter(|name| !name.contains(' ')).map(|name| name.trim_end_matches(':'));
            missing.extend(names.filter_map(debian::package).filter(|it| !root.packages.contains(it)));
        }
        let names = join(&missing, ", ");
        let mut remedy = format!("add {names} to the target's `debian.packages`");
        if missing.contains(ONLY_IN_EXPERIMENTAL) && root.suite.to_string() != "experimental" {
            remedy += ". If apt refuses it beside hipcc, use `suite: experimental` with `rocm: 7.2`";
        }
        (!missing.is_empty()).then(|| (format!("the Debian root lacks {names}"), remedy))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed", self.step)?;
        if let Some((cause, _)) = &self.cause {
            write!(f, ", because {cause}")?;
        }
        self.excerpt.iter().filter(|line| !line.is_empty()).try_for_each(|line| write!(f, "\n    {line}"))?;
        write!(f, "\nfull log: {}", self.log.display())
    }
}

impl std::error::Error for Failure {}

/// A HIP target's build ended well, and compiled no HIP file. The remedy is most likely one of the project's
/// switches, which the tool finds in `source` as `init` does.
#[derive(Debug)]
pub struct NoHipCode {
    pub fault: Fault,
    pub source: PathBuf,
    pub package: String,
    /// These are the variables and the CMake options that the matrix has set.
    pub given: Variables,
}

impl NoHipCode {
    /// Marks `error` as such, if the build is one that should compile HIP.
    pub(super) fn mark(build: &Build, error: anyhow::Error) -> anyhow::Error {
        let (spec, target) = (build.spec, &build.spec.target);
        if target.backend() != Backend::Hip || spec.base_wheel().is_some() {
            return error;
        }
        let given = [&target.env, &target.cmake].into_iter().chain(spec.pep517().map(|recipe| &recipe.env));
        let (given, source) =
            (given.flat_map(Clone::clone).collect(), build.run.snapshot.folder().to_owned());
        Self { fault: Fault::from_error(&error), source, package: spec.package.to_string(), given }.into()
    }
}

impl fmt::Display for NoHipCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fault.fmt(f)
    }
}

impl std::error::Error for NoHipCode {}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(output: &str) -> String {
        Failure::new("the build", output, "/hipwheel/src", Path::new("/me/k"), None, Path::new("x.log"))
            .to_string()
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
            None,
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

    #[test]
    fn quoted_source_and_warnings_name_no_cause() {
        let output = "a.c:1:1: warning: out of memory\n  1 | puts(\"error: out of memory\");\n\
                      UserWarning: Failed to initialize NumPy: No module named 'numpy'\n\
                      a.c:2:1: \x1b[1;31merror: \x1b[0mno";
        assert_eq!(explain(output), "the build failed\n    a.c:2:1: error: no\nfull log: x.log");
    }
}
