//! What a build needs in order to compile through the launcher.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::files;
use hipwheel_toolchain::engine::{Environment, INSIDE, Mount};

use super::cache::Cache;
use super::install::Installation;
use super::protocol::Share;
use super::server::Server;
use super::settings::{BY_CMAKE, BY_GCC, BY_SHIM, Settings};
use super::shims::Shims;
use super::wiring::{self, Wired, Wiring};
use super::{LAUNCH, Options, Shard, Summary, journal};

/// Ninja is allowed this many commands for each job, and the pool holds them back. Only among files that Ninja
/// has started can the longest go first. Links wait in the pool too.
const COMMANDS_PER_JOB: usize = 4;

/// Lasts for all the targets of a run.
pub struct Session {
    jobs: usize,
    /// `None` under `--plain`.
    cache: Option<Cache>,
    installation: Installation,
    aliases: Mutex<Vec<tempfile::TempDir>>,
}

impl Session {
    pub fn start(options: &Options, offline: bool) -> Result<Self> {
        let cache = (!options.plain).then(|| Cache::from_environment(offline)).transpose()?;
        Ok(Self {
            jobs: options.jobs(),
            cache,
            installation: Installation::of_this_binary()?,
            aliases: Mutex::default(),
        })
    }

    /// What the launcher needs in a container, gathered in `folder`, which nothing else may be using.
    pub fn mounts(&self, folder: &Path) -> Result<Vec<Mount>> {
        Ok(vec![self.installation.mount(folder)?])
    }

    /// Prepares the launcher for one build. `environment` must already have the SDK's variables.
    pub fn wire(&self, environment: &Environment, wiring: &Wiring) -> Result<Wired> {
        let hip = wiring.hip.as_ref();
        let shims = Shims::prepare(environment, wiring.folder, hip)?;
        let roots = [(wiring.source, "src"), (wiring.build, "build")].into_iter().chain(wiring.roots.clone());
        let fixed = |name| files::slashed(&Path::new(INSIDE).join(name));
        let mut roots: Vec<_> = roots.map(|(host, name)| (environment.path(host), fixed(name))).collect();
        let all = roots.clone();
        roots.sort_by_key(|(real, _)| {
            all.iter().filter(|(outer, _)| Path::new(real).starts_with(outer)).count()
        });
        let settings = Settings {
            plain: self.cache.is_none(),
            build: environment.path(wiring.build),
            roots,
            hip: hip.cloned(),
            shims: shims.inside.clone(),
            clang_folder: shims.clang_folder().map(Into::into),
        };
        let file = wiring.folder.join("settings.json");
        fs_err::write(&file, serde_json::to_vec(&settings)?)?;
        let command = |by: &str| {
            let own = [LAUNCH.to_owned(), environment.path(&file), by.to_owned()];
            [&self.installation.command(environment.is_host())[..], &own].concat()
        };

        let mut variables = wiring::common_variables(wiring, self.jobs);
        variables.extend(shims.write(&command(BY_SHIM), hip)?);
        variables.extend(shims.watch(&command(BY_GCC), &format!("{}/{}", settings.build, journal::FOLDER))?);
        for language in ["C", "CXX", "HIP"] {
            for step in ["COMPILER", "LINKER"] {
                variables.insert(format!("CMAKE_{language}_{step}_LAUNCHER"), command(BY_CMAKE).join(";"));
            }
        }
        if let Some(hip) = hip {
            // A project's own ccache in front of hipcc cannot see what the launcher adds behind it.
            let added = wiring.folder.join("shims/added.json");
            fs_err::write(&added, serde_json::to_vec(&(&hip.gpus, &hip.flags))?)?;
            variables.insert("CCACHE_EXTRAFILES".into(), format!("{}/added.json", shims.inside));
        }
        // CMake writes flags into Ninja's file as they are, and Ninja would expand a `$`.
        let flags = settings.prefix_maps().filter(|flag| !flag.contains('$')).collect();
        self.aliases.lock().unwrap().extend(shims.alias);
        Ok(Wired {
            launcher: command(BY_CMAKE),
            variables,
            flags,
            shims: Some(format!("{}/bin", shims.inside)),
        })
    }

    /// Calls `ninja` with its `-j`, and serves the launchers that it starts in `build`. Builds of one `name`
    /// share their history of times and keys.
    pub fn run<T>(
        &self,
        name: &str,
        gpus: &[&GpuTarget],
        build: &Path,
        shard: Option<Shard>,
        ninja: impl FnOnce(usize) -> T,
    ) -> (T, Summary) {
        let share = shard
            .map_or(Share::Everything, |shard| Share::DeviceCodeExcept(shard.divide(gpus.iter().copied()).1));
        let server = match Server::bind(build, name, self.jobs, self.cache.as_ref(), share) {
            Ok(server) => server,
            Err(error) => return (ninja(self.jobs), Summary::bypassed(format_args!("{error:#}"))),
        };
        // nvcc does not go through the pool, and nothing is gained by queueing what is not split.
        let queues = self.cache.is_some() && !gpus.is_empty() && !has_custom_commands(build);
        let commands = self.jobs.saturating_mul(if queues { COMMANDS_PER_JOB } else { 1 });
        let (result, summary) = server.during(|| ninja(commands));
        self.cache.iter().for_each(Cache::settle);
        (result, summary)
    }
}

/// A project's own commands do not wait in the pool, so only Ninja can bound them. CMake's end in `.util`.
fn has_custom_commands(build: &Path) -> bool {
    let graph = std::fs::read(build.join("build.ninja")).unwrap_or_default();
    memchr::memmem::find_iter(&graph, ": CUSTOM_COMMAND").any(|at| !graph[..at].ends_with(b".util"))
}
