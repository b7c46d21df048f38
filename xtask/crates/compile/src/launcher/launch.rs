//! One compile of one file: split by GPU if it can be, else cached as a whole, else run as it is.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hipwheel_support::files;

use super::command::call::Call;
use super::command::depfile;
use super::command::line::Language;
use super::driver::beside;
use super::driver::identity::Identity;
use super::driver::obstacles;
use super::driver::probe;
use super::driver::steps::{Split, Steps};
use super::driver::template;
use super::driver::wrapper;
use super::inputs::Files;
use super::unit::diagnostics;
use super::unit::pass::Pass;
use super::unit::{Finished, Unit};
use crate::journal::{self, Note};
use crate::protocol::{self, Connection, Outcome, Report, Request, Share};

pub struct Launch<'a> {
    pub call: &'a Call,
    pub build: &'a Path,
    pub share: &'a Share,
    pub plain: bool,
}

/// The passes over one file, and the programs that they run.
struct Work {
    devices: Vec<Pass>,
    host: Pass,
    identity: Identity,
    warnings: String,
    /// Why a file with device code has only the one pass.
    not_split: Option<String>,
}

impl Launch<'_> {
    /// Whether the compile succeeded.
    pub fn run(&self) -> Result<bool> {
        let scratch = tempfile::tempdir_in(protocol::folder(self.build))?;
        let scratch = scratch.path().to_str().context("a temporary name is not UTF-8")?;
        let files = Files::new(&self.call.roots, scratch.as_ref())?;
        let work = (!self.plain).then(|| self.plan(scratch).map_err(|why| format!("{why:#}")));
        let success = match work {
            Some(Ok(Work { not_split: Some(why), .. }) | Err(why)) if self.leaves_the_object() => {
                let report = self.call.report(None, Outcome::Left { reason: why });
                Connection::open(self.build)?.report(report).and_then(|()| self.leave())
            }
            None if self.leaves_the_object() => self.leave(),
            Some(Ok(work)) => self.compile(work, &files, scratch),
            Some(Err(why)) => self.uncached(Some(why), scratch),
            None => self.uncached(None, scratch),
        };
        if success.is_err() {
            // A full disk may have cut it short.
            let _ = self.leave();
        }
        success
    }

    /// An error is the reason to leave the command as it is.
    fn plan(&self, scratch: &str) -> Result<Work> {
        let (call, server) = (self.call, &mut Connection::open(self.build)?);
        call.check_form()?;
        let steps = template::steps_of(call, server, scratch)?;
        if let Some(obstacle) = obstacles::find(&call.arguments, &steps.list) {
            bail!(obstacle);
        }
        self.note_native_cpu(&steps)?;
        let helpers = wrapper::helpers(&steps.list);
        let programs = steps.list.iter().map(|step| &step[0]).chain([&call.compiler]).chain(&helpers);
        let identity = Identity::of(server, programs)?;
        let split = steps.has_device_code().then(|| self.split(&steps, &identity.digest, scratch));
        let not_split = match split {
            Some(Ok((devices, host))) => {
                return Ok(Work { devices, host, identity, warnings: steps.warnings, not_split: None });
            }
            Some(Err(why)) => Some(format!("{why:#}")),
            None => None,
        };
        let host = Pass::whole(call, steps, scratch)?;
        Ok(Work { devices: Vec::new(), host, identity, warnings: String::new(), not_split })
    }

    fn split(&self, steps: &Steps, identity: &str, scratch: &str) -> Result<(Vec<Pass>, Pass)> {
        if !beside::files(&steps.list, "", scratch).is_empty() {
            let flag = beside::flag(&self.call.arguments).map_or("a flag".into(), |it| format!("`{it}`"));
            bail!("{flag} {}", obstacles::SIDE_FILES);
        }
        // A connection of its own, whose end gives up any claim that other launchers wait for.
        let server = &mut Connection::open(self.build)?;
        let split = Split::of(&wrapper::unwrap(steps, server, identity, scratch)?)?;
        if let Some(objection) = probe::objection(server, self.call, &split, identity, scratch)? {
            bail!(objection);
        }
        Pass::split(split, scratch)
    }

    fn compile(&self, mut work: Work, files: &Files, scratch: &str) -> Result<bool> {
        if let Share::DeviceCodeExcept(others) = self.share {
            work.devices.retain(|pass| !pass.architecture.as_ref().is_some_and(|it| others.contains(it)));
        }
        let unit = &Unit {
            call: self.call,
            files,
            identity: &work.identity.digest,
            scratch,
            build: self.build,
            not_split: work.not_split.as_deref(),
        };
        let mut finished = in_parallel(&work.devices, |pass| unit.make(pass, &[]))?;
        let is_made = |it: &Finished| matches!(it, Finished::Made { .. });
        if finished.iter().all(is_made) && !self.leaves_the_object() {
            finished.push(unit.make(&work.host, &finished)?);
        }

        let passes = || work.devices.iter().chain([&work.host]);
        match (&work.devices[..], &finished[..]) {
            ([], [only]) => eprint!("{}", only.printed()),
            _ => {
                let outputs = Vec::from_iter(passes().map(|it| it.architecture.as_deref()).zip(&finished));
                eprint!("{}{}", work.warnings, diagnostics::merge(&outputs, scratch));
            }
        }
        if finished.iter().any(|it| matches!(it, Finished::Failed { .. })) {
            return self.leave().map(|_| false);
        }
        if finished.iter().filter(|it| is_made(it)).count() <= work.devices.len() {
            return self.leave();
        }
        let read = finished.iter().flat_map(|it| match it {
            Finished::Made { read, .. } => &read[..],
            _ => &[],
        });
        // A relative name may be one of the build's own outputs by chance, and that would make a cycle.
        let named = passes().flat_map(|pass| pass.named_files(self.call, scratch));
        let named = named.filter(|it| it.starts_with('/')).map(Into::into);
        let all: BTreeSet<String> = read.chain(&work.identity.files).cloned().chain(named).collect();
        depfile::write(self.call, &all)?;
        Ok(true)
    }

    /// A shard still compiles plain C and C++, which Ninja only asks of it for a tool that makes sources.
    fn leaves_the_object(&self) -> bool {
        self.call.is_hip && matches!(self.share, Share::DeviceCodeExcept(_))
    }

    /// Succeeds without an object, so that the next run of Ninja comes back to it.
    fn leave(&self) -> Result<bool> {
        let object = self.call.output().map(Path::new).filter(|it| it.is_file());
        object.map_or(Ok(()), files::remove).map(|()| true)
    }

    /// `reason` is `None` under `--plain`.
    fn uncached(&self, reason: Option<String>, scratch: &str) -> Result<bool> {
        if let Ok(steps) = Steps::of(self.call, scratch.as_ref()) {
            self.note_native_cpu(&steps)?;
        }
        let (mut server, unit) = (Connection::open(self.build)?, self.call.unit(None));
        if !server.acquire(Some(unit))? {
            return self.leave();
        }
        let success = run_plainly(self.call, scratch.as_ref())?;
        server.ask(Request::Release)?;
        // A command that fails may be a test of a flag, and assembly takes no time.
        let matters = success && self.call.line().sources().any(|it| it.language != Some(Language::Other));
        let report = Report {
            not_split: reason.clone().filter(|_| matters && self.call.line().compiles_hip()),
            not_cached: reason.clone().filter(|_| matters),
            ..self
                .call
                .report(None, Outcome::Unsplit { reason: reason.unwrap_or("--plain was given".into()) })
        };
        server.report(report)?;
        Ok(success)
    }

    /// A script, a configuration file or a variable can add `-march=native`, and only the steps show that.
    fn note_native_cpu(&self, steps: &Steps) -> Result<()> {
        let call = self.call;
        if steps.list.iter().any(|step| journal::lists_this_cpu(step)) {
            let arguments = [&call.arguments[..], &["-march=native".to_owned()]].concat();
            Note::of(&call.folder, &arguments, std::slice::from_ref(&call.file)).keep(self.build)?;
        }
        Ok(())
    }
}

/// Gives each item a thread. The pool decides how many of them run a compiler at once.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a compile does not panic")).collect()
    })
}

/// One compiler run. Its depfile would name only the host's headers, so every pass is made to list its own.
pub(crate) fn run_plainly(call: &Call, scratch: &Path) -> Result<bool> {
    let (mut command, headers) = (call.command(), tempfile::NamedTempFile::new_in(scratch)?);
    if call.is_hip {
        command.envs(depfile::header_variables(&headers.path().to_string_lossy()));
    }
    let status = command.status().with_context(|| format!("cannot run `{}`", call.compiler))?;
    if let Some(Ok(host)) = call.depfile().filter(|_| status.success() && call.is_hip).map(depfile::read) {
        let all =
            host.into_iter().chain(depfile::read_headers(headers.path())?).chain([call.compiler.clone()]);
        depfile::write(call, &all.collect::<BTreeSet<_>>())?;
    }
    if let Some(signal) = status.signal() {
        bail!("{} ended due to signal {signal}", call.compiler);
    }
    Ok(status.success())
}
