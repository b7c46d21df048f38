//! Brings `.dist-info` up to date: the tag, the libraries' records, the licences and the bill of materials.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hipwheel_formats::python::WheelName;

use super::contents::Contents;
use crate::artifact::record::{self, Record};
use crate::wheel::read::base_name;
use crate::wheel::write::{Member, Packer};
use crate::wheel::{assemble, sbom};

/// `changed` are the libraries that were packed anew.
pub fn rewrite(
    contents: &mut Contents,
    changed: &[Member],
    name: &WheelName,
    packer: &Packer,
) -> Result<Vec<Member>> {
    let dist_info = &contents.dist_info;
    let text = |path: &str, bytes: &[u8]| packer.text(format!("{dist_info}/{path}"), bytes);
    let wheel_file = contents.metadata("WHEEL")?.context("it has no WHEEL file")?;
    let mut members = vec![text("WHEEL", assemble::retag(&wheel_file, name).as_bytes())?];
    let mut hashes: BTreeMap<&str, String> =
        contents.natives.iter().map(|it| (it.path.as_str(), it.sha256.clone())).collect();
    hashes.extend(changed.iter().map(|it| (it.name.as_str(), hex::encode(it.sha256))));

    let folder = format!("{dist_info}/{}/", record::WHEEL_FOLDER);
    let mut orphans = Vec::new();
    for found in contents.read(|path| path.starts_with(&folder) && path.ends_with(record::SUFFIX))? {
        let (entry, json) = found?;
        // One that is unreadable, or that was of another file already, is left for the audit to report.
        let Ok(mut record) = Record::parse(&json) else { continue };
        let same = || contents.natives.iter().filter(|native| native.sha256 == record.sha256);
        match same().find(|native| native.name() == base_name(&record.library)) {
            Some(native) if hashes[&*native.path] != record.sha256 => {
                let built = std::mem::replace(&mut record.sha256, hashes[&*native.path].clone());
                record.built_sha256.get_or_insert(built);
                members.push(packer.text(entry.path.clone(), &record.to_json())?);
            }
            None if same().next().is_some() => orphans.push(entry.path.clone()),
            _ => {}
        }
    }

    let mut listed = Vec::new();
    for native in &contents.natives {
        for (file, licence) in native.bundled.iter().flat_map(|it| &it.origin.licences) {
            let path = format!("licenses/bundled/{}/{}", native.name(), base_name(file));
            members.push(text(&path, licence.as_bytes())?);
        }
        listed.push((native.path.as_str(), hashes[&*native.path].as_str(), native.bundled.as_ref()));
    }
    let exists = |path: &str| contents.entries.iter().any(|entry| entry.path == path);
    let document = sbom::amended(contents.metadata(sbom::FILE)?.as_deref(), name, &listed, &exists)?;
    members.push(text(sbom::FILE, &document)?);
    contents.entries.retain(|entry| !orphans.contains(&entry.path));
    Ok(members)
}
