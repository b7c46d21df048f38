//! The front page: which wheel fits which ROCm, PyTorch, Python and GPU, and the command that installs it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hipwheel_formats::python::WheelName;
use hipwheel_plan::matrix::RELEASES;
use hipwheel_support::text::join;

use super::entry::{self, Entry};
use super::html::{self, encode, escape};
use super::site::{Shelf, Site};

/// This `meta` element remembers `--url`.
pub(super) const URL_KEY: &str = "hipwheel:url";
const STYLE: &str = include_str!("../../assets/front_page.css");
const SCRIPT: &str = include_str!("../../assets/front_page.js");
const COLUMNS: [&str; 7] = ["Version", "ROCm", "PyTorch", "Python", "System", "GPUs", "Command"];

/// `url` is where the page is served. Without it, the page's script fills that in.
pub(super) fn page(site: &Site, url: Option<&str>) -> String {
    let projects = BTreeSet::from_iter(site.pages.keys().map(|shelf| &shelf.project));
    let title = format!("Wheels of {}", join(projects, ", "));
    let top = url.map_or_else(|| "<span class=\"here\">ADDRESS-OF-THIS-PAGE/</span>".to_owned(), escape);
    let mut body = format!(
        "<h1>{}</h1>\n<p>Each command names one file and its hash, so it cannot install a CUDA or CPU wheel of the \
         same name from another index. With uv, put <code>uv</code> in front.</p>\n\
         <p><input type=\"search\" hidden aria-label=\"Filter\" placeholder=\"Filter, such as: gfx942 7.2 3.12\"></p>\n",
        escape(&title)
    );
    let mut pages = Vec::from_iter(site.pages.iter().map(|(shelf, entries)| (shelf, newest(entries))));
    pages.retain(|(_, shown)| !shown.is_empty());
    pages.sort_by_cached_key(|(shelf, _)| (&shelf.project, Reverse(numbers_in(&shelf.channel))));
    for (shelf, shown) in pages {
        body += &section(shelf, &shown, &top);
    }
    let remembered = url.map(|url| format!("<meta name=\"{URL_KEY}\" content=\"{}\">\n", escape(url)));
    let head = format!(
        "{}<meta name=\"viewport\" content=\"width=device-width\">\n<style>\n{STYLE}</style>\n",
        remembered.unwrap_or_default()
    );
    html::document(&title, &head, &format!("{body}<script>\n{SCRIPT}</script>\n"))
}

fn numbers_in(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// Gives, for each set of tags, the newest release and then the newest pre-release that came after it.
fn newest(entries: &[Entry]) -> Vec<(&Entry, &WheelName)> {
    let mut best = BTreeMap::new();
    for (entry, (name, version)) in entries.iter().filter_map(|it| Some((it, it.wheel.as_ref()?))) {
        // A command needs the file's hash and its whole address.
        let is_offered = entry.sha256().is_some()
            && !entry.link.url().starts_with('/')
            && !entry.link.attributes.contains_key(entry::YANKED);
        let (public, tags) = (version.clone().without_local(), entry::tags(name));
        let key = (version.any_prerelease(), tags[2].starts_with("win"), numbers_in(&name.python), tags);
        if is_offered && best.get(&key).is_none_or(|(it, _)| *it <= public) {
            best.insert(key, (public, (entry, name)));
        }
    }
    let released = best.iter().filter(|(key, _)| !key.0).map(|(_, (version, _))| version).max().cloned();
    best.retain(|key, (version, _)| !key.0 || released.as_ref().is_none_or(|it| *version > *it));
    best.into_values().map(|(_, shown)| shown).collect()
}

/// `top` is markup for the index's own address.
fn section(shelf: &Shelf, shown: &[(&Entry, &WheelName)], top: &str) -> String {
    let (channel, project) = (encode(&shelf.channel), encode(&shelf.project));
    let mut text = format!(
        "<section>\n<h2>{} <small>{}</small></h2>\n<p>{}</p>\n<table>\n<tr><th>{}</th></tr>\n",
        escape(&shelf.project),
        escape(&shelf.channel),
        escape(shown[0].0.link.get(entry::SUMMARY)),
        COLUMNS.join("</th><th>")
    );
    for (entry, name) in shown {
        let (get, href) = (|attribute| entry.link.get(attribute).to_owned(), entry.link.get("href"));
        let runtimes =
            Some(get(entry::RUNTIMES).replace("ROCm ", "").replace(',', ", ")).filter(|it| !it.is_empty());
        let cells = [
            name.version.split('+').next().unwrap_or_default().to_owned(),
            runtimes.or_else(|| entry::label(&name.version, "rocm")).unwrap_or_default(),
            get(entry::TORCH),
            pythons(name, &get(entry::REQUIRES_PYTHON)),
            system(&name.platform),
            get(entry::GPUS).replace(',', " "),
        ];
        let folder = if href.contains("://") { String::new() } else { format!("{top}{channel}/{project}/") };
        // Double quotes suit every shell, as long as nothing in them is special to one.
        let href = href.replace('"', "%22").replace('$', "%24").replace('`', "%60").replace('!', "%21");
        let install = format!("pip install \"{project} @ {folder}{}\"", escape(&href.replace('\\', "%5C")));
        let command =
            join(torch_command(entry, name).map(|it| escape(&it)).into_iter().chain([install]), "\n");
        let cells = cells.map(|cell| if cell.is_empty() { "–".to_owned() } else { escape(&cell) });
        text += &format!("<tr><td>{}</td><td><pre>{command}</pre></td></tr>\n", cells.join("</td><td>"));
    }
    text + &format!(
        "</table>\n<p><a href=\"{channel}/{project}/\">All versions</a>. \
         The channel's index is <code>{top}{channel}/</code></p>\n</section>\n"
    )
}

/// An installer would otherwise meet the wheel's requirement with the public index's PyTorch, which is for CUDA.
fn torch_command(entry: &Entry, name: &WheelName) -> Option<String> {
    let (torch, runtimes) = (entry.link.get(entry::TORCH), entry.link.get(entry::RUNTIMES));
    if torch.is_empty() || ["CPU", "CUDA"].contains(&runtimes) {
        return None;
    }
    let own = || {
        let (rocm, oldest) = (runtimes.strip_prefix("ROCm ")?.parse().ok()?, torch.trim_start_matches(">="));
        let index = RELEASES.torch_index_with(name.os()?, rocm, &oldest.parse().ok()?)?;
        let wanted = if oldest == torch { format!("=={torch}.*") } else { torch.to_owned() };
        Some(format!("pip install --index-url {index} \"torch{wanted}\""))
    };
    Some(own().unwrap_or_else(|| "# Install that PyTorch for ROCm first.".to_owned()))
}

fn pythons(name: &WheelName, required: &str) -> String {
    match (name.only_python(), name.python.strip_prefix("cp3")) {
        (Some(python), _) => python.to_string(),
        (None, Some(minor)) if name.abi.starts_with("abi3") => format!(">=3.{minor}"),
        _ if name.abi != "none" || !name.python.ends_with("py3") => format!("{}-{}", name.python, name.abi),
        _ if required.is_empty() => "any".to_owned(),
        _ => required.to_owned(),
    }
}

fn system(platform: &str) -> String {
    let glibc = platform.split('.').find_map(|tag| tag.strip_prefix("manylinux_2_")?.strip_suffix("_x86_64"));
    match (glibc, platform) {
        (Some(minor), _) => format!("Linux, glibc >=2.{minor}"),
        (None, "win_amd64") => "Windows".to_owned(),
        (None, other) => other.to_owned(),
    }
}
