//! Makes the device passes that the cache does not have, and does each distinct piece of their work once.
//!
//! The GPUs are surveyed first. Those with the same preprocessed text and the same rules share a [`front`] end. Twins
//! whose front ends gave the same module share the generation of their [`code`]. Whatever cannot go that way, or
//! fails on it, is compiled whole, as the driver would.

mod code;
mod front;
mod halves;
mod isa_version;
mod probes;
mod twin;

use std::collections::HashMap;

use anyhow::Result;

use self::halves::gpu;
use self::twin::Twin;
use super::slot::{Slot, in_pool};
use super::unit::pass::Pass;
use super::unit::{Finished, Missed, Sources, Unit, key};
use crate::cache::entry::Name;
use crate::protocol::{Connection, Event};
use crate::relatives::{first_twin, generation, processor};
use crate::task::Stage;

const DISTRUSTED: &str = "GPUs share no work under this compiler, since it once gave other bytes that way; \
                          every unit is compiled whole";

/// A device pass that can run in halves.
struct Job<'a> {
    missed: &'a Missed<'a>,
    /// These are there if the preprocessor has run.
    sources: Option<Sources>,
    /// This names its front end's output, if it has a text.
    front_key: Option<Name>,
    twin: Option<Twin>,
    /// Its second half gives the right bytes. If not, one of its twins is compiled whole for all of them.
    is_exact: bool,
}

impl Job<'_> {
    fn pass(&self) -> &Pass {
        self.missed.pass
    }

    fn gpu(&self) -> &str {
        gpu(self.pass())
    }
}

/// The passes that have ended so far, by their GPU.
type Ended = HashMap<String, Finished>;

/// This mark says that a check has caught the compiler out.
pub fn distrust_of(identity: &str) -> String {
    format!("distrust {identity}")
}

/// This mark says that the file's code generation has printed something before.
fn noise_of(unit: &Unit) -> String {
    format!("noise {} {}", unit.identity, unit.call.object)
}

/// Gives the results in the order of `missed`. `gpus` are all of the command's, whether they have missed or not.
pub fn make(unit: &Unit, missed: &[Missed], gpus: &[String]) -> Result<Vec<Finished>> {
    let server = &mut Connection::open(unit.build)?;
    let is_noisy = server.is_marked(noise_of(unit))?;
    let has_twin = |own: &str| {
        gpus.iter().any(|it| processor(it) != processor(own) && first_twin(it) == first_twin(own))
    };
    // The halves of a noisy file only serve to find twins, since its messages have to come from a whole compile.
    let halved = Vec::from_iter(missed.iter().filter(|it| {
        unit.trusts_halves
            && halves::are_possible(it.pass)
            && (!is_noisy && halves::are_exact(it.pass) || has_twin(gpu(it.pass)))
    }));
    let jobs = in_pool(
        unit.build,
        &halved,
        |it| unit.task(it.pass, Stage::Preprocess),
        |missed, slot| {
            let own = gpu(missed.pass);
            let has_relative = gpus
                .iter()
                .any(|it| it != own && generation(it).is_some_and(|it| Some(it) == generation(own)));
            survey(unit, missed, has_relative, has_twin(own), slot)
        },
    )?;
    let jobs = Vec::from_iter(jobs.into_iter().flatten().flatten());

    let mut ended = Ended::new();
    let fronts = front::run(unit, server, &jobs, &mut ended)?;
    let is_trusted = unit.trusts_halves && code::generate(unit, server, &fronts, is_noisy, &mut ended)?;
    if !is_trusted {
        server.tell(Event::Warning(DISTRUSTED.to_owned()))?;
    }

    let rest = Vec::from_iter(missed.iter().filter(|it| !ended.contains_key(gpu(it.pass))));
    let compiled = in_pool(
        unit.build,
        &rest,
        |it| unit.task(it.pass, Stage::Whole),
        |missed, slot| {
            let job = jobs.iter().find(|job| job.gpu() == gpu(missed.pass));
            unit.compile(missed, job.and_then(|it| it.sources.as_ref()), slot)
        },
    )?;
    ended.extend(
        rest.iter().zip(compiled).filter_map(|(missed, it)| Some((gpu(missed.pass).to_owned(), it?))),
    );
    Ok(missed.iter().map(|it| ended.remove(gpu(it.pass)).unwrap_or(Finished::Dropped)).collect())
}

/// Finds out what a pass may share. Preprocessing takes a tenth of a small compile, so a GPU with no relative in the
/// list is spared that, unless only the text can make its result fit for another checkout.
fn survey<'a>(
    unit: &Unit,
    missed: &'a Missed,
    has_relative: bool,
    has_twin: bool,
    mut slot: Slot,
) -> Result<Option<Job<'a>>> {
    let pass = missed.pass;
    let is_exact = halves::are_exact(pass) && probes::halves_agree(unit, &mut slot.server, pass)?;
    let twin = if has_twin { probes::twin(unit, &mut slot.server, pass)? } else { None };
    if !is_exact && twin.is_none() {
        return Ok(None);
    }
    let sources =
        if has_relative || !unit.call.roots.are_mapped { unit.preprocess(pass, &mut slot)? } else { None };
    let mut front_key = None;
    if let Some(text) = sources.as_ref().and_then(|it| it.text.as_ref()) {
        let generation = generation(gpu(pass)).filter(|_| has_relative && !text.tells_gpus_apart);
        let rules = generation
            .map(|_| probes::rules(unit, &mut slot.server, pass, &text.gpu_builtins))
            .transpose()?;
        let who = generation.zip(rules.flatten()).unwrap_or((gpu(pass), String::new()));
        let steps = halves::for_any_gpu(&pass.described[..1], gpu(pass));
        let steps = pass.key_after_preprocessing(&steps, unit.call, unit.files, unit.scratch);
        front_key = Some(key::name(&("front end", unit.identity, who, steps, &text.tokens)));
    }
    Ok(Some(Job { missed, sources, front_key, twin, is_exact }))
}

/// Puts the items with one key together, in their order. One without a key stays alone.
fn grouped<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
) -> Vec<Vec<T>> {
    let mut groups: Vec<(Option<K>, Vec<T>)> = Vec::new();
    for item in items {
        let own = key(&item);
        match groups.iter_mut().find(|(other, _)| own.is_some() && *other == own) {
            Some((_, group)) => group.push(item),
            None => groups.push((own, vec![item])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
