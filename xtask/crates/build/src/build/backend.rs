//! Calls the hooks of a project's PEP 517 backend.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_plan::matrix::Variables;
use hipwheel_support::files;
use hipwheel_support::process::Log;
use hipwheel_toolchain::engine::Job;
use serde::Deserialize;

use super::context::Context;
use super::python::BuildPython;
use super::runner::Build;
use crate::source::is_setuptools_folder;

pub(crate) const BUILD_SCRIPTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
pub(crate) const STEP: &str = "the project's wheel backend";
const CALL: &str = include_str!("../../assets/call_backend.py");

/// Calls the project's PEP 517 backend.
pub struct Frontend<'a> {
    pub build: &'a Build<'a>,
    pub python: &'a BuildPython,
}

/// What `call_backend.py` reported on its last run.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HookReport {
    torch: Option<InstalledTorch>,
    requirements: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct InstalledTorch {
    pub version: String,
    pub hip: Option<String>,
}

impl Frontend<'_> {
    /// Installs the requirements, and gives the command that builds the wheel, with the PyTorch that is there.
    /// `template` gives the variables. `judge` sees that PyTorch before the project's own failure with it is reported.
    pub fn prepare(
        &self,
        context: &Context,
        template: Job,
        settings: &Variables,
        judge: impl Fn(&InstalledTorch) -> Result<()>,
        log: &mut Log,
    ) -> Result<(Job, Option<InstalledTorch>)> {
        let (python, environment, pyproject) = (self.python, context.environment, self.build.pyproject()?);
        if self.build.spec.backend_compiles() {
            pyproject.admits(python.interpreter.version)?;
        }
        self.remove_old_builds(&pyproject)?;
        let declared = Vec::from_iter(pyproject.build_requirements().into_iter().map(str::to_owned));
        let (has_torch, installer) = (python.has_torch(&declared), context.installer());
        python.install(&declared, &installer, log)?;

        let project = environment.path(&self.build.project());
        let request = serde_json::json!({
            "project": project,
            "backend": pyproject.backend(),
            "backend_path": pyproject.texts("build-system.backend-path"),
            "settings": settings,
            "out": environment.path(&files::fresh_folder(self.out())?),
            "torch": has_torch,
        });
        let folder = files::fresh_folder(self.build.workspace.build.join(".backend"))?;
        fs_err::write(folder.join("request.json"), request.to_string())?;
        fs_err::write(folder.join("call_backend.py"), CALL)?;
        let script = [python.program(environment), environment.path(&folder.join("call_backend.py"))];
        let call = |step: &str| template.clone().within(&project).args(&script).args([step]);

        let ask = |step: &str, log: &mut Log| {
            let output = log.run_briefly(STEP, environment.command(&call(step)), None)?;
            let json = std::fs::read(folder.join("answer.json")).unwrap_or_default();
            let answer: HookReport = serde_json::from_slice(&json).unwrap_or_default();
            answer.torch.iter().try_for_each(&judge)?;
            self.build.require_success(STEP, output, environment, log).map(|_| answer)
        };
        let mut answer = if python.is_isolated() { ask("requirements", log)? } else { HookReport::default() };
        let all = [&declared[..], &answer.requirements].concat();
        if !answer.requirements.is_empty() {
            if self.build.spec.target.before_build.is_empty() {
                python.forget_last();
            }
            python.install(&all, &installer, log)?;
        }
        if answer.torch.is_none() && python.has_torch(&all) {
            answer = ask("torch", log)?;
        }
        Ok((call("build"), answer.torch))
    }

    /// setuptools packs an old copy of the package that lies in `build/lib`, even if git tracks it.
    fn remove_old_builds(&self, pyproject: &Pyproject) -> Result<()> {
        let spec = self.build.spec;
        if !pyproject.uses_setuptools() || !spec.target.before_build.is_empty() {
            return Ok(());
        }
        let entries = std::fs::read_dir(self.build.project().join("build")).into_iter().flatten().flatten();
        let mut old = entries.filter(|it| is_setuptools_folder(&it.file_name().to_string_lossy()));
        old.try_for_each(|entry| {
            files::remove(&entry.path().join(spec.package.split('.').next().unwrap_or_default()))
        })
    }

    fn out(&self) -> PathBuf {
        self.build.workspace.build.join("dist")
    }

    pub fn wheel(&self) -> Result<PathBuf> {
        let mut made = WheelName::all_in(&self.out());
        if made.len() > 1 {
            bail!("{STEP} made {} wheels in one call", made.len());
        }
        Ok(made.pop().with_context(|| format!("{STEP} made no wheel"))?.0)
    }
}
