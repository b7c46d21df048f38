//! Decides which libraries a wheel gets from outside, and what each is called in it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::provided::is_openmp;
use hipwheel_formats::python::archive::base_name;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;
use hipwheel_support::{files, ui};

use super::contents::{Contents, Native};
use crate::repair::{Dependency, ElfImage, Exempt, Finder, Skip, hashed_name};

/// The libraries that one file of the wheel brings in, directly or through others, by the names that are needed.
#[derive(Default)]
pub(super) struct Closure(pub BTreeMap<String, (Dependency, Linkage)>);

impl Closure {
    /// Takes them from the `finder`, or without one from those that the file's build stored.
    pub fn find(native: &Native, finder: Option<&mut Finder>, exempt: &Exempt, skip: Skip) -> Result<Self> {
        let (mut closure, mut missing) = (Self::default(), BTreeSet::new());
        let found = match finder {
            Some(finder) => finder.closure(&native.path, &native.file, skip)?,
            None => native.stored.clone(),
        };
        let is_listed =
            |name: &str| native.record.iter().flat_map(|it| &it.bundle).any(|need| need.name == name);
        let mut next = vec![native.linkage.clone()];
        while let Some(linkage) = next.pop() {
            for name in linkage.needed.iter().filter(|name| !skip(name, native.name(), &linkage)) {
                match found.iter().find(|it| it.need.name == *name) {
                    Some(_) if closure.0.contains_key(name) => {}
                    Some(dependency) => {
                        let linkage = Linkage::of_file(&dependency.file)?;
                        next.push(linkage.clone());
                        closure.0.insert(name.clone(), (dependency.clone(), linkage));
                    }
                    None if exempt.signs(name, &linkage).any() && !is_listed(name) => {}
                    None => drop(missing.insert(name.clone())),
                }
            }
        }
        // The audit fails for these.
        if !missing.is_empty() {
            let why = format!(
                "{} needs {}, which no build has stored for bundling",
                native.path,
                join(missing, ", ")
            );
            ui::advise(&Fault::new(why).hint(
                "keep the .bundled files that `hipwheel build` writes beside a library, or run `hipwheel repair` on the wheel",
            ));
        }
        Ok(closure)
    }

    /// Hashes a library with all that it brings in, so that one name never stands for two behaviours.
    fn hash(&self, name: &str) -> String {
        let (dependency, linkage) = &self.0[name];
        let (mut reached, mut next) = (BTreeSet::new(), vec![linkage]);
        while let Some(linkage) = next.pop() {
            let new = linkage.needed.iter().filter(|it| self.0.contains_key(*it) && reached.insert(*it));
            next.extend(new.map(|name| &self.0[name].1));
        }
        let hashes = reached.into_iter().map(|name| &self.0[name].0.need.sha256);
        hashes.fold(dependency.need.sha256.clone(), |all, one| files::sha256(all + one))
    }
}

/// The file names of the bundled libraries. A name holds a hash, so that it cannot clash with another package's
/// copy. A library that must stay one with whatever else is loaded under its old name keeps that name.
#[derive(Default)]
pub(super) struct Names {
    /// The key is the name that is needed.
    kept: BTreeMap<String, String>,
    /// The key is [`Closure::hash`], so that a library that is needed under two names stays one file.
    hashed: BTreeMap<String, String>,
}

impl Names {
    pub fn choose(contents: &Contents, closures: &[Closure], exempt: &Exempt) -> Result<Self> {
        let mut names = Self::default();
        let bundled: BTreeMap<_, _> =
            closures.iter().flat_map(|it| &it.0).map(|(name, it)| (name, &it.0)).collect();
        if bundled.is_empty() {
            return Ok(names);
        }
        // Each has its own name, its name without a version, and a call that asks the system for the first.
        let spellings = |needed: &str| {
            let (name, stem) = (base_name(needed), base_name(needed).split(".so").next().unwrap_or_default());
            let call = |quote| format!("find_library({quote}{}", stem.strip_prefix("lib").unwrap_or(stem));
            [format!("{stem}.so"), name.to_owned(), call('"'), call('\'')]
        };
        let mut opened = contents.named_in_python(&bundled.keys().flat_map(|it| spellings(it)).collect())?;
        let own = contents.natives.iter().map(|it| (it.name(), &it.file));
        for (name, file) in own.chain(bundled.iter().map(|(name, it)| (name.as_str(), &it.file))) {
            opened
                .extend(ElfImage::opened_by(name, file)?.iter().flatten().map(|it| base_name(it).to_owned()));
        }
        for needed in bundled.into_keys() {
            let is_left_to_the_machine = |it: &Native| {
                it.linkage.needed.contains(needed) && exempt.covers(needed, it.name(), &it.linkage)
            };
            let [unversioned, name, calls @ ..] = spellings(needed);
            // The loader also knows a library by its soname, so a file with the shorter name answers to both.
            if opened.contains(&unversioned) {
                names.kept.insert(needed.clone(), unversioned);
            } else if calls.iter().chain([&name]).any(|it| opened.contains(it))
                || contents.natives.iter().any(is_left_to_the_machine)
                || is_openmp(&name) && exempt.requires_pytorch()
            {
                names.kept.insert(needed.clone(), name);
            }
        }
        for closure in closures {
            for needed in closure.0.keys() {
                let hash = closure.hash(needed);
                names.hashed.entry(hash.clone()).or_insert_with(|| hashed_name(needed, &hash));
            }
        }
        Ok(names)
    }

    pub fn is_kept(&self, needed: &str) -> bool {
        self.kept.contains_key(needed)
    }

    pub fn get(&self, closure: &Closure, needed: &str) -> &String {
        self.kept.get(needed).unwrap_or_else(|| &self.hashed[&closure.hash(needed)])
    }
}
