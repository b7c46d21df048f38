//! Decides which file answers each need, and the edits that make the loader find it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::runpath::{Place, place_of};
use hipwheel_support::error::Hint;
use hipwheel_support::{files, ui};

use super::Supply;
use super::contents::Native;
use crate::repair::{Dependency, Edit, Exempt, hashed_name};
use crate::wheel::read::base_name;

/// Whether a wheel with these files, each with its path, has anything to bundle, merge or connect.
pub fn has_loose_ends(files: &[(&str, &Linkage)], exempt: &Exempt) -> bool {
    let paths: BTreeSet<&str> = files.iter().filter_map(|(path, _)| installed(path)).collect();
    let mut libraries = BTreeSet::new();
    files.iter().any(|(path, linkage)| {
        let reaches = |name: &String| searched(path, linkage).any(|it| paths.contains(&*child(&it, name)));
        linkage.soname.as_ref().is_some_and(|soname| !libraries.insert((folder_of(path), soname)))
            || linkage.needed.iter().any(|it| !exempt.covers(it, base_name(path), linkage) && !reaches(it))
    })
}

/// Adds the libraries to bundle to `natives`, and gives every file its edit.
pub fn connect(
    natives: &mut Vec<Native>,
    aliases: &BTreeMap<String, String>,
    distribution: &str,
    exempt: &Exempt,
    supply: Supply,
) -> Result<()> {
    // Every name that a file of the wheel answers to, with the folder that had that name and the file's path.
    let mut inside: BTreeMap<String, Vec<(String, String)>> = BTreeMap::new();
    let own = natives.iter().map(|it| (it.name(), &it.path));
    let dropped = aliases.iter().map(|(old, new)| (base_name(old), new));
    let sonames = natives.iter().filter_map(|it| Some((it.linkage.soname.as_deref()?, &it.path)));
    for (name, path) in own.chain(dropped).chain(sonames) {
        let place = installed(path).map(|path| (folder_of(path).to_owned(), base_name(path).to_owned()));
        inside.entry(name.to_owned()).or_default().extend(place);
    }
    inside.retain(|_, places| !places.is_empty());
    let skip = |name: &str, needer: &str, linkage: &Linkage| {
        exempt.covers(name, needer, linkage) || inside.contains_key(base_name(name))
    };
    let folder = format!("{distribution}.libs");

    let mut added: BTreeMap<String, Native> = BTreeMap::new();
    for native in natives.iter_mut() {
        let wanted = native.linkage.needed.iter().any(|name| !skip(name, native.name(), &native.linkage));
        let found = if wanted { supply(&native.path, &native.file, &skip)? } else { Vec::new() };
        let read = |it: &Dependency| Ok((it.need.name.clone(), (it.clone(), Linkage::of_file(&it.file)?)));
        let found: BTreeMap<String, (Dependency, Linkage)> = found.iter().map(read).collect::<Result<_>>()?;
        let needer = native.name().to_owned();
        let is_bundled =
            |name: &str, linkage: &Linkage| found.contains_key(name) && !skip(name, &needer, linkage);
        let reached = |from: &Linkage| {
            let (mut all, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(linkage) = next.pop() {
                let new =
                    linkage.needed.iter().filter(|it| is_bundled(it, linkage) && all.insert((*it).clone()));
                next.extend(new.map(|name| &found[name].1));
            }
            all
        };
        // The hash covers all that a library brings in, so one name never stands for two behaviours.
        let new_name = |name: &str| {
            let (dependency, linkage) = &found[name];
            let hashes = reached(linkage).into_iter().map(|it| found[&it].0.need.sha256.clone());
            hashed_name(
                name,
                &hashes.fold(dependency.need.sha256.clone(), |all, one| files::sha256(all + &one)),
            )
        };
        let edit_of = |path: &str, linkage: &Linkage, kept: Vec<String>| {
            let place_of = |name: &str| match inside.get(base_name(name)) {
                _ if is_bundled(name, linkage) => Some((folder.clone(), new_name(name))),
                Some(places) if !exempt.covers(name, &needer, linkage) || !is_file(places, name) => {
                    nearest(path, linkage, places).cloned()
                }
                _ => None,
            };
            edit(path, linkage, kept, &place_of)
        };
        let is_kept = |path: &&String| place_of(path) != Place::Build;
        native.edit = edit_of(
            &native.path,
            &native.linkage,
            native.linkage.runpaths.iter().filter(is_kept).cloned().collect(),
        )?;
        for name in reached(&native.linkage) {
            let (dependency, linkage) = found[&name].clone();
            let path = format!("{folder}/{}", new_name(&name));
            if added.contains_key(&path) {
                continue;
            }
            ui::status("Bundling", format_args!("{name} for {}", native.path));
            if dependency.origin.licences.is_empty() {
                ui::warn(format_args!(
                    "no licence was found for {name}; add its text to the project's licence files"
                ));
            }
            // Its own runpaths were for where it was installed.
            let edit = Edit { soname: Some(new_name(&name)), ..edit_of(&path, &linkage, Vec::new())? };
            let bundled = Native {
                path: path.clone(),
                size: fs_err::metadata(&dependency.file)?.len(),
                file: dependency.file.clone(),
                sha256: dependency.need.sha256.clone(),
                executable: true,
                linkage,
                is_new: true,
                bundled: Some(dependency),
                edit,
            };
            added.insert(path, bundled);
        }
    }
    natives.retain(|native| !added.contains_key(&native.path));
    natives.extend(added.into_values());
    Ok(())
}

fn is_file(places: &[(String, String)], name: &str) -> bool {
    places.iter().any(|(_, file)| file == name)
}

/// The one that the loader finds already, or else the one whose folder is closest.
fn nearest<'a>(
    path: &str,
    linkage: &Linkage,
    places: &'a [(String, String)],
) -> Option<&'a (String, String)> {
    let own = folder_of(installed(path).unwrap_or(path));
    let found = searched(path, linkage).find_map(|folder| places.iter().find(|(it, _)| *it == folder));
    found.or_else(|| places.iter().min_by_key(|(folder, _)| relative(own, folder).matches('/').count()))
}

/// `place_of` gives the folder and the name of the file that answers a need, if the wheel has one.
fn edit(
    path: &str,
    linkage: &Linkage,
    mut runpaths: Vec<String>,
    place_of: &dyn Fn(&str) -> Option<(String, String)>,
) -> Result<Edit> {
    let (mut renames, mut further) = (Vec::new(), Vec::new());
    for name in &linkage.needed {
        let Some((folder, file)) = place_of(name) else { continue };
        let own = installed(path).map(folder_of).with_context(|| {
            anyhow!(
                "{path} needs {name}, and is installed outside site-packages, where no runpath can lead to it"
            )
            .hint("move the program into the package, and start it from an entry point")
        })?;
        if !runpaths.iter().chain(&further).any(|it| below_site(own, it).as_ref() == Some(&folder)) {
            further.push(relative(own, &folder));
        }
        if file != *name && !renames.iter().any(|(old, _)| old == name) {
            renames.push((name.clone(), file));
        }
    }
    // The wheel's own files come before those of an installed SDK.
    let at = runpaths.iter().position(|it| it.starts_with('/')).unwrap_or(runpaths.len());
    runpaths.splice(at..at, further);
    Ok(Edit { soname: None, renames, runpaths: (runpaths != linkage.runpaths).then_some(runpaths) })
}

/// The folders below site-packages that a file's runpaths name.
fn searched<'a>(path: &'a str, linkage: &'a Linkage) -> impl Iterator<Item = String> + 'a {
    linkage.runpaths.iter().filter_map(move |runpath| below_site(folder_of(installed(path)?), runpath))
}

fn below_site(origin: &str, runpath: &str) -> Option<String> {
    resolve(origin, runpath.strip_prefix("$ORIGIN").or_else(|| runpath.strip_prefix("${ORIGIN}"))?)
}

/// A member's path below site-packages, if it is installed there.
fn installed(path: &str) -> Option<&str> {
    match path.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") => {
            rest.strip_prefix("platlib/").or_else(|| rest.strip_prefix("purelib/"))
        }
        _ => Some(path),
    }
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

fn child(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !["", "."].contains(part)).collect()
}

/// `None` if `path` leaves the wheel.
pub fn resolve(folder: &str, path: &str) -> Option<String> {
    let mut all = parts(folder);
    for part in parts(path) {
        match part {
            ".." => drop(all.pop()?),
            _ => all.push(part),
        }
    }
    Some(all.join("/"))
}

/// The runpath that leads from one folder to another.
fn relative(from: &str, to: &str) -> String {
    let (from, to) = (parts(from), parts(to));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    [vec!["$ORIGIN"], vec![".."; from.len() - shared], to[shared..].to_vec()].concat().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runpath_leads_to_its_folder() {
        for (from, to, runpath) in [
            ("a", "a", "$ORIGIN"),
            ("", "x.libs", "$ORIGIN/x.libs"),
            ("a/b", "x.libs", "$ORIGIN/../../x.libs"),
            ("a/b", "a/lib", "$ORIGIN/../lib"),
            ("a", "", "$ORIGIN/.."),
        ] {
            assert_eq!(relative(from, to), runpath);
            assert_eq!(below_site(from, runpath).as_deref(), Some(to));
        }
        assert_eq!(below_site("a", "$ORIGIN/../.."), None);
        assert_eq!(installed("x-1.data/platlib/a/b.so"), Some("a/b.so"));
        assert_eq!(installed("x-1.data/scripts/b"), None);
    }
}
