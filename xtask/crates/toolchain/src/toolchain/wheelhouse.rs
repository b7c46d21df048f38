//! The Python requirements of builds and tests, kept so that `--offline` can install them again.
//!
//! Online, the index is asked every time, so the result is what an empty wheelhouse would give. A file that is
//! already here is not downloaded again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hipwheel_plan::matrix::archive::parse_url;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name, fingerprint};
use hipwheel_support::places::Places;
use hipwheel_support::process::Log;

use super::interpreter::Interpreter;
use super::{Options, Ready};
use crate::engine::{Downloads, Environment, Job, Mount};

const RUN_PIP: &str = include_str!("../../assets/run_pip.py");

/// One toolchain's and one Python's.
pub struct Wheelhouse {
    folder: PathBuf,
    downloads: Downloads,
    offline: bool,
}

/// The PyTorch that goes with some requirements.
#[derive(Debug, Clone)]
pub struct TorchSource {
    pub requirement: String,
    /// `None` is pip's usual index.
    pub index: Option<String>,
}

/// Requirements, and the files that they came to.
#[derive(Debug, Clone)]
pub struct Fetched {
    requirements: Vec<String>,
    folders: Vec<PathBuf>,
    /// Changes whenever one of the files does.
    pub identity: String,
}

/// pip, for one virtual environment.
pub struct Pip<'a> {
    pub house: &'a Wheelhouse,
    pub environment: &'a Environment,
    /// Runs pip, once it is given pip's arguments.
    job: Job,
}

impl Wheelhouse {
    pub fn open(places: &Places, ready: &Ready, python: &Interpreter, options: &Options) -> Result<Self> {
        let folder =
            places.state().join("wheelhouse").join(fingerprint(&(&ready.provenance, python.version)));
        fs_err::create_dir_all(folder.join("sets"))?;
        Ok(Self { folder, downloads: Downloads::of_caller(), offline: options.offline })
    }

    pub fn mounts(&self, torch: Option<&TorchSource>) -> Vec<Mount> {
        let local = torch.and_then(|torch| {
            parse_url(torch.index.as_ref()?).ok().filter(|it| it.scheme() == "file")?.to_file_path().ok()
        });
        let local = local.filter(|path| path.exists());
        let index = local.map(|host| Mount { inside: files::slashed(&host), host, writable: false });
        [Mount::writable(&self.folder, "wheelhouse")]
            .into_iter()
            .chain(index)
            .chain(self.downloads.mounts())
            .collect()
    }

    /// Lets `job` download.
    pub fn allow(&self, environment: &Environment, job: Job) -> Job {
        self.downloads.allow(environment, job)
    }

    /// `python`'s own pip, run by `program`, which is the Python of a virtual environment. `like` gives the
    /// folder and the variables.
    pub fn pip<'a>(
        &'a self,
        environment: &'a Environment,
        python: &Interpreter,
        program: &str,
        like: &Job,
    ) -> Result<Pip<'a>> {
        let job = Job { arguments: vec![program.to_owned()], ..like.clone() };
        let pip = python.pip.as_ref().with_context(|| format!("{} has no pip", python.program));
        let pip = pip.hint("install python3-pip or python3-venv beside it")?;
        let script = self.folder.join("run").join("run_pip.py");
        files::write(&script, RUN_PIP)?;
        let job = job.args([&environment.path(&script), pip, &environment.path(&self.folder)]);
        Ok(self.pip_run_by(environment, job))
    }

    /// `job` runs pip, once it is given pip's arguments.
    pub fn pip_run_by<'a>(&'a self, environment: &'a Environment, job: Job) -> Pip<'a> {
        Pip {
            house: self,
            environment,
            job: self.allow(environment, job.args(["--disable-pip-version-check"])),
        }
    }
}

impl Pip<'_> {
    /// Gets wheels of `requirements` and of all that they need. `what` names them in messages.
    pub fn fetch(
        &self,
        what: &str,
        requirements: &[String],
        torch: Option<&TorchSource>,
        log: &mut Log,
    ) -> Result<Fetched> {
        let (mut requirements, mut folders) = (requirements.to_vec(), Vec::new());
        if let Some(torch) = torch {
            let (folder, pin) = self.fetch_torch(torch, log)?;
            folders.push(folder);
            requirements.push(pin);
        }
        let job = self.job.clone().args(["wheel"]).args(self.links(&folders));
        folders.push(self.fetch_set(what, job, &requirements, "", log)?);
        let listed = folders.iter().flat_map(|folder| wheels_in(folder));
        let listed: Vec<_> = listed.map(|path| (file_name(&path), files::stamp(&path))).collect();
        Ok(Fetched { requirements, folders, identity: fingerprint(&listed) })
    }

    /// Gives its folder and a requirement for exactly that file. No other index is asked for it. PyTorch's own
    /// index has its dependencies too; where a private one lacks them, they come from the usual index.
    fn fetch_torch(&self, torch: &TorchSource, log: &mut Log) -> Result<(PathBuf, String)> {
        let mut job = self.job.clone().args(["wheel", "--only-binary=torch"]);
        if let Some(index) = &torch.index {
            job.passed.retain(|name| !["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"].contains(&name.as_str()));
            // pip takes an empty variable for unset, and would fall back on its configuration file.
            job.variables.extend(
                ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"].map(|name| (name.to_owned(), index.clone())),
            );
        }
        let (wanted, index) = ([torch.requirement.clone()], torch.index.as_deref().unwrap_or_default());
        let mut fetch = |job: Job| self.fetch_set("PyTorch", job, &wanted, index, log);
        let folder = fetch(job.clone()).or_else(|_| fetch(job.args(["--no-deps"])));
        let folder = if self.house.offline {
            folder?
        } else {
            folder.hint(format_args!(
                "check that the index has {} for this Python and ROCm release, or name another in `torch-index`",
                torch.requirement
            ))?
        };
        let names = wheels_in(&folder)
            .into_iter()
            .filter_map(|path| hipwheel_formats::python::WheelName::of(&path).ok());
        let version = names.into_iter().find(|name| name.distribution == "torch").map(|name| name.version);
        Ok((folder, version.map_or_else(|| torch.requirement.clone(), |version| format!("torch=={version}"))))
    }

    /// Gives a folder with the wheels that `job` resolves `requirements` to, as links into a shared pool.
    fn fetch_set(
        &self,
        what: &str,
        job: Job,
        requirements: &[String],
        index: &str,
        log: &mut Log,
    ) -> Result<PathBuf> {
        let house = self.house;
        let set = house.folder.join("sets").join(fingerprint(&(requirements, index)));
        if requirements.is_empty() || house.offline && set.exists() {
            return Ok(set);
        }
        // Two indexes may have different files of one name.
        let pool = house.folder.join(format!("pool-{}", fingerprint(&(house.downloads.identity(), index))));
        fs_err::create_dir_all(&pool)?;
        let mut job = job.args(["--progress-bar=off", "--wheel-dir", &self.environment.path(&pool)]);
        if house.offline {
            let sets = fs_err::read_dir(house.folder.join("sets"))?.map(|entry| Ok(entry?.path()));
            job = job.args(["--no-index"]).args(self.links(&sets.collect::<Result<Vec<_>>>()?));
        }
        let own: Vec<String> = requirements
            .iter()
            .filter(|it| it.starts_with("./"))
            .map(|it| file_name(Path::new(it)))
            .collect();
        let forget_own = || {
            own.iter()
                .filter(|name| name.ends_with(".whl"))
                .try_for_each(|name| files::remove(&pool.join(name)))
        };
        forget_own()?;
        let printed = log.require_quietly(
            &format!("getting {what}"),
            self.environment.command(&job.args(["--"]).args(requirements)),
        );
        forget_own()?;
        let printed = match printed {
            Err(error) if house.offline => {
                Err(anyhow!("{what} cannot be installed offline: {error}").hint("run once without --offline"))?
            }
            other => other?,
        };
        // pip names each file that it saves or finds in the pool, unless its configuration makes it quiet.
        let is_used = |path: &PathBuf| !printed.contains(".whl") || printed.contains(&file_name(path));
        let partial = files::Partial::new(house.folder.join("partial"))?;
        for wheel in wheels_in(&pool).into_iter().filter(is_used) {
            files::link_or_copy(&wheel, &partial.folder.join(file_name(&wheel)))?;
        }
        files::remove(&set)?;
        fs_err::rename(&partial.folder, &set)?;
        Ok(set)
    }

    pub fn install(&self, what: &str, fetched: &Fetched, options: &[&str], log: &mut Log) -> Result<()> {
        if fetched.requirements.is_empty() {
            return Ok(());
        }
        self.install_files(
            what,
            &fetched.requirements,
            &[options, &Vec::from_iter(self.links(&fetched.folders).iter().map(String::as_str))].concat(),
            log,
        )
    }

    pub fn install_files(&self, what: &str, files: &[String], options: &[&str], log: &mut Log) -> Result<()> {
        let job = self.job.clone().args([
            "install",
            "--quiet",
            "--no-index",
            "--no-compile",
            "--no-user",
            "--no-warn-script-location",
        ]);
        let job = job.args(options).args(["--"]).args(files);
        log.require(&format!("installing {what}"), self.environment.command(&job)).map(drop)
    }

    /// Gets from the index only what the environment does not see already. Nothing of it is kept.
    pub fn install_missing(&self, what: &str, requirements: &[String], log: &mut Log) -> Result<()> {
        let job = self
            .job
            .clone()
            .args(["install", "--quiet", "--no-compile"])
            .args(self.house.offline.then_some("--no-index"));
        log.require(
            &format!("installing {what}"),
            self.environment.command(&job.args(["--"]).args(requirements)),
        )
        .map(drop)
    }

    fn links(&self, folders: &[PathBuf]) -> Vec<String> {
        let folders = folders.iter().filter(|folder| folder.exists());
        folders.map(|folder| format!("--find-links={}", self.environment.path(folder))).collect()
    }
}

fn wheels_in(folder: &Path) -> Vec<PathBuf> {
    hipwheel_formats::python::WheelName::all_in(folder).into_iter().map(|(path, _)| path).collect()
}
