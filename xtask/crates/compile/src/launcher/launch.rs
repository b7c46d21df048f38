//! One compile of one file: split by GPU if it can be, else cached as a whole, else run as it is.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hipwheel_support::files;

use super::child::{Listening, Ran};
use super::command::call::Call;
use super::command::line::Language;
use super::command::{amend, depfile};
use super::driver::identity::Identity;
use super::driver::steps::{Split, Steps};
use super::driver::{beside, obstacles, probe, template, wrapper};
use super::inputs::Files;
use super::slot::{self, Slot};
use super::unit::pass::Pass;
use super::unit::{Finished, Missed, Unit, diagnostics};
use super::{part, share};
use crate::journal::{self, Note};
use crate::protocol::{self, Connection, Event, Outcome, Report, Welcome};
use crate::shard::Part;
use crate::task::Stage;

/// This many of a file's units are looked for in a remote cache at once.
const LOOKUPS: usize = 4;

pub struct Launch<'a> {
    pub call: &'a Call,
    pub build: &'a Path,
    pub welcome: &'a Welcome,
    pub plain: bool,
}

/// The passes over one file, and the programs that they run.
struct Passes {
    devices: Vec<Pass>,
    host: Pass,
    identity: Identity,
    warnings: String,
    /// This says why a file with device code has only the one pass.
    not_split: Option<String>,
}

impl Launch<'_> {
    /// Tells whether the compile succeeded.
    pub fn run(&self) -> Result<bool> {
        let scratch = tempfile::tempdir_in(protocol::folder(self.build))?;
        let scratch = scratch.path().to_str().context("a temporary name is not UTF-8")?;
        let files = Files::new(&self.call.roots, scratch.as_ref())?;
        let success = self.plan_and_compile(&files, scratch, None);
        if !success.as_ref().is_ok_and(|it| *it) {
            // A full disk may have cut it short.
            let _ = self.remove_object();
            let _ =
                Connection::open(self.build).map(|mut it| self.call.is_hip.then(|| it.tell(Event::Failed)));
        }
        success
    }

    /// `objection` says why the compiler must not be split, once the probe has found that.
    fn plan_and_compile(&self, files: &Files, scratch: &str, objection: Option<String>) -> Result<bool> {
        let part = part::of_call(self.call, self.welcome);
        if part == Part::Devices(Vec::new()) {
            return self.leave_stub();
        }
        let Some(mut slot) = Slot::acquire(self.build, None)? else { return self.remove_object() };
        let work = (!self.plain)
            .then(|| self.plan(&mut slot.server, scratch, objection).map_err(|why| format!("{why:#}")));
        if !matches!(work, Some(Ok(_)))
            && let Ok(steps) = Steps::ask_driver(self.call, scratch.as_ref())
        {
            self.note_native_cpu(&steps)?;
        }
        let mut server = slot.release()?;
        let reason = match work {
            Some(Ok(Passes { not_split: Some(why), .. })) if part != Part::All => why,
            Some(Ok(work)) => return self.compile(work, &part, server, files, scratch),
            Some(Err(why)) if self.welcome.is_shard && self.call.is_hip => why,
            why => return self.uncached(why.and_then(Result::err), scratch),
        };
        server.report(self.call.report(None, Outcome::Left { reason }))?;
        self.leave_stub()
    }

    /// An error is the reason to leave the command as it is.
    fn plan(&self, server: &mut Connection, scratch: &str, objection: Option<String>) -> Result<Passes> {
        let call = self.call;
        call.check_form()?;
        let steps = template::steps_of(call, server, scratch)?;
        if let Some(obstacle) = obstacles::find(&call.arguments, &steps.list) {
            bail!(obstacle);
        }
        self.note_native_cpu(&steps)?;
        let helpers = wrapper::helpers(&steps.list);
        let programs = steps.list.iter().map(|step| &step[0]).chain([&call.compiler]).chain(&helpers);
        let identity = Identity::hash(server, programs)?;
        let may_split = steps.has_device_code() && objection.is_none();
        let not_split = match may_split.then(|| self.split(&steps, &identity.digest, scratch)) {
            Some(Ok((devices, host))) => {
                return Ok(Passes { devices, host, identity, warnings: steps.warnings, not_split: None });
            }
            Some(Err(why)) => Some(format!("{why:#}")),
            None => objection,
        };
        let host = Pass::whole(call, steps, scratch)?;
        Ok(Passes { devices: Vec::new(), host, identity, warnings: String::new(), not_split })
    }

    fn split(&self, steps: &Steps, identity: &str, scratch: &str) -> Result<(Vec<Pass>, Pass)> {
        if !beside::files(&steps.list, "", scratch).is_empty() {
            let flag = beside::flag(&self.call.arguments).map_or("a flag".into(), |it| format!("`{it}`"));
            bail!("{flag} {}", obstacles::SIDE_FILES);
        }
        // A connection of its own, whose end gives up any claim that other launchers wait for.
        let server = &mut Connection::open(self.build)?;
        Pass::split(Split::from_steps(&wrapper::unwrap(steps, server, identity, scratch)?)?, scratch)
    }

    fn compile(
        &self,
        mut work: Passes,
        part: &Part,
        mut server: Connection,
        files: &Files,
        scratch: &str,
    ) -> Result<bool> {
        let gpus = Vec::from_iter(work.devices.iter().filter_map(|pass| pass.architecture.clone()));
        if let Part::Devices(own) = part {
            work.devices.retain(|pass| pass.architecture.as_ref().is_some_and(|it| part::is_among(it, own)));
        }
        let unit = &Unit {
            call: self.call,
            files,
            identity: &work.identity.digest,
            scratch,
            build: self.build,
            welcome: self.welcome,
            not_split: work.not_split.as_deref(),
            gpus_at_once: if work.not_split.is_some() { self.count_gpus() } else { 0 },
            trusts_halves: gpus.is_empty() || !server.is_marked(share::distrust_of(&work.identity.digest))?,
        };
        let (mut found, mut missed) = (Vec::new(), Vec::new());
        for result in self.find_all(unit, &mut server, &work.devices)? {
            found.push(result.map_err(|it| missed.push(it)).ok());
        }
        if !missed.is_empty()
            && let Some(objection) = self.objection(unit, &gpus)?
        {
            return self.plan_and_compile(files, scratch, Some(objection));
        }
        // The host's text does not depend on the device code, so it is made meanwhile.
        let (made, host_text) = std::thread::scope(|scope| {
            let is_wanted = !missed.is_empty() && *part == Part::All;
            let host_text = is_wanted.then(|| scope.spawn(|| unit.preprocess_in_pool(&work.host)));
            let made = if missed.is_empty() { Vec::new() } else { share::make(unit, &missed, &gpus)? };
            anyhow::Ok((made, host_text.map(slot::join).transpose()?))
        })?;
        let mut made = made.into_iter();
        let mut finished = Vec::from_iter(found.into_iter().filter_map(|it| it.or_else(|| made.next())));
        let is_made = |it: &Finished| matches!(it, Finished::Made { .. });
        if finished.iter().all(is_made) && *part == Part::All {
            let host = unit.find(&mut server, &work.host, &finished)?;
            if host.is_err()
                && missed.is_empty()
                && let Some(objection) = self.objection(unit, &gpus)?
            {
                return self.plan_and_compile(files, scratch, Some(objection));
            }
            finished.push(host.or_else(|missed| unit.make(&missed, host_text))?);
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
            return Ok(false);
        } else if !finished.iter().all(is_made) {
            return self.remove_object();
        } else if *part != Part::All {
            return self.leave_stub();
        }
        let read = finished.iter().flat_map(|it| match it {
            Finished::Made { read, .. } => &read[..],
            _ => &[],
        });
        // A relative name may be one of the build's own outputs by chance, and that would make a cycle.
        let named = passes().flat_map(|pass| pass.named_files(self.call, scratch));
        let named = named.filter(|it| it.starts_with('/')).map(Into::into);
        depfile::write(self.call, read.cloned().chain(named).collect(), work.identity.files.clone())?;
        Ok(true)
    }

    /// Probes the compiler before a split pass runs. A hit needs no probe, since whoever stored it has run one.
    fn objection(&self, unit: &Unit, gpus: &[String]) -> Result<Option<String>> {
        if gpus.is_empty() {
            return Ok(None);
        }
        let Some(mut slot) = Slot::acquire(self.build, None)? else { return Ok(None) };
        probe::objection(&mut slot.server, self.call, gpus, unit.identity, unit.scratch)
    }

    fn find_all<'p>(
        &self,
        unit: &Unit,
        server: &mut Connection,
        passes: &'p [Pass],
    ) -> Result<Vec<Result<Finished, Missed<'p>>>> {
        let find = |server: &mut Connection, passes: &'p [Pass]| {
            passes.iter().map(|pass| unit.find(server, pass, &[])).collect::<Result<Vec<_>>>()
        };
        if !self.welcome.has_remote {
            return find(server, passes);
        }
        let lots = Vec::from_iter(passes.chunks(passes.len().div_ceil(LOOKUPS).max(1)));
        let found = slot::in_turn(
            &lots,
            |_| Ok(Connection::open(self.build)?),
            |lot, mut server| find(&mut server, lot),
        )?;
        Ok(found.into_iter().flatten().collect())
    }

    fn count_gpus(&self) -> usize {
        let named = BTreeSet::from_iter(self.call.arguments.iter().filter_map(|it| amend::gpu_list(it)));
        if self.call.line().compiles_hip() { named.len().max(1) } else { 0 }
    }

    /// Succeeds without an object, so that the next run of Ninja comes back to it.
    fn remove_object(&self) -> Result<bool> {
        let object = self.call.output().map(Path::new).filter(|it| it.is_file());
        object.map_or(Ok(()), files::remove).map(|()| true)
    }

    /// A shard leaves an empty file for an object that it does not make, so that the build goes on to the next.
    fn leave_stub(&self) -> Result<bool> {
        self.call.output().map_or(Ok(()), |object| fs_err::write(object, ""))?;
        depfile::write(self.call, BTreeSet::new(), BTreeSet::new())?;
        Connection::open(self.build)?.tell(Event::Stubbed).map(|()| true)
    }

    /// `reason` is `None` under `--plain`.
    fn uncached(&self, reason: Option<String>, scratch: &str) -> Result<bool> {
        let Some(mut slot) = Slot::acquire(self.build, Some((self.call.unit(None), Stage::Whole)))? else {
            return self.remove_object();
        };
        let ran = slot.run(Stage::Whole, || run_plainly(self.call, scratch.as_ref()))?;
        eprint!("{}", ran.printed);
        // A command that fails may be a test of a flag, and assembly takes no time.
        let matters =
            ran.success && self.call.line().sources().any(|it| it.language != Some(Language::Other));
        let report = Report {
            not_split: reason.clone().filter(|_| matters && self.call.line().compiles_hip()),
            not_cached: reason.clone().filter(|_| matters),
            gpus_at_once: self.count_gpus(),
            ..self
                .call
                .report(None, Outcome::Unsplit { reason: reason.unwrap_or("--plain was given".into()) })
        };
        slot.release()?.report(report)?;
        Ok(ran.success)
    }

    /// A script, a configuration file or a variable can add `-march=native`, and only the steps show that.
    fn note_native_cpu(&self, steps: &Steps) -> Result<()> {
        let call = self.call;
        if steps.list.iter().any(|step| journal::lists_this_cpu(step)) {
            let arguments = [&call.arguments[..], &["-march=native".to_owned()]].concat();
            Note::new(&call.folder, &arguments, std::slice::from_ref(&call.file)).keep(self.build)?;
        }
        Ok(())
    }
}

/// Runs the compiler once. Its depfile would name only the host's headers, so every pass is made to list its own.
pub(crate) fn run_plainly(call: &Call, scratch: &Path) -> Result<Ran> {
    let (mut command, headers) = (call.command(), tempfile::NamedTempFile::new_in(scratch)?);
    if call.is_hip {
        command.envs(depfile::header_variables(&headers.path().to_string_lossy()));
    }
    let ran = Ran::collect([command], Listening::ToErrors)?;
    if let Some(Ok(host)) = call.depfile().filter(|_| ran.success && call.is_hip).map(depfile::read) {
        let read = host.into_iter().chain(depfile::read_headers(headers.path())?);
        depfile::write(call, read.collect(), [call.compiler.clone()].into())?;
    }
    Ok(ran)
}
