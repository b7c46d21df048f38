//! A static pip index (PEPs 503 and 658). docs/index.md describes it.
//!
//! The projects' pages are all of its state, and every other page is made from them. Nothing is written until the
//! whole call has been checked. Then each file is replaced whole, and before the page that links to it.

mod entry;
mod front;
mod html;
mod incoming;
mod site;

use std::collections::BTreeSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_plan::matrix::Name;
use hipwheel_plan::matrix::archive::{anonymous, parse_url};
use hipwheel_support::files::{self, Partial};
use hipwheel_support::{interrupt, ui};
use rayon::prelude::*;
use serde::Serialize;

use entry::Entry;
use html::{Link, Page};
use incoming::Incoming;
use site::{Shelf, Site};

const METADATA_SUFFIX: &str = ".metadata";

#[derive(Debug, clap::Args)]
#[group(id = "index")]
pub struct Options {
    /// The index's folder, which may hold an index already
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Link to the wheels under this address, and do not copy them
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Write each wheel's .metadata file here, for you to upload beside the wheel
    #[arg(long, value_name = "DIR", requires = "base_url")]
    metadata_out: Option<PathBuf>,
    /// The channel [default: the wheel's local version without its commit, or `simple`]
    #[arg(long, value_name = "NAME", value_parser = parse_channel)]
    channel: Option<String>,
    /// In the channels that get a wheel, keep only the newest N development versions
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Take out the wheels that were added with this --base-url; can be repeated
    #[arg(long, value_name = "URL")]
    forget: Vec<String>,
    /// The address at which DIR is served, for the front page's commands. It is remembered
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Accept a wheel of a project that the index does not have yet
    #[arg(long)]
    new_project: bool,
}

/// Each list has paths from the index's top, as if the wheels lay in it.
#[derive(Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub unchanged: Vec<String>,
    pub removed: Vec<String>,
}

pub fn update(wheels: &[PathBuf], options: &Options) -> Result<Changes> {
    let top = &options.out;
    let base_url = options.base_url.as_ref().map(|it| folder_url("--base-url", it)).transpose()?;
    let url = options.url.as_ref().map(|it| folder_url("--url", it)).transpose()?;
    let forgotten = options.forget.iter().map(|it| folder_url("--forget", it)).collect::<Result<Vec<_>>>()?;
    let refused = |path: &Path| format!("cannot add {}", path.display());
    let read = |path: &PathBuf| {
        interrupt::check()?;
        let offers_metadata = base_url.is_none() || options.metadata_out.is_some();
        let wheel = Incoming::read(path, base_url.as_deref().unwrap_or_default(), offers_metadata)
            .with_context(|| refused(path))?;
        let channel = options.channel.clone().unwrap_or_else(|| entry::default_channel(&wheel.version));
        Ok((Shelf { channel, project: wheel.project.clone() }, wheel))
    };
    let wheels = wheels.par_iter().map(read).collect::<Result<Vec<_>>>()?;

    let _lock = files::lock(&top.join(".lock"), "this index")?;
    let receiving = BTreeSet::from_iter(wheels.iter().map(|(shelf, _)| shelf));
    let mut site = Site::read(top, &receiving)?;
    for (_, wheel) in wheels.iter().filter(|_| !options.new_project) {
        site.require_known(wheel).with_context(|| refused(&wheel.path))?;
    }
    let mut changes = Changes::default();
    let shown =
        |shelf: &Shelf, entry: &Entry| format!("{}/{}/{}", shelf.channel, shelf.project, entry.link.name());
    for (shelf, wheel) in &wheels {
        let is_new = site.add(shelf, &wheel.entry).with_context(|| refused(&wheel.path))?;
        if is_new { &mut changes.added } else { &mut changes.unchanged }.push(shown(shelf, &wheel.entry));
    }
    let mut removed = Vec::new();
    for url in &forgotten {
        let before = removed.len();
        for (shelf, entries) in &mut site.pages {
            let linked = entries.extract_if(.., |entry| entry.link.url().starts_with(url));
            removed.extend(linked.map(|entry| (shelf.clone(), entry)));
        }
        if removed.len() == before {
            ui::status("Skipped", format_args!("--forget {url}, under which the index links to no wheel"));
        }
    }
    if let Some(count) = options.keep {
        for &shelf in &receiving {
            removed.extend(site.keep(shelf, count.get()).into_iter().map(|entry| (shelf.clone(), entry)));
        }
    }
    changes.removed = removed.iter().map(|(shelf, entry)| shown(shelf, entry)).collect();
    let changed = receiving.into_iter().chain(removed.iter().map(|(shelf, _)| shelf)).collect();
    let pages = pages(top, &site, &changed, url)?;

    let staging = Partial::new(top.join(".staging"))?;
    let write =
        |path: &Path, bytes: &[u8]| files::publish(&staging.folder, path, |it| Ok(it.write_all(bytes)?));
    wheels.par_iter().try_for_each(|(shelf, wheel)| {
        interrupt::check()?;
        let beside = if base_url.is_some() { options.metadata_out.clone() } else { Some(shelf.folder(top)) };
        if base_url.is_none() {
            files::publish_copy(&staging.folder, &wheel.path, &shelf.folder(top).join(&wheel.name))?;
        }
        beside.map_or(Ok(()), |it| write(&it.join(wheel.name.clone() + METADATA_SUFFIX), &wheel.metadata))
    })?;
    pages.iter().try_for_each(|(folder, text)| write(&folder.join(html::FILE_NAME), text.as_bytes()))?;
    // Only a file that lies beside its page is the index's own.
    for (shelf, entry) in removed.iter().filter(|(_, it)| it.link.url() == html::encode(&it.link.name())) {
        for suffix in ["", METADATA_SUFFIX] {
            files::remove(&shelf.folder(top).join(files::file_name(entry.link.name().as_ref()) + suffix))?;
        }
    }
    Ok(changes)
}

/// Gives each page to write, with its folder. A page comes before those that link to it.
fn pages(
    top: &Path,
    site: &Site,
    changed: &BTreeSet<&Shelf>,
    url: Option<String>,
) -> Result<Vec<(PathBuf, String)>> {
    let mut pages = Vec::new();
    for &shelf in changed {
        let links = site.pages[shelf].iter().map(|entry| &entry.link);
        pages.push((shelf.folder(top), html::listing(&format!("Links for {}", shelf.project), links)));
    }
    for channel in BTreeSet::from_iter(changed.iter().map(|shelf| &shelf.channel)) {
        let mut links = Page::read(&top.join(channel))?.unwrap_or_default().links;
        let listed = BTreeSet::from_iter(links.iter().map(Link::name));
        for Shelf { project, .. } in site.pages.keys().filter(|shelf| shelf.channel == *channel) {
            if !listed.contains(project) {
                links.push(Link::new(format!("{}/", html::encode(project)), project.clone()));
            }
        }
        pages.push((top.join(channel), html::listing(channel, &links)));
    }
    match Page::read(top) {
        Ok(None) => pages.push((top.to_owned(), front::page(site, url.as_deref()))),
        Ok(Some(old)) if old.is_ours() => {
            let url = url.as_ref().or(old.meta.get(front::URL_KEY));
            pages.push((top.to_owned(), front::page(site, url.map(String::as_str))));
        }
        _ => ui::warn(format_args!(
            "{} is not hipwheel's front page, so it stays; remove it to get one",
            top.join(html::FILE_NAME).display()
        )),
    }
    Ok(pages)
}

/// Gives the address with one slash at its end. The error never repeats it, since it may hold a password.
fn folder_url(flag: &str, text: &str) -> Result<String> {
    let url = parse_url(text).map_err(|fault| fault.usage_at(flag))?;
    if anonymous(&url) != url || url.query().is_some() || url.fragment().is_some() {
        return Err(hipwheel_support::usage!(
            "{flag}: an address on a page can have no login, query or fragment"
        ));
    }
    Ok(format!("{}/", url.as_str().trim_end_matches('/')))
}

fn parse_channel(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case(html::FILE_NAME) {
        return Err("that is the front page's name".to_owned());
    }
    text.parse::<Name>().map(|name| name.to_string())
}
