//! Scripts that stand in for the compilers and run the launcher, for builds that have no launcher setting.
//!
//! `bin/` goes first on `PATH`. `llvm/bin/` is `HIP_CLANG_PATH`, where every hipcc looks for clang.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fs_err::os::unix::fs::OpenOptionsExt;
use hipwheel_plan::matrix::Variables;
use hipwheel_support::files;
use hipwheel_toolchain::engine::{Environment, Job};
use tempfile::TempDir;

use super::settings::clang_edit;
use super::wiring::HipWiring;

/// Prints one fact on each line. Its first argument is the folder of the HIP compiler, or empty.
const SURVEY: &str = r#"
echo "path $PATH"
echo "set ${COMPILER_PATH+COMPILER_PATH} ${CCC_OVERRIDE_OPTIONS+CCC_OVERRIDE_OPTIONS}"
triple=$(uname -m)-linux-gnu IFS=:
for folder in $PATH; do
  for name in cc c++ gcc g++ clang clang++ amdclang amdclang++ "$triple"-gcc "$triple"-g++; do
    for found in "$folder/$name" "$folder/$name"-[0-9] "$folder/$name"-[0-9][0-9]; do
      [ -f "$found" ] && [ -x "$found" ] && set -- "$@" "$found"
    done
  done
done
if [ -n "$1" ]; then
  echo "folder ${HIP_CLANG_PATH:-$1}"
  echo "chosen $HIP_CLANG_PATH"
  for found in "${HIP_CLANG_PATH:-$1}"/*; do [ -e "$found" ] && echo "tool ${found##*/}"; done
fi
shift
[ $# = 0 ] || stat -L -c 'compiler %Y %n' "$@" || :
"#;

pub struct Shims {
    host: PathBuf,
    /// This is what commands call the folder.
    pub inside: String,
    /// Keeps a plain name for the folder, where its own would not survive hipcc's shell or `PATH`.
    pub alias: Option<TempDir>,
    /// Lasting shims are written here, and then get their name.
    draft: Option<TempDir>,
    survey: String,
}

/// Tells whether a path survives hipcc's shell and `PATH`.
pub(crate) fn is_plain(path: &str) -> bool {
    path.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/.".contains(c))
}

fn survey(environment: &Environment, hip: Option<&HipWiring>) -> Result<String> {
    let clang_folder = hip.and_then(|hip| hip.clang.rsplit_once('/')).unwrap_or_default().0;
    let job = Job::new(["/bin/sh", "-c", SURVEY, "hipwheel", clang_folder]);
    environment.capture(&job)?.success("looking for the toolchain's compilers")
}

impl Shims {
    /// Prepares shims for one build.
    pub fn prepare(environment: &Environment, folder: &Path, hip: Option<&HipWiring>) -> Result<Self> {
        let host = files::fresh_folder(folder.join("shims"))?;
        let (mut inside, mut alias) = (environment.path(&host), None);
        if !is_plain(&inside) {
            let temporary = alias.insert(tempfile::Builder::new().prefix("hipwheel-").tempdir_in("/tmp")?);
            symlink(&host, temporary.path().join("shims"))?;
            inside = format!("{}/shims", temporary.path().display());
        }
        Ok(Self { host, inside, alias, draft: None, survey: survey(environment, hip)? })
    }

    /// Prepares shims that stay in `parent`, under a name that stands for the compilers which they run.
    pub(crate) fn lasting(environment: &Environment, parent: &Path, hip: &HipWiring) -> Result<Self> {
        let (survey, draft) = (survey(environment, Some(hip))?, tempfile::tempdir_in(parent)?);
        let compilers = Vec::from_iter(survey.lines().skip(1));
        let inside =
            format!("{}/{}", parent.display(), files::fingerprint(&(compilers, &hip.clang, &hip.root)));
        Ok(Self { host: draft.path().join("shims"), inside, alias: None, draft: Some(draft), survey })
    }

    /// Adds one more script to lasting shims, and gives them their name, unless an earlier run has.
    pub(crate) fn keep_with(&self, name: &str, script: &str) -> Result<()> {
        self.create(name)?.write_all(script.as_bytes())?;
        let renamed = fs_err::rename(&self.host, &self.inside);
        if Path::new(&self.inside).is_dir() { Ok(()) } else { Ok(renamed?) }
    }

    fn facts(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        self.survey.lines().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix(' '))
    }

    pub(crate) fn clang_folder(&self) -> Option<&str> {
        self.facts("folder").next()
    }

    fn create(&self, name: &str) -> Result<fs_err::File> {
        let path = self.host.join(name);
        fs_err::create_dir_all(path.parent().context("a shim needs a folder")?)?;
        Ok(fs_err::OpenOptions::new().create_new(true).write(true).mode(0o755).open(path)?)
    }

    fn script(&self, name: &str, launcher: &[String], program: &str) -> Result<fs_err::File> {
        let mut file = self.create(name)?;
        let words = shell_words::join(launcher.iter().map(String::as_str).chain([program]));
        write!(file, "#!/bin/sh\nexec {words} \"$@\"\n")?;
        Ok(file)
    }

    /// Makes a compiler that is called by its path report to the folder `journal`. GCC finds scripts in place of its
    /// own programs, and clang writes each command down. The caller's own values of the variables stay.
    pub(crate) fn watch(&self, launcher: &[String], journal: &str) -> Result<Variables> {
        for program in ["cc1", "cc1plus", "f951", "collect2"] {
            self.script(&format!("gcc/{program}"), launcher, program)?;
        }
        fs_err::write(self.host.join("clang.cfg"), shell_words::join(["-gen-cdb-fragment-path", journal]))?;
        let mut variables = Variables::from([
            ("COMPILER_PATH".into(), format!("{}/gcc", self.inside)),
            ("CCC_OVERRIDE_OPTIONS".into(), clang_edit(&self.inside)),
        ]);
        variables.retain(|name, _| {
            std::env::var_os(name).is_none() && !self.facts("set").any(|it| it.contains(name))
        });
        Ok(variables)
    }

    /// Writes the scripts, which run `launcher`. Gives the variables that lead to them.
    pub fn write(&self, launcher: &[String], hip: Option<&HipWiring>) -> Result<Variables> {
        let script = |name: &str, compiler: &str| self.script(name, launcher, compiler);
        let mut written = HashSet::new();
        for (seconds, path) in self.facts("compiler").filter_map(|it| it.split_once(' ')) {
            let name = files::file_name(path.as_ref());
            // A project's own ccache tells compilers apart by their date.
            let date = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.parse().unwrap_or_default());
            if written.insert(name.clone()) {
                // A kept tree must go on with the compiler that it found, whatever `PATH` is by then.
                script(&format!("bin/{name}"), if self.draft.is_some() { path } else { &name })?
                    .file()
                    .set_modified(date)?;
            }
        }
        let path = self.facts("path").next().unwrap_or_default();
        let mut variables = Variables::from([("PATH".into(), format!("{}/bin:{path}", self.inside))]);
        let (Some(hip), Some(folder)) = (hip, self.clang_folder()) else { return Ok(variables) };

        // Unless the user has chosen a folder for hipcc, it runs the target's HIP compiler, whatever its name.
        let is_chosen = self.facts("chosen").any(|it| !it.is_empty());
        if !is_chosen {
            script("llvm/bin/clang++", &hip.clang)?;
        }
        fs_err::create_dir_all(self.host.join("llvm/bin"))?;
        for name in self.facts("tool").filter(|name| is_chosen || *name != "clang++") {
            let (shim, real) = (format!("llvm/bin/{name}"), format!("{folder}/{name}"));
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-');
            match stem.trim_start_matches("amd") {
                "clang" | "clang++" => drop(script(&shim, &real)?),
                _ => symlink(real, self.host.join(shim))?,
            }
        }
        // Projects find the rest of LLVM from `hipconfig --hipclangpath`.
        for name in ["include", "lib"] {
            symlink(format!("{folder}/../{name}"), self.host.join("llvm").join(name))?;
        }
        variables.insert("HIP_CLANG_PATH".into(), format!("{}/llvm/bin", self.inside));
        // hipcc gives its GPU list to a shell unquoted, so a list with semicolons must be mended before it.
        script("hipcc", &format!("{}/bin/hipcc", hip.root))?;
        variables.insert("PYTORCH_NVCC".into(), format!("{}/hipcc", self.inside));
        Ok(variables)
    }
}
