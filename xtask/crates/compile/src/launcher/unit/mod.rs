//! One pass, from the cache or from the compiler.
//!
//! A pass is first looked for by its files, which runs no program. After a miss it is looked for by its preprocessed
//! text. A device pass then goes on to [`super::share`].

pub(crate) mod diagnostics;
pub mod entries;
pub(crate) mod given;
pub(crate) mod key;
pub mod pass;

use std::path::Path;

use anyhow::{Result, ensure};

use self::entries::{Entry, Hit};
use self::pass::Pass;
use super::child::Ran;
use super::command::call::Call;
use super::inputs::text::Text;
use super::inputs::{Files, Sensitivity};
use super::slot::Slot;
use crate::cache::entry::{Inputs, Kind, Name};
use crate::protocol::{Connection, KeyParts, Outcome, Report, Welcome};
use crate::task::{Stage, UnitId};

/// What the passes over one file share.
pub struct Unit<'a> {
    pub call: &'a Call,
    pub files: &'a Files<'a>,
    pub identity: &'a str,
    pub scratch: &'a str,
    pub build: &'a Path,
    pub welcome: &'a Welcome,
    pub not_split: Option<&'a str>,
    /// This counts the GPUs of a file that is not split.
    pub gpus_at_once: usize,
    /// No check has found that this compiler gives other bytes in two halves.
    pub trusts_halves: bool,
}

pub enum Finished {
    Made {
        object: Name,
        read: Vec<String>,
        printed: String,
        /// This says why it was not kept. What embeds it is not kept either.
        not_cached: Option<String>,
    },
    Failed {
        printed: String,
    },
    /// The build is failing, so it never started.
    Dropped,
}

impl Finished {
    pub fn printed(&self) -> &str {
        match self {
            Self::Made { printed, .. } | Self::Failed { printed } => printed,
            Self::Dropped => "",
        }
    }
}

/// A pass that the cache does not have for today's files.
pub struct Missed<'a> {
    pub pass: &'a Pass,
    parts: KeyParts,
    /// This is there if the key had variants, and says why the newest does not hold.
    pub reason: Option<String>,
    /// This says why the device code that it embeds was not kept.
    not_cached: Option<String>,
}

/// What a run of the compiler has read.
#[derive(Clone)]
pub struct Sources {
    pub read: Vec<String>,
    /// An error is a reason not to keep the result.
    pub inputs: Result<Inputs, String>,
    pub text: Option<Text>,
}

/// How the output of a pass came to be in its place.
pub struct PassResult<'a> {
    pub sources: &'a Sources,
    pub outcome: Outcome,
    pub printed: String,
    /// This is the time that it would take to make it again.
    pub milliseconds: u64,
    pub from_halves: bool,
    pub front_end_of: Option<&'a str>,
    pub code_of: Option<&'a str>,
}

impl Unit<'_> {
    pub fn task(&self, pass: &Pass, stage: Stage) -> (UnitId, Stage) {
        (self.call.unit(pass.architecture.as_deref()), stage)
    }

    /// Looks for the pass by its files, and leaves its output in its place. `embedded` is a host pass's device code.
    pub fn find<'p>(
        &self,
        server: &mut Connection,
        pass: &'p Pass,
        embedded: &[Finished],
    ) -> Result<Result<Finished, Missed<'p>>> {
        let (mut device_code, mut not_cached) = (String::new(), None);
        for device in embedded {
            if let Finished::Made { object, not_cached: why, .. } = device {
                device_code += &object.to_string();
                not_cached = not_cached.or(why.clone());
            }
        }
        let parts = KeyParts {
            compiler: self.identity.to_owned(),
            device_code: hipwheel_support::files::sha256(device_code),
            ..pass.key(self.call, self.files, self.scratch)
        };
        let Hit { variant, content, origin } = match self.look_up(server, &key::name(&parts), pass, None)? {
            Ok(hit) => hit,
            Err(reason) => return Ok(Err(Missed { pass, parts, reason, not_cached })),
        };
        // Ninja takes no object for built until its command has succeeded.
        pass.restore(&content, &variant.beside)?;
        server.report(self.report(
            pass,
            parts,
            Outcome::Reused { origin, milliseconds: variant.milliseconds },
        ))?;
        Ok(Ok(Finished::Made {
            object: variant.object,
            read: variant.inputs.files.keys().map(|path| self.call.roots.real(path)).collect(),
            printed: variant.diagnostics,
            not_cached: None,
        }))
    }

    /// Runs the preprocessor alone. Gives `None` where its text could not serve as a key, or where it fails.
    pub fn preprocess(&self, pass: &Pass, slot: &mut Slot) -> Result<Option<Sources>> {
        let Some(preprocessor) = pass.preprocessor() else { return Ok(None) };
        let ran = slot.run(Stage::Preprocess, || preprocessor.run())?;
        let printed = std::fs::read_to_string(&preprocessor.output).ok().filter(|_| ran.success);
        hipwheel_support::files::remove(preprocessor.output.as_ref())?;
        let is_gcc = pass.given.search.takes_gch;
        let Some((mut text, code)) = printed.and_then(|it| Text::read(&it, &self.call.roots, is_gcc)) else {
            return Ok(None);
        };
        let sources = self.sources(&mut slot.server, &preprocessor, &ran, Some(&code))?;
        // Its warnings come again from the compiler, and those show positions.
        text.tokens += &hipwheel_support::files::sha256(self.call.roots.fixed(&ran.printed));
        text.shows_positions |= is_gcc && self.files.mark_fallthrough(&sources.read);
        Ok(sources.inputs.is_ok().then_some(Sources { text: Some(text), ..sources }))
    }

    /// Describes what `pass` read in the run that has just ended.
    pub fn sources(
        &self,
        server: &mut Connection,
        pass: &Pass,
        ran: &Ran,
        code: Option<&str>,
    ) -> Result<Sources> {
        let read = pass.read(self.call).unwrap_or_default();
        let inputs = self.files.record(&read, &pass.given, ran.date_error.as_deref(), code);
        let has_secret = self.welcome.has_secrets
            && server.holds_secret(&pass.given_text(self.call, &read, self.scratch))?;
        let inputs = inputs.and_then(|inputs| {
            ensure!(!has_secret, entries::SECRET);
            Ok(inputs)
        });
        Ok(Sources { read, inputs: inputs.map_err(|why| format!("{why:#}")), text: None })
    }

    /// Makes a host pass, or a file that is not split. `preprocessed` is there if the preprocessor has run already.
    pub fn make(&self, missed: &Missed, preprocessed: Option<Option<Sources>>) -> Result<Finished> {
        let pass = missed.pass;
        let sources = preprocessed.map_or_else(|| self.preprocess_in_pool(pass), Ok)?;
        let sources = sources.filter(|_| missed.not_cached.is_none());
        if let Some(sources) = &sources
            && let Some(key) = self.text_key(missed, sources)
            && let server = &mut Connection::open(self.build)?
            && let Ok(Hit { variant, content, origin }) =
                self.look_up(server, &key, pass, sources.text.as_ref())?
        {
            pass.restore(&content, &variant.beside)?;
            let outcome = Outcome::Reused { origin, milliseconds: variant.milliseconds };
            return self.finish(
                server,
                missed,
                PassResult::new(sources, outcome, variant.diagnostics, variant.milliseconds),
            );
        }
        match Slot::acquire(self.build, Some(self.task(pass, Stage::Whole)))? {
            Some(slot) => self.compile(missed, sources.as_ref(), slot),
            None => Ok(Finished::Dropped),
        }
    }

    pub fn preprocess_in_pool(&self, pass: &Pass) -> Result<Option<Sources>> {
        let task = pass.preprocessor().map(|_| self.task(pass, Stage::Preprocess));
        let slot = task.map(|task| Slot::acquire(self.build, Some(task))).transpose()?.flatten();
        Ok(slot.map(|mut slot| self.preprocess(pass, &mut slot)).transpose()?.flatten())
    }

    /// Runs the pass as the driver would.
    pub fn compile(
        &self,
        missed: &Missed,
        preprocessed: Option<&Sources>,
        mut slot: Slot,
    ) -> Result<Finished> {
        let ran = slot.run(Stage::Whole, || missed.pass.run())?;
        if !ran.success {
            return Ok(Finished::Failed { printed: ran.printed });
        }
        let sources = match preprocessed.filter(|it| it.are_those_of(missed.pass, self.call)) {
            Some(sources) => sources.clone(),
            None => self.sources(&mut slot.server, missed.pass, &ran, None)?,
        };
        let outcome = Outcome::Compiled { reason: missed.reason.clone() };
        self.finish(
            &mut slot.release()?,
            missed,
            PassResult::new(&sources, outcome, ran.printed, ran.cost.milliseconds),
        )
    }

    /// Keeps the output that is now in its place, and reports the unit.
    pub fn finish(&self, server: &mut Connection, missed: &Missed, product: PassResult) -> Result<Finished> {
        let PassResult { sources, mut outcome, printed, milliseconds, from_halves, front_end_of, code_of } =
            product;
        let pass = missed.pass;
        let (content, beside) = pass.results()?;
        let entry =
            Entry { pass, sources, content: &content, beside, printed: &printed, milliseconds, from_halves };
        let mut not_cached = missed.not_cached.clone();
        if not_cached.is_none() {
            let is_compiled = matches!(outcome, Outcome::Compiled { .. });
            let text_key =
                self.text_key(missed, sources).filter(|_| is_compiled && pass.architecture.is_none());
            let kept = self.keep_by_files(server, missed, &entry);
            let kept =
                kept.and_then(|()| text_key.map_or(Ok(()), |key| self.keep_by_text(server, key, &entry)));
            not_cached = kept.err().map(|why| format!("{why:#}"));
        }
        if let (Outcome::Compiled { reason } | Outcome::Shared { reason, .. }, Some(why)) =
            (&mut outcome, &not_cached)
        {
            *reason = Some(format!("it is not cached, as {why}"));
        }
        let is_compiled = matches!(outcome, Outcome::Compiled { .. });
        server.report(Report {
            not_cached: not_cached.clone(),
            front_end_of: front_end_of.map(Into::into),
            code_of: code_of.map(Into::into),
            gpus_at_once: if is_compiled { self.gpus_at_once } else { 0 },
            ..self.report(pass, missed.parts.clone(), outcome)
        })?;
        Ok(Finished::Made {
            object: Name::hash(Kind::Object, &content),
            read: sources.read.clone(),
            printed,
            not_cached,
        })
    }

    fn text_key(&self, Missed { pass, parts, .. }: &Missed, sources: &Sources) -> Option<Name> {
        let text = sources.text.as_ref().filter(|_| pass.given.sees == Sensitivity::Tokens)?;
        let steps = pass.key_after_preprocessing(&pass.described, self.call, self.files, self.scratch);
        Some(key::name(&("text", self.identity, &self.call.file, steps, &parts.device_code, &text.tokens)))
    }

    fn report(&self, pass: &Pass, parts: KeyParts, outcome: Outcome) -> Report {
        let report = self.call.report(pass.architecture.as_deref(), outcome);
        Report { key: Some(parts), not_split: self.not_split.map(Into::into), ..report }
    }
}

impl Sources {
    /// Tells whether the run of `pass` that has just ended read the same files. A header may have appeared since.
    pub fn are_those_of(&self, pass: &Pass, call: &Call) -> bool {
        pass.read(call).is_ok_and(|read| read == self.read)
    }
}

impl<'a> PassResult<'a> {
    pub fn new(sources: &'a Sources, outcome: Outcome, printed: String, milliseconds: u64) -> Self {
        Self {
            sources,
            outcome,
            printed,
            milliseconds,
            from_halves: false,
            front_end_of: None,
            code_of: None,
        }
    }
}
