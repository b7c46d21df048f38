//! What each wheel is made of: the artifacts of the builds that it names, or whatever lies under `--libs`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::{Driver, Per};
use hipwheel_plan::plan::{Plan, Target, Torch, Values, Variant, WheelPlan};
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;

use super::libraries;
use crate::artifact::Artifact;
use crate::artifact::library::Library;
use crate::artifact::record::Record;
use crate::source::Snapshot;

const ONE_SOURCE: &str = "run `hipwheel build` again, which compiles only what has changed. Where several jobs \
                          build, all need one commit, with no file added or changed that git does not ignore";

pub struct Parts {
    pub wheel: WheelPlan,
    /// This is all that its finished builds have left. It has no wheel where the base wheel has yet to be made.
    pub built: Artifact,
}

impl Parts {
    /// Gives the wheel's placeholders. `{hip}` has a value where all its libraries agree on one.
    pub fn values(&self) -> Values {
        let mut versions = self.built.records().filter_map(|record| record.hip);
        self.wheel.values(versions.next().filter(|first| versions.all(|other| other == *first)))
    }
}

pub fn gather(plan: &Plan, snapshot: &Snapshot, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let all = match plan.project().driver {
        _ if folders.is_empty() => of_planned_builds(plan)?,
        Driver::CMake => of_libraries_under(plan, folders)?,
        Driver::Pep517 => of_builds_under(plan, folders)?,
    };
    libraries::check_device_code(
        plan,
        snapshot,
        &Vec::from_iter(all.iter().flat_map(|it| &it.built.libraries)),
    )?;
    let records = Vec::from_iter(all.iter().flat_map(|parts| parts.built.records()));
    let known = Vec::from_iter(records.iter().filter(|record| record.source_digest.is_some()));
    if let Some(pair) = known.windows(2).find(|pair| {
        pair[0].source_digest != pair[1].source_digest && !pair.iter().any(|it| is_current(it, snapshot))
    }) {
        let why = anyhow!("{} and {} were built from different sources", pair[0].library, pair[1].library);
        bail!(why.hint(ONE_SOURCE));
    }
    records.iter().try_for_each(|it| refuse_stale(plan, snapshot, it))?;
    Ok(all)
}

fn is_current(record: &Record, snapshot: &Snapshot) -> bool {
    record.source_digest.as_ref().is_none_or(|digest| snapshot.has_digest(digest))
}

/// Refuses what was built from another source or with other settings than there are now.
fn refuse_stale(plan: &Plan, snapshot: &Snapshot, record: &Record) -> Result<()> {
    let built = record.target.as_ref().unwrap_or(&record.library);
    let now = builder_of(plan, record).map(|target| plan.build_of(&target, &Variant::default()));
    let changed = now.map_or_else(BTreeSet::new, |spec| record.changed_settings(&spec));
    ensure!(
        changed.is_empty(),
        anyhow!("the matrix has changed {} since {built} was built", join(changed, ", "))
            .hint("run `hipwheel build` again")
    );
    ensure!(
        is_current(record, snapshot),
        anyhow!("the source has changed since {built} was built").hint(ONE_SOURCE)
    );
    Ok(())
}

fn of_planned_builds(plan: &Plan) -> Result<Vec<Parts>> {
    let mut all: Vec<Parts> = Vec::new();
    'wheels: for wheel in &plan.wheels {
        for sibling in all.iter().filter(|it| it.wheel.is_sibling_of(wheel)) {
            if sibling.built.wheel_name(&wheel.settings)?.is_some_and(|name| wheel.is_served_by(&name)) {
                continue 'wheels;
            }
        }
        if wheel.base.base_wheel().is_none() {
            all.push(Parts { wheel: wheel.clone(), built: Artifact::load(&wheel.base, &plan.places)? });
            continue;
        }
        let mut added = Vec::new();
        for spec in &wheel.adds {
            added.extend(Artifact::load(spec, &plan.places)?.libraries);
        }
        all.push(with_libraries(plan, wheel.clone(), added)?);
    }
    Ok(all)
}

fn with_libraries(plan: &Plan, wheel: WheelPlan, found: Vec<Library>) -> Result<Parts> {
    let libraries = libraries::without_repeats(found)?;
    let is_for_cuda = wheel.owner().is_some_and(|owner| owner.backend() == Backend::Cuda);
    ensure!(
        is_for_cuda || libraries.iter().any(|library| libraries::is_of(library, Backend::Hip, plan)),
        anyhow!(
            "the {} wheel would hold no ROCm library, only {}",
            wheel.os,
            join(libraries.iter().map(|it| &it.name), ", ")
        )
        .hint("select a HIP target too")
    );
    Ok(Parts { wheel, built: Artifact { wheel: None, libraries } })
}

/// Gives the matrix's target that built a file, with the GPUs that it then had.
fn builder_of(plan: &Plan, record: &Record) -> Option<Target> {
    let target = plan.target(record.target.as_ref()?).filter(|target| target.os == record.os)?;
    Some(Target { family: record.family.clone(), ..target.with_architectures(record.architectures.clone()) })
}

/// The records say which wheels there are. A library that names no target goes into its platform's wheel, and a
/// CPU library into every wheel of its platform.
fn of_libraries_under(plan: &Plan, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let found = folders.iter().map(|folder| libraries::under(plan, folder)).collect::<Result<Vec<_>>>()?;
    let all = Library::read_all(found.concat())?;
    ensure!(
        !all.is_empty(),
        "the wheel would hold no ROCm library: there is no library under {}",
        join(folders.iter().map(|folder| folder.display()), ", ")
    );
    for library in &all {
        library.record.iter().try_for_each(|record| check_plan(plan, record, &library.path))?;
    }

    let builder = |library: &Library| builder_of(plan, library.record.as_ref()?);
    let mut targets: Vec<Target> = all.iter().filter_map(builder).collect();
    targets.sort_by_key(|target| {
        (plan.listed.iter().position(|listed| listed.name == target.name), target.id())
    });
    targets.dedup_by(|a, b| a.id() == b.id());
    let is_cpu = |library: &Library| libraries::is_of(library, Backend::Cpu, plan);
    let has_place = |it: &&Library| {
        builder(it).is_some() || is_cpu(it) && targets.iter().any(|target| target.os == it.os())
    };
    let further: Vec<Os> = all.iter().filter(|it| !has_place(it)).map(Library::os).collect();

    let parts = |wheel: WheelPlan| {
        let belongs = |library: &&Library| match builder(library) {
            Some(target) => wheel.adds.iter().any(|build| build.id == target.id()),
            None => library.os() == wheel.os && (wheel.per == Per::Platform || is_cpu(library)),
        };
        let own = all.iter().filter(belongs).cloned().collect();
        with_libraries(plan, wheel, own)
    };
    plan.wheels_of(&targets, &further).into_iter().map(parts).collect()
}

fn of_builds_under(plan: &Plan, folders: &[PathBuf]) -> Result<Vec<Parts>> {
    let mut all: Vec<Parts> = Vec::new();
    for built in
        folders.iter().map(|folder| Artifact::all_under(folder)).collect::<Result<Vec<_>>>()?.concat()
    {
        let Some(made) = &built.wheel else { continue };
        let (id, record) = (made.build.clone(), &made.record);
        check_plan(plan, record, id.as_ref())?;
        let target = builder_of(plan, record)
            .with_context(|| format!("{id} was built for a target that the matrix does not list"))
            .hint("select it as the build did, such as with --rocm")?;
        let torch = record.torch.clone().map(|version| Torch { version, index: None, disk: None });
        let wheel =
            plan.wheel_of(target.os, Per::Target, &[target], &Variant { python: record.python, torch });
        if !all.iter().any(|other| other.wheel.id == id && other.built.records().eq(built.records())) {
            all.push(Parts { wheel: WheelPlan { id, ..wheel }, built });
        }
    }
    ensure!(
        !all.is_empty(),
        anyhow!(
            "there is no finished build under {}",
            join(folders.iter().map(|folder| folder.display()), ", ")
        )
        .hint("under pep517, --libs takes folders that `hipwheel build` wrote to output/")
    );
    all.sort_by(|a, b| a.wheel.id.cmp(&b.wheel.id));
    Ok(all)
}

/// Where the call selects targets, what a target built must be what a selected one of its platform plans.
fn check_plan(plan: &Plan, record: &Record, place: &Path) -> Result<()> {
    if let Some(families) = builder_of(plan, record).map(|target| plan.file.matrix.families(&target)) {
        ensure!(
            record.family.as_ref().map_or(families.is_empty(), |it| families.contains_key(it)),
            anyhow!("{} was built with other `wheel.families` than the matrix has now", place.display())
                .hint("build it again")
        );
    }
    let selected = Vec::from_iter(plan.builds.iter().map(|it| &it.target).filter(|it| it.os == record.os));
    let Some(built_for) = record.target.as_ref().filter(|_| plan.explicit && !selected.is_empty()) else {
        return Ok(());
    };
    let own = selected.into_iter().filter(|target| target.name == *built_for);
    let departure = match own.min_by_key(|part| part.family != record.family) {
        Some(part) => record.departure_from(part).map(|departure| departure.to_string()),
        None => Some(format!("it was built for target {built_for}, which is not selected")),
    };
    departure.map_or(Ok(()), |departure| bail!("{} is not in the plan: {departure}", place.display()))
}
