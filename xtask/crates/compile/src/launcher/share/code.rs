//! Generates the code once for each module and each set of twins, unless the cache has it, and checks one relabelling.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use hipwheel_support::files;

use super::front::Front;
use super::twin::{self, Twin};
use super::{Ended, Job, distrust_of, grouped, halves, noise_of};
use crate::cache::Origin;
use crate::cache::entry::{Inputs, Name};
use crate::launcher::slot::{Slot, in_pool};
use crate::launcher::unit::entries::Entry;
use crate::launcher::unit::{Finished, PassResult, Sources, Unit, diagnostics, key};
use crate::protocol::{Connection, Outcome, Request};
use crate::relatives::processor;
use crate::task::Stage;

/// A unit that took this many milliseconds is stored at once, though it is stored again with its twins.
const WORTH_KEEPING_EARLY: u64 = 1000;

/// One GPU, with the output of its front end.
struct Member<'a> {
    job: &'a Job<'a>,
    front: &'a Front<'a>,
    /// This names its code, unless that must not be cached or shared.
    key: Option<Name>,
}

/// The code object of a group of members. If it has just been made, it is the first member's.
struct Code {
    content: Vec<u8>,
    milliseconds: u64,
    /// It is `None` unless the cache had it.
    origin: Option<Origin>,
    /// This is what a whole compile printed, where one was needed.
    printed: Option<String>,
}

/// The inner error is what the compiler printed.
type Generated = Result<Code, String>;

enum Task<'a> {
    Generate(&'a Member<'a>),
    /// This twin is also compiled for real.
    Check(&'a Member<'a>),
}

/// Ends every GPU that it can. Tells whether the compiler is still trusted; if not, it ends none.
pub fn generate(
    unit: &Unit,
    server: &mut Connection,
    fronts: &[Front],
    is_noisy: bool,
    ended: &mut Ended,
) -> Result<bool> {
    let members =
        fronts.iter().flat_map(|front| front.jobs.iter().map(move |job| Member::new(unit, job, front)));
    let (mut done, mut missing) = (Vec::new(), Vec::new());
    for group in grouped(members, |it| it.key.clone()) {
        match group[0]
            .key
            .as_ref()
            .map(|key| unit.look_up(server, key, group[0].job.pass(), None))
            .transpose()?
        {
            Some(Ok(hit)) => {
                let (content, milliseconds) = (hit.content, hit.variant.milliseconds);
                done.push((
                    group,
                    Ok(Code { content, milliseconds, origin: Some(hit.origin), printed: None }),
                ));
            }
            _ => missing.push(group),
        }
    }

    // The first launcher to get here checks for the whole build, beside its other work.
    let (subject, is_noisy) = (format!("check {}", unit.identity), AtomicBool::new(is_noisy));
    let checked = missing.iter().position(|group| group.len() > 1);
    let mut checker = Connection::open(unit.build)?;
    let is_checker = checked.is_some() && checker.ask(|reply| Request::Claim(subject.clone(), reply))?;
    let mut work = Vec::from_iter(missing.iter().map(|group| Task::Generate(&group[0])));
    work.extend(checked.filter(|_| is_checker).map(|at| Task::Check(&missing[at][1])));
    let run = |work: &[Task]| {
        in_pool(unit.build, work, |it| it.task(unit), |it, slot| it.run(unit, &is_noisy, slot))
    };
    let results = run(&work)?;
    let mut is_checked = true;
    if let Some(at) = checked
        && let Some(Ok(code)) = &results[at]
        && let Some(relabelled) = missing[at][1].relabel(code)
        && (is_checker || checker.recall::<()>(subject)?.is_none())
    {
        let late = if is_checker { Vec::new() } else { run(&[Task::Check(&missing[at][1])])? };
        // A real compile that fails proves nothing, as the disk may be full. The file is then compiled whole, and the
        // next launcher checks.
        match late.last().or(results.last()) {
            Some(Some(Ok(real))) => {
                if real.content != relabelled {
                    checker.mark(distrust_of(unit.identity))?;
                }
                checker.remember(&(), false)?;
            }
            _ => is_checked = false,
        }
    }
    drop((checker, work));
    let is_trusted = !server.is_marked(distrust_of(unit.identity))?;
    if !is_trusted || !is_checked {
        return Ok(is_trusted);
    }

    done.extend(missing.into_iter().zip(results).filter_map(|(group, result)| Some((group, result?))));
    for (group, result) in done {
        if let (Ok(code @ Code { origin: None, printed: None, .. }), Some(key)) = (&result, &group[0].key) {
            // The unit itself says why it is not kept.
            let _ = unit.keep(server, key.clone(), &group[0].entry(code, ""), Inputs::default());
        }
        for member in &group {
            let finished = match &result {
                Ok(code) => member.finish(unit, server, &group[0], code)?,
                Err(printed) => member.is(&group[0]).then(|| Finished::Failed { printed: printed.clone() }),
            };
            ended.extend(finished.map(|it| (member.job.gpu().to_owned(), it)));
        }
    }
    Ok(true)
}

impl Task<'_> {
    fn task(&self, unit: &Unit) -> (crate::task::UnitId, Stage) {
        match self {
            Self::Generate(member) => unit.task(member.job.pass(), Stage::CodeGeneration),
            Self::Check(member) => unit.task(member.job.pass(), Stage::Whole),
        }
    }

    fn run(&self, unit: &Unit, is_noisy: &AtomicBool, mut slot: Slot) -> Result<Generated> {
        let member = match self {
            Self::Check(member) => return member.compile_whole(&mut slot),
            Self::Generate(member) => member,
        };
        let result = member.generate(unit, is_noisy, &mut slot)?;
        // The build may be stopped before the file's other GPUs are done.
        if let Some(code) = result.as_ref().ok().filter(|it| it.milliseconds >= WORTH_KEEPING_EARLY) {
            let entry = member.entry(code, code.printed.as_ref().unwrap_or(&member.front.printed));
            let _ = unit.keep_by_files(&mut slot.release()?, member.job.missed, &entry);
        }
        Ok(result)
    }
}

impl<'a> Member<'a> {
    fn new(unit: &Unit, job: &'a Job, front: &'a Front) -> Self {
        let (mut member, pass) = (Self { job, front, key: None }, job.pass());
        let steps = match member.twin() {
            Some(_) => halves::for_any_gpu(&pass.described, job.gpu()),
            None => pass.described.clone(),
        };
        let steps = pass.key_after_preprocessing(&steps, unit.call, unit.files, unit.scratch);
        let twins = member.twin().map(|it| (&it.class, &front.decisions[job.gpu()]));
        let key = key::name(&("code", unit.identity, twins, steps, &front.digest));
        member.key = member.sources().inputs.is_ok().then_some(key);
        member
    }

    fn is(&self, other: &Self) -> bool {
        self.job.gpu() == other.job.gpu()
    }

    fn twin(&self) -> Option<&'a Twin> {
        self.job.twin.as_ref().filter(|_| self.front.decisions.contains_key(self.job.gpu()))
    }

    fn sources(&self) -> &'a Sources {
        self.job.sources.as_ref().unwrap_or(&self.front.sources)
    }

    /// Without the source, the second half can neither place a warning nor know whether a pragma hides it. So it is
    /// stopped at its first word, and the file's units are then compiled whole.
    fn generate(&self, unit: &Unit, is_noisy: &AtomicBool, slot: &mut Slot) -> Result<Generated> {
        if !self.job.is_exact || is_noisy.load(SeqCst) {
            return self.compile_whole(slot);
        }
        let half = halves::code_generation(self.job.pass(), &fs_err::read_to_string(&self.front.path)?)?;
        let ran = slot.run(Stage::CodeGeneration, || half.run_silently())?;
        files::remove(half.commands[0].last().expect("a step has its input").as_ref())?;
        if ran.success {
            let (content, milliseconds) = (fs_err::read(&half.output)?, ran.cost.milliseconds);
            return Ok(Ok(Code { content, milliseconds, origin: None, printed: None }));
        }
        is_noisy.store(true, SeqCst);
        let result = self.compile_whole(slot)?;
        if result.is_ok() {
            slot.server.mark(noise_of(unit))?;
        }
        Ok(result)
    }

    fn compile_whole(&self, slot: &mut Slot) -> Result<Generated> {
        let ran = slot.run(Stage::Whole, || self.job.pass().run())?;
        if !ran.success {
            return Ok(Err(ran.printed));
        }
        let content = fs_err::read(&self.job.pass().output)?;
        let milliseconds = ran.cost.milliseconds.saturating_sub(self.front.milliseconds);
        Ok(Ok(Code { content, milliseconds, origin: None, printed: Some(ran.printed) }))
    }

    fn entry<'e>(&'e self, Code { content, milliseconds, .. }: &'e Code, printed: &'e str) -> Entry<'e> {
        let (pass, sources, milliseconds) = (self.job.pass(), self.sources(), *milliseconds);
        Entry { pass, sources, content, beside: Vec::new(), printed, milliseconds, from_halves: true }
    }

    fn relabel(&self, code: &Code) -> Option<Vec<u8>> {
        self.twin()?.relabel(&code.content)
    }

    /// Puts the group's code into this GPU's place. Gives `None` if it has to be compiled whole after all.
    fn finish(
        &self,
        unit: &Unit,
        server: &mut Connection,
        first: &Self,
        code: &Code,
    ) -> Result<Option<Finished>> {
        let (Self { job, front, .. }, reason) = (self, self.job.missed.reason.clone());
        let has_generated = code.origin.is_none() && self.is(first);
        let is_own = has_generated || self.twin().is_none();
        let Some(content) = (if is_own { Some(code.content.clone()) } else { self.relabel(code) }) else {
            return Ok(None);
        };
        let printed = match &code.printed {
            Some(printed) if std::ptr::eq(*front, first.front) => printed,
            Some(printed) if !diagnostics::are_same(printed, &first.front.printed) => return Ok(None),
            _ => &front.printed,
        };
        fs_err::write(&job.pass().output, content)?;

        let code_of = twin::label_of(&code.content).filter(|it| !is_own && *it != processor(job.gpu()));
        let front_end_of = front.has_run.then(|| front.jobs[0].gpu());
        let milliseconds = front.milliseconds + code.milliseconds;
        let outcome = match code.origin {
            _ if code_of.is_some() => Outcome::Shared { reason, milliseconds },
            Some(origin) if front_end_of != Some(job.gpu()) => Outcome::Reused { origin, milliseconds },
            _ => Outcome::Compiled { reason },
        };
        let product = PassResult {
            from_halves: true,
            front_end_of: front_end_of.filter(|it| *it != job.gpu()),
            code_of,
            ..PassResult::new(self.sources(), outcome, printed.clone(), milliseconds)
        };
        unit.finish(server, job.missed, product).map(Some)
    }
}
