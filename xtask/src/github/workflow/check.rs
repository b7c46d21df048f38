//! Refuses now what would otherwise fail on GitHub, perhaps after hours of building.

use anyhow::Result;
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::RELEASES;
use hipwheel_plan::matrix::archive::parse_url;
use hipwheel_plan::plan::{Plan, Toolchain, WheelPlan};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::ui;

use super::{publishing, releases, testing};
use crate::testing::{emulator, has_code_for};

const MAX_MATRIX_JOBS: usize = 256;

/// `plan` selects the released targets of every OS.
pub fn release(plan: &Plan) -> Result<()> {
    runners(plan)?;
    gpus(plan)?;
    settings(plan)?;
    nightly(plan)?;
    release_files(plan)
}

pub fn targets(plan: &Plan) -> Result<()> {
    let (file, targets) = (&plan.file, &plan.targets);
    if targets.is_empty() {
        let why = Fault::new("the matrix lists no target for release")
            .hint("add one, or take `release: false` off one");
        return Err(file.error_at("targets", why));
    }
    let has_hip = |os| targets.iter().any(|target| target.os == os && target.backend() == Backend::Hip);
    if let Some(index) = plan.listed.iter().position(|target| target.release && !has_hip(target.os)) {
        let os = plan.listed[index].os;
        let why = Fault::new(format!("the {os} wheel would hold no ROCm library"))
            .hint(format!("release a HIP target for {os}, or mark this one `release: false`"));
        return Err(file.error_at(&format!("targets/{index}"), why));
    }
    let sharded = targets.iter().map(|target| plan.listing(target)).filter(|it| it.shards > 1);
    let shards: usize = sharded.map(|it| it.shards * it.torch.len().max(1)).sum();
    if shards > MAX_MATRIX_JOBS {
        let why = Fault::new(format!(
            "{shards} shards in all, and GitHub runs {MAX_MATRIX_JOBS} matrix jobs at most"
        ))
        .hint("lower `shards`");
        return Err(file.error_at("targets", why));
    }
    Ok(())
}

fn runners(plan: &Plan) -> Result<()> {
    let settings = &plan.file.matrix.workflow;
    let has_linux_job = plan.targets.iter().any(|target| target.os == Os::Linux);
    let keys = [
        ("workflow/runs-on", &settings.runs_on),
        ("workflow/tool-runs-on", &settings.tool_runs_on),
        ("project/test/runs-on", &plan.project().test.runs_on),
    ];
    if let Some((key, _)) = keys.iter().find(|(_, runners)| runners.names_no_os() && !has_linux_job) {
        let why = Fault::new("a runner with no OS is for Linux, and no Linux target is released")
            .hint("write {Windows: RUNNER}");
        return Err(plan.file.error_at(key, why));
    }
    for target in plan.targets.iter().filter(|target| target.backend() != Backend::Cpu) {
        let is_placed =
            plan.listing(target).runs_on.is_some() || settings.runs_on.for_os(target.os).is_some();
        if matches!(target.toolchain, Toolchain::Host) && !is_placed && settings.setup.is_none() {
            ui::advise(
                &Fault::new(format!(
                    "{} builds with the runner's own SDK, and GitHub's runners have none",
                    target.name
                ))
                .hint("give it a toolchain or `runs-on`, or install one in `workflow.setup`"),
            );
        }
    }
    Ok(())
}

fn gpus(plan: &Plan) -> Result<()> {
    let (test, settings) = (&plan.project().test, &plan.file.matrix.workflow);
    let built = || plan.targets.iter().flat_map(|target| target.gpus());
    if let Some(gpu) = test.gpus.iter().find(|gpu| !has_code_for(built(), &gpu.0)) {
        let why = Fault::new(format!("no released target builds for {gpu}"))
            .hint("add it to `architectures`, or take it off this list");
        return Err(plan.file.error_at("project/test/gpus", why));
    }
    let is_arranged = test.runs_on.for_os(Os::Linux).or(settings.runs_on.for_os(Os::Linux)).is_some()
        || settings.setup.is_some()
        || settings.env.contains_key(emulator::VARIABLE);
    let tests = testing::tests(plan, Os::Linux);
    let mut toolchains = tests.iter().filter(|it| it.gpu.is_some() && !is_arranged).map(|it| it.toolchain);
    if let Some(target) = toolchains.find(|it| {
        plan.listing(it).runs_on.is_none() && !it.rocm().is_some_and(|rocm| RELEASES.emulator.contains(rocm))
    }) {
        let why = format!("the SDK of {} has no emulator, and GitHub's runners have no AMD GPU", target.name);
        ui::advise(&Fault::new(why).hint(format_args!(
            "name a runner with the GPU in `test.runs-on`, or get an emulator in `workflow.setup` and set {}",
            emulator::VARIABLE
        )));
    }
    Ok(())
}

fn settings(plan: &Plan) -> Result<()> {
    let (file, settings) = (&plan.file, &plan.file.matrix.workflow);
    for (key, patterns) in [("workflow/branches", &settings.branches), ("workflow/tags", &settings.tags)] {
        if !patterns.is_empty() && patterns.iter().all(|pattern| pattern.starts_with('!')) {
            let why = Fault::new("these patterns only exclude, so nothing matches")
                .hint("put `**` in front of them");
            return Err(file.error_at(key, why));
        }
    }
    let passwords = settings.password_secret.iter().map(|name| ("workflow/password-secret", name));
    let mut secrets = settings.secrets.iter().map(|name| ("workflow/secrets", name)).chain(passwords);
    if let Some((key, name)) = secrets.find(|(_, name)| name.starts_with(|c: char| c.is_ascii_digit())) {
        return Err(file.error_at(key, format!("`{name}` starts with a digit, as no secret's name can")));
    }
    if settings.username.is_some() && settings.password_secret.is_none() {
        let why = Fault::new("this user has no password").hint("name its secret in `password-secret`");
        return Err(file.error_at("workflow/username", why));
    }
    if settings.index.is_some() && settings.github_release == Some(false) {
        let why = Fault::new("the index links to the wheels on GitHub's releases").hint("remove this key");
        return Err(file.error_at("workflow/github-release", why));
    }
    if settings.repository_url.as_ref().is_some_and(|url| !parse_url(url).is_ok_and(|url| url.has_host())) {
        let why = Fault::new("this is not an index's upload address")
            .hint("give the whole URL, starting with https://");
        return Err(file.error_at("workflow/repository-url", why));
    }
    let is_bound = settings.publish && settings.index_is_public();
    if is_bound && !publishing::attaches(plan) && plan.wheels.iter().any(publishing::is_surely_local) {
        let why = Fault::new("PyPI refuses wheels with a local version, so these have nowhere to go")
            .hint("remove this key, set `publish: false`, or name another index in `repository-url`");
        return Err(file.error_at("workflow/github-release", why));
    }
    if !plan.project().include.is_empty() && settings.setup.is_none() {
        let why = Fault::new(
            "`project.include` names files that git ignores, so a runner's checkout may lack them",
        );
        ui::advise(
            &why.hint("make them in `workflow.setup`, or use `before-build` or `downloads` in its place"),
        );
    }
    if settings.publish && settings.tags.is_empty() {
        let why =
            Fault::new("without a tag nothing is ever published").hint("name one, or set `publish: false`");
        return Err(file.error_at("workflow/tags", why));
    }
    Ok(())
}

fn nightly(plan: &Plan) -> Result<()> {
    if plan.file.matrix.workflow.nightly.is_none() {
        return Ok(());
    }
    let is_dated = |wheel: &&WheelPlan| wheel.settings.has_dev_version() && wheel.mentions("date");
    if let Some(wheel) = plan.wheels.iter().find(|wheel| !is_dated(wheel)) {
        let why = Fault::new(format!("the wheel of {} would have the same version every night", wheel.id))
            .hint("set `wheel.version: \"{version}.dev{date}\"`, which a tag's run leaves out");
        return Err(plan.file.error_at("workflow/nightly", why));
    }
    Ok(())
}

fn release_files(plan: &Plan) -> Result<()> {
    let settings = &plan.file.matrix.workflow;
    let has_all = settings.index.is_some() || settings.nightly.is_some();
    let attached = plan
        .wheels
        .iter()
        .filter(|it| has_all || publishing::attaches(plan) && publishing::is_surely_local(it));
    // With an index, each wheel has its metadata beside it.
    let files = attached.count() * if settings.index.is_some() { 2 } else { 1 } + usize::from(settings.sdist);
    if files > releases::MAX_FILES {
        let why =
            format!("a release would have {files} files, and GitHub takes {} at most", releases::MAX_FILES);
        return Err(plan
            .file
            .error_at("targets", Fault::new(why).hint("build for fewer Pythons or families")));
    }
    Ok(())
}
