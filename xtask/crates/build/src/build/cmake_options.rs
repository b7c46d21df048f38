//! Gives the build's CMake options to a CMake that the project's backend, or a step, runs.
//!
//! Most backends pass `CMAKE_ARGS` on. For the others, a script called `cmake` comes first on `PATH`. It adds the
//! options after the project's own, and only to a top-level configure, so a sub-build gets what the project gives
//! it. A toolchain file would reach every CMake, but it would displace the project's own.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_support::{files, ui};
use hipwheel_toolchain::engine::{Environment, Job};

use super::context::{CMAKE_GPU_LISTS, Context};
use super::runner::Build;
use super::shell::write_script;

const BUILD_TYPE: &str = "CMAKE_BUILD_TYPE";
/// Runs `$cmake`, and ends unless this is a top-level configure. Any other is started by a CMake, or by a build
/// tool from within a configured tree.
const UNLESS_TOP_LEVEL: &str = r#"
[ -z "$HIPWHEEL_IN_CMAKE" ] || exec "$cmake" "$@"
export HIPWHEEL_IN_CMAKE=1
for word; do
    case $word in
    --build|--install|--workflow|--find-package|--system-information|--version|-version|--help*|-E|-P*) exec "$cmake" "$@";;
    esac
done
folder=$PWD
while [ -n "$folder" ]; do
    [ ! -e "$folder/CMakeFiles/cmake.check_cache" ] || exec "$cmake" "$@"
    folder=${folder%/*}
done
"#;

#[derive(Clone, Default)]
pub struct CMakeOptions {
    folder: PathBuf,
    words: Vec<String>,
    build_type: Option<String>,
    /// These are the options that the matrix itself gives.
    from_matrix: Vec<String>,
}

impl CMakeOptions {
    pub fn write(context: &Context, build: &Build) -> Result<Self> {
        let folder = files::fresh_folder(build.workspace.build.join("hipwheel-cmake"))?;
        let (mut definitions, mut from_matrix) = (context.definitions.clone(), context.from_matrix.clone());
        let build_type = definitions.get(BUILD_TYPE).or(build.spec.build_type.as_ref()).cloned();
        if let Some(build_type) = build_type.clone().filter(|_| !definitions.contains_key(BUILD_TYPE)) {
            definitions.insert(BUILD_TYPE.to_owned(), build_type);
            from_matrix.push(BUILD_TYPE.to_owned());
        }
        let path = |name| context.environment.path(&folder.join(name));
        let mut script = format!("file(WRITE {} \"\")\n", bracketed(&path("was-read")));
        let mut words = vec![format!("-C{}", path("options.cmake"))];
        for (typed, value) in &definitions {
            // hipwheel's own defaults give way to the project's choice.
            let wins = from_matrix.contains(typed) || CMAKE_GPU_LISTS.contains(&typed.as_str());
            let (name, kind) = typed.split_once(':').unwrap_or((typed, "STRING"));
            let [name, text, kind] = [name, value, kind].map(bracketed);
            script += &format!("set({name} {text} CACHE {kind} \"\"{})\n", if wins { " FORCE" } else { "" });
            // Many a setup.py looks for a `-D` word, and CMake says which of those it never read. But many split
            // `CMAKE_ARGS` at spaces and leave quotes in, so only the file can carry other values whole.
            if wins && typed != BUILD_TYPE && is_one_word(value) {
                words.push(format!("-D{typed}={value}"));
            }
        }
        fs_err::write(folder.join("options.cmake"), script)?;
        Ok(Self { folder, words, build_type, from_matrix })
    }

    /// `theirs` is the `CMAKE_ARGS` that the matrix sets or passes.
    pub fn add_to(&self, job: &mut Job, theirs: Option<String>) {
        let quoted =
            |word: &String| if is_one_word(word) { word.clone() } else { shell_words::quote(word).into() };
        job.variables.insert(
            "CMAKE_ARGS".to_owned(),
            join(theirs.into_iter().chain(self.words.iter().map(quoted)), " "),
        );
        if let Some(build_type) = &self.build_type {
            // scikit-build-core also builds and installs by this name, so it has to know it.
            job.variables.entry("SKBUILD_CMAKE_BUILD_TYPE".to_owned()).or_insert(build_type.clone());
        }
    }

    /// Puts the script in front of the CMake that `job` would find, if there is one.
    pub(crate) fn intercept(&self, environment: &Environment, job: &mut Job) -> Result<()> {
        if cfg!(windows) {
            return Ok(());
        }
        let ask = Job { arguments: Vec::new(), ..job.clone() }.args(["/bin/sh", "-c", "command -v cmake"]);
        let Ok(real) = environment.capture(&ask)?.success("") else { return Ok(()) };
        let (real, words) = (shell_words::quote(&real), shell_words::join(&self.words));
        let script = format!("#!/bin/sh\ncmake={real}{UNLESS_TOP_LEVEL}exec \"$cmake\" \"$@\" {words}\n");
        write_script(&self.folder.join("bin/cmake"), &script)?;
        environment.prepend_for(job, "PATH", environment.path(&self.folder.join("bin")));
        Ok(())
    }

    pub(crate) fn were_read(&self) -> bool {
        self.folder.join("was-read").exists()
    }

    /// Refuses a build whose CMake never got the matrix's options. `printed` is the backend's output.
    pub(crate) fn check_arrived(&self, build: &Build, printed: &str) -> Result<()> {
        if self.from_matrix.is_empty() || self.were_read() {
            return Ok(());
        }
        let names = join(&self.from_matrix, ", ");
        let ran_cmake = printed.contains("-- Build files have been written to")
            || build.workspace.paths().any(|path| path.ends_with("cmake.check_cache"));
        ensure!(
            !ran_cmake,
            anyhow!("the project's backend ran CMake without the matrix's {names}").hint(
                "it neither takes `cmake` from PATH nor passes CMAKE_ARGS on; give it the options in its own \
                 way, under `env` or `wheel.config-settings`"
            )
        );
        ui::warn(format_args!("the project's backend ran no CMake, so nothing read the matrix's {names}"));
        Ok(())
    }
}

fn is_one_word(text: &str) -> bool {
    !text.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c))
}

/// Gives a CMake argument that stays text.
fn bracketed(text: &str) -> String {
    let marks = "=".repeat(text.matches('=').count() + 1);
    format!("[{marks}[{text}]{marks}]")
}
