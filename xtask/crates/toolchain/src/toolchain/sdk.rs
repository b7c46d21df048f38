//! Probes an open toolchain, and holds it to the target before anything compiles.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::{Driver, Variables};
use hipwheel_plan::plan::Target;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::text::join;
use hipwheel_support::{interrupt, places, ui};
use serde::{Deserialize, Serialize};

use super::{Hip, PreparedToolchain, msvc};
use crate::engine::Environment;

/// This is the first CMake with HIP as a language.
const OLDEST_CMAKE: (u32, u32) = (3, 21);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sdk {
    /// This is the line of the compiler's `--version` that holds the version.
    pub compiler: Option<String>,
    pub hip: Option<Hip>,
    /// A new password does not make a new SDK.
    pub variables: Variables,
}

impl Sdk {
    /// Probes `environment` and adds the SDK's variables to it. An unchanging toolchain is probed once.
    pub(super) fn find(
        environment: &mut Environment,
        prepared: &PreparedToolchain,
        backend: Backend,
    ) -> Result<Self> {
        // Another hipwheel may probe differently.
        let program = files::stamp_of_this_program();
        let key = |identity| fingerprint(&(program, identity, backend, &environment.variables));
        let memo = prepared
            .identity
            .as_ref()
            .map(|identity| places::home().map(|home| home.join("probes").join(key(identity))));
        let memo = memo.transpose()?;
        let sdk = match memo.as_ref().and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok())
        {
            Some(known) => known,
            None => {
                let sdk = Self::probe(environment, backend);
                interrupt::check()?;
                let sdk = sdk?;
                memo.map(|path| files::write(&path, serde_json::to_vec(&sdk)?)).transpose()?;
                sdk
            }
        };
        environment.variables.extend(sdk.variables.clone());
        Ok(sdk)
    }

    pub fn probe(environment: &mut Environment, backend: Backend) -> Result<Self> {
        let before = environment.variables.clone();
        let hip = (backend == Backend::Hip).then(|| Hip::probe(environment)).transpose()?;
        let compiler = match (&hip, backend) {
            (Some(hip), _) => hip.clang.clone(),
            (None, Backend::Cuda) => environment.variable("CUDACXX").unwrap_or("nvcc".to_owned()),
            (None, _) => environment.variable("CXX").unwrap_or("c++".to_owned()),
        };
        let option = (!msvc::is_cl(&compiler)).then_some("--version");
        // As CMake reads it: a path, which may hold spaces, or else a command such as `ccache g++`.
        let readings = [vec![compiler.as_str()], compiler.split_whitespace().collect()];
        let ask = |words: Vec<&str>| environment.ask(words.into_iter().chain(option));
        let banner = readings.into_iter().find_map(ask).unwrap_or_default();
        // nvcc gives its version only after a few lines about itself.
        let has_version =
            |line: &&str| line.as_bytes().windows(3).any(|it| matches!(it, [b'0'..=b'9', b'.', b'0'..=b'9']));
        let line = banner.lines().find(has_version);
        let mut variables = environment.variables.clone();
        variables.retain(|name, value| before.get(name) != Some(value));
        Ok(Self { compiler: line.map(str::to_owned), hip, variables })
    }

    /// Checks everything that would otherwise fail the build later, or let it build the wrong thing.
    pub fn check(
        &self,
        environment: &Environment,
        target: &Target,
        prepared: &PreparedToolchain,
        driver: Driver,
    ) -> Result<()> {
        if driver == Driver::CMake {
            check_build_tools(environment)?;
        }
        if cfg!(windows) {
            msvc::require(environment, target)?;
        }
        let (Some(hip), Some(asked)) = (&self.hip, target.rocm()) else { return Ok(()) };
        match hip.release {
            Some(stated) if !asked.includes(stated) && asked != stated => bail!(
                anyhow!("the SDK in {} is ROCm {stated}, and the target asks for ROCm {asked}", hip.root)
                    .hint(format!("use `--rocm {stated}`, or give the target a toolchain with ROCm {asked}"))
            ),
            None if prepared.provenance.kind == "host"
                && (target.release || target.toolchain.kind() != "host") =>
            {
                ui::warn(format_args!(
                    "the SDK in {} states no release, so it is taken on trust to be ROCm {asked}",
                    hip.root
                ));
            }
            _ => {}
        }
        let unknown = hip.unknown_architectures(environment, &target.gpus().collect::<Vec<_>>())?;
        ensure!(
            unknown.is_empty(),
            anyhow!(
                "{} does not know {}",
                self.compiler.as_deref().unwrap_or(&hip.clang),
                join(unknown, ", ")
            )
            .hint(
                "check that the GPU has each feature named; for a new GPU, limit the rule that \
             adds it to newer releases"
            )
        );
        Ok(())
    }
}

fn check_build_tools(environment: &Environment) -> Result<()> {
    let hint = "install it in the toolchain; an image can take `setup: [pip install cmake ninja]`";
    let cmake = environment.ask(["cmake", "--version"]).context("the toolchain has no CMake").hint(hint)?;
    let version = cmake.split_whitespace().nth(2).unwrap_or_default();
    let mut numbers = version.split('.').map(|part| part.parse().unwrap_or(0));
    let (major, minor) = OLDEST_CMAKE;
    ensure!(
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_CMAKE,
        anyhow!("the toolchain has CMake {version}, and HIP needs {major}.{minor} or newer").hint(hint)
    );
    environment.ask(["ninja", "--version"]).map(drop).context("the toolchain has no Ninja").hint(hint)
}
