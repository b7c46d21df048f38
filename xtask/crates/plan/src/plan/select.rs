//! Which targets a call means.

use std::str::FromStr;

use anyhow::Result;
use hipwheel_formats::rocm::{Architecture, Backend, Os, RocmRelease, unique_architectures};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::{did_you_mean, join};
use hipwheel_support::usage;

use super::{Plan, Target, check, families, resolve, wheels};
use crate::matrix::{Driver, MatrixFile, Words};

/// Text from a flag or a variable, with the name that an error should blame.
#[derive(Debug, Clone)]
pub struct Given {
    pub text: String,
    pub origin: &'static str,
}

impl Given {
    fn parse<T: FromStr<Err = String>>(&self) -> Result<T> {
        self.text.parse().map_err(|why| usage!("{}: {why}", self.origin))
    }

    fn list<T: FromStr<Err = String>>(&self) -> Result<Words<T>> {
        let list: Words<T> = self.parse()?;
        if list.is_empty() { Err(usage!("{}: the list is empty", self.origin)) } else { Ok(list) }
    }
}

/// The call's choice, after each flag has beaten the variables that it beats.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub os: Option<Given>,
    pub rocm: Option<Given>,
    pub names: Vec<String>,
    pub all: bool,
    pub architectures: Option<Given>,
    pub python: Option<Given>,
    pub torch: Option<Given>,
    /// A `wheel.version` that gives a development version is left out.
    pub no_dev_version: bool,
    /// The command needs no target, so a matrix without defaults is fine.
    pub optional: bool,
}

impl Selection {
    pub fn is_explicit(&self) -> bool {
        self.all || self.rocm.is_some() || !self.names.is_empty()
    }

    pub fn os(&self) -> Result<Os> {
        self.os.as_ref().map_or(Ok(Os::HOST), Given::parse)
    }
}

pub fn plan(mut file: MatrixFile, selection: &Selection) -> Result<Plan> {
    let os = selection.os()?;
    let listed = resolve::listed_targets(&file)?;
    replace_axes(&mut file, selection)?;
    let own = file.matrix.targets.iter_mut().map(|entry| &mut entry.wheel);
    for wheel in own.chain([&mut file.matrix.project.wheel]) {
        if selection.no_dev_version && wheel.has_dev_version() {
            wheel.version = None;
        }
    }
    let mut warnings = check::warnings(&file.matrix.project);
    let of_os = |wanted: fn(&Target) -> bool| -> Vec<Target> {
        listed.iter().filter(|target| target.os == os && wanted(target)).cloned().collect()
    };
    let mut targets = if !selection.names.is_empty() {
        by_name(&listed, selection, os)?
    } else if selection.all {
        of_os(|target| target.release)
    } else if let Some(given) = &selection.rocm {
        vec![by_release(&file, &of_os(|target| target.release), os, given, &mut warnings)?]
    } else {
        of_os(|target| target.default)
    };
    if targets.is_empty() && selection.all {
        return Err(usage!("--all: the matrix lists no {os} target for release"));
    }
    if targets.is_empty() && !selection.optional {
        return Err(usage!("the matrix marks no {os} target as `default`")
            .hint("choose with --rocm, --target or --all"));
    }
    if let Some(given) = &selection.architectures {
        replace_architectures(&mut targets, given)?;
    }
    let steps =
        targets.iter().flat_map(|target| &target.before_build).map(|command| ("before-build", command));
    let mut commands = file.matrix.project.test.run.iter().map(|command| ("test.run", command)).chain(steps);
    if let Some((key, _)) = commands.find(|(_, command)| super::placeholders::mentions(command, "project")) {
        warnings.push(format!(
            "`{key}` holds cibuildwheel's `{{project}}`; hipwheel calls that folder `{{source}}`"
        ));
    }
    let (places, explicit, all) = (file.places(), selection.is_explicit(), selection.all);
    let released = Vec::from_iter(listed.iter().filter(|target| target.release).cloned());
    let [wheels, listed_wheels, released_wheels] = Default::default();
    let mut plan = Plan {
        places,
        file,
        targets: Vec::new(),
        builds: Vec::new(),
        wheels,
        listed,
        listed_wheels,
        released_wheels,
        explicit,
        all,
        warnings,
    };
    plan.select(targets);
    plan.listed_wheels = plan.wheels_of(&plan.listed, &[]);
    plan.released_wheels = plan.wheels_of(&released, &[]);
    let fault =
        plan.targets.iter().try_for_each(|it| families::check_gpus(it, &plan.file.matrix.families(it)));
    fault.map_err(|fault| plan.file.error_at("project/wheel/families", fault))?;
    check_wheels(&plan).map_err(|fault| plan.file.error_at("project/wheel", fault))?;
    plan.add_warnings();
    Ok(plan)
}

impl Plan {
    /// Adds the warnings about the selected targets and their wheels, each once.
    pub fn add_warnings(&mut self) {
        let matrix = &self.file.matrix;
        let of_gpus = self.targets.iter().flat_map(Target::gpus).filter_map(|gpu| gpu.warning());
        let too_new = self.targets.iter().filter_map(|target| matrix.preset?.warning(target.rocm()?));
        let of_torch = self.targets.iter().flat_map(|target| {
            let listing = matrix.listing(target);
            listing.torch.into_iter().chain(listing.tested_torch).filter_map(|it| it.warning(target))
        });
        let of_wheels = self.wheels.iter().filter_map(|wheel| wheels::warning(&matrix.project, wheel));
        for warning in of_gpus.chain(too_new).chain(of_torch).chain(of_wheels) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }
}

/// The release's wheels are checked too, so that a clash shows before the release does.
fn check_wheels(plan: &Plan) -> Result<(), Fault> {
    for wheel in &plan.wheels {
        check::check_axes(wheel)?;
        wheels::check_templates(wheel)?;
    }
    wheels::check_distinct(&plan.wheels)?;
    wheels::check_distinct(&plan.released_wheels)
}

/// `--python` and `--torch` replace the project's lists, and those of its targets.
fn replace_axes(file: &mut MatrixFile, selection: &Selection) -> Result<()> {
    let (project, entries) = (&mut file.matrix.project, &mut file.matrix.targets);
    if let Some(given) = &selection.python {
        project.python = given.list()?;
        entries.iter_mut().for_each(|entry| entry.python = None);
    }
    if let Some(given) = &selection.torch {
        if project.driver == Driver::CMake {
            return Err(check::torch_needs_pep517().usage_at(given.origin));
        }
        project.torch = given.list()?;
        entries.iter_mut().for_each(|entry| entry.torch = None);
    }
    Ok(())
}

fn by_name(listed: &[Target], selection: &Selection, os: Os) -> Result<Vec<Target>> {
    let names = || listed.iter().map(|target| target.name.as_str());
    let mut targets: Vec<Target> = Vec::new();
    for name in &selection.names {
        let target =
            listed.iter().find(|target| target.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let (suggestion, all) = (did_you_mean(name, names()), join(names(), ", "));
                usage!("--target: no target is named `{name}`{suggestion}")
                    .hint(format!("the matrix lists {all}"))
            })?;
        if selection.os.is_some() && target.os != os {
            return Err(usage!("--os is {os}, and the target {name} is for {}", target.os));
        }
        if !targets.iter().any(|chosen| chosen.name == target.name) {
            targets.push(target.clone());
        }
    }
    Ok(targets)
}

fn by_release(
    file: &MatrixFile,
    released: &[Target],
    os: Os,
    given: &Given,
    warnings: &mut Vec<String>,
) -> Result<Target> {
    let rocm: RocmRelease = given.parse()?;
    let matching = |test: &dyn Fn(RocmRelease) -> bool| -> Vec<&Target> {
        released.iter().filter(|target| target.rocm().is_some_and(test)).collect()
    };
    let as_typed = matching(&|listed| listed.to_string() == rocm.to_string());
    let candidates = if as_typed.is_empty() { matching(&|listed| rocm.includes(listed)) } else { as_typed };
    match candidates[..] {
        [only] => Ok(only.clone()),
        [] => {
            let target =
                resolve::unlisted_target(&file.matrix, os, rocm).map_err(|why| why.usage_at(given.origin))?;
            warnings
                .push(format!("the matrix does not list ROCm {rocm} for {os}; it is planned from the rules"));
            Ok(target)
        }
        _ => Err(usage!(
            "{}: {rocm} could mean {}",
            given.origin,
            join(candidates.iter().map(|target| &target.name), " or ")
        )
        .hint("give the whole release, or use --target")),
    }
}

/// Each GPU target takes the entries of its own vendor.
fn replace_architectures(targets: &mut [Target], given: &Given) -> Result<()> {
    let wrong = |why: String| usage!("{}: {why}", given.origin);
    let list = unique_architectures(given.list::<Architecture>()?.0).map_err(wrong)?;
    let (amd, nvidia): (Vec<_>, Vec<_>) = list.into_iter().partition(|it| it.amd().is_some());
    for (backend, other, own) in [(Backend::Hip, Backend::Cuda, amd), (Backend::Cuda, Backend::Hip, nvidia)] {
        let selected = |backend: Backend| targets.iter().any(|target| target.backend() == backend);
        if !selected(backend) && selected(other) {
            resolve::check_vendor(&own, other).map_err(wrong)?;
        }
        for target in targets.iter_mut().filter(|target| target.backend() == backend && !own.is_empty()) {
            target.device = target.device.with_gpus(own.clone());
        }
    }
    Ok(())
}
