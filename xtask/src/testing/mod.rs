//! Installs a wheel in a clean environment inside one toolchain, and runs the project's test there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use zip::ZipArchive;

use crate::artifact::record::{self, Record};
use crate::engine::{Access, Downloads, Job, Kind, Mount, gpu_devices};
use crate::plan::{Plan, Target, expand};
use crate::python::WheelName;
use crate::rocm::{Backend, Os};
use crate::source::{Manifest, Snapshot};
use crate::support::error::Hint;
use crate::support::files::{self, file_name, fingerprint};
use crate::support::process::Log;
use crate::support::text::join;
use crate::support::ui;
use crate::toolchain::{self, Sdk, python};
use crate::usage;

/// The test of a project that names none. Its arguments are `import` or `find`, the package, then the libraries.
const IMPORT_AND_LOAD: &str = r#"
import ctypes, importlib.util, os, sys
how, package, *libraries = sys.argv[1:]
top, *inner = package.split(".")
folder = os.path.join(list(importlib.util.find_spec(top).submodule_search_locations)[0], *inner)
if how == "import":
    print("imported", importlib.import_module(package).__name__)
if os.name == "nt" and "ROCM_PATH" in os.environ:
    os.add_dll_directory(os.path.join(os.environ["ROCM_PATH"], "bin"))
for name in libraries:
    ctypes.CDLL(os.path.join(folder, name))
    print("loaded", name)
"#;

/// The one wheel in `dist/` for `os`.
pub fn find_wheel(plan: &Plan, os: Os) -> Result<PathBuf> {
    let dist = plan.places.dist();
    let wheels = WheelName::all_in(&dist).into_iter().filter(|(_, name)| name.os() == Some(os));
    match &wheels.map(|(path, _)| path).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            anyhow!("{} holds no {os} wheel", dist.display()).hint("run `hipwheel wheel` first, or name one")
        ),
        several => Err(usage!(
            "{} holds several wheels; name one of {}",
            dist.display(),
            join(several.iter().map(|it| file_name(it)), ", ")
        )),
    }
}

/// The caller holds the checkout's lock.
pub fn test(plan: &Plan, snapshot: &Snapshot, wheel: &Path, options: &toolchain::Options) -> Result<()> {
    let name = WheelName::of(wheel).map_err(|error| usage!("{error}"))?;
    let settings = &plan.project().test;
    let named = settings.toolchain.as_ref().and_then(|name| plan.listed_target(name));
    let target =
        named.into_iter().chain(&plan.targets).find(|target| name.os().is_none_or(|os| os == target.os));
    let target = target.ok_or_else(|| {
        usage!("no selected target has the platform of {name}").hint("choose one with --target")
    })?;
    let libraries =
        loadable(wheel, plan, target).with_context(|| format!("cannot read {}", wheel.display()))?;
    let ready = toolchain::prepare(target, &plan.places, options)?;

    // Python refuses a virtual environment whose path holds the separator of PATH.
    let awkward =
        cfg!(unix) && ready.base.kind() == Kind::Host && plan.places.root.to_string_lossy().contains(':');
    let scratch = tempfile::tempdir_in(if awkward {
        std::env::temp_dir()
    } else {
        files::fresh_folder(plan.places.staging())?
    })?;
    let work = scratch.path();
    snapshot.copy_to(&work.join("src"), &Manifest::new())?;
    fs_err::copy(wheel, work.join(name.to_string()))?;
    // The test runs in an empty folder, where it cannot import the sources in place of the wheel.
    fs_err::create_dir(work.join("run"))?;
    // Kept between runs, which is what lets a later one be offline.
    let wheelhouse = plan.places.state().join("wheelhouse").join(fingerprint(&ready.provenance));
    fs_err::create_dir_all(&wheelhouse)?;

    let downloads = Downloads::of_caller();
    let mut mounts = vec![Mount::writable(work, "test"), Mount::writable(&wheelhouse, "wheelhouse")];
    mounts.extend(downloads.mounts());
    let mut environment = ready.open(Access { mounts, gpu: true, ..Access::default() })?;
    Sdk::enter(&mut environment, &ready, target.backend)?;
    let gpu = if gpu_devices().is_empty() { "no AMD GPU" } else { "with this machine's AMD GPU" };
    ui::status("Testing", format_args!("{name} in {} ({gpu})", target.name));
    let venv = python::create_venv(&environment, &work.join("venv"))?;
    environment.prepend("PATH", std::slice::from_ref(&venv.programs));
    environment.variables.insert("VIRTUAL_ENV".to_owned(), environment.path(&work.join("venv")));

    let mut log = Log::create(plan.places.log("wheel.test"))?;
    let (house, own) = (environment.path(&wheelhouse), [format!("./{name}")]);
    let pip = |arguments: &[&str], packages: &[String]| {
        let job = Job::new([&venv.python, "-m", "pip", "--disable-pip-version-check", "--quiet"]);
        job.args(arguments).args(["--"]).args(packages).within(environment.path(work))
    };
    let install = ["install", "--no-index", "--no-compile", "--find-links", &house];
    let resolved = [if settings.no_deps { &[][..] } else { &own }, &settings.requires].concat();
    if !resolved.is_empty() {
        if !options.offline {
            let fetch = downloads.allow(&environment, pip(&["wheel", "--wheel-dir", &house], &resolved));
            let fetched =
                log.require("getting the wheel's and the test's requirements", environment.command(&fetch));
            files::remove(&wheelhouse.join(name.to_string()))?;
            fetched?;
        }
        log.require("installing the wheel", environment.command(&pip(&install, &resolved)))?;
    }
    if settings.no_deps {
        // Forced, since a requirement may have brought a published wheel of the same name.
        let alone = [&install[..], &["--no-deps", "--force-reinstall"]].concat();
        log.require("installing the wheel", environment.command(&pip(&alone, &own)))?;
    }

    let job = match &settings.run {
        Some(command) => {
            let source = environment.path(&snapshot.within(&work.join("src")));
            Job::shell(&expand(command, &[("source", quote(&source))]))
        }
        None => {
            let how = if settings.no_deps { "find" } else { "import" };
            Job::new([&venv.python, "-c", IMPORT_AND_LOAD, how, &plan.project().package]).args(libraries)
        }
    };
    let job = job
        .within(environment.path(&work.join("run")))
        .passing(plan.project().pass_env.iter())
        .with(&settings.env);
    log.require("the test", environment.command(&job)).map(drop)
}

fn quote(path: &str) -> String {
    if cfg!(windows) { format!("\"{path}\"") } else { shell_words::quote(path).into_owned() }
}

/// The wheel's libraries whose runtime `target`'s toolchain has: its own, and the CPU's.
fn loadable(wheel: &Path, plan: &Plan, target: &Target) -> Result<Vec<String>> {
    let mut archive = ZipArchive::new(std::io::BufReader::new(fs_err::File::open(wheel)?))?;
    let names = crate::wheel::member_names(&archive)?;
    let mut records = Vec::new();
    for name in names.iter().filter(|name| name.ends_with(record::SUFFIX)) {
        let json = std::io::read_to_string(std::io::Read::take(archive.by_name(name)?, 1 << 20))?;
        records.push(Record::parse(json.as_bytes())?);
    }
    let package = format!("{}/", plan.project().package.replace('.', "/"));
    let matches = |name: &str, backend| {
        plan.project().libraries.of(backend).iter().any(|pattern| pattern.matches(name))
    };
    let fits = |name: &&str| match records
        .iter()
        .find(|record| record.library == *name && record.target.is_some())
    {
        Some(record) => record.backend == Backend::Cpu || record.target.as_ref() == Some(&target.name),
        None => matches(name, Backend::Cpu) || matches(name, target.backend),
    };
    let in_package =
        names.iter().filter_map(|name| name.strip_prefix(&package)).filter(|name| !name.contains('/'));
    Ok(in_package.filter(fits).map(str::to_owned).collect())
}
