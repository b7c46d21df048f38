//! One pass, from the cache or from the compiler.

pub mod diagnostics;
pub mod pass;

use std::path::Path;

use anyhow::Result;
use hipwheel_support::files::sha256;

use self::pass::Pass;
use crate::cache::Origin;
use crate::cache::entry::{FORMAT, Kind, Name, Variant};
use crate::launcher::command::call::Call;
use crate::launcher::inputs::Files;
use crate::protocol::{Connection, KeyParts, Lack, Outcome, Report, Request};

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
        /// Why the server would not keep it. Nor may it keep what embeds this.
        withheld: Option<String>,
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
        let (mut device_code, mut withheld) = (String::new(), None);
        for device in embedded {
            if let Finished::Made { object, withheld: why, .. } = device {
                device_code += &object.to_string();
                withheld = withheld.or(why.clone());
            }
        }
        let parts = KeyParts {
            compiler: self.identity.to_owned(),
            device_code: sha256(device_code),
            ..pass.key(call, files, self.scratch)
        };
        let key = Name::of(Kind::Unit, serde_json::to_vec(&(FORMAT, &parts))?);
        let architecture = pass.architecture.as_deref();

        let mut not_cached = None;
        let (outcome, object, read, printed) = match self.reuse(&mut server, pass, &key)? {
            Ok((variant, origin)) => {
                let read = variant.inputs.files.keys().map(|path| call.roots.real(path)).collect();
                let outcome = Outcome::Reused { origin, milliseconds: variant.milliseconds };
                (outcome, variant.object, read, call.roots.real(&variant.diagnostics))
            }
            Err(reason) => {
                if !server.ask::<bool>(&Request::Acquire(Some(call.unit(architecture))))? {
                    return Ok(Finished::Dropped);
                }
                let ran = pass.run()?;
                if !ran.success {
                    return Ok(Finished::Failed { printed: ran.printed });
                }
                let milliseconds = server.ask::<Option<u64>>(&Request::Release)?.unwrap_or_default();
                let (content, beside) = pass.results()?;
                let (object, read) = (Name::of(Kind::Object, &content), pass.read(call).unwrap_or_default());
                not_cached = match files.record(&read, &pass.given, ran.date_error.as_deref()) {
                    _ if withheld.is_some() => withheld.clone(),
                    _ if beside.contains(&None) => {
                        Some("a file that belongs beside the object is missing".into())
                    }
                    Ok(_) if content.len() as u64 > Kind::Object.limit() => Some("it is too large".into()),
                    Ok(inputs) => {
                        let variant = Variant {
                            inputs,
                            place: call.roots.place().filter(|_| pass.may_hold_paths(call, &content)),
                            object: object.clone(),
                            beside: beside.into_iter().flatten().collect(),
                            size: content.len() as u64,
                            diagnostics: call.roots.fixed(&ran.printed),
                            milliseconds,
                        };
                        withheld =
                            server.exchange(&Request::Insert { key: key.clone(), variant }, &content)?.0;
                        withheld.clone()
                    }
                    Err(why) => Some(format!("{why:#}")),
                };
                let reason = not_cached.as_ref().map(|why| format!("it is not cached, as {why}")).or(reason);
                (Outcome::Compiled { reason }, object, read, ran.printed)
            }
        };
        server.ask::<()>(&Request::Report(Report {
            key: Some(parts),
            entries: if not_cached.is_none() { vec![key, object.clone()] } else { Vec::new() },
            not_split: self.not_split.map(Into::into),
            not_cached,
            ..call.report(architecture, outcome)
        }))?;
        Ok(Finished::Made { object, read, printed, withheld })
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
            let variants: Result<Vec<Variant>, Lack> =
                server.ask(&Request::Lookup { key: key.clone(), origin })?;
            if variants == Err(Lack::Damaged) {
                reasons.push(DAMAGED.to_owned());
            }
            for variant in variants.unwrap_or_default() {
                if variant.place.is_some() && variant.place != self.call.roots.place() {
                    reasons.push("its object holds the path of another checkout".into());
                } else if let Some(change) = self.files.change(&variant.inputs, &pass.given) {
                    reasons.push(change);
                } else {
                    let request = Request::Fetch { object: variant.object.clone(), size: variant.size };
                    match server.exchange(&request, &[])? {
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
