//! Edits and strips ELF files with patchelf and objcopy, and checks what they wrote.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use hipwheel_formats::binary::Linkage;
use hipwheel_support::error::Hint;
use hipwheel_support::{files, interrupt, process, ui};
use hipwheel_toolchain::toolchain::{self, patchelf};

use super::{ElfImage, appended, elf};

/// patchelf holds a file in memory twice, so only one that is larger than this is edited at a time.
const LARGE: u64 = 48 << 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Edit {
    pub soname: Option<String>,
    /// This has each needed library that gets another name.
    pub renames: Vec<(String, String)>,
    pub runpaths: Option<Vec<String>>,
    /// They become a `DT_RUNPATH`, which `LD_LIBRARY_PATH` beats, although the file had none.
    pub yields_to_variable: bool,
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Fetches a program only when a file needs it.
pub struct Editor<'a> {
    log: PathBuf,
    options: &'a toolchain::Options,
    fetching: Mutex<()>,
    large: Mutex<()>,
}

impl<'a> Editor<'a> {
    pub fn new(log: PathBuf, options: &'a toolchain::Options) -> Self {
        Self { log, options, fetching: Mutex::default(), large: Mutex::default() }
    }

    /// Writes the edited `input` to `output`.
    pub fn apply(&self, edit: &Edit, input: &Path, output: &Path) -> Result<()> {
        let shape = ElfImage::read(input)?;
        let Some(start) = shape.appended else { return self.patch(edit, &shape, input, output) };
        let image = output.with_extension("image");
        appended::copy_image(input, start, &image)?;
        self.patch(edit, &shape, &image, output)?;
        files::remove(&image)?;
        appended::restore(input, start, output)
    }

    fn patch(&self, edit: &Edit, shape: &ElfImage, input: &Path, output: &Path) -> Result<()> {
        let program = {
            let _fetching = self.fetching.lock();
            patchelf::program(self.log.clone(), self.options)
                .context("cannot get patchelf, which sets its runpaths")?
        };
        let mut command = Command::new(program);
        command.args(edit.soname.iter().flat_map(|soname| ["--set-soname", soname]));
        command.args(edit.renames.iter().flat_map(|(old, new)| ["--replace-needed", old, new]));
        match edit.runpaths.as_deref() {
            Some([]) => command.arg("--remove-rpath"),
            // A `DT_RUNPATH` would end the search in the `DT_RPATH` of the files that load this one.
            Some(paths) => command
                .args(
                    (!Linkage::of_file(input)?.has_runpath && !edit.yields_to_variable)
                        .then_some("--force-rpath"),
                )
                .args(["--set-rpath", &paths.join(":")]),
            None => &mut command,
        };
        command.arg("--output").arg(output).arg(input);
        let large = (fs_err::metadata(input)?.len() > LARGE).then(|| self.large.lock());
        process::capture(command)?.success("patchelf")?;
        drop(large);

        let check = || {
            elf::cover_program_headers(output)?;
            shape.check_kept(input, output)?;
            let Linkage { soname, needed, runpaths, versions, .. } = Linkage::of_file(output)?;
            let is_renamed = |(old, new): &(String, String)| {
                needed.contains(new) && !needed.contains(old) && versions.iter().all(|it| it.library != *old)
            };
            ensure!(edit.renames.iter().all(is_renamed), "it still needs the old names");
            ensure!(edit.soname.is_none() || soname == edit.soname, "it has the wrong soname");
            ensure!(edit.runpaths.as_ref().is_none_or(|it| *it == runpaths), "it has the wrong runpath");
            Ok(())
        };
        check()
            .context("patchelf would damage it")
            .hint("link the library that it needs statically, or list that as provided")
    }

    /// Writes `input`, which is called `name`, to `output` without its symbol table and debug data, and those to
    /// `debug`. Gives false for a file that has none, or that cannot be stripped without harm.
    pub fn strip(&self, name: &str, input: &Path, output: &Path, debug: &Path) -> Result<bool> {
        let shape = ElfImage::read(input)?;
        if !shape.can_be_stripped || shape.is_delicate || shape.appended.is_some() {
            return Ok(false);
        }
        let program = which::which("objcopy")
            .context("stripping a library needs objcopy, which is not installed")
            .hint("install binutils, or turn stripping off")?;
        let objcopy = |flags: &[&str], to: &Path| {
            let mut command = Command::new(&program);
            command.args(flags).arg(input).arg(to);
            process::capture(command)?.success("objcopy")
        };
        fs_err::create_dir_all(debug.parent().context("a file needs a folder")?)?;
        let link = format!("--add-gnu-debuglink={}", debug.display());
        let strip = || {
            objcopy(&["--only-keep-debug"], debug)?;
            objcopy(&["--strip-unneeded", "--remove-section=.gnu_debuglink", &link], output)?;
            shape.check_kept(input, output)
        };
        let Err(error) = strip() else { return Ok(true) };
        interrupt::check()?;
        ui::warn(format_args!("{name} is not stripped, since that would damage it: {error:#}"));
        files::remove(debug).map(|()| false)
    }
}
