//! Makes a plan's wheels, and delivers them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::{Archive, installed_path, top_level_name};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::{Plan, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::text::{did_you_mean, join};
use hipwheel_support::{files, ui};

use super::contents::{BuiltFile, Contents};
use super::deliver::{TELL_APART, replaces};
use super::parts::{self, Parts};
use super::repair::Repair;
use super::write::Packer;
use crate::artifact::Artifact;
use crate::artifact::library::Library;
use crate::build::{self, Options};
use crate::repair::Editor;
use crate::source::Snapshot;

/// Gives the wheels, which wait under `.hipwheel/` until [`super::deliver`] moves them. The caller holds the lock.
pub fn package(
    plan: &Plan,
    snapshot: &Snapshot,
    libs: &[PathBuf],
    options: &Options,
) -> Result<Vec<PathBuf>> {
    snapshot.pyproject(plan).map_or(Ok(()), |pyproject| plan.check_pythons(&pyproject))?;
    let all = parts::gather(plan, snapshot, libs)?;
    if snapshot.commit.as_ref().is_some_and(|commit| commit.has_changes) {
        ui::warn("the wheel is named after the last commit, and the checkout has changes that are not in it");
    }
    let folder = files::fresh_folder(plan.places.state().join("wheels"))?;
    let mut made: Vec<(&WheelPlan, WheelName, PathBuf)> = Vec::new();
    for parts in &all {
        let wheel = &parts.wheel;
        let serves = |(other, name, _): &(&WheelPlan, WheelName, _)| {
            other.is_sibling_of(wheel) && wheel.is_served_by(name)
        };
        if parts.built.wheel.is_none() && made.iter().any(serves) {
            continue;
        }
        let path = make(plan, snapshot, parts, options, &folder)?;
        let name = WheelName::from_path(&path)?;
        if let Some((other, ..)) = made.iter().find(|(_, other, _)| replaces(&name, other)) {
            return Err(anyhow!("the wheels of {} and {} are both called {name}", other.id, wheel.id)
                .hint(TELL_APART));
        }
        ensure!(
            wheel.is_served_by(&name),
            anyhow!("{name} does not install on the Python of {}", wheel.id)
                .hint("an extension module is built for each Python only with `driver: pep517`")
        );
        made.push((wheel, name, path));
    }
    Ok(made.into_iter().map(|(.., path)| path).collect())
}

fn make(
    plan: &Plan,
    snapshot: &Snapshot,
    parts: &Parts,
    options: &Options,
    folder: &Path,
) -> Result<PathBuf> {
    let (values, settings) = (&parts.values(), &parts.wheel.settings);
    let scratch = files::Partial::new(plan.places.staging().join("wheel"))?;
    let packer = Packer::new(&scratch.folder)?;
    let base = match &parts.built.wheel {
        Some(wheel) => Artifact { wheel: Some(wheel.clone()), libraries: Vec::new() },
        None => {
            build::check_source(plan, snapshot, &parts.wheel.base)?;
            let names = parts.built.libraries.iter().map(|library| library.name.clone()).collect();
            let spec = parts.wheel.base.clone().completed(values, names);
            let files = parts.built.libraries.iter().map(|library| library.path.as_path()).collect();
            packer.meanwhile(files, || build::base_wheel(&spec, &plan.places, snapshot, options))?
        }
    };
    let backend = &base.wheel.as_ref().context("the backend made no wheel")?.path;
    let members = Archive::open(backend)?.members;
    snapshot.warn_of_ignored_modules(&members);
    check_package(plan, members, parts.built.wheel.is_none())?;
    let file = |library: &Library| {
        let folder = library.path.parent().context("a library needs a folder")?;
        BuiltFile::new(
            library.member(&plan.project().package),
            library.path.clone(),
            library.record.clone(),
            folder,
        )
    };
    let mut built: Vec<BuiltFile> = parts.built.libraries.iter().map(file).collect::<Result<_>>()?;
    // A base wheel's own native files replace its members too. Their records stay out of the wheel.
    for library in &base.libraries {
        let own = BuiltFile { record: None, ..file(library)? };
        if built.iter().all(|other| other.path != own.path) {
            built.push(own);
        }
    }

    let spelled = Backend::ALL.into_iter().flat_map(|backend| plan.project().libraries.for_backend(backend));
    let spelled: Vec<String> = spelled.map(ToString::to_string).collect();
    let repair = Repair {
        audit: &plan.file.matrix.audit,
        keep: &|name| spelled.iter().any(|it| it.eq_ignore_ascii_case(name)),
        strip: settings.strip.unwrap_or_default(),
        editor: &Editor::new(plan.places.log("patchelf.toolchain"), &options.toolchain),
    };
    let mut contents = Contents::from_artifacts(backend, built, parts.wheel.os, &scratch.folder)?;
    contents.rename(settings, &snapshot.commit.iter().fold(values.clone(), |all, it| it.add_to(all)))?;
    contents
        .repair(&repair, None)
        .with_context(|| format!("cannot repair the wheel of {}", parts.wheel.id))?;
    contents.retag_python(settings);
    contents.retag_platform(settings.platform)?;
    contents.write(&packer, folder)
}

/// Libraries in a package that the wheel lacks would install, and never be found. Where none has to be placed in a
/// folder, a single module will do.
fn check_package(plan: &Plan, members: Vec<String>, needs_folder: bool) -> Result<()> {
    let package = &plan.project().package;
    let top = package.split('.').next().unwrap_or(package);
    let counted = members.iter().filter(|path| !needs_folder || installed_path(path).contains('/'));
    let names: BTreeSet<&str> = counted.filter_map(|path| top_level_name(path)).collect();
    if names.contains(top) {
        return Ok(());
    }
    let holds = if names.is_empty() { "no package".to_owned() } else { join(&names, ", ") };
    let why = format!("the base wheel has no package `{top}`; it holds {holds}{}", did_you_mean(top, names));
    Err(plan.file.error_at("project/package", why))
}
