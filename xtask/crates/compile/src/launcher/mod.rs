//! What runs in front of each compiler command, inside the build environment.

mod child;
mod command;
mod driver;
mod inputs;
mod launch;
mod part;
mod paths;
mod share;
mod slot;
mod unit;
mod watch;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use hipwheel_support::files;

use self::command::call::Call;
use self::command::line::{Goal, Item, Line};
use self::command::separate::Separate;
use self::command::{amend, cuid, response, separate};
use self::driver::{beside, obstacles};
use self::launch::{Launch, run_plainly};
use self::paths::roots::Roots;
use self::paths::varying;
use self::slot::{Admission, Slot};
use super::journal::{self, Note};
use super::protocol::{self, Connection, Event, Request};
use super::settings::{BY_CMAKE, BY_GCC, Settings, clang_edit};
use super::task::{Stage, UnitId};

/// This is set for the compilers that a launcher starts, so that no command is handled twice.
const LAUNCHED: &str = "HIPWHEEL_LAUNCHED";

/// `arguments` are the settings file, who runs the launcher, and the compiler's command.
pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let [settings, by, compiler, rest @ ..] = &arguments[..] else {
        bail!("the compiler launcher is for builds to run");
    };
    let mut settings = Settings::read(settings.as_ref())?;
    let folder = std::env::current_dir()?;
    if by == BY_GCC {
        hide_shims(&settings);
        stop_watching(&settings);
        return watch::run(
            &compiler.to_string_lossy(),
            rest,
            &folder.to_string_lossy(),
            settings.build.as_ref(),
        );
    }
    let words: Option<Vec<String>> = rest.iter().map(|it| it.to_str().map(Into::into)).collect();
    let is_first = std::env::var_os(LAUNCHED).is_none();
    let (Some(folder), Some(compiler), Some(words), true) =
        (folder.to_str(), compiler.to_str(), words, is_first)
    else {
        hide_shims(&settings);
        return hand_over(compiler, rest);
    };
    // These two come back through a shim.
    if compiler.starts_with(&settings.shims) {
        return hand_over(compiler, rest);
    }
    if settings.hip.is_some() && is_hipcc(compiler) {
        let mut line = Line::parse(words);
        amend::mend_gpus(&mut line, &[]);
        return hand_over(compiler, line.words());
    }
    let mut line = response::expand(words, settings.build.as_ref())?;
    hide_shims(&settings);
    let temporary = std::env::temp_dir();
    let temporary =
        Some(&*temporary).filter(|it| it.starts_with(&settings.build) || settings.gpu_stamp.is_some());
    varying::add(&mut settings.roots, &line, folder, temporary);
    // Without `--arch`, hipcc may have named this machine's GPUs.
    let is_open = amend::leaves_gpus_open(&line) || settings.hip.iter().all(|hip| hip.gpus.is_empty());
    amend::amend(&mut line, &settings);
    let gpu_stamp = settings.gpu_stamp.clone().filter(|_| is_open && line.compiles_hip());
    let files = || line.items.iter().filter(|it| it.is_file()).map(Item::name);
    let is_trial = files().chain([folder]).any(journal::is_trial) || line.value("-o") == Some("/dev/null");
    // nvcc's temporary files have names that never repeat.
    let is_unnamed = files().any(|it| it == "-" || it.contains("/tmpxft_"));
    if is_trial || !is_unnamed {
        stop_watching(&settings);
    }
    if is_trial || is_unnamed || matches!(line.goal(), Goal::Answer | Goal::Text) {
        return hand_over(compiler, line.words());
    }

    let roots = Roots::from_pairs(&settings.roots);
    let sources = Vec::from_iter(line.sources().map(|it| roots.label(folder, it.name())));
    Note::new(folder, &line.words(), &sources).keep(settings.build.as_ref())?;

    let success = Invocation { compiler, folder, settings: &settings, gpu_stamp }.serve(line)?;
    // Any other build system may go on after a failure, as a configure check does.
    if !success
        && by == BY_CMAKE
        && folder == settings.build
        && let Ok(mut server) = Connection::open(folder.as_ref())
    {
        server.ask(Request::Failed)?;
        // It has to stay open until this process has ended.
        std::mem::forget(server);
    }
    Ok(if success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// One command of the build.
struct Invocation<'a> {
    compiler: &'a str,
    folder: &'a str,
    settings: &'a Settings,
    gpu_stamp: Option<String>,
}

impl Invocation<'_> {
    fn build(&self) -> &Path {
        self.settings.build.as_ref()
    }

    /// Runs the command's compiles and its link, each in the pool. Tells whether all succeeded.
    fn serve(&self, line: Line) -> Result<bool> {
        let admit = |line: &Line| Admission::wait(self.build(), line.value("-o").unwrap_or_default());
        let is_clang = || line.compiles_hip() || is_clang(self.compiler);
        let separate = line.sources().next().and_then(|_| separate::separate(&line, is_clang()));
        // Files beside the object would get other names.
        let bears_it =
            |words: Vec<String>| obstacles::find(&words, &[]).is_none() && beside::flag(&words).is_none();
        let Some(Separate { compiles, link }) = separate.filter(|_| bears_it(line.words())) else {
            return self.run(&line, admit(&line)?, true);
        };
        // The build may run a program that it links, so a shard makes all of that.
        let may_stub = link.is_none() || line.has("-shared");
        let compile_all =
            || slot::in_turn(&compiles, admit, |line, admission| self.run(line, admission, may_stub));
        let Some(link) = link else { return Ok(!compile_all()?.contains(&false)) };
        Note::new(self.folder, &link.line.words(), &[]).keep(self.build())?;
        let _objects = files::Partial::new(link.folder.into())?;
        // A compile that was dropped from a failing build leaves no object.
        let is_made = |line: &Line| line.value("-o").is_some_and(|it| Path::new(it).exists());
        Ok(!compile_all()?.contains(&false)
            && compiles.iter().all(is_made)
            && self.run(&link.line, admit(&link.line)?, true)?)
    }

    fn run(&self, line: &Line, admission: Option<Admission>, may_stub: bool) -> Result<bool> {
        let (build, roots) = (self.build(), Roots::from_pairs(&self.settings.roots));
        let mut call = cuid::add(
            Call::new(self.compiler.into(), line.clone(), self.folder.into(), &roots),
            &roots,
            build,
        );
        call.gpu_stamp.clone_from(&self.gpu_stamp);
        let ran = match admission.as_ref().map(|it| it.welcome.clone()) {
            None => run_plainly(&call, &std::env::temp_dir())?,
            Some(mut welcome) if line.sources().next().is_some() => {
                welcome.shard = welcome.shard.filter(|_| may_stub);
                return Launch { call: &call, build, welcome: &welcome, plain: self.settings.plain }.run();
            }
            Some(welcome) if welcome.is_shard && line.items.iter().any(is_stub) => {
                call.output().map_or(Ok(()), |output| fs_err::write(output, ""))?;
                return Connection::open(build)?.tell(Event::Stubbed).map(|()| true);
            }
            Some(_) => {
                let task =
                    (UnitId { file: files::file_name(call.object.as_ref()), ..call.unit(None) }, Stage::Link);
                let link = || run_plainly(&call, &protocol::folder(build));
                Slot::acquire(build, Some(task))?.map_or_else(link, |mut slot| slot.run(Stage::Link, link))?
            }
        };
        eprint!("{}", ran.printed);
        Ok(ran.success)
    }
}

fn is_stub(item: &Item) -> bool {
    item.is_file() && std::fs::metadata(item.name()).is_ok_and(|it| it.is_file() && it.len() == 0)
}

fn is_clang(compiler: &str) -> bool {
    let real = which::which(compiler).ok().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
    [compiler.as_ref(), real.as_path()].iter().any(|it| files::file_name(it).contains("clang"))
}

fn hand_over<S: AsRef<OsStr>>(
    program: impl AsRef<OsStr>,
    words: impl IntoIterator<Item = S>,
) -> Result<ExitCode> {
    let error = Command::new(&program).args(words).exec();
    Err(error).with_context(|| format!("cannot run `{}`", program.as_ref().display()))
}

fn is_hipcc(compiler: &str) -> bool {
    let name = files::file_name(compiler.as_ref());
    name == "hipcc" || name.starts_with("hipcc.")
}

/// Gives the compilers that this process starts the variables of a build without shims.
fn hide_shims(settings: &Settings) {
    set_variable("PATH", without_shims("PATH", settings));
    if let Some(folder) = &settings.clang_folder {
        set_variable("HIP_CLANG_PATH", Some(folder.into()));
    }
    set_variable(LAUNCHED, Some("1".into()));
}

/// Takes away the variables that make a compiler report itself to the journal.
fn stop_watching(settings: &Settings) {
    set_variable("COMPILER_PATH", without_shims("COMPILER_PATH", settings));
    if std::env::var("CCC_OVERRIDE_OPTIONS").is_ok_and(|it| it == clang_edit(&settings.shims)) {
        set_variable("CCC_OVERRIDE_OPTIONS", None);
    }
}

fn without_shims(name: &str, settings: &Settings) -> Option<OsString> {
    let list = std::env::var_os(name)?;
    let real = std::env::split_paths(&list).filter(|folder| !folder.starts_with(&settings.shims));
    std::env::join_paths(real).ok().filter(|it| !it.is_empty())
}

fn set_variable(name: &str, value: Option<OsString>) {
    // SAFETY: the launcher has started no thread yet.
    match value {
        Some(value) => unsafe { std::env::set_var(name, value) },
        None => unsafe { std::env::remove_var(name) },
    }
}
