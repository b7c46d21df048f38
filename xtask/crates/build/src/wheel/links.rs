//! A wheel cannot hold links, so `libx.so`, `libx.so.1` and `libx.so.1.2` arrive as three copies, or as links
//! that installers turn into text files. Any of the names may be opened, so each stays unless the user chooses.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use hipwheel_formats::binary::is_library_name;
use hipwheel_formats::python::archive::{base_name, folder_of};
use hipwheel_formats::python::runpath::resolve;
use hipwheel_support::text::join;
use hipwheel_support::{files, ui};

use super::contents::{Contents, MemberData, Native};

impl Contents {
    /// Replaces each link to a native file with a copy of that file.
    pub(super) fn replace_links(&mut self) -> Result<()> {
        let mut links = BTreeMap::new();
        for (path, source) in &self.members {
            if let MemberData::Archived(member) = source
                && self.archive.entry(member)?.is_link
            {
                links.insert(path.clone(), self.archive.text(member)?);
            }
        }
        let next =
            |path: &String| resolve(folder_of(path), links.get(path).filter(|it| !it.starts_with('/'))?);
        for (path, target) in &links {
            let end = std::iter::successors(Some(path.clone()), next).take(40).last();
            match self.natives.iter().find(|native| Some(&native.path) == end.as_ref()) {
                Some(real) => self.adopt(Native { path: path.clone(), record: None, ..real.clone() }),
                None if is_library_name(path) => {
                    bail!("{path} is a link to {}, which is no library in the wheel", target.escape_debug())
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Where `keep` picks some of a library's names, this drops the others that the Python code does not spell out.
    /// Gives each path that was dropped, with the path that takes its place.
    pub(super) fn merge_copies(&mut self, keep: &dyn Fn(&str) -> bool) -> Result<BTreeMap<String, String>> {
        let mut chains: BTreeMap<_, Vec<&Native>> = BTreeMap::new();
        for native in self.natives.iter().filter(|it| is_library_name(&it.path)) {
            chains
                .entry((folder_of(&native.path), native.name().split(".so").next()))
                .or_default()
                .push(native);
        }
        let mut aliases = BTreeMap::new();
        for chain in chains.values().filter(|chain| chain.len() > 1) {
            let Some(kept) = chain.iter().find(|it| keep(it.name())) else { continue };
            let named = self.named_in_python(&chain.iter().map(|it| it.name().to_owned()).collect())?;
            let (sha256, mut dropped) = (files::sha256_file(&kept.file)?, Vec::new());
            for copy in chain.iter().filter(|it| !keep(it.name()) && !named.contains(it.name())) {
                if files::sha256_file(&copy.file)? == sha256 {
                    dropped.push(copy.path.clone());
                }
            }
            if !dropped.is_empty() {
                let names = join(dropped.iter().map(|path| base_name(path)), ", ");
                ui::status("Merged", format_args!("{names} into {}", kept.path));
            }
            aliases.extend(dropped.into_iter().map(|path| (path, kept.path.clone())));
        }
        self.natives.retain(|native| !aliases.contains_key(&native.path));
        Ok(aliases)
    }
}
