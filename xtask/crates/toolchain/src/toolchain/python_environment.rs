//! The virtual environment of a build or a test.
//!
//! Requirements that resolve to the same files are installed once, with their bytecode, in a stored environment
//! that all checkouts share. A build or test works in a view of it, which lasts as long as that work. The view has
//! copies of the small files, so it can be written to like any environment, and links to the large ones. A sandbox
//! mounts the stored environments read-only. On the host, their seals reveal a write through a link.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_formats::python::pyproject::package_of;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::Size;
use hipwheel_plan::plan::Torch;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name, fingerprint};
use hipwheel_support::places::Places;
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use pep440_rs::{Version, VersionSpecifiers};
use serde::Serialize;

use super::interpreter::Interpreter;
use super::uv::{self, Lock, PackageIndex, Uv};
use super::{PreparedToolchain, store};
use crate::engine::{Environment, Job, Mount};

pub(super) const PROGRAMS: &str = if cfg!(windows) { "Scripts" } else { "bin" };
/// A view links to files of this size. Python files and headers are smaller, so their real paths are the view's.
const LARGE: u64 = 1 << 20;
/// In a requirement, one of these starts the versions.
const COMPARISONS: [char; 5] = ['=', '<', '>', '~', '!'];

/// The PyTorch that goes with some requirements.
#[derive(Debug, Clone, Serialize)]
pub struct TorchSource {
    /// This is what follows `torch==`.
    version: String,
    /// `None` is pip's usual index.
    index: Option<String>,
    disk: Option<Size>,
    /// It comes with kernels for these GPUs, where an index has them in packages of their own.
    gpus: BTreeSet<String>,
}

impl TorchSource {
    pub fn for_build(planned: &Torch) -> Self {
        let Torch { version, index, disk } = planned;
        Self { version: version.pattern(), index: index.clone(), disk: *disk, gpus: BTreeSet::new() }
    }

    /// `version` is exactly the one that the wheel was built with.
    pub fn for_test(planned: Option<&Torch>, version: &str, gpus: &[GpuTarget]) -> Self {
        Self {
            version: version.to_owned(),
            index: planned.and_then(|it| it.index.clone()),
            disk: planned.and_then(|it| it.disk),
            gpus: gpus.iter().map(|gpu| gpu.processor().to_owned()).collect(),
        }
    }

    /// AMD's indexes give kernels only with an extra for each GPU. Elsewhere such an extra adds nothing.
    fn with_extras(&self) -> String {
        format!("torch[{}]", join(self.gpus.iter().map(|gpu| format!("device-{gpu}")), ","))
    }

    /// PyTorch's own builds require the kernels of every GPU, which take most of their room. Such a package is named
    /// for one GPU, or for a family such as gfx110x.
    fn has_no_use_for(&self, package: &str) -> bool {
        let Some(name) = package.strip_prefix("rocm-sdk-device-") else { return false };
        let start = name.split('-').next().unwrap_or(name).trim_end_matches('x');
        !self.gpus.iter().any(|gpu| gpu.starts_with(start))
    }
}

/// Says what an environment is to hold.
#[derive(Default)]
pub struct Requirements<'a> {
    /// This names them in messages.
    pub what: &'a str,
    pub packages: Vec<String>,
    pub torch: Option<&'a TorchSource>,
    pub wheel: Option<OwnWheel>,
    /// The environment also sees its Python's own packages, and gets only what those lack.
    pub inherits: bool,
}

/// A wheel that is installed into the view alone, and never stored.
pub struct OwnWheel {
    pub path: PathBuf,
    /// These are its `Requires-Dist` lines. With `None`, its dependencies are left out.
    pub dependencies: Option<Vec<String>>,
}

pub struct PythonEnvironment {
    folder: PathBuf,
    /// This is the folder `site-packages`, on the host.
    pub site_packages: PathBuf,
    prepared: PreparedToolchain,
    python: Interpreter,
    /// These hold the view, and whatever a requirement may name by its path.
    mounts: Vec<Mount>,
    /// For `--offline`, this folder says which stored environment served which requirements last.
    last_used: PathBuf,
}

/// PyTorch has a lock of its own where it has an index of its own.
struct Locks {
    torch: Lock,
    others: Lock,
}

/// Gives the folder of the stored environments.
pub(crate) fn stored_folder() -> Result<PathBuf> {
    Ok(uv::folder()?.join("environments"))
}

/// Gives the Python of the virtual environment in `folder`.
pub(super) fn python_in(folder: &Path) -> PathBuf {
    folder.join(PROGRAMS).join(format!("python{}", std::env::consts::EXE_SUFFIX))
}

impl PythonEnvironment {
    /// The view will lie in `folder`, which one of `mounts` must hold.
    pub fn new(
        folder: PathBuf,
        mounts: Vec<Mount>,
        prepared: &PreparedToolchain,
        python: &Interpreter,
        places: &Places,
    ) -> Result<Self> {
        [&folder, &stored_folder()?].into_iter().try_for_each(fs_err::create_dir_all)?;
        let library = if cfg!(windows) { "Lib".to_owned() } else { format!("lib/python{}", python.version) };
        Ok(Self {
            site_packages: folder.join(library).join("site-packages"),
            folder,
            prepared: prepared.clone(),
            python: python.clone(),
            mounts: [mounts, python.mounts()].concat(),
            last_used: places.state().join("requirements"),
        })
    }

    /// A toolchain needs these, besides those of the view and of its Python.
    pub fn store_mount() -> Option<Mount> {
        Some(Mount::read_only(&stored_folder().ok()?, &format!("{}/environments", uv::MOUNT)))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn python(&self, environment: &Environment) -> String {
        environment.path(&python_in(&self.folder))
    }

    pub fn activate(&self, environment: &Environment, job: &mut Job) {
        environment.prepend_for(job, "PATH", environment.path(&self.folder.join(PROGRAMS)));
        job.variables.insert("VIRTUAL_ENV".to_owned(), environment.path(&self.folder));
    }

    /// Gives a name that changes whenever the files that `wanted` resolves to do. `template` gives the folder that
    /// relative paths start from, and the variables.
    pub fn resolve(&self, wanted: &Requirements, template: &Job, log: &mut Log) -> Result<String> {
        match self.offline_choice(wanted) {
            Some(name) => Ok(name),
            None => Ok(self.name_of(&self.lock(&self.uv(wanted, template)?, wanted, log)?)),
        }
    }

    /// Makes the environment hold `wanted` and nothing else. It gives what [`Self::resolve`] gives.
    pub fn install(&self, wanted: &Requirements, template: &Job, log: &mut Log) -> Result<String> {
        let uv = self.uv(wanted, template)?;
        let name = match self.offline_choice(wanted) {
            Some(name) => name,
            None => self.store(&uv, wanted, log)?,
        };
        files::write(&self.last_used_for(wanted), &name)?;
        self.copy_from(&stored_folder()?.join(&name), &uv.environment)?;
        if wanted.inherits {
            let folders = serde_json::to_string(&self.python.packages)?;
            let line = format!("import site; list(map(site.addsitedir, {folders}))\n");
            fs_err::write(self.site_packages.join("_hipwheel_inherited.pth"), line)?;
        }
        if let Some(wheel) = &wanted.wheel {
            let (python, wheel) = (self.python(&uv.environment), uv.environment.path(&wheel.path));
            let options = ["--no-deps", "--reinstall", "--no-cache", "--link-mode=copy", "--python", &python];
            let arguments = [&["pip", "install"], &options[..], &[&wheel]].concat();
            uv.run("installing the wheel", &arguments, PackageIndex::Files, log)?;
        }
        Ok(name)
    }

    fn uv(&self, wanted: &Requirements, template: &Job) -> Result<Uv> {
        Uv::open(&self.prepared, self.mounts.clone(), template, wanted.torch_index())
    }

    fn last_used_for(&self, wanted: &Requirements) -> PathBuf {
        let of_wheel = wanted.wheel.as_ref().map(|wheel| &wheel.dependencies);
        let asked = (&wanted.packages, wanted.torch, of_wheel, wanted.inherits);
        self.last_used.join(fingerprint(&(asked, &self.prepared.identity, self.python.identity())))
    }

    fn offline_choice(&self, wanted: &Requirements) -> Option<String> {
        let name =
            std::fs::read_to_string(self.last_used_for(wanted)).ok().filter(|_| self.prepared.offline)?;
        store::hold(&name, wanted.what).ok()?;
        store::sealed::<()>(&stored_folder().ok()?.join(&name)).map(|()| name)
    }

    fn name_of(&self, locks: &Locks) -> String {
        let key = (
            locks.torch.identity(),
            locks.others.identity(),
            &self.prepared.identity,
            self.python.identity(),
        );
        format!("py{}-{}", self.python.version, fingerprint(&key))
    }

    fn store(&self, uv: &Uv, wanted: &Requirements, log: &mut Log) -> Result<String> {
        let locks = self.lock(uv, wanted, log)?;
        let folder = stored_folder()?.join(self.name_of(&locks));
        store::folder(&folder, wanted.what, || {
            uv.create(&self.python.program, &folder, log)?;
            // Python's own `venv` does not have these.
            let site = folder.join(self.site_packages.strip_prefix(&self.folder)?);
            ["_virtualenv.pth", "_virtualenv.py"].iter().try_for_each(|it| files::remove(&site.join(it)))?;
            let options = ["--compile-bytecode", "--python", &uv.environment.path(&python_in(&folder))];
            if let Some(index) = wanted.torch_index() {
                let fetched = uv::cache_folder()?.join("fetched").join(locks.torch.identity());
                if let Some(disk) = wanted.torch.and_then(|it| it.disk).filter(|_| !fetched.exists()) {
                    files::require_space(&folder, disk.0, "PyTorch")
                        .hint("free some space there, or set HIPWHEEL_HOME to a folder on a larger disk")?;
                }
                uv.install("PyTorch", &locks.torch, &options, PackageIndex::Only(index), log)?;
                files::write(&fetched, "")?;
            }
            uv.install(wanted.what, &locks.others, &options, wanted.source(), log)
        })?;
        Ok(file_name(&folder))
    }

    fn lock(&self, uv: &Uv, wanted: &Requirements, log: &mut Log) -> Result<Locks> {
        let (mut packages, mut options) = (wanted.packages.clone(), vec!["--python", &self.python.program]);
        let (own_name, excluded);
        if let Some(wheel) = &wanted.wheel {
            own_name = file_name(&wheel.path).split('-').next().unwrap_or_default().to_owned();
            options.extend(["--no-emit-package", &own_name]);
            // A test that needs no package needs no resolution either.
            if wheel.dependencies.as_ref().is_some_and(|all| !all.is_empty() || !packages.is_empty()) {
                packages.push(uv::file_url(&uv.environment.path(&wheel.path)));
            }
        }
        let mut torch = Lock::default();
        if let Some((source, index)) = wanted.torch.zip(wanted.torch_index()) {
            torch = self.lock_torch(uv, &format!("torch=={}", source.version), index, log)?;
            let with_extras = source.with_extras();
            packages.push(format!("{with_extras}==={}", torch.version().context("uv named no PyTorch")?));
            options.extend(["--no-emit-package", "torch"]);
        } else {
            packages
                .extend(wanted.torch.map(|source| format!("{}=={}", source.with_extras(), source.version)));
        }
        if wanted.inherits {
            let of_wheel = wanted.wheel.iter().flat_map(|wheel| wheel.dependencies.iter().flatten());
            let all = Vec::from_iter(packages.iter().chain(of_wheel));
            excluded = uv.file("excluded.txt", &self.inherited(uv, &all, log)?.join("\n"))?;
            options.extend(["--excludes", &excluded]);
        }
        let mut others = uv.resolve(wanted.what, &packages, &options, wanted.source(), log)?;
        if let Some(source) = wanted.torch {
            let is_asked_for = |name: &str| wanted.packages.iter().any(|it| package_of(it) == name);
            others.retain(|name| is_asked_for(name) || !source.has_no_use_for(name));
        }
        Ok(Locks { torch, others })
    }

    /// No other index is asked, so none can supply a PyTorch of the same version.
    fn lock_torch(&self, uv: &Uv, requirement: &str, index: &str, log: &mut Log) -> Result<Lock> {
        let options = ["--no-deps", "--only-binary=torch", "--python", &self.python.program];
        let mut lock =
            uv.resolve("PyTorch", &[requirement.to_owned()], &options, PackageIndex::Only(index), log);
        if !self.prepared.offline {
            lock = lock.hint(format_args!(
                "check that the index has {requirement} for this Python and ROCm release, or name another in \
                 `torch-index`"
            ));
        }
        lock
    }

    /// Lists the Python's own packages, except those whose version one of `requirements` rules out.
    fn inherited(&self, uv: &Uv, requirements: &[&String], log: &mut Log) -> Result<Vec<String>> {
        let script = "import importlib.metadata as m\nfor it in m.distributions(): print('has', it.metadata['Name'], it.version)";
        let command = uv.environment.command(&Job::new([&self.python.program, "-I", "-c", script]));
        let mut names = Vec::new();
        for line in log.require_quietly("listing the installed packages", command)?.lines() {
            let Some((name, version)) = line.strip_prefix("has ").and_then(|it| it.split_once(' ')) else {
                continue;
            };
            let rules_out = |requirement: &&String| {
                let plain = requirement.split(';').next()?.trim().trim_end_matches(')');
                let allowed: VersionSpecifiers = plain[plain.find(COMPARISONS)?..].parse().ok()?;
                Some(
                    package_of(plain) == package_of(name)
                        && !allowed.contains(&version.parse::<Version>().ok()?),
                )
            };
            if !requirements.iter().any(|requirement| rules_out(requirement) == Some(true)) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    fn copy_from(&self, stored: &Path, environment: &Environment) -> Result<()> {
        files::empty_in_place(&self.folder)?;
        for entry in walkdir::WalkDir::new(stored).min_depth(1) {
            let entry = entry?;
            let (from, to) = (entry.path(), self.folder.join(entry.path().strip_prefix(stored)?));
            let found = fs_err::symlink_metadata(from)?;
            if found.is_dir() {
                fs_err::create_dir(to)?;
            } else if found.is_symlink() {
                link(&fs_err::read_link(from)?, &to)?;
            } else if found.len() < LARGE || link(environment.path(from).as_ref(), &to).is_err() {
                // Bytecode counts only while its source keeps its date.
                let mut copy = fs_err::File::create(to)?.into_parts().0;
                std::io::copy(fs_err::File::open(from)?.file_mut(), &mut copy)?;
                copy.set_modified(found.modified()?)?;
                copy.set_permissions(found.permissions())?;
            }
        }
        Ok(())
    }
}

impl Drop for PythonEnvironment {
    fn drop(&mut self) {
        let _ = files::empty_in_place(&self.folder);
    }
}

impl Requirements<'_> {
    fn torch_index(&self) -> Option<&str> {
        self.torch.filter(|_| !self.inherits)?.index.as_deref()
    }

    /// PyTorch's index has dependencies of it that no other index has.
    fn source(&self) -> PackageIndex<'_> {
        self.torch_index().map_or(PackageIndex::Usual, PackageIndex::Also)
    }
}

/// On Windows a symbolic link needs a privilege.
pub fn link(target: &Path, link: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return fs_err::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    fs_err::hard_link(target, link)
}
