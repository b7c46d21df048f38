//! The one way into a target's toolchain.

use anyhow::Result;
use hipwheel_plan::plan::Target;

use super::{PreparedToolchain, Sdk};
use crate::engine::{Access, Environment};

/// An open toolchain that has its SDK's variables and the target's own.
pub struct OpenToolchain {
    pub environment: Environment,
    pub sdk: Sdk,
}

pub fn enter(prepared: &PreparedToolchain, target: &Target, access: Access) -> Result<OpenToolchain> {
    let mut environment = open_with_variables(prepared, target, access)?;
    let sdk = Sdk::find(&mut environment, prepared, target.backend())?;
    Ok(OpenToolchain { environment, sdk })
}

/// Opens a toolchain in which [`enter`] has found no SDK, so that it can be looked into.
pub fn enter_without_sdk(
    prepared: &PreparedToolchain,
    target: &Target,
    access: Access,
) -> Result<OpenToolchain> {
    Ok(OpenToolchain { environment: open_with_variables(prepared, target, access)?, sdk: Sdk::default() })
}

/// The target's `env` may say where the SDK is, so it comes before the probe, as far as it can be filled in.
fn open_with_variables(
    prepared: &PreparedToolchain,
    target: &Target,
    mut access: Access,
) -> Result<Environment> {
    access.mounts.extend(prepared.sysroot.iter().flat_map(|sysroot| sysroot.mounts()));
    let mut environment = prepared.open(access)?;
    environment.variables.extend(target.values().with("architectures", None).fill_all(&target.env));
    prepared.sysroot.iter().for_each(|sysroot| sysroot.activate(&mut environment));
    Ok(environment)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::toolchain::{Options, check, engines};
    use hipwheel_plan::matrix::MatrixFile;
    use hipwheel_plan::plan::{Selection, plan};

    fn target(keys: &str) -> Target {
        let text = format!("version: 1\nproject: {{package: p}}\ntargets: [{{name: t, {keys}}}]");
        let selection = Selection { names: vec!["t".to_owned()], ..Selection::default() };
        plan(MatrixFile::parse("matrix.yaml".into(), &text).unwrap(), &selection).unwrap().targets.remove(0)
    }

    #[test]
    fn the_targets_variables_reach_the_probe_and_every_command() {
        let target = target("os: Linux, backend: cpu, env: {CXX: 'echo {backend} 1.2', LATER: '{sdk}'}");
        let opened =
            enter(&PreparedToolchain::host(&Options::default()), &target, Access::default()).unwrap();
        assert_eq!(opened.sdk.compiler.as_deref(), Some("cpu 1.2 --version"));
        assert_eq!(opened.environment.ask(["printenv", "CXX"]).as_deref(), Some("echo cpu 1.2"));
        assert_eq!(opened.environment.ask(["printenv", "LATER"]), None);
    }

    #[test]
    fn a_toolchain_is_refused_an_engine_or_a_system_that_cannot_run_it() {
        use crate::engine::EngineKind;
        let image = target("os: Linux, backend: cpu, image: x");
        let with = |engine| check(&image, &Options { engine: Some(engine), ..Options::default() });
        assert_eq!(engines(&image.toolchain), [EngineKind::Docker, EngineKind::Podman]);
        assert!(
            with(EngineKind::Podman).is_ok()
                && with(EngineKind::Host).is_ok()
                && with(EngineKind::Bwrap).is_err()
        );
        assert!(check(&target("os: Windows, backend: cpu"), &Options::default()).is_err());
    }
}
