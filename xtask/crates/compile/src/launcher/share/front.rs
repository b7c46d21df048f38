//! Runs one front end for each group of GPUs that see the same program, unless the cache has its output.

use std::collections::HashMap;

use anyhow::Result;
use hipwheel_support::files::{self, sha256};

use super::{Ended, Job, grouped, halves, isa_version, twin};
use crate::launcher::slot::{Slot, in_pool};
use crate::launcher::unit::entries::Entry;
use crate::launcher::unit::{Finished, Sources, Unit};
use crate::protocol::Connection;
use crate::task::Stage;

/// A front end's output, and the GPUs that it serves.
pub struct Front<'a> {
    /// If the front end has just run, it did so for the first of them.
    pub jobs: Vec<&'a Job<'a>>,
    pub has_run: bool,
    /// This file holds the module.
    pub path: String,
    pub digest: String,
    pub printed: String,
    pub milliseconds: u64,
    /// For each job that may take a twin's code, this has what the module decides from its GPU's number.
    pub decisions: HashMap<&'a str, String>,
    /// These are what it read, for a job that has not been preprocessed.
    pub sources: Sources,
}

/// A GPU whose front end fails has ended. One that is neither there nor in a result is still to be compiled.
pub fn run<'a>(
    unit: &Unit,
    server: &mut Connection,
    jobs: &'a [Job],
    ended: &mut Ended,
) -> Result<Vec<Front<'a>>> {
    let text = |job: &'a Job| job.sources.as_ref().and_then(|it| it.text.as_ref());
    let (mut fronts, mut missing) = (Vec::new(), Vec::new());
    for group in grouped(jobs, |job| job.front_key.clone().zip(text(job).map(|it| &it.layout))) {
        let first = group[0];
        if let (Some(key), Some(sources)) = (&first.front_key, &first.sources)
            && let Ok(hit) = unit.look_up(server, key, first.pass(), text(first))?
        {
            let (module, variant) = (String::from_utf8(hit.content)?, hit.variant);
            fronts.push(Front::new(
                group,
                &module,
                variant.diagnostics,
                variant.milliseconds,
                sources.clone(),
            )?);
        } else {
            missing.push(group);
        }
    }
    let task = |group: &Vec<&Job>| unit.task(group[0].pass(), Stage::FrontEnd);
    let results = in_pool(unit.build, &missing, task, |group, slot| compile(unit, group, slot))?;
    for (group, result) in missing.iter().zip(results) {
        match result {
            Some(Ok(front)) => fronts.extend(front),
            Some(Err(printed)) => {
                ended.extend(
                    group
                        .iter()
                        .map(|it| (it.gpu().to_owned(), Finished::Failed { printed: printed.clone() })),
                );
            }
            None => {}
        }
    }
    Ok(fronts)
}

/// The inner error is what the compiler printed.
fn compile<'a>(unit: &Unit, group: &[&'a Job], mut slot: Slot) -> Result<Result<Option<Front<'a>>, String>> {
    let (first, pass) = (group[0], halves::front_end(group[0].pass()));
    let ran = slot.run(Stage::FrontEnd, || pass.run())?;
    if !ran.success {
        return Ok(Err(ran.printed));
    }
    let module = halves::general_module(
        &String::from_utf8_lossy(&fs_err::read(&pass.output)?),
        &pass,
        &unit.call.roots,
    );
    files::remove(pass.output.as_ref())?;
    // Only a whole compile can report a call to a function that is marked `error` or `warning`.
    if module.contains("\"dontcall-")
        || first.sources.as_ref().is_some_and(|it| !it.are_those_of(&pass, unit.call))
    {
        return Ok(Ok(None));
    }
    let sources =
        first.sources.clone().map_or_else(|| unit.sources(&mut slot.server, &pass, &ran, None), Ok)?;
    let front = Front::new(group.to_vec(), &module, ran.printed, ran.cost.milliseconds, sources)?;
    let server = &mut slot.release()?;
    if let Some(key) = first.front_key.clone() {
        let Front { sources, printed, milliseconds, .. } = &front;
        let (content, milliseconds) = (module.as_bytes(), *milliseconds);
        let entry = Entry {
            pass: &pass,
            sources,
            content,
            beside: Vec::new(),
            printed,
            milliseconds,
            from_halves: true,
        };
        // The unit itself says why it is not kept.
        let _ = unit.keep_by_text(server, key, &entry);
    }
    Ok(Ok(Some(Front { has_run: true, ..front })))
}

impl<'a> Front<'a> {
    fn new(
        jobs: Vec<&'a Job<'a>>,
        module: &str,
        printed: String,
        milliseconds: u64,
        sources: Sources,
    ) -> Result<Self> {
        let path = format!("{}.module", jobs[0].pass().output);
        fs_err::write(&path, module)?;
        let mut twins = Vec::from_iter(jobs.iter().filter(|job| job.twin.is_some()).map(|job| job.gpu()));
        if !twins.is_empty() && twin::are_told_apart(module) {
            twins.clear();
        }
        let decisions = twins.into_iter().map(|gpu| (gpu, isa_version::decisions(module, gpu))).collect();
        Ok(Self {
            jobs,
            has_run: false,
            path,
            digest: sha256(module),
            printed,
            milliseconds,
            decisions,
            sources,
        })
    }
}
