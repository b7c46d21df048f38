//! A wheel cannot hold links, so `libx.so`, `libx.so.1` and `libx.so.1.2` arrive as three copies, or as links
//! that installers turn into text files. Each such chain becomes one file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use hipwheel_formats::binary::is_library_name;
use hipwheel_support::text::join;
use hipwheel_support::ui;

use super::contents::{Contents, Native};
use super::wiring::{folder_of, resolve};
use crate::wheel::read::base_name;

/// Gives each path that was dropped, with the path that takes its place.
pub fn collapse(contents: &mut Contents, keep: &dyn Fn(&str) -> bool) -> Result<BTreeMap<String, String>> {
    let mut chains: BTreeMap<(String, String, String), Vec<String>> = BTreeMap::new();
    let mut add = |path: &str, real: &Native| {
        let stem = real.name().split(".so").next().unwrap_or_default().to_owned();
        chains
            .entry((folder_of(path).to_owned(), stem, real.sha256.clone()))
            .or_default()
            .push(path.to_owned());
    };
    contents.natives.iter().filter(|it| is_library_name(&it.path)).for_each(|it| add(&it.path, it));
    let mut linked = Vec::new();
    for entry in contents.entries.iter().filter(|entry| entry.link.is_some()) {
        match follow(contents, &entry.path) {
            Some(real) => {
                add(&entry.path, real);
                linked.push(Native { path: entry.path.clone(), is_new: true, ..real.clone() });
            }
            None if is_library_name(&entry.path) => bail!(
                "{} is a link to {}, which is no library in the wheel",
                entry.path,
                entry.link.as_deref().unwrap_or_default().escape_debug()
            ),
            None => {}
        }
    }
    contents.natives.extend(linked);

    let chains: Vec<Vec<String>> = chains.into_values().filter(|paths| paths.len() > 1).collect();
    let mentioned = mentioned(contents, &chains.iter().flatten().map(|path| base_name(path)).collect())?;
    let needed: BTreeSet<&str> =
        contents.natives.iter().flat_map(|it| &it.linkage.needed).map(String::as_str).collect();
    let mut aliases = BTreeMap::new();
    for paths in &chains {
        let is_spelled = |path: &&String| keep(base_name(path)) || mentioned.contains(base_name(path));
        let mut kept: Vec<&String> = paths.iter().filter(is_spelled).collect();
        if kept.is_empty() {
            kept.extend(paths.iter().min_by_key(|path| (!needed.contains(base_name(path)), path.len())));
        }
        let dropped: Vec<&String> = paths.iter().filter(|path| !kept.contains(path)).collect();
        if !dropped.is_empty() {
            let names = join(dropped.iter().map(|path| base_name(path)), ", ");
            ui::status("Merged", format_args!("{names} into {}", kept[0]));
        }
        aliases.extend(dropped.into_iter().map(|path| (path.clone(), kept[0].clone())));
    }
    contents.natives.retain(|native| !aliases.contains_key(&native.path));
    contents.entries.retain(|entry| !aliases.contains_key(&entry.path));
    Ok(aliases)
}

fn follow<'a>(contents: &'a Contents, link: &str) -> Option<&'a Native> {
    let next = |path: &String| {
        let target = contents.entries.iter().find(|entry| entry.path == *path)?.link.as_ref()?;
        resolve(folder_of(path), target).filter(|_| !target.starts_with('/'))
    };
    let end = std::iter::successors(Some(link.to_owned()), next).take(40).last()?;
    contents.natives.iter().find(|native| native.path == end)
}

/// Those of `names` that the wheel's Python code holds at the end of a string, as it would for `ctypes`.
fn mentioned(contents: &Contents, names: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for source in contents.read(|path| !names.is_empty() && path.ends_with(".py"))? {
        let (_, text) = source?;
        let is_quoted = |name: &&&str| {
            let mut ends = memchr::memmem::find_iter(&text, name).map(|at| text.get(at + name.len()));
            ends.any(|next| matches!(next, Some(b'"' | b'\'')))
        };
        found.extend(names.iter().filter(is_quoted).map(|name| (*name).to_owned()));
    }
    Ok(found)
}
