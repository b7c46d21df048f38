//! An SDK that comes as Python packages, installed once in a virtual environment under
//! `HIPWHEEL_HOME/sdks/`.
//!
//! Such an environment holds its own path, so it cannot be made under another name and renamed. It counts as
//! installed only while it holds a receipt, which is written last.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use hipwheel_plan::matrix::archive::{ArchiveUrl, anonymous, parse_url};
use hipwheel_plan::matrix::{List, Pip, Size, Variables};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, Partial, file_name, fingerprint, slashed};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::{places, ui};
use serde::{Deserialize, Serialize};

use super::{Options, download, nvcc, python};
use crate::engine::{Access, Base, Downloads, Environment, Job};

/// CMake is pinned, since its version can change the libraries' bytes.
const TOOLS: [&str; 2] = ["cmake==3.31.6", "ninja"];
/// AMD's `rocm` package is a source archive. With this at hand, building it asks no index for anything.
const BACKEND: &str = "setuptools>=70.2";
pub(super) const USUAL_SIZE: ByteSize = ByteSize::gb(10);
const RECEIPT: &str = "hipwheel-receipt.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Installed {
    format: u32,
    folder: PathBuf,
    venv: python::Venv,
    /// What `rocm-sdk path --root` printed, if the packages have that program.
    pub root: Option<String>,
    /// The root of NVIDIA's toolkit, if the packages have nvcc.
    cuda: Option<String>,
    /// Of the names and contents of the SDK's archives.
    pub digest: String,
}

impl Installed {
    /// `None` also where the folder was moved, or the Python behind it removed.
    pub fn find(wanted: &Pip) -> Result<Option<Self>> {
        let folder = path_of(wanted)?;
        let receipt = std::fs::read(folder.join(RECEIPT)).ok();
        Ok(receipt.and_then(|json| serde_json::from_slice::<Self>(&json).ok()).filter(|found| {
            let mut paths = found.root.iter().chain([&found.venv.python]);
            found.format == FORMAT && found.folder == folder && paths.all(|path| Path::new(path).exists())
        }))
    }

    pub fn python(&self) -> &str {
        &self.venv.python
    }

    /// Adds the programs that the machine lacks, and leaves it its own Python.
    pub fn supplement(&self, environment: &mut Environment) {
        let own = environment.variable("PATH");
        environment.variables.insert("PATH".to_owned(), self.venv.programs.clone());
        environment.prepend("PATH", own.as_slice());
    }

    /// Puts the installation in front of whatever else the machine has.
    pub fn activate(&self, environment: &mut Environment) {
        environment.prepend("PATH", std::slice::from_ref(&self.venv.programs));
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

/// Where `wanted` is, or will be. The name is short because of Windows' limit on paths.
pub fn path_of(wanted: &Pip) -> Result<PathBuf> {
    let files = wanted.files.iter().map(|url| identity(url)).collect::<Vec<_>>();
    let key = (wanted.index.as_deref().map(identity), &wanted.packages, files, tools(wanted));
    Ok(places::home()?.join("sdks").join(fingerprint(&key)))
}

/// A new password does not make a new SDK.
fn identity(url: &str) -> String {
    parse_url(url).map_or_else(|_| url.to_owned(), |url| anonymous(&url).into())
}

fn tools(wanted: &Pip) -> Vec<String> {
    wanted.tools.as_ref().map_or_else(|| TOOLS.map(String::from).into(), |own| own.to_vec())
}

/// CMake and Ninja alone, for a machine that lacks them.
pub fn prepare_tools(log: PathBuf, options: &Options) -> Result<Installed> {
    install_once(&Pip::default(), "CMake and Ninja", ByteSize::mb(300), log, options)
}

/// One Python package that hipwheel itself runs.
pub(super) fn prepare_program(requirement: &str, log: PathBuf, options: &Options) -> Result<Installed> {
    let wanted = Pip { tools: Some(List(vec![requirement.to_owned()])), ..Pip::default() };
    install_once(&wanted, requirement, ByteSize::mb(300), log, options)
}

pub fn prepare(wanted: &Pip, disk: Option<Size>, log: PathBuf, options: &Options) -> Result<Installed> {
    install_once(wanted, "the pip SDK", disk.map_or(USUAL_SIZE, |size| size.0), log, options)
}

fn install_once(
    wanted: &Pip,
    what: &str,
    disk: ByteSize,
    log: PathBuf,
    options: &Options,
) -> Result<Installed> {
    if let Some(installed) = Installed::find(wanted)? {
        return Ok(installed);
    }
    let folder = path_of(wanted)?;
    let _lock =
        files::lock(&places::home()?.join("locks").join(format!("sdk-{}", file_name(&folder))), what)?;
    if let Some(installed) = Installed::find(wanted)? {
        return Ok(installed);
    }
    // The receipt goes first, so that a removal that is cut short leaves nothing that passes for whole.
    files::remove(&folder.join(RECEIPT))?;
    files::remove(&folder)?;
    files::require_space(&folder, disk, what)?;
    python::with_venv(options)?;
    let fetch =
        |url: &String| download::fetch(&url.parse::<ArchiveUrl>().map_err(|why| anyhow!(why))?, options);
    let archives = wanted.files.iter().map(fetch).collect::<Result<Vec<_>>>()?;

    ui::status("Installing", format_args!("{what} in {} (once)", folder.display()));
    let partial = Partial::new(folder.clone())?;
    let installed = Installer::new(folder, Log::create(log)?, options)?.run(wanted, archives)?;
    files::write(&installed.folder.join(RECEIPT), serde_json::to_vec(&installed)?)?;
    partial.keep();
    Ok(installed)
}

struct Installer<'a> {
    folder: PathBuf,
    environment: Environment,
    venv: python::Venv,
    log: Log,
    options: &'a Options,
    /// Takes pip's temporary gigabytes to the disk whose space was checked.
    _scratch: Partial,
}

impl<'a> Installer<'a> {
    fn new(folder: PathBuf, log: Log, options: &'a Options) -> Result<Self> {
        let mut environment = Environment::open(&Base::Host, Access::default())?;
        // Python would otherwise print paths in Windows' code page, and see the caller's packages.
        let settings = [("PYTHONUTF8", "1"), ("PYTHONPATH", "")];
        environment.variables.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let venv = python::create_venv(&environment, &python::find(&environment)?, &folder, &[])?;
        let scratch = Partial::new(folder.join("tmp"))?;
        environment.variables.insert("TMPDIR".to_owned(), slashed(&scratch.folder));
        Ok(Self { folder, environment, venv, log, options, _scratch: scratch })
    }

    fn run(mut self, wanted: &Pip, mut archives: Vec<PathBuf>) -> Result<Installed> {
        let mut tools = tools(wanted);
        let has_sdk = !archives.is_empty() || !wanted.packages.is_empty();
        tools.extend(has_sdk.then(|| BACKEND.to_owned()));
        let house = self.download("the build tools", &tools, None)?;
        self.install("the build tools", &tools, Some(&house))?;

        let mut requirements: Vec<String> = archives.iter().map(|path| slashed(path)).collect();
        requirements.extend(wanted.packages.iter().cloned());
        let house = (!wanted.packages.is_empty())
            .then(|| self.download("the SDK's packages", &wanted.packages, wanted.index.as_deref()))
            .transpose()?;
        if has_sdk {
            self.install("the SDK", &requirements, house.as_deref())?;
        }
        let (root, cuda) = (self.initialise()?, nvcc::complete(&self.folder)?);

        for entry in house.map(fs_err::read_dir).transpose()?.into_iter().flatten() {
            archives.push(entry?.path());
        }
        let line = |path: &PathBuf| Ok(format!("{}  {}", file_name(path), files::sha256_file(path)?));
        let mut lines = archives.iter().map(line).collect::<Result<Vec<_>>>()?;
        lines.sort();
        let digest = format!("sha256:{}", files::sha256(join(lines, "\n")));
        Ok(Installed { format: FORMAT, folder: self.folder, venv: self.venv, root, cuda, digest })
    }

    fn pip(&self, arguments: &[&str]) -> Job {
        let quiet = ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--progress-bar=off"];
        Job::new([&self.venv.python, "-m", "pip"]).args(arguments).args(quiet).within(slashed(&self.folder))
    }

    /// A folder in the download cache with `requirements` and all that they need. Without `index` they come
    /// from wherever the caller's pip gets packages.
    fn download(&mut self, what: &str, requirements: &[String], index: Option<&str>) -> Result<PathBuf> {
        let ask = "import sys, sysconfig; print(sys.implementation.cache_tag, sysconfig.get_platform())";
        let interpreter = self.environment.ask([&self.venv.python, "-c", ask]);
        let key = fingerprint(&(index.map(identity), requirements, interpreter));
        let house = download::folder()?.join(&key);
        let _lock = files::lock(&places::home()?.join("locks").join(format!("download-{key}")), what)?;
        if house.is_dir() {
            return Ok(house);
        }
        ensure!(
            !self.options.offline,
            anyhow!("{what} are not in the download cache").hint("run once without --offline")
        );
        let partial = Partial::new(house.with_file_name(format!(".partial-{key}")))?;
        let job = self.pip(&["download", "--no-build-isolation", "--dest", &slashed(&partial.folder)]);
        let mut job = Downloads::of_caller().allow(&self.environment, job.args(["--"]).args(requirements));
        if let Some(index) = index {
            // Variables keep a password off the command line. pip ignores an empty one, so the caller's extra
            // indices, where anyone could publish a newer `rocm`, are replaced by the same index, and the
            // caller's links by a folder that holds no package.
            let only = [
                ("PIP_INDEX_URL", index),
                ("PIP_EXTRA_INDEX_URL", index),
                ("PIP_NO_INDEX", "0"),
                ("PIP_FIND_LINKS", "."),
            ];
            job = job.with(&Variables::from(only.map(|(name, value)| (name.to_owned(), value.to_owned()))));
        }
        self.log.require(&format!("downloading {what}"), self.environment.command(&job))?;
        fs_err::rename(&partial.folder, &house)?;
        Ok(house)
    }

    /// From files alone, and deaf to the caller's pip settings, which may send packages elsewhere.
    fn install(&mut self, what: &str, requirements: &[String], house: Option<&Path>) -> Result<()> {
        let job = self
            .pip(&["install", "--isolated", "--no-index", "--no-build-isolation", "--no-compile"])
            .args(["--no-warn-script-location"])
            .args(house.map(|house| format!("--find-links={}", slashed(house))))
            .args(["--"])
            .args(requirements);
        let installed = self.log.require(&format!("installing {what}"), self.environment.command(&job));
        installed.map(drop).map_err(|error| match house {
            Some(house) => anyhow!("{error}")
                .hint(format!("to download the packages afresh, delete {}", house.display())),
            None => error,
        })
    }

    /// Unpacks the development files, which come as an archive inside a wheel, and gives their root.
    fn initialise(&mut self) -> Result<Option<String>> {
        let program = format!("{}/rocm-sdk{}", self.venv.programs, std::env::consts::EXE_SUFFIX);
        if !Path::new(&program).exists() {
            return Ok(None);
        }
        let init = self.environment.command(&Job::new([&program, "init"]));
        self.log.require("`rocm-sdk init`", init).map_err(|error| {
            anyhow!("{error}")
                .hint("the SDK needs its development files: `rocm[devel]`, or the rocm_sdk_devel wheel")
        })?;
        let ask = self.environment.command(&Job::new([&program, "path", "--root"]));
        let printed = self.log.require("`rocm-sdk path --root`", ask)?;
        // Warnings share the stream with the answer.
        let root = printed.lines().map(Path::new).rfind(|path| path.is_absolute() && path.is_dir());
        let root =
            root.with_context(|| format!("`rocm-sdk path --root` printed no folder, but {printed:?}"))?;
        Ok(Some(slashed(root)))
    }
}
