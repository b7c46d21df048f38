//! What runs in front of each compiler command, inside the build environment.

mod amend;
mod call;
mod depfile;
mod diagnostics;
mod identity;
mod inputs;
mod line;
mod mentions;
mod pass;
mod probe;
mod roots;
mod steps;
mod unit;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use self::call::Call;
use self::identity::Identity;
use self::inputs::Files;
use self::line::{Goal, Line};
use self::pass::Pass;
use self::roots::Roots;
use self::steps::Steps;
use self::unit::{Finished, Unit};
use super::journal::Note;
use super::protocol::{self, Connection, Outcome, Report, Request, Share};
use super::settings::{BY_CMAKE, Settings};
use crate::engine::INSIDE;
use crate::support::files;

/// Set for the compilers that a launcher starts, so that no command is handled twice.
const LAUNCHED: &str = "HIPWHEEL_LAUNCHED";

/// Where CMake and Meson try out the compiler, under names that never repeat.
const TRIAL_FOLDERS: [&str; 4] = ["/CMakeScratch/", "/CMakeFiles/CMakeTmp", "/CompilerId", "/meson-private/"];

/// `arguments` are the settings file, who runs the launcher, and the compiler's command.
pub fn main(arguments: Vec<OsString>) -> Result<ExitCode> {
    let [settings, by, compiler, rest @ ..] = &arguments[..] else {
        bail!("the compiler launcher is for builds to run");
    };
    let settings = Settings::read(settings.as_ref())?;
    let folder = std::env::current_dir()?;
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
    let mut line = Line::expanded(words);
    if let Some(hip) = settings.hip.as_ref().filter(|_| is_hipcc(compiler)) {
        amend::mend_gpus(&mut line, &hip.gpus);
        return hand_over(compiler, line.words());
    }
    hide_shims(&settings);
    amend::amend(&mut line, &settings);
    let call = Call::new(compiler.into(), line.words(), folder.into(), &Roots::of(&settings.roots));
    if matches!(line.goal(), Goal::Answer | Goal::Text) || is_trial(&line, folder) {
        return hand_over(compiler, line.words());
    }

    let build = Path::new(&settings.build);
    let in_project = |source: &line::Item| {
        let file = call.roots.fixed(&Path::new(folder).join(source.name()).to_string_lossy());
        file.strip_prefix(&format!("{INSIDE}/src/")).unwrap_or(&file).to_owned()
    };
    Note::of(folder, &call.arguments, &Vec::from_iter(line.sources().map(in_project))).keep(build)?;

    // Nobody listens when a person runs Ninja by hand.
    let Ok(mut server) = Connection::open(build) else {
        return Ok(exit_code(run_plainly(&call, &std::env::temp_dir())?));
    };
    let share = server.ask(&Request::Hello)?;
    stop_with(server.0.try_clone()?);
    let scratch = tempfile::tempdir_in(protocol::folder(build))?;
    let scratch_path = scratch.path().to_str().context("a temporary name is not UTF-8")?;
    if line.sources().next().is_none() {
        let mut slot = Connection::open(build)?;
        slot.ask::<bool>(&Request::Acquire(None))?;
        return Ok(exit_code(run_plainly(&call, scratch.path())?));
    }
    let success = Launch { call: &call, build, scratch: scratch_path, share }.run(settings.plain);
    if success.is_err() {
        // A full disk may have cut it short.
        call.value("-o").map(std::fs::remove_file);
    }
    let success = success?;
    // Any other build system may go on after a failure, as a configure check does.
    if !success && by == BY_CMAKE && folder == settings.build {
        server.send(&Request::Failed, &[])?;
    }
    Ok(exit_code(success))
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

/// Whether the files are a build system's test of the compiler, or nvcc's temporary ones.
fn is_trial(line: &Line, folder: &str) -> bool {
    let mut paths = line.items.iter().filter(|it| it.is_file()).map(|it| it.name()).chain([folder]);
    paths.any(|path| TRIAL_FOLDERS.iter().any(|it| path.contains(it)) || path.contains("/tmpxft_"))
}

/// Gives the compilers that this process starts the variables of a build without shims.
fn hide_shims(settings: &Settings) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let real = std::env::split_paths(&path).filter(|folder| !folder.starts_with(&settings.shims));
    let path = std::env::join_paths(real).ok().map(|path| ("PATH", path));
    let clang = settings.clang_folder.as_ref().map(|folder| ("HIP_CLANG_PATH", folder.into()));
    for (name, value) in [path, clang, Some((LAUNCHED, "1".into()))].into_iter().flatten() {
        // SAFETY: the launcher has started no thread yet.
        unsafe { std::env::set_var(name, value) };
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

struct Launch<'a> {
    call: &'a Call,
    build: &'a Path,
    scratch: &'a str,
    share: Share,
}

/// The passes over one file, and the programs that they run.
struct Work {
    devices: Vec<Pass>,
    host: Pass,
    identity: Identity,
    warnings: String,
}

impl Launch<'_> {
    fn run(&self, plain: bool) -> Result<bool> {
        let files = Files::new(&self.call.roots, self.scratch.as_ref())?;
        let mut server = Connection::open(self.build)?;
        let work = if plain {
            Err("--plain was given".to_owned())
        } else {
            self.plan(&mut server).map_err(|why| format!("{why:#}"))
        };
        match work {
            Ok(work) => self.compile(work, &files),
            Err(_) if self.leaves_the_object() => self.leave(),
            Err(reason) => {
                // A new connection, as the old one may hold a claim that others wait for.
                drop(server);
                self.unsplit(reason)
            }
        }
    }

    /// An error is the reason to leave the command as it is.
    fn plan(&self, server: &mut Connection) -> Result<Work> {
        let call = self.call;
        let steps = Steps::of(call, self.scratch.as_ref())?;
        if let Some(obstacle) = call::obstacle(call.arguments.iter().chain(steps.list.iter().flatten())) {
            bail!(obstacle);
        }
        ensure!(!steps.list.iter().flatten().any(|it| it.starts_with('@')), "a step reads a response file");
        let identity = Identity::of(server, steps.list.iter().map(|step| &step[0]).chain([&call.compiler]))?;
        if !steps.has_device_code() {
            let host = Pass::whole(call, steps)?;
            return Ok(Work { devices: Vec::new(), host, identity, warnings: String::new() });
        }
        let split = steps.split()?;
        if let Some(objection) = probe::objection(server, call, &split, &identity.digest, self.scratch)? {
            bail!(objection);
        }
        let (devices, host) = Pass::split(split, self.scratch)?;
        Ok(Work { devices, host, identity, warnings: steps.warnings })
    }

    fn compile(&self, mut work: Work, files: &Files) -> Result<bool> {
        if let Share::DeviceCodeExcept(others) = &self.share {
            work.devices.retain(|pass| !pass.architecture.as_ref().is_some_and(|it| others.contains(it)));
        }
        let unit = &Unit {
            call: self.call,
            files,
            identity: &work.identity.digest,
            scratch: self.scratch,
            build: self.build,
        };
        let mut finished: Vec<Finished> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                work.devices.iter().map(|pass| scope.spawn(move || unit.make(pass, String::new()))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a pass does not panic"))
                .collect::<Result<_>>()
        })?;
        let objects = finished.iter().map(|it| match it {
            Finished::Made { object, .. } => Some(object.to_string()),
            _ => None,
        });
        let mut complete = false;
        if let Some(device_code) = objects.collect::<Option<String>>().filter(|_| !self.leaves_the_object()) {
            finished.push(unit.make(&work.host, files::sha256(device_code))?);
            complete = matches!(finished.last(), Some(Finished::Made { .. }));
        }

        let printed = finished.iter().filter_map(|it| match it {
            Finished::Made { printed, .. } | Finished::Failed { printed } => Some(printed.as_str()),
            Finished::Dropped => None,
        });
        match work.devices.is_empty() {
            true => eprint!("{}", printed.collect::<String>()),
            false => eprint!("{}{}", work.warnings, diagnostics::merge(printed)),
        }
        if finished.iter().any(|it| matches!(it, Finished::Failed { .. })) {
            return Ok(false);
        }
        if !complete {
            return self.leave();
        }
        let read = finished.iter().flat_map(|it| match it {
            Finished::Made { read, .. } => &read[..],
            _ => &[],
        });
        // A relative name may be one of the build's own outputs by chance, and that would make a cycle.
        let passes = work.devices.iter().chain([&work.host]);
        let named = passes
            .flat_map(|pass| pass.named_files(self.call, self.scratch))
            .filter(|it| it.starts_with('/'));
        let all: BTreeSet<String> =
            read.chain(&work.identity.files).cloned().chain(named.map(Into::into)).collect();
        depfile::write(self.call, &all)?;
        Ok(true)
    }

    /// A shard still compiles plain C and C++, which Ninja only asks of it for a tool that makes sources.
    fn leaves_the_object(&self) -> bool {
        self.call.is_hip && matches!(self.share, Share::DeviceCodeExcept(_))
    }

    /// Succeeds without an object, so that the next run of Ninja comes back to it.
    fn leave(&self) -> Result<bool> {
        self.call.value("-o").map_or(Ok(()), |object| files::remove(object.as_ref()))?;
        Ok(true)
    }

    fn unsplit(&self, reason: String) -> Result<bool> {
        let (mut server, unit) = (Connection::open(self.build)?, self.call.unit(None));
        if !server.ask::<bool>(&Request::Acquire(Some(unit.clone())))? {
            return self.leave();
        }
        let success = run_plainly(self.call, self.scratch.as_ref())?;
        let _: Option<u64> = server.ask(&Request::Release)?;
        let outcome = Outcome::Unsplit { reason };
        let report = Report { unit, outcome, key: None, flags: self.call.flags(), entries: Vec::new() };
        server.ask::<()>(&Request::Report(report))?;
        Ok(success)
    }
}

/// One compiler run. Its depfile would name only the host's headers, so every pass is made to list its own.
fn run_plainly(call: &Call, scratch: &Path) -> Result<bool> {
    let (mut command, headers) = (call.command(), tempfile::NamedTempFile::new_in(scratch)?);
    if call.is_hip {
        command.env("CC_PRINT_HEADERS", "1").env("CC_PRINT_HEADERS_FILE", headers.path());
    }
    let status = command.status().with_context(|| format!("cannot run `{}`", call.compiler))?;
    if let Some(Ok(host)) = call.value("-MF").filter(|_| status.success() && call.is_hip).map(depfile::read) {
        let listed = fs_err::read_to_string(headers.path())?;
        let devices = listed.lines().map(|path| path.replace("\\\"", "\"").replace("\\\\", "\\"));
        depfile::write(
            call,
            &host.into_iter().chain(devices).chain([call.compiler.clone()]).collect::<BTreeSet<_>>(),
        )?;
    }
    if let Some(signal) = status.signal() {
        bail!("{} ended due to signal {signal}", call.compiler);
    }
    Ok(status.success())
}
