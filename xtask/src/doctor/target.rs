//! Finds out whether one target can be built on this machine.

use anyhow::{Result, anyhow, bail};
use hipwheel_plan::matrix::Driver;
use hipwheel_plan::plan::{Target, Toolchain};
use hipwheel_support::error::Hint;
use hipwheel_support::files;
use hipwheel_support::places::Places;
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::{Access, EngineKind};
use hipwheel_toolchain::toolchain::{self, OpenToolchain, debian, pip};

use super::report::{TargetState, Versions};
use super::{Doctor, install};

impl Doctor {
    pub(super) fn target(&mut self, target: &Target, driver: Driver) {
        let toolchain = format!("{} {}", target.toolchain.kind(), target.toolchain.name());
        let mut state =
            TargetState { name: target.name.clone(), toolchain, engine: None, present: false, sdk: None };
        if let Err(fault) = self.examine_target(target, driver, &mut state) {
            self.report.add_error(true, &fault.context(target.name.clone()));
        }
        self.report.targets.push(state);
    }

    fn examine_target(&self, target: &Target, driver: Driver, state: &mut TargetState) -> Result<()> {
        toolchain::check(target, &self.options)?;
        let candidates = toolchain::engines(&target.toolchain);
        let Some(engine) = self.engine_among(candidates) else {
            let names =
                self.options.engine.map_or_else(|| join(candidates, " or "), |named| named.to_string());
            bail!(anyhow!("it needs {names}, and none works here").hint(self.engine_fix(candidates)));
        };
        state.engine = Some(engine);
        // Even offline, a pip SDK would be installed from the download cache.
        if let Toolchain::Pip(wanted) = &target.toolchain
            && pip::InstalledSdk::find(wanted)?.is_none()
        {
            return self.can_fetch(target, engine);
        }
        let options = toolchain::Options { engine: Some(engine), ..self.options.clone() };
        // The preparation writes a log, and the checkout is to stay as it is.
        let scratch = tempfile::tempdir()?;
        let prepare =
            |target: &Target| toolchain::prepare(target, &Places { root: scratch.path().into() }, &options);
        // Setup steps may download, so an image is looked at as it was pulled.
        let mut bare = target.clone();
        let has_setup = match &mut bare.toolchain {
            Toolchain::Image { setup, .. } => !std::mem::take(setup).is_empty() && engine != EngineKind::Host,
            _ => false,
        };
        let Ok(prepared) = prepare(&bare) else { return self.can_fetch(target, engine) };
        state.present = true;
        let OpenToolchain { environment, sdk } = match toolchain::enter(&prepared, target, Access::default())
        {
            Err(_) if has_setup => return Ok(()),
            opened => opened?,
        };
        state.sdk = Versions::from_sdk(&sdk);
        if has_setup { Ok(()) } else { sdk.check(&environment, target, &prepared, driver) }
    }

    /// Checks whether the first build could get the toolchain.
    fn can_fetch(&self, target: &Target, engine: EngineKind) -> Result<()> {
        let missing = debian::missing_packages();
        if matches!(target.toolchain, Toolchain::Debian(_)) && !missing.is_empty() {
            bail!(anyhow!("making its Debian root needs {}", missing.join(", ")).hint(install(&missing)));
        }
        let runtime = self.runtimes.iter().find(|it| it.kind == engine && target.toolchain.image().is_some());
        let folder = runtime.map_or_else(hipwheel_support::places::home, |it| Ok(it.storage.clone()))?;
        files::require_space(&folder, toolchain::space_for(target), "its toolchain")
    }
}
