//! An SDK that comes as Python packages, installed once in a virtual environment under
//! `HIPWHEEL_HOME/sdks/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use hipwheel_plan::matrix::archive::{ArchiveUrl, anonymous, parse_url};
use hipwheel_plan::matrix::{List, Pip, Size};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name, fingerprint, slashed};
use hipwheel_support::process::Log;
use hipwheel_support::{places, ui};
use serde::{Deserialize, Serialize};

use super::python_environment::{PROGRAMS, python_in};
use super::uv::{PackageIndex, Uv, file_url};
use super::{Options, PreparedToolchain, download, nvcc, python, store, uv_program};
use crate::engine::{Environment, Job};

/// CMake is pinned, since its version can change the libraries' bytes.
const TOOLS: [&str; 2] = ["cmake==3.31.6", "ninja"];
/// AMD's `rocm` package is a source archive. With this at hand, building it asks no index for anything.
const BACKEND: &str = "setuptools>=70.2";
pub(super) const USUAL_SIZE: ByteSize = ByteSize::gb(10);

#[derive(Serialize, Deserialize)]
pub struct InstalledSdk {
    folder: PathBuf,
    /// This is what `rocm-sdk path --root` printed, if the packages have that program.
    pub root: Option<String>,
    /// This is the root of NVIDIA's toolkit, if the packages have nvcc.
    cuda: Option<String>,
    /// This is a digest of the names and contents of the SDK's archives.
    pub digest: String,
}

impl InstalledSdk {
    /// Gives `None` also where the folder was moved, or the Python behind it removed.
    pub fn find(wanted: &Pip) -> Result<Option<Self>> {
        Ok(Self::at(&path_of(wanted)?))
    }

    fn at(folder: &Path) -> Option<Self> {
        store::sealed(folder).filter(|found: &Self| found.folder == folder && python_in(folder).exists())
    }

    pub(super) fn python(&self) -> String {
        slashed(&python_in(&self.folder))
    }

    fn programs(&self) -> String {
        slashed(&self.folder.join(PROGRAMS))
    }

    /// Adds the programs that the machine lacks, and leaves it its own Python.
    pub(crate) fn supplement(&self, environment: &mut Environment) {
        let own = environment.variable("PATH");
        environment.variables.insert("PATH".to_owned(), self.programs());
        environment.prepend("PATH", own.as_slice());
    }

    /// Puts the installation in front of whatever else the machine has.
    pub fn activate(&self, environment: &mut Environment) {
        environment.prepend("PATH", &[self.programs()]);
        self.cuda.iter().for_each(|root| nvcc::activate(root, environment));
        let Some(root) = &self.root else { return };
        // Another SDK's installer may have set any of these. The probe fills in the empty ones.
        let own = [
            ("ROCM_PATH", root.as_str()),
            ("HIP_PATH", root),
            ("HIP_CLANG_PATH", &format!("{root}/lib/llvm/bin")),
            ("HIPCXX", ""),
            ("HIP_DEVICE_LIB_PATH", ""),
        ];
        environment.variables.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}

pub(super) fn folder() -> Result<PathBuf> {
    Ok(places::home()?.join("sdks"))
}

/// Gives where `wanted` is, or will be. The name is short because of Windows' limit on paths.
fn path_of(wanted: &Pip) -> Result<PathBuf> {
    let files = wanted.files.iter().map(|url| identity(url)).collect::<Vec<_>>();
    let key =
        (wanted.index.as_deref().map(identity), &wanted.packages, files, tools(wanted), uv_program::VERSION);
    Ok(folder()?.join(fingerprint(&key)))
}

/// A new password does not make a new SDK.
fn identity(url: &str) -> String {
    parse_url(url).map_or_else(|_| url.to_owned(), |url| anonymous(&url).into())
}

fn tools(wanted: &Pip) -> Vec<String> {
    wanted.tools.as_ref().map_or_else(|| TOOLS.map(String::from).into(), |own| own.to_vec())
}

/// Installs CMake and Ninja alone, for a machine that lacks them.
pub(crate) fn prepare_tools(log: PathBuf, options: &Options) -> Result<InstalledSdk> {
    install_once(&Pip::default(), "CMake and Ninja", ByteSize::mb(300), log, options)
}

/// Installs one Python package that hipwheel itself runs.
pub(super) fn prepare_program(requirement: &str, log: PathBuf, options: &Options) -> Result<InstalledSdk> {
    let wanted = Pip { tools: Some(List(vec![requirement.to_owned()])), ..Pip::default() };
    install_once(&wanted, requirement, ByteSize::mb(300), log, options)
}

pub fn prepare(wanted: &Pip, disk: Option<Size>, log: PathBuf, options: &Options) -> Result<InstalledSdk> {
    install_once(wanted, "the pip SDK", disk.map_or(USUAL_SIZE, |size| size.0), log, options)
}

fn install_once(
    wanted: &Pip,
    what: &str,
    disk: ByteSize,
    log: PathBuf,
    options: &Options,
) -> Result<InstalledSdk> {
    let folder = path_of(wanted)?;
    let make = || {
        files::require_space(&folder, disk, what)?;
        let python = slashed(&python::require(options)?);
        let mut archives = Vec::new();
        for url in wanted.files.iter() {
            let archive = url.parse::<ArchiveUrl>().map_err(|why| anyhow!(why))?;
            archives.push(file_url(&slashed(&download::fetch(&archive, options)?)));
        }
        ui::status("Installing", format_args!("{what} in {} (once)", folder.display()));
        let mut log = Log::create(log)?;
        let mut uv = Uv::open(&PreparedToolchain::host(options), Vec::new(), &Job::default(), None)?;
        // Python would otherwise print paths in Windows' code page, and see the caller's packages.
        let settings = [("PYTHONUTF8", "1"), ("PYTHONPATH", "")];
        uv.environment.variables.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        uv.create(&python, &folder, &mut log)?;
        let digest = install(&uv, &folder, wanted, archives, &mut log)?;
        let root = initialise(&uv.environment, &folder, &mut log)?;
        Ok(InstalledSdk { folder: folder.clone(), root, cuda: nvcc::complete(&folder)?, digest })
    };
    store::once(
        &file_name(&folder),
        what,
        || InstalledSdk::at(&folder),
        || store::remake(&folder, what, make),
    )
}

/// Installs the tools and then the SDK, and gives the SDK's digest.
fn install(uv: &Uv, folder: &Path, wanted: &Pip, archives: Vec<String>, log: &mut Log) -> Result<String> {
    let python = slashed(&python_in(folder));
    let mut install = |what: &str, requirements: &[String], source, more: &[&str]| {
        let options = [&["--python", python.as_str()], more].concat();
        let lock = uv.resolve(what, requirements, &options, source, log)?;
        uv.install(what, &lock, &options, source, log).map(|()| lock.identity())
    };
    let (sdk, mut tools) = ([archives, wanted.packages.to_vec()].concat(), tools(wanted));
    tools.extend((!sdk.is_empty()).then(|| BACKEND.to_owned()));
    install("the build tools", &tools, PackageIndex::Usual, &[])?;
    // Anyone could publish a newer `rocm` on another index.
    let source = match &wanted.index {
        Some(index) => PackageIndex::Only(index),
        None if wanted.packages.is_empty() => PackageIndex::Files,
        None => PackageIndex::Usual,
    };
    Ok(format!("sha256:{}", install("the SDK", &sdk, source, &["--no-build-isolation"])?))
}

/// Unpacks the development files, which come as an archive inside a wheel, and gives their root.
fn initialise(environment: &Environment, folder: &Path, log: &mut Log) -> Result<Option<String>> {
    let program = folder.join(PROGRAMS).join(format!("rocm-sdk{}", std::env::consts::EXE_SUFFIX));
    if !program.exists() {
        return Ok(None);
    }
    let command = |arguments: &[&str]| environment.command(&Job::new([slashed(&program)]).args(arguments));
    log.require("`rocm-sdk init`", command(&["init"]))
        .hint("the SDK needs its development files: `rocm[devel]`, or the rocm_sdk_devel wheel")?;
    let printed = log.require("`rocm-sdk path --root`", command(&["path", "--root"]))?;
    // Warnings share the stream with the answer.
    let root = printed.lines().map(Path::new).rfind(|path| path.is_absolute() && path.is_dir());
    let root = root
        .with_context(|| format!("`rocm-sdk path --root` printed no folder; see {}", log.path().display()))?;
    Ok(Some(slashed(root)))
}
