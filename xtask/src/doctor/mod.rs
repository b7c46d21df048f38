//! Examines the machine and, where there is a matrix, the selected targets. It installs and fetches nothing.

pub mod gpus;
mod report;
mod target;

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;

pub use report::Report;
use report::{Disk, Engine, Versions};

use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::Plan;
use hipwheel_support::{files, places};
use hipwheel_toolchain::engine::{self, Access, EngineKind, Runtime};
use hipwheel_toolchain::toolchain::{self, PreparedToolchain, Sdk, packages, python};

const ENGINES: &[EngineKind] =
    if cfg!(windows) { &[] } else { &[EngineKind::Bwrap, EngineKind::Docker, EngineKind::Podman] };
/// Below this, even a small project's build trees and test environment may not fit.
const LOW_SPACE: ByteSize = ByteSize::gb(1);

/// `plan` is `None` where there is no matrix. `engine` is the one that the builds will be told to use.
pub fn examine(plan: Option<Result<Plan>>, engine: Option<EngineKind>) -> Result<Report> {
    let options = toolchain::Options { engine, offline: true, ..Default::default() };
    let mut doctor = Doctor { report: Report::default(), runtimes: Vec::new(), options };
    let plan = plan.and_then(|plan| {
        doctor.report.matrix =
            Some(plan.as_ref().map_or("invalid".into(), |it| it.file.path().display().to_string()));
        plan.inspect_err(|fault| doctor.report.add_error(true, fault)).ok()
    });
    doctor.engines();
    doctor.python(plan.as_ref());
    doctor.disks(plan.as_ref())?;
    doctor.host_sdk()?;
    doctor.gpus(plan.as_ref());
    match &plan {
        Some(plan) => plan.targets.iter().for_each(|target| doctor.target(target, plan.project().driver)),
        None => doctor.anything_builds(),
    }
    Ok(doctor.report)
}

struct Doctor {
    report: Report,
    /// These are Docker and Podman, as far as they work.
    runtimes: Vec<Runtime>,
    options: toolchain::Options,
}

impl Doctor {
    fn engines(&mut self) {
        for &name in ENGINES {
            let installed = which::which(name.to_string()).is_ok();
            let probed = match name {
                EngineKind::Bwrap => name.probe(),
                _ => Runtime::probe(name).map(|runtime| self.runtimes.push(runtime)),
            };
            if let Some(fault) = probed.as_ref().err().filter(|_| installed) {
                self.report.add_error(false, fault);
            }
            self.report.engines.push(Engine { name, installed, usable: probed.is_ok() });
        }
    }

    /// Gives the first of `candidates` that works, or the one that the call names.
    fn engine_among(&self, candidates: &[EngineKind]) -> Option<EngineKind> {
        let works = |kind: &EngineKind| {
            *kind == EngineKind::Host || self.report.engines.iter().any(|it| it.name == *kind && it.usable)
        };
        self.options.engine.as_ref().map_or(candidates, std::slice::from_ref).iter().copied().find(works)
    }

    /// Gives what gets one of `candidates` working.
    fn engine_fix(&self, candidates: &[EngineKind]) -> String {
        let wanted = self.options.engine.unwrap_or(candidates[0]);
        match self.report.engines.iter().any(|engine| engine.name == wanted && engine.installed) {
            true => format!("mend {wanted}, as its warning says"),
            false => install(packages::of_engine(wanted)),
        }
    }

    fn anything_builds(&mut self) {
        if !ENGINES.is_empty() && self.engine_among(ENGINES).is_none() {
            let blocking = self.report.sdk.is_none() || self.options.engine.is_some();
            self.report.add(blocking, "no engine can run a toolchain", self.engine_fix(ENGINES));
        }
    }

    fn python(&mut self, plan: Option<&Plan>) {
        self.report.python = python::require(&self.options).ok().map(|path| path.display().to_string());
        if self.report.python.is_none() {
            let blocking = plan.is_none_or(|plan| plan.project().wheel.toolchain.is_none());
            let fix = if cfg!(windows) { "install Python 3".to_owned() } else { install(&["python3"]) };
            self.report.add(blocking, "the base wheel needs Python 3", fix);
        }
    }

    fn disks(&mut self, plan: Option<&Plan>) -> Result<()> {
        let mut folders = vec![("toolchains".to_owned(), places::home()?)];
        folders.extend(plan.map(|plan| ("build trees".to_owned(), plan.places.state())));
        folders.extend(self.runtimes.iter().map(|it| (format!("{}'s images", it.kind), it.storage.clone())));
        for (holds, folder) in folders {
            let (path, free_bytes) = (folder.display().to_string(), files::free_space(&folder));
            if let Some(free) = free_bytes.map(ByteSize).filter(|free| *free < LOW_SPACE) {
                self.report.add(
                    false,
                    format!("{path} has only {free} free"),
                    "`hipwheel clean` lists what can go",
                );
            }
            self.report.disks.push(Disk { holds, path, free_bytes });
        }
        Ok(())
    }

    fn host_sdk(&mut self) -> Result<()> {
        let mut environment = PreparedToolchain::host(&self.options).open(Access::default())?;
        let seems_installed = environment.variable("ROCM_PATH").is_some()
            || environment.find_program("hipconfig").is_some()
            || Path::new("/opt/rocm").exists();
        match Sdk::probe(&mut environment, Backend::Hip) {
            Ok(sdk) => self.report.sdk = Versions::from_sdk(&sdk),
            Err(fault) if seems_installed => self.report.add_error(false, &fault),
            Err(_) => {}
        }
        Ok(())
    }

    fn gpus(&mut self, plan: Option<&Plan>) {
        let gpus = gpus::find();
        let is_closed = |device: &&std::path::PathBuf| {
            let opened = std::fs::OpenOptions::new().read(true).write(true).open(device);
            device.ends_with("kfd") && opened.is_err()
        };
        if let Some(device) = engine::gpu_devices().iter().find(is_closed) {
            self.report.add(
                false,
                format!("this user cannot open {}, so tests cannot use the GPU", device.display()),
                "run `sudo usermod -aG render,video $USER`, and log in again",
            );
        }
        let planned: Vec<_> = plan.iter().flat_map(|plan| &plan.targets).flat_map(|it| it.gpus()).collect();
        for gpu in
            gpus.iter().filter(|gpu| !planned.is_empty() && !planned.iter().any(|it| it.may_run_on(gpu)))
        {
            let problem = format!("no selected target builds for this machine's {gpu}");
            self.report.add(false, problem, "add it to the matrix's `architectures`");
        }
        self.report.gpus = gpus;
    }
}

fn install(names: &[&str]) -> String {
    packages::hint(names).replace("add --with-deps", "add --with-deps to the build")
}
