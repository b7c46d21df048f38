//! Repairs a wheel that hipwheel has assembled, with what its builds stored. It needs no toolchain.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::join;
use hipwheel_support::{files, ui};
use hipwheel_toolchain::toolchain;

use super::assemble::{Assembled, Assembly, pinned_or};
use super::read::base_name;
use super::repair::{Repair, has_loose_ends, move_debug_files};
use crate::repair::{Dependency, Editor, Exempt, Skip};

/// Gives the wheel's path, which changes with its tag.
pub fn finish(assembly: &Assembly, wheel: Assembled, options: &toolchain::Options) -> Result<PathBuf> {
    let (plan, planned) = (assembly.plan, &assembly.parts.wheel);
    let exempt = Exempt::new(&plan.file.matrix.audit, Vec::new());
    let strip = planned.settings.strip.unwrap_or_default();
    let natives = Vec::from_iter(wheel.natives.iter().map(|(path, linkage)| (path.as_str(), linkage)));
    if planned.os != Os::Linux || !(strip || has_loose_ends(&natives, &exempt)) {
        return Ok(wheel.path);
    }
    let spelled = Backend::ALL.into_iter().flat_map(|backend| plan.project().libraries.of(backend));
    let spelled: Vec<String> = spelled.map(ToString::to_string).collect();
    let scratch = files::Partial::new(plan.places.staging().join("repair"))?;
    let repair = Repair {
        exempt,
        debug: strip.then(|| plan.places.debug()),
        keep: &|name| spelled.iter().any(|it| it.eq_ignore_ascii_case(name)),
        tag: &|oldest, why| pinned_or(planned, oldest, why),
        editor: Editor::new(plan.places.log("patchelf.toolchain"), options),
        scratch: &scratch.folder,
    };
    let repaired = repair.run(&wheel.path, &mut |name, file, skip| stored(assembly, name, file, skip));
    let repaired = repaired.with_context(|| format!("cannot repair {}", files::file_name(&wheel.path)))?;
    let Some(repaired) = repaired else { return Ok(wheel.path) };
    let path = wheel.path.with_file_name(files::file_name(&repaired.wheel));
    fs_err::remove_file(&wheel.path)?;
    fs_err::rename(&repaired.wheel, &path)?;
    repaired.debug_files().map(|folder| fs_err::rename(folder, path.with_extension("debug"))).transpose()?;
    Ok(path)
}

/// The debug files wait beside their wheel, so a wheel that is held back cannot replace those of a delivered one.
pub fn deliver_debug_files(plan: &Plan, wheel: &Path) -> Result<()> {
    let name = wheel.file_stem().context("a wheel needs a name")?;
    move_debug_files(&wheel.with_extension("debug"), &plan.places.debug().join(name))
}

/// What the build of one file stored for it. The audit fails for what is not there.
fn stored(
    Assembly { parts, base, .. }: &Assembly,
    name: &str,
    file: &Path,
    skip: Skip,
) -> Result<Vec<Dependency>> {
    let sha256 = files::sha256_file(file)?;
    let mut found = Vec::new();
    if let Some(library) =
        parts.built.libraries.iter().chain(&base.libraries).find(|library| library.sha256 == sha256)
    {
        let folder = library.path.parent().context("a library needs a folder")?;
        for need in library.record.iter().flat_map(|record| &record.bundle) {
            let stored = need.stored_in(folder).hint("build it again");
            found.extend(stored.with_context(|| format!("cannot bundle {}, which {name} needs", need.name))?);
        }
    }
    let mut missing = BTreeSet::new();
    for file in [file].into_iter().chain(found.iter().map(|it| &*it.file)) {
        let linkage = Linkage::of_file(file)?;
        let is_met =
            |it: &String| skip(it, base_name(name), &linkage) || found.iter().any(|had| had.need.name == *it);
        missing.extend(linkage.needed.iter().filter(|it| !is_met(it)).cloned());
    }
    if !missing.is_empty() {
        let why = format!("{name} needs {}, which no build has stored for bundling", join(missing, ", "));
        ui::advise(&Fault::new(why).hint(
            "keep the .bundled files that `hipwheel build` writes beside a library, or run `hipwheel repair` on the wheel",
        ));
    }
    Ok(found)
}
