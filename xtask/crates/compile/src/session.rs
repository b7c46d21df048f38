//! What a build needs in order to compile through the launcher.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use hipwheel_formats::rocm::GpuTarget;
use hipwheel_support::{files, interrupt};
use hipwheel_toolchain::engine::{Environment, INSIDE, Mount};
use serde_json::json;

use super::cache::Cache;
use super::cache::entry::Name;
use super::install::Installation;
use super::server::Server;
use super::settings::{BY_CMAKE, BY_GCC, BY_SHIM, Settings};
use super::shims::Shims;
use super::wiring::{self, Wired, Wiring};
use super::{COMMANDS_PER_JOB, Division, LAUNCH, Options, Summary, journal, machine, protocol};

/// A command line may take a quarter of the stack's limit, and at most 6 MiB. The usual 8 MiB allow only 2.
const STACK_BYTES: u64 = 32 << 20;

/// Lasts for all the targets of a run.
pub struct Session {
    /// This bounds the work of build tools, some of which the pool never sees.
    jobs: usize,
    /// The pool may have more, since it knows what memory each unit needs.
    slots: usize,
    /// It is `None` under `--plain`.
    cache: Option<Cache>,
    installation: Installation,
    aliases: Mutex<Vec<tempfile::TempDir>>,
    /// This file is to list the entries that the run has used.
    pub list_of_used: Option<PathBuf>,
    used: Mutex<BTreeSet<Name>>,
}

impl Session {
    pub fn start(options: &Options, offline: bool) -> Result<Self> {
        let cache = (!options.plain).then(|| Cache::from_environment(offline)).transpose()?;
        machine::raise_limit(rustix::process::Resource::Stack, STACK_BYTES);
        Ok(Self {
            jobs: options.jobs(),
            slots: options.jobs.map_or_else(machine::cores, usize::from),
            cache,
            installation: Installation::of_this_binary()?,
            aliases: Mutex::default(),
            list_of_used: None,
            used: Mutex::default(),
        })
    }

    /// Gives what the launcher needs in a container, gathered in `folder`, which nothing else may be using.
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
            gpu_stamp: None,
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
        variables.extend(wiring::cmake_launchers(&command(BY_CMAKE)));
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
        division: Option<Division>,
        ninja: impl FnOnce(usize) -> T,
    ) -> (T, Summary) {
        let _cleanup = interrupt::Cleanup::pending();
        let server = match Server::bind(build, name, self.slots, self.cache.as_ref(), division) {
            Ok(server) => server,
            Err(error) => return (ninja(self.jobs), Summary::bypassed(format_args!("{error:#}"))),
        };
        // nvcc does not go through the pool, and nothing is gained by queueing what is not split.
        let queues = self.cache.is_some() && !gpus.is_empty() && !has_custom_commands(build);
        let commands = if queues { self.jobs.saturating_mul(COMMANDS_PER_JOB) } else { self.jobs };
        let (result, mut summary) = server.during(|| ninja(commands));
        // Many tools cannot copy a folder that holds a socket.
        let _ = files::remove(&protocol::folder(build));
        self.cache.iter().for_each(Cache::settle);
        let used = &mut *self.used.lock().unwrap();
        used.append(&mut summary.entries);
        if let Some(path) = self.list_of_used.as_ref().filter(|_| !used.is_empty())
            && let Err(error) = files::write(path, json!(used).to_string())
        {
            summary.warnings.push(format!("`cache export --last-build` will miss this build: {error:#}"));
        }
        (result, summary)
    }
}

/// A project's own commands do not wait in the pool, so only Ninja can bound them. CMake's end in `.util`.
fn has_custom_commands(build: &Path) -> bool {
    let graph = std::fs::read(build.join("build.ninja")).unwrap_or_default();
    memchr::memmem::find_iter(&graph, ": CUSTOM_COMMAND").any(|at| !graph[..at].ends_with(b".util"))
}
