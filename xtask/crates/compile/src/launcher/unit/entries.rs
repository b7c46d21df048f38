//! Stores a result with the conditions under which it holds, and finds one whose conditions hold today.

use anyhow::{Context, Result, anyhow, ensure};

use super::pass::Pass;
use super::{Missed, Sources, Unit, key};
use crate::cache::entry::{CachedResult, Inputs, Kind, Name};
use crate::cache::{Origin, Unavailable};
use crate::launcher::inputs::text::Text;
use crate::protocol::{Connection, Request};

pub(super) const SECRET: &str = "it was given the value of a `pass-env` variable, or another secret";
const DAMAGED: &str = "its cache entry was damaged";

/// Its variant's diagnostics have this build's paths.
pub struct Hit {
    pub variant: CachedResult,
    pub content: Vec<u8>,
    pub origin: Origin,
}

/// A result that is to be stored.
pub struct Entry<'a> {
    pub pass: &'a Pass,
    pub sources: &'a Sources,
    pub content: &'a [u8],
    pub beside: Vec<Option<usize>>,
    pub printed: &'a str,
    pub milliseconds: u64,
    pub from_halves: bool,
}

impl Unit<'_> {
    /// Gives a cached result that still holds, or why the newest one does not.
    pub fn look_up(
        &self,
        server: &mut Connection,
        key: &Name,
        pass: &Pass,
        text: Option<&Text>,
    ) -> Result<Result<Hit, Option<String>>> {
        let mut reasons = Vec::new();
        for origin in [Origin::Local].into_iter().chain(self.welcome.has_remote.then_some(Origin::Remote)) {
            let variants = server.ask(|reply| Request::Lookup(key.clone(), origin, reply))?;
            if variants == Err(Unavailable::Damaged) {
                reasons.push(DAMAGED.to_owned());
            }
            for mut variant in variants.unwrap_or_default() {
                if let Some(objection) = self.objection(&variant, pass, text) {
                    reasons.push(objection);
                    continue;
                }
                let (key, object, size) = (key.clone(), variant.object.clone(), variant.size);
                match server.exchange(|reply| Request::Fetch { key, object, size, reply }, &[])? {
                    (Ok(fetched), content) => {
                        variant.diagnostics = self.call.roots.real(&variant.diagnostics);
                        let origin = if origin == Origin::Remote { origin } else { fetched };
                        return Ok(Ok(Hit { variant, content, origin }));
                    }
                    (Err(Unavailable::Damaged), _) => reasons.insert(0, DAMAGED.to_owned()),
                    (Err(Unavailable::Absent), _) => {
                        reasons.push("its object is no longer in the cache".into())
                    }
                }
            }
        }
        Ok(Err(reasons.into_iter().next()))
    }

    fn objection(&self, variant: &CachedResult, pass: &Pass, text: Option<&Text>) -> Option<String> {
        let CachedResult { inputs, place, .. } = variant;
        if place.is_some() && *place != self.call.roots.place() {
            Some("its object holds a path of another build".into())
        } else if variant.from_halves && !self.trusts_halves {
            Some("sharing is off for this compiler".into())
        } else if inputs.layout.is_some() && inputs.layout.as_ref() != text.map(|it| &it.layout) {
            Some("its lines have moved".into())
        } else if inputs.files.is_empty() {
            None
        } else {
            self.files.change(inputs, &pass.given, &variant.diagnostics)
        }
    }

    /// The result holds while the files that were read stay as they are. An error is the reason not to keep it.
    pub fn keep_by_files(&self, server: &mut Connection, missed: &Missed, entry: &Entry) -> Result<()> {
        let inputs = entry.sources.inputs.clone().unwrap_or_default();
        self.keep(server, key::name(&missed.parts), entry, inputs)
    }

    /// The key has the preprocessed text. The files only matter if the result shows where its tokens stood.
    pub fn keep_by_text(&self, server: &mut Connection, key: Name, entry: &Entry) -> Result<()> {
        let text = entry.sources.text.as_ref().filter(|it| it.shows_positions || !entry.printed.is_empty());
        let with_layout = |text: &Text| Inputs {
            layout: Some(text.layout.clone()),
            ..entry.sources.inputs.clone().unwrap_or_default()
        };
        self.keep(server, key, entry, text.map(with_layout).unwrap_or_default())
    }

    /// The result holds whenever its key is asked for and `inputs` hold.
    pub fn keep(&self, server: &mut Connection, key: Name, entry: &Entry, inputs: Inputs) -> Result<()> {
        let (Entry { pass, sources, content, .. }, roots) = (entry, &self.call.roots);
        sources.inputs.as_ref().map_err(|why| anyhow!("{why}"))?;
        self.files.check_untouched(&sources.read)?;
        ensure!(content.len() as u64 <= Kind::Object.limit(), "it is too large");
        // Where no prefix map hides the real paths, only the text can show that the result is free of them.
        let is_free =
            roots.are_mapped || sources.text.as_ref().is_some_and(|it| !it.holds_root && !it.shows_positions);
        let beside: Option<_> = entry.beside.iter().copied().collect();
        let variant = CachedResult {
            inputs,
            place: roots.place().filter(|_| !is_free || pass.may_hold_paths(self.call, content)),
            object: Name::hash(Kind::Object, content),
            beside: beside.context("a file that belongs beside the object is missing")?,
            size: content.len() as u64,
            diagnostics: roots.fixed(entry.printed),
            milliseconds: entry.milliseconds,
            from_halves: entry.from_halves,
        };
        ensure!(server.exchange(|reply| Request::Insert(key, Box::new(variant), reply), content)?.0, SECRET);
        Ok(())
    }
}
