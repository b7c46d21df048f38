//! What runs in front of each compiler command, inside the build environment.

mod command;
mod driver;
mod inputs;
mod launch;
mod paths;
mod unit;
mod watch;

use std::ffi::{OsStr, OsString};
use std::io::Read;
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
use super::journal::{self, Note};
use super::protocol::{self, Connection, Request, Share};
use super::settings::{BY_CMAKE, BY_GCC, Settings, clang_edit};

/// Set for the compilers that a launcher starts, so that no command is handled twice.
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
    if let Some(hip) = settings.hip.as_ref().filter(|_| is_hipcc(compiler)) {
        let mut line = Line::parse(words);
        amend::mend_gpus(&mut line, &hip.gpus);
        return hand_over(compiler, line.words());
    }
    let mut line = response::expand(words, settings.build.as_ref())?;
    hide_shims(&settings);
    let temporary = std::env::temp_dir();
    let temporary = Some(&*temporary).filter(|it| it.starts_with(&settings.build));
    varying::add(&mut settings.roots, &line, folder, temporary);
    amend::amend(&mut line, &settings);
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

    let roots = Roots::of(&settings.roots);
    let sources = Vec::from_iter(line.sources().map(|it| roots.label(folder, it.name())));
    Note::of(folder, &line.words(), &sources).keep(settings.build.as_ref())?;

    // Nobody listens when a person runs Ninja by hand.
    let Ok(mut server) = Connection::open(settings.build.as_ref()) else {
        let call = Call::new(compiler.into(), line, folder.into(), &roots);
        let call = cuid::add(call, &roots, settings.build.as_ref());
        return Ok(exit_code(run_plainly(&call, &std::env::temp_dir())?));
    };
    let share = server.ask(Request::Hello)?;
    stop_with(server.0.try_clone()?);
    let success = serve(compiler, line, folder, &settings, &share)?;
    // Any other build system may go on after a failure, as a configure check does.
    if !success && by == BY_CMAKE && folder == settings.build {
        server.tell_of_failure()?;
    }
    Ok(exit_code(success))
}

/// Runs the command's compiles and its link, each in the pool. Gives whether all succeeded.
fn serve(compiler: &str, line: Line, folder: &str, settings: &Settings, share: &Share) -> Result<bool> {
    let (build, roots) = (Path::new(&settings.build), Roots::of(&settings.roots));
    let call = |line: &Line| {
        cuid::add(Call::new(compiler.into(), line.clone(), folder.into(), &roots), &roots, build)
    };
    let compile =
        |line: &Line, share| Launch { call: &call(line), build, share, plain: settings.plain }.run();
    let link = |line: &Line| {
        let mut slot = Connection::open(build)?;
        slot.acquire(None)?;
        run_plainly(&call(line), &protocol::folder(build))
    };
    if line.sources().next().is_none() {
        return link(&line);
    }
    let separate = separate::separate(&line, line.compiles_hip() || is_clang(compiler));
    let compile_all = |lines: &[Line], share| {
        anyhow::Ok(launch::in_parallel(lines, |line| compile(line, share))?.into_iter().all(|it| it))
    };
    // Files beside the object would get other names.
    let words = line.words();
    match separate.filter(|_| obstacles::find(&words, &[]).is_none() && beside::flag(&words).is_none()) {
        None => compile(&line, share),
        Some(Separate { compiles, link: None }) => compile_all(&compiles, share),
        Some(Separate { compiles, link: Some(last) }) => {
            Note::of(folder, &last.line.words(), &[]).keep(build)?;
            let _objects = files::Partial::new(last.folder.into())?;
            // A compile that was dropped from a failing build leaves no object.
            let is_made = |line: &Line| line.value("-o").is_some_and(|it| Path::new(it).exists());
            Ok(compile_all(&compiles, &Share::Everything)?
                && compiles.iter().all(is_made)
                && link(&last.line)?)
        }
    }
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

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Once hipwheel is gone, however it went, no compiler may go on writing into the tree. Ninja gives each
/// command a process group of its own.
fn stop_with(mut server: impl Read + Send + 'static) {
    std::thread::spawn(move || {
        let _ = server.read_to_end(&mut Vec::new());
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
    });
}
