//! A pulled image, and the image that its `setup` steps derive from it.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use hipwheel_plan::matrix::Size;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::process::Log;
use hipwheel_support::ui;

use super::{Options, store};
use crate::engine::{Access, Container, Downloads, Job, Runtime};

pub(super) const USUAL_SIZE: ByteSize = ByteSize::gb(5);

pub struct PreparedImage {
    /// This is the id of the image to run.
    pub id: String,
    /// This is the digest of the pulled image, by which another machine can get the same one.
    pub digest: String,
}

pub(crate) fn parse_digest(text: &str) -> Result<String, String> {
    match text.strip_prefix("sha256:").map(hex::decode) {
        Some(Ok(bytes)) if bytes.len() == 32 => Ok(text.to_lowercase()),
        _ => Err("expected `sha256:` and 64 hexadecimal digits".to_owned()),
    }
}

pub fn prepare(
    runtime: &Runtime,
    reference: &str,
    setup: &[String],
    disk: Option<Size>,
    log: PathBuf,
    options: &Options,
) -> Result<PreparedImage> {
    let pinned = options.image_digest.as_deref().or(reference.split_once('@').map(|(_, digest)| digest));
    let repository = repository(reference);
    let reference = match pinned {
        // An image that was never pulled has no digest but its id.
        Some(id) if runtime.image(id)?.is_some() => id.to_owned(),
        Some(digest) => format!("{repository}@{digest}"),
        None => reference.to_owned(),
    };
    let mut log = Log::create(log)?;

    if runtime.image(&reference)?.is_none() {
        if options.offline {
            bail!(anyhow!("the image {reference} is not on this machine").hint("run once without --offline"));
        }
        files::require_space(
            &runtime.storage,
            disk.map_or(USUAL_SIZE, |size| size.0),
            &format!("pulling {reference}"),
        )?;
        ui::status("Pulling", &reference);
        log.require(&format!("pulling {reference}"), runtime.pull(&reference))?;
    }
    let pulled =
        runtime.image(&reference)?.with_context(|| format!("{reference} is missing after its pull"))?;
    let from_registry = pulled.repo_digests.iter().filter_map(|entry| entry.split_once('@'));
    let own = from_registry.filter(|(name, _)| name.ends_with(repository)).map(|(_, digest)| digest).min();
    let local = format!("sha256:{}", pulled.id.trim_start_matches("sha256:"));
    let digest = pinned.or(own).map_or(local, str::to_owned);
    if setup.is_empty() {
        return Ok(PreparedImage { id: pulled.id, digest });
    }

    let key = fingerprint(&(&pulled.id, setup));
    let tag = format!("localhost/hipwheel-setup:{key}");
    let set_up = || {
        ui::status("Setting up", &reference);
        let downloads = Downloads::of_caller();
        let access = Access { mounts: downloads.mounts(), offline: options.offline, gpu: false };
        let container = Container::start_for_setup(runtime, &pulled.id, &access)?;
        for step in setup {
            let job = downloads.allow_contained(Job::shell(step));
            log.require(&format!("the setup step `{step}`"), container.exec(&job))?;
        }
        container.commit(&tag)?;
        runtime.image(&tag)?.with_context(|| format!("{tag} is missing after its setup"))
    };
    let derived = store::once(&key, "the image's setup", || runtime.image(&tag).ok().flatten(), set_up)?;
    Ok(PreparedImage { id: derived.id, digest })
}

/// Gives the reference without its tag and digest.
fn repository(reference: &str) -> &str {
    let name = reference.split('@').next().unwrap_or(reference);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(repository, _)| repository)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_port_is_not_a_tag() {
        assert_eq!(super::repository("localhost:5000/a/b:7.2@sha256:00"), "localhost:5000/a/b");
        assert_eq!(super::repository("localhost:5000/a"), "localhost:5000/a");
    }
}
