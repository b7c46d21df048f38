//! What each wheel is made of: what the selected targets built, or whatever lies under `--libs`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::{Driver, Families, Per};
use hipwheel_plan::plan::{self, Plan, Target, Torch, Values, Variant, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_support::ui;

use super::libraries::{self, Library};
use crate::artifact::built_wheel::BuiltWheel;
use crate::artifact::record::Record;
use crate::source::Snapshot;

pub struct Parts {
    pub wheel: WheelPlan,
    /// Under pep517. Otherwise the backend has yet to make the base wheel.
    pub built: Option<BuiltWheel>,
    pub libraries: Vec<Library>,
}

impl Parts {
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.libraries.iter().filter_map(|library| library.record.as_ref())
    }

    /// The wheel's placeholders. `{hip}` has a value where all its libraries agree on one.
    pub fn values(&self) -> Values {
        let mut versions = self.records().filter_map(|record| record.hip);
        self.wheel.values(versions.next().filter(|first| versions.all(|other| other == *first)))
    }
}

pub fn gather(plan: &Plan, snapshot: &Snapshot, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let all = match (plan.project().driver, folders) {
        (Driver::CMake, []) => {
            plan.wheels.iter().map(|wheel| of_targets(plan, wheel)).collect::<Result<_>>()?
        }
        (Driver::CMake, _) => of_libraries_under(plan, folders)?,
        (Driver::Pep517, []) => of_builds(plan)?,
        (Driver::Pep517, _) => of_builds_under(plan, folders)?,
    };
    let every: Vec<&Library> = all.iter().flat_map(|parts| &parts.libraries).collect();
    libraries::check_one_source(every.iter().copied())?;
    libraries::check_device_code(plan, snapshot, &every)?;
    warn_of_changes(plan, snapshot, Vec::from_iter(all.iter().flat_map(Parts::records)));
    Ok(all)
}

/// `wheel` packs what was built, so a later change is only worth a warning.
fn warn_of_changes(plan: &Plan, snapshot: &Snapshot, records: Vec<&Record>) {
    if records
        .iter()
        .filter_map(|record| record.source_digest.as_ref())
        .any(|digest| digest != snapshot.digest())
    {
        ui::warn("the source has changed since the libraries were built");
    }
    let of_record = |record: &Record| {
        let target = plan.target(record.target.as_ref()?)?;
        let changed = record.changed_settings(target);
        (!changed.is_empty()).then(|| {
            format!("the matrix has changed {} since {} was built", join(changed, ", "), target.name)
        })
    };
    BTreeSet::from_iter(records.into_iter().filter_map(of_record)).iter().for_each(ui::warn);
}

fn of_targets(plan: &Plan, wheel: &WheelPlan) -> Result<Parts> {
    let found =
        wheel.targets.iter().map(|target| libraries::of_target(plan, target)).collect::<Result<Vec<_>>>()?;
    with_libraries(plan, wheel.clone(), libraries::read(found.concat())?)
}

fn with_libraries(plan: &Plan, wheel: WheelPlan, found: Vec<Library>) -> Result<Parts> {
    let libraries = libraries::without_repeats(found)?;
    let is_for_cuda = wheel.owner().is_some_and(|owner| owner.backend() == Backend::Cuda);
    ensure!(
        is_for_cuda || libraries.iter().any(|library| library.is_of(Backend::Hip, plan)),
        anyhow!(
            "the {} wheel would hold no ROCm library, only {}",
            wheel.os,
            join(libraries.iter().map(|it| &it.name), ", ")
        )
        .hint("select a HIP target too")
    );
    Ok(Parts { wheel, built: None, libraries })
}

/// The matrix's target that built a file, with the GPUs that it then had.
fn builder_of(plan: &Plan, record: &Record) -> Option<Target> {
    let target = plan.target(record.target.as_ref()?).filter(|target| target.os == record.os)?;
    Some(Target { family: record.family.clone(), ..target.with_architectures(record.architectures.clone()) })
}

/// The records say which wheels there are. A library that names no target goes into its platform's wheel, and a
/// CPU library into every wheel of its platform.
fn of_libraries_under(plan: &Plan, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let found = folders.iter().map(|folder| libraries::under(plan, folder)).collect::<Result<Vec<_>>>()?;
    let all = libraries::read(found.concat())?;
    ensure!(
        !all.is_empty(),
        "the wheel would hold no ROCm library: there is no library under {}",
        join(folders.iter().map(|folder| folder.display()), ", ")
    );
    all.iter().try_for_each(|library| {
        library.record.iter().try_for_each(|it| check_plan(plan, it, &library.path))
    })?;
    let builder = |library: &Library| builder_of(plan, library.record.as_ref()?);
    let mut targets: Vec<Target> = all.iter().filter_map(builder).collect();
    targets.sort_by_key(|target| {
        (plan.listed.iter().position(|listed| listed.name == target.name), target.id())
    });
    targets.dedup_by(|a, b| a.id() == b.id());
    let is_cpu = |library: &Library| library.is_of(Backend::Cpu, plan);
    let has_place = |it: &&Library| {
        builder(it).is_some() || is_cpu(it) && targets.iter().any(|target| target.os == it.os())
    };
    let further: Vec<Os> = all.iter().filter(|it| !has_place(it)).map(Library::os).collect();
    let parts = |wheel: WheelPlan| {
        let belongs = |library: &&Library| match builder(library) {
            Some(target) => wheel.targets.iter().any(|held| held.id() == target.id()),
            None => library.os() == wheel.os && (wheel.per == Per::Platform || is_cpu(library)),
        };
        let own = all.iter().filter(belongs).cloned().collect();
        with_libraries(plan, wheel, own)
    };
    plan::wheels(plan.project(), &targets, &further).into_iter().map(parts).collect()
}

fn of_build(wheel: WheelPlan, built: BuiltWheel) -> Result<Parts> {
    let libraries = libraries::read(built.natives())?;
    if let Some(library) =
        libraries.iter().find(|it| it.record.as_ref().is_none_or(|record| record.path.is_none()))
    {
        bail!(anyhow!("{} has lost its record", library.path.display()).hint("build it again"));
    }
    Ok(Parts { wheel, built: Some(built), libraries })
}

fn of_builds(plan: &Plan) -> Result<Vec<Parts>> {
    let mut all: Vec<Parts> = Vec::new();
    for wheel in &plan.wheels {
        let siblings =
            all.iter().filter(|it| it.wheel.is_sibling_of(wheel)).filter_map(|it| it.built.as_ref());
        if siblings
            .map(BuiltWheel::name)
            .collect::<Result<Vec<_>>>()?
            .iter()
            .any(|name| wheel.is_served_by(name))
        {
            continue;
        }
        let (target, hint) = (
            &wheel.targets[0],
            "run `hipwheel build` first with the same selection, or name a folder with --libs",
        );
        let folder = plan.output_of_build(target, &wheel.id);
        let built = BuiltWheel::in_folder(&folder)?;
        let built = built
            .with_context(|| format!("{} has no finished build in {}", wheel.id, folder.display()))
            .hint(hint)?;
        if let Some(departure) = built.wheel.departure_from(target) {
            bail!(anyhow!("{} is not the build of {}: {departure}", folder.display(), wheel.id).hint(hint));
        }
        all.push(of_build(wheel.clone(), built)?);
    }
    Ok(all)
}

fn of_builds_under(plan: &Plan, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let mut builds =
        folders.iter().map(|folder| BuiltWheel::all_under(folder)).collect::<Result<Vec<_>>>()?.concat();
    builds.sort_by(|a, b| a.build.cmp(&b.build));
    builds.dedup_by(|a, b| (&a.build, &a.wheel) == (&b.build, &b.wheel));
    ensure!(
        !builds.is_empty(),
        anyhow!(
            "there is no finished build under {}",
            join(folders.iter().map(|folder| folder.display()), ", ")
        )
        .hint("under pep517, --libs takes folders that `hipwheel build` wrote to output/")
    );
    let parts = |built: BuiltWheel| {
        let record = &built.wheel;
        check_plan(plan, record, built.build.as_ref())?;
        let target = builder_of(plan, record)
            .with_context(|| format!("{} was built for a target that the matrix does not list", built.build));
        let target = target.hint("select it as the build did, such as with --rocm")?;
        let torch = record.torch.clone().map(|version| Torch { version, index: None });
        let (id, variant) = (built.build.clone(), Variant { python: record.python, torch });
        let settings = target.wheel.clone();
        of_build(
            WheelPlan { id, os: target.os, targets: vec![target], per: Per::Target, variant, settings },
            built,
        )
    };
    builds.into_iter().map(parts).collect()
}

/// Where the call selects targets, what a target built must be what a selected one of its platform plans.
fn check_plan(plan: &Plan, record: &Record, place: &std::path::Path) -> Result<()> {
    let families = builder_of(plan, record).map(|target| target.families().cloned().unwrap_or_default());
    let is_listed = |families: &Families| {
        record.family.as_ref().map_or(families.is_empty(), |it| families.contains_key(it))
    };
    ensure!(
        families.as_ref().is_none_or(is_listed),
        anyhow!("{} was built with other `wheel.families` than the matrix has now", place.display())
            .hint("build it again")
    );
    let Some(built_for) = record.target.as_ref().filter(|_| plan.explicit) else { return Ok(()) };
    let selected: Vec<&Target> = plan.targets.iter().filter(|target| target.os == record.os).collect();
    let departure = match selected.iter().find(|target| target.name == *built_for) {
        Some(target) => {
            let part = target.parts().into_iter().find(|part| part.family == record.family);
            record.departure_from(part.as_ref().unwrap_or(target)).map(|departure| departure.to_string())
        }
        None if selected.is_empty() => None,
        None => Some(format!("it was built for target {built_for}, which is not selected")),
    };
    departure.map_or(Ok(()), |departure| bail!("{} is not in the plan: {departure}", place.display()))
}
