//! Applies the matrix's rules to its targets, and checks what one key alone cannot show.

use anyhow::Result;
use hipwheel_formats::rocm::{Architecture, Backend, Os, ReleaseRange, RocmRelease, unique_architectures};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::text::did_you_mean;

use super::check::{check_build_values, check_project, check_target};
use super::toolchains::{rule_toolchain, toolchain, with_release};
use super::{Device, Target, Toolchain};
use crate::matrix::{Driver, Matrix, MatrixFile, Per, TargetEntry, Variables, WheelSettings};

/// A key of the entry at fault (or none), and the message.
pub type EntryFault = (&'static str, Fault);

/// Gives every listed target. All are checked, selected or not, so that a fault shows before the release does.
pub(crate) fn listed_targets(file: &MatrixFile) -> Result<Vec<Target>> {
    let matrix = &file.matrix;
    check_project(file)?;
    for (index, rule) in matrix.architectures.iter().enumerate() {
        check_vendor(&rule.add, Backend::Hip)
            .map_err(|why| file.error_at(&format!("architectures/{index}/add"), why))?;
    }
    for (index, rule) in matrix.toolchains.iter().enumerate() {
        let fault = |(key, why): EntryFault| file.error_at(&format!("toolchains/{index}/{key}"), why);
        let toolchain = rule_toolchain(rule).map_err(fault)?;
        toolchain.ok_or_else(|| {
            fault(("", "this rule needs one of `image`, `debian`, `pip` and `host`".into()))
        })?;
    }
    let mut targets: Vec<Target> = Vec::new();
    for (index, entry) in matrix.targets.iter().enumerate() {
        let at = format!("targets/{index}");
        check_build_values(
            file,
            &at,
            &entry.cmake,
            &entry.env,
            entry.hip_flags.as_deref().unwrap_or_default(),
        )?;
        check_target(file, &at, entry)?;
        let target =
            resolve(matrix, entry).map_err(|(key, why)| file.error_at(&format!("{at}/{key}"), why))?;
        let same_build = |other: &Target| {
            let unnamed =
                entry.name.is_none() && other.name == default_name(other.os, other.backend(), other.rocm());
            unnamed
                && (other.os, other.backend(), other.rocm()) == (target.os, target.backend(), target.rocm())
        };
        if targets.iter().any(|other| other.name.eq_ignore_ascii_case(&target.name) || same_build(other)) {
            let why = Fault::new(format!("duplicate target `{}`", target.name))
                .hint("remove one, or give each its own `name`");
            return Err(file.error_at(&at, why));
        }
        targets.push(target);
    }
    let project = &matrix.project;
    let own = matrix
        .targets
        .iter()
        .enumerate()
        .map(|(index, it)| (format!("targets/{index}/wheel"), &it.wheel.toolchain));
    let shared = [("project/wheel", &project.wheel.toolchain), ("project/test", &project.test.toolchain)];
    for (key, name) in shared.map(|(key, name)| (key.to_owned(), name)).into_iter().chain(own) {
        if let Some(name) =
            name.as_ref().filter(|name| !targets.iter().any(|it| it.name.eq_ignore_ascii_case(name)))
        {
            let suggestion = did_you_mean(name, targets.iter().map(|target| target.name.as_str()));
            let why = format!("no target is named `{name}`{suggestion}");
            return Err(file.error_at(&format!("{key}/toolchain"), why));
        }
    }
    Ok(targets)
}

/// Gives the HIP target for a release that the matrix does not list.
pub(crate) fn unlisted_target(matrix: &Matrix, os: Os, rocm: RocmRelease) -> Result<Target, Fault> {
    let entry =
        serde_yaml::from_str(&format!("{{os: {os}, rocm: {rocm}}}")).expect("both values were parsed");
    resolve(matrix, &entry).map_err(|(_, why)| why)
}

pub fn name_of(entry: &TargetEntry) -> String {
    entry.name.as_ref().map_or_else(|| default_name(entry.os, entry.backend, entry.rocm), ToString::to_string)
}

fn default_name(os: Os, backend: Backend, rocm: Option<RocmRelease>) -> String {
    let os = os.to_string().to_lowercase();
    rocm.map_or_else(|| format!("{os}-{backend}"), |rocm| format!("{os}-rocm-{rocm}"))
}

fn resolve(matrix: &Matrix, entry: &TargetEntry) -> Result<Target, EntryFault> {
    let &TargetEntry { os, backend, rocm, .. } = entry;
    let device = match (backend, rocm, entry.minimum_rocm.or(matrix.minimum_rocm)) {
        (Backend::Hip, None, _) => Err(("", "a HIP target needs `rocm`, its SDK release".into()))?,
        (Backend::Hip, Some(rocm), Some(minimum)) if rocm < minimum => {
            Err(("rocm", Fault::new(format!("ROCm {rocm} is below the matrix's minimum-rocm, {minimum}"))))?
        }
        (Backend::Hip, Some(release), _) => Device::Hip { release, gpus: Vec::new() },
        (Backend::Cpu | Backend::Cuda, Some(_), _) => {
            Err(("rocm", Fault::new(format!("a {backend} target has no ROCm release"))))?
        }
        (Backend::Cuda, None, _) => Device::Cuda { gpus: Vec::new() },
        (Backend::Cpu, None, _) => Device::Cpu,
    };
    let name = name_of(entry);
    let applies = |rule_os: Option<Os>, range: &Option<ReleaseRange>| {
        rule_os.is_none_or(|it| it == os)
            && range.as_ref().is_none_or(|range| rocm.is_some_and(|it| range.contains(it)))
    };

    let architectures = match &entry.architectures {
        Some(own) => own.to_vec(),
        None if backend != Backend::Hip => Vec::new(),
        None => {
            let rules = matrix.architectures.iter().filter(|rule| applies(rule.os, &rule.rocm));
            rules.flat_map(|rule| rule.add.to_vec()).collect()
        }
    };
    check_vendor(&architectures, backend).map_err(|why| ("architectures", why.into()))?;
    let architectures = unique_architectures(architectures)
        .map_err(|why| ("architectures", Fault::new(format!("{name}: {why}"))))?;
    if backend == Backend::Hip && architectures.is_empty() {
        let hint = "add a rule that matches it to `architectures`, or give the target its own";
        return Err(("architectures", Fault::new(format!("{name} has no architectures")).hint(hint)));
    }

    let own = toolchain(&entry.image, &entry.setup, &entry.debian, &entry.pip, entry.host)?;
    let rule = matrix.toolchains.iter().find(|rule| rule.backend == backend && applies(rule.os, &rule.rocm));
    let (chosen, disk) = match (own, rule) {
        (Some(own), _) => (own, entry.disk),
        (None, Some(rule)) => (rule_toolchain(rule)?.unwrap_or(Toolchain::Host), entry.disk.or(rule.disk)),
        (None, None) if backend != Backend::Hip || matrix.toolchains.is_empty() => (Toolchain::Host, None),
        (None, None) => {
            let hint = "add a rule that matches it to `toolchains`, or give it `image`, `debian`, `pip` or `host: true`";
            return Err(("", Fault::new(format!("{name} has no toolchain")).hint(hint)));
        }
    };
    if os == Os::Windows && matches!(chosen, Toolchain::Image { .. } | Toolchain::Debian(_)) {
        return Err((
            "os",
            Fault::new(format!(
                "{name} is for Windows, whose toolchains are `pip` and `host`, not `{}`",
                chosen.kind()
            )),
        ));
    }

    if os == Os::Windows && entry.glibc.is_some() {
        return Err(("glibc", Fault::new(format!("{name} is for Windows, which has no glibc"))));
    }

    let shards = entry.shards.map_or(1, std::num::NonZeroUsize::get);
    if shards > 1 && (os, backend) != (Os::Linux, Backend::Hip) {
        return Err(("shards", "only a HIP target for Linux can be sharded".into()));
    }

    let project = &matrix.project;
    let has_own_wheel =
        project.driver == Driver::Pep517 || entry.wheel.per.or(project.wheel.per) == Some(Per::Target);
    if entry.wheel != WheelSettings::default() && !has_own_wheel {
        let why = format!("{name} shares the {os} wheel, so it cannot have `wheel` settings of its own");
        return Err(("wheel", Fault::new(why).hint("set `wheel.per: target`")));
    }
    let merged = |base: &Variables, own: &Variables| base.clone().into_iter().chain(own.clone()).collect();
    Ok(Target {
        name,
        os,
        device: device.with_gpus(architectures),
        family: None,
        toolchain: with_release(chosen, rocm)?,
        glibc: entry.glibc.or(project.glibc).filter(|_| os == Os::Linux),
        disk,
        cmake: merged(&project.cmake, &entry.cmake),
        env: merged(&project.env, &entry.env),
        hip_flags: entry.hip_flags.as_ref().unwrap_or(&project.hip_flags).to_vec(),
        build_requires: entry.build_requires.as_ref().unwrap_or(&project.build_requires).to_vec(),
        before_build: entry.before_build.as_ref().unwrap_or(&project.before_build).to_vec(),
        default: entry.default,
        release: entry.release,
    })
}

pub(crate) fn check_vendor(architectures: &[Architecture], backend: Backend) -> Result<(), String> {
    let fits =
        |it: &&Architecture| backend != Backend::Cpu && it.amd().is_some() == (backend == Backend::Hip);
    match architectures.iter().find(|it| !fits(it)) {
        Some(Architecture::Nvidia(id)) if backend == Backend::Hip && id.starts_with('9') && id.len() == 3 => {
            Err(format!("`{id}` is no architecture for a hip target; did you mean `gfx{id}`?"))
        }
        Some(other) => Err(format!("`{other}` is no architecture for a {backend} target")),
        None => Ok(()),
    }
}
