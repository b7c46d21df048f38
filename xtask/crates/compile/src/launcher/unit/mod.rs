//! One pass, from the cache or from the compiler.

pub(crate) mod diagnostics;
pub mod pass;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::sha256;

use self::pass::Pass;
use crate::cache::entry::{Kind, Name, Variant};
use crate::cache::{Lack, Origin};
use crate::launcher::command::call::Call;
use crate::launcher::inputs::Files;
use crate::protocol::{Connection, KeyParts, Outcome, Report, Request};

/// This changes whenever a result that earlier rules kept could be wrong under today's.
const RULES: u32 = 2;
const SECRET: &str = "it was given the value of a `pass-env` variable, or another secret";

/// What the passes over one file share.
pub struct Unit<'a> {
    pub call: &'a Call,
    pub files: &'a Files<'a>,
    pub identity: &'a str,
    pub scratch: &'a str,
    pub build: &'a Path,
    pub not_split: Option<&'a str>,
}

pub enum Finished {
    Made {
        object: Name,
        read: Vec<String>,
        printed: String,
        /// Why it was not kept. What embeds it is not kept either.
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

impl Unit<'_> {
    /// Leaves the pass's output in its place. `embedded` is the device code of a host pass.
    pub fn make(&self, pass: &Pass, embedded: &[Finished]) -> Result<Finished> {
        let Self { call, files, .. } = *self;
        let mut server = Connection::open(self.build)?;
        let (mut device_code, mut not_cached) = (String::new(), None);
        for device in embedded {
            if let Finished::Made { object, not_cached: why, .. } = device {
                device_code += &object.to_string();
                not_cached = not_cached.or(why.clone());
            }
        }
        let parts = KeyParts {
            compiler: self.identity.to_owned(),
            device_code: sha256(device_code),
            ..pass.key(call, files, self.scratch)
        };
        let key = Name::of(Kind::Unit, serde_json::to_vec(&(RULES, &parts))?);
        let architecture = pass.architecture.as_deref();

        let (outcome, object, read, printed) = match self.reuse(&mut server, pass, &key)? {
            Ok((variant, origin)) => {
                let read = variant.inputs.files.keys().map(|path| call.roots.real(path)).collect();
                let outcome = Outcome::Reused { origin, milliseconds: variant.milliseconds };
                (outcome, variant.object, read, call.roots.real(&variant.diagnostics))
            }
            Err(reason) => {
                if !server.acquire(Some(call.unit(architecture)))? {
                    return Ok(Finished::Dropped);
                }
                let ran = pass.run()?;
                if !ran.success {
                    return Ok(Finished::Failed { printed: ran.printed });
                }
                let read = pass.read(call).unwrap_or_default();
                let inputs = files.record(&read, &pass.given, ran.date_error.as_deref());
                let milliseconds = server.ask(Request::Release)?;
                let (content, beside) = pass.results()?;
                let object = Name::of(Kind::Object, &content);
                let keep = || {
                    let (inputs, given) = (inputs?, pass.given_text(call, &read, self.scratch));
                    ensure!(!server.holds_secret(&given)?, SECRET);
                    ensure!(content.len() as u64 <= Kind::Object.limit(), "it is too large");
                    let beside: Option<_> = beside.into_iter().collect();
                    let variant = Variant {
                        inputs,
                        place: call.roots.place().filter(|_| pass.may_hold_paths(call, &content)),
                        object: object.clone(),
                        beside: beside.context("a file that belongs beside the object is missing")?,
                        size: content.len() as u64,
                        diagnostics: call.roots.fixed(&ran.printed),
                        milliseconds,
                    };
                    ensure!(
                        server.exchange(|reply| Request::Insert(key.clone(), variant, reply), &content)?.0,
                        SECRET
                    );
                    Ok(())
                };
                if not_cached.is_none() {
                    not_cached = keep().err().map(|why| format!("{why:#}"));
                }
                let reason = not_cached.as_ref().map(|why| format!("it is not cached, as {why}")).or(reason);
                (Outcome::Compiled { reason }, object, read, ran.printed)
            }
        };
        let not_cached = not_cached.filter(|_| matches!(outcome, Outcome::Compiled { .. }));
        server.report(Report {
            key: Some(parts),
            entries: if not_cached.is_none() { vec![key, object.clone()] } else { Vec::new() },
            not_split: self.not_split.map(Into::into),
            not_cached: not_cached.clone(),
            ..call.report(architecture, outcome)
        })?;
        Ok(Finished::Made { object, read, printed, not_cached })
    }

    /// A cached result that still holds, or why the newest one does not.
    fn reuse(
        &self,
        server: &mut Connection,
        pass: &Pass,
        key: &Name,
    ) -> Result<Result<(Variant, Origin), Option<String>>> {
        const DAMAGED: &str = "its cache entry was damaged";
        let mut reasons = Vec::new();
        for origin in [Origin::Local, Origin::Remote] {
            let variants = server.ask(|reply| Request::Lookup(key.clone(), origin, reply))?;
            if variants == Err(Lack::Damaged) {
                reasons.push(DAMAGED.to_owned());
            }
            for variant in variants.unwrap_or_default() {
                if variant.place.is_some() && variant.place != self.call.roots.place() {
                    reasons.push("its object holds a path of another build".into());
                } else if let Some(change) = self.files.change(&variant.inputs, &pass.given) {
                    reasons.push(change);
                } else {
                    let request = |reply| Request::Fetch(variant.object.clone(), variant.size, reply);
                    match server.exchange(request, &[])? {
                        (Ok(fetched), content) => {
                            // Ninja takes no object for built until its command has succeeded.
                            pass.restore(&content, &variant.beside)?;
                            return Ok(Ok((
                                variant,
                                if origin == Origin::Remote { origin } else { fetched },
                            )));
                        }
                        (Err(Lack::Damaged), _) => reasons.insert(0, DAMAGED.to_owned()),
                        (Err(Lack::Absent), _) => reasons.push("its object is no longer in the cache".into()),
                    }
                }
            }
        }
        Ok(Err(reasons.into_iter().next()))
    }
}
