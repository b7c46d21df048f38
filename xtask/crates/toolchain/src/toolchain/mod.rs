//! Gets a target's SDK onto this machine, and finds out what is in it.

pub mod conda;
pub mod debian;
pub mod download;
mod enter;
mod hip;
mod image;
pub mod interpreter;
mod login;
pub(crate) mod msvc;
mod nvcc;
pub mod packages;
pub mod patchelf;
pub mod pip;
mod pip_settings;
mod provenance;
pub mod python;
pub mod python_environment;
mod sdk;
pub mod store;
pub mod sysroot;
mod uv;
mod uv_program;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

pub use enter::{OpenToolchain, enter, enter_without_sdk};
pub use hip::Hip;
pub use provenance::Provenance;
pub use sdk::Sdk;

use crate::engine::{Access, EngineKind, Environment, RootFs, Runtime};
use hipwheel_plan::matrix::{Glibc, Variables};
use hipwheel_plan::plan::{Target, Toolchain};
use hipwheel_support::error::{Hint, explain};

use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_support::places::Places;
use hipwheel_support::text::join;
use hipwheel_support::usage;
use hipwheel_support::{interrupt, ui};

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "toolchain")]
#[command(next_help_heading = "Toolchains")]
pub struct Options {
    /// What runs the toolchain. With `host`, this machine's own SDK is used [default: the first that works]
    #[arg(long)]
    pub engine: Option<EngineKind>,
    /// Install missing system packages, with sudo where needed
    #[arg(long)]
    pub with_deps: bool,
    /// Use only what is already on this machine
    #[arg(long)]
    pub offline: bool,
    /// Use this digest of the target's image, as printed by a failed build
    #[arg(long, value_name = "sha256:…", value_parser = image::parse_digest)]
    pub image_digest: Option<String>,
}

/// A toolchain that is on this machine, with an engine that can enter it.
#[derive(Debug, Clone)]
pub struct PreparedToolchain {
    pub rootfs: RootFs,
    pub provenance: Provenance,
    /// This changes whenever the toolchain's files do. It is `None` where that cannot be known.
    pub identity: Option<String>,
    /// These make the toolchain's programs work.
    pub variables: Variables,
    /// Only a build has one. A test must not find the sysroot's libraries in place of the wheel's.
    pub sysroot: Option<sysroot::Sysroot>,
    offline: bool,
}

impl PreparedToolchain {
    pub fn open(&self, access: Access) -> Result<Environment> {
        let mut environment = Environment::open(&self.rootfs, Access { offline: self.offline, ..access })?;
        environment.variables.extend(self.variables.clone());
        Ok(environment)
    }

    pub fn with_glibc(self, glibc: Glibc, log: &Path, options: &Options) -> Result<Self> {
        let sysroot = sysroot::Sysroot::prepare(glibc, self.rootfs.kind() == EngineKind::Host, log, options)?;
        let provenance =
            Provenance { sysroot: Some(format!("{glibc}@{}", sysroot.digest)), ..self.provenance };
        Ok(Self { provenance, sysroot: Some(sysroot), ..self })
    }

    fn new(
        toolchain: &Toolchain,
        rootfs: RootFs,
        digest: Option<String>,
        identity: Option<String>,
        options: &Options,
    ) -> Self {
        let provenance =
            Provenance { kind: toolchain.kind().to_owned(), name: toolchain.name(), digest, sysroot: None };
        Self {
            rootfs,
            provenance,
            identity,
            variables: Variables::new(),
            sysroot: None,
            offline: options.offline,
        }
    }

    pub fn host(options: &Options) -> Self {
        Self::new(&Toolchain::Host, RootFs::Host, None, None, options)
    }
}

/// Refuses a target that this machine, or the engine asked for, can never build.
pub fn check(target: &Target, options: &Options) -> Result<()> {
    if target.os != Os::HOST {
        return Err(usage!("{} is a {} target, and this machine runs {}", target.name, target.os, Os::HOST)
            .hint("build it there; `plan`, `collect`, `wheel` and `audit` work on any machine"));
    }
    let possible = engines(&target.toolchain);
    match options.engine {
        Some(engine) if engine != EngineKind::Host && !possible.contains(&engine) => Err(usage!(
            "--engine {engine} cannot run {}, whose toolchain is `{}`",
            target.name,
            target.toolchain.kind()
        )
        .hint(format!("use {}", join(possible, " or ")))),
        _ => Ok(()),
    }
}

/// Gives the engines that can run `toolchain`, best first.
pub fn engines(toolchain: &Toolchain) -> &'static [EngineKind] {
    match toolchain {
        Toolchain::Image { .. } => &[EngineKind::Docker, EngineKind::Podman],
        Toolchain::Debian(_) => &[EngineKind::Bwrap, EngineKind::Docker, EngineKind::Podman],
        Toolchain::Pip(_) | Toolchain::Host => &[EngineKind::Host],
    }
}

/// Lists the folders whose entries are toolchains or parts of them.
pub fn root_folders() -> Result<[PathBuf; 3]> {
    Ok([debian::roots_folder()?, pip::folder()?, conda::folder()?])
}

/// Lists the folders whose entries are downloads, or are made of links to them.
pub fn download_folders() -> Result<[PathBuf; 3]> {
    Ok([download::folder()?, uv::folder()?, python_environment::stored_folder()?])
}

/// Gives the free space that getting the target's toolchain takes.
pub fn space_for(target: &Target) -> bytesize::ByteSize {
    let usual = match target.toolchain {
        Toolchain::Image { .. } => image::USUAL_SIZE,
        Toolchain::Debian(_) => debian::USUAL_SIZE,
        Toolchain::Pip(_) => pip::USUAL_SIZE,
        Toolchain::Host => bytesize::ByteSize(0),
    };
    target.disk.map_or(usual, |size| size.0)
}

/// Pulls, bootstraps or installs the target's toolchain, unless that is already done.
pub fn prepare(target: &Target, places: &Places, options: &Options) -> Result<PreparedToolchain> {
    check(target, options)?;
    let toolchain = &target.toolchain;
    let log = places.log(&format!("{}.toolchain", target.name));
    match toolchain {
        Toolchain::Pip(wanted) => {
            let sdk = pip::prepare(wanted, target.disk, log, options)?;
            ensure!(
                sdk.root.is_some() || target.backend() != Backend::Hip,
                anyhow!("the pip SDK has no `rocm-sdk` program")
                    .hint("add the package `rocm`, or its .tar.gz, to the toolchain")
            );
            let variables = host_variables(target, Some(&sdk))?;
            // It has no identity, since it builds on the machine's own C++ headers and libraries.
            Ok(PreparedToolchain {
                variables,
                ..PreparedToolchain::new(toolchain, RootFs::Host, Some(sdk.digest), None, options)
            })
        }
        Toolchain::Host if cfg!(windows) => {
            // Windows has no package manager to ask for them.
            let lacking = ["cmake", "ninja"].iter().any(|tool| which::which(tool).is_err());
            let tools = lacking.then(|| pip::prepare_tools(log, options)).transpose()?;
            Ok(PreparedToolchain {
                variables: host_variables(target, tools.as_ref())?,
                ..PreparedToolchain::host(options)
            })
        }
        Toolchain::Host => Ok(PreparedToolchain::host(options)),
        _ if options.engine == Some(EngineKind::Host) => Ok(PreparedToolchain::host(options)),
        Toolchain::Image { reference, setup } => {
            let runtime = choose_engine(toolchain, options)?.expect("only Docker and Podman run images");
            let image = image::prepare(&runtime, reference, setup, target.disk, log, options)?;
            Ok(PreparedToolchain::new(
                toolchain,
                RootFs::Image(runtime, image.id.clone()),
                Some(image.digest),
                Some(image.id),
                options,
            ))
        }
        Toolchain::Debian(wanted) => {
            let engine = choose_engine(toolchain, options)?;
            let root = debian::prepare(wanted, target.disk, log, options)?;
            let rootfs = match engine {
                Some(runtime) => RootFs::ContainedRoot(runtime, root.path),
                None => RootFs::Root(root.path),
            };
            Ok(PreparedToolchain::new(
                toolchain,
                rootfs,
                Some(root.digest.clone()),
                Some(root.digest),
                options,
            ))
        }
    }
}

/// Gives what brings `installed` and, on Windows, Visual Studio within reach.
fn host_variables(target: &Target, installed: Option<&pip::InstalledSdk>) -> Result<Variables> {
    let mut environment = Environment::open(&RootFs::Host, Access::default())?;
    if cfg!(windows) {
        msvc::activate(&mut environment, target);
    }
    match (installed, &target.toolchain) {
        (Some(sdk), Toolchain::Pip(_)) => sdk.activate(&mut environment),
        (Some(tools), _) => tools.supplement(&mut environment),
        (None, _) => {}
    }
    Ok(environment.variables)
}

/// Gives the first engine that works: a container runtime, or `None` for bubblewrap.
fn choose_engine(toolchain: &Toolchain, options: &Options) -> Result<Option<Runtime>> {
    let candidates = options.engine.map_or_else(|| engines(toolchain).to_vec(), |engine| vec![engine]);
    let installed = |kind: &EngineKind| which::which(kind.to_string()).is_ok();
    let preferred = candidates[0];
    if options.with_deps
        && !installed(&preferred)
        && (preferred == EngineKind::Bwrap || !candidates.iter().any(installed))
    {
        // Podman serves a user at once, where Docker needs a daemon and a new login.
        let kind = if candidates.contains(&EngineKind::Podman) && preferred == EngineKind::Docker {
            EngineKind::Podman
        } else {
            preferred
        };
        packages::install(packages::of_engine(kind), options)?;
    }
    let mut faults: Vec<String> = Vec::new();
    for kind in &candidates {
        let probed = if *kind == EngineKind::Bwrap {
            kind.probe().map(|()| None)
        } else {
            Runtime::probe(*kind).map(Some)
        };
        interrupt::check()?;
        match probed {
            Ok(engine) => {
                if installed(&preferred) && *kind != preferred {
                    ui::warn(format_args!("using {kind}, because {}", faults[0]));
                }
                return Ok(engine);
            }
            Err(fault) => faults.push(explain(&fault)),
        }
    }
    let error = anyhow!("no engine can run the {} toolchain:\n{}", toolchain.kind(), faults.join("\n"));
    if !installed(&preferred) {
        let mut missing = packages::of_engine(preferred).to_vec();
        if let Toolchain::Debian(_) = toolchain {
            missing.extend(debian::missing_packages());
        }
        bail!(error.hint(packages::hint(&missing)));
    }
    Err(error)
}
