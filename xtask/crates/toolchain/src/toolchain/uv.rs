//! Runs uv in a toolchain. Only this sandbox can write to the store of packages, and no build or test runs in it.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::python::pyproject::package_of;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, file_name, fingerprint};
use hipwheel_support::places;
use hipwheel_support::process::Log;
use reqwest::Url;
use serde_json::json;
use tempfile::TempDir;

use super::pip_settings::{PipSettings, local_path, with_login};
use super::python_environment::link;
use super::{Options, PreparedToolchain, store, uv_program};
use crate::engine::{Access, Downloads, Environment, Job, Mount};

/// This is the name under which [`folder`] is mounted.
pub const MOUNT: &str = "store";
const CACHE: &str = "packages";
const HASH: &str = "--hash=";
/// Toolchains share these parts of uv's cache. The others hold what it learned of a Python, and what it compiled.
const SHARED: [&str; 4] = ["archive-v0", "files-v0", "simple-v28", "wheels-v8"];

/// It holds uv's cache and the environments. Hard links between those need one mount.
pub fn folder() -> Result<PathBuf> {
    Ok(places::home()?.join("python"))
}

pub(super) fn cache_folder() -> Result<PathBuf> {
    Ok(folder()?.join(CACHE))
}

/// A URL keeps a path whole where a space or a `#` would end it.
pub(crate) fn file_url(path: &str) -> String {
    Url::from_file_path(path).map_or_else(|()| path.to_owned(), String::from)
}

/// Says where packages may come from.
#[derive(Clone, Copy)]
pub enum PackageIndex<'a> {
    /// The user's pip settings decide.
    Usual,
    /// This index is asked too, and wins where another has the same version.
    Also(&'a str),
    Only(&'a str),
    Files,
}

/// Requirements, resolved to files. Each line pins one package, and gives the hashes of its files.
#[derive(Default)]
pub struct Lock(Vec<String>);

impl Lock {
    /// Changes whenever one of the files does, and not with the place that they come from.
    pub fn identity(&self) -> String {
        let mut pins = Vec::new();
        for line in &self.0 {
            pins.push(&line[line.find(HASH).unwrap_or(0)..]);
        }
        // Nothing tells what a folder's build will read, so it never passes for the same.
        files::sha256(json!([pins, self.has_folder().then(std::time::SystemTime::now)]).to_string())
    }

    /// Only a folder has neither a hash nor a commit.
    fn has_folder(&self) -> bool {
        self.0.iter().any(|line| !line.contains(HASH) && !line.contains("git+"))
    }

    /// Keeps the packages whose names pass.
    pub fn retain(&mut self, passes: impl Fn(&str) -> bool) {
        self.0.retain(|line| passes(&package_of(line)));
    }

    /// Gives the version of the first package.
    pub fn version(&self) -> Option<&str> {
        self.0.first()?.split_once("==")?.1.split_whitespace().next()
    }
}

pub struct Uv {
    pub environment: Environment,
    /// It holds the program, the working folder and the variables.
    job: Job,
    settings: PipSettings,
    offline: bool,
    /// Passwords reach uv through a file in this private folder, and so are on no command line.
    scratch: TempDir,
}

impl Uv {
    /// `template` gives the working folder, the passed variables and the matrix's own `PIP_*` variables. `index` is
    /// one that a [`PackageIndex`] will name.
    pub fn open(
        prepared: &PreparedToolchain,
        mut mounts: Vec<Mount>,
        template: &Job,
        index: Option<&str>,
    ) -> Result<Self> {
        let (settings, downloads) = (PipSettings::read(&template.variables), Downloads::of_caller());
        let program =
            uv_program::fetch(&settings, &Options { offline: prepared.offline, ..Options::default() })?;
        store::hold(CACHE, "the Python packages")?;
        let cache = cache_for(prepared)?;
        mounts.extend([Mount::writable(&folder()?, MOUNT), Mount::read_only(&program, "uv")]);
        let named = ["find-links", "constraint", "client-cert"].map(|it| settings.list(it));
        let places = named.into_iter().flatten().chain(settings.indexes()).chain(index);
        for path in std::collections::BTreeSet::from_iter(places.filter_map(local_path)) {
            mounts.push(Mount::read_only(&path, &format!("pip/{}/{}", fingerprint(&path), file_name(&path))));
        }
        mounts.extend(downloads.mounts());
        let environment = prepared.open(Access { mounts, ..Access::default() })?;

        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut scratch = tempfile::Builder::new();
        #[cfg(unix)]
        scratch.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let scratch = scratch.tempdir_in(&cache)?;
        let mut job = Job::new([&environment.path(&program), "--cache-dir", &environment.path(&cache)])
            .args(["--config-file", &environment.path(&scratch.path().join("uv.toml"))])
            .args(["--no-progress", "--color=never", "--no-python-downloads"])
            .args(prepared.offline.then_some("--offline"))
            .passing(&template.passed)
            .within(template.folder.clone().unwrap_or(environment.path(&folder()?)));
        job = downloads.allow(&environment, job);
        let mut set = |name: &str, value: String| job.variables.insert(name.to_owned(), value);
        let certificates = settings.certificates();
        if !certificates.is_empty() {
            fs_err::write(scratch.path().join("trusted.pem"), certificates)?;
            set("SSL_CERT_FILE", environment.path(&scratch.path().join("trusted.pem")));
        }
        if let Some(file) = settings.value("client-cert").and_then(local_path) {
            set("SSL_CLIENT_CERT", environment.path(&file));
        }
        for (option, name) in [("timeout", "UV_HTTP_TIMEOUT"), ("retries", "UV_HTTP_RETRIES")] {
            if let Some(number) = settings.value(option).and_then(|text| text.parse::<f64>().ok()) {
                set(name, number.ceil().to_string());
            }
        }
        Ok(Self { environment, job, settings, offline: prepared.offline, scratch })
    }

    /// Turns a URL or a path from the settings into what uv can reach.
    fn place(&self, typed: &str) -> String {
        local_path(typed).map_or_else(|| with_login(typed), |path| file_url(&self.environment.path(&path)))
    }

    /// Writes a private file, and gives the path that uv sees.
    pub fn file(&self, name: &str, text: &str) -> Result<String> {
        fs_err::write(self.scratch.path().join(name), text)?;
        Ok(self.environment.path(&self.scratch.path().join(name)))
    }

    fn configure(&self, source: PackageIndex) -> Result<()> {
        let settings = &self.settings;
        // pip passes over a folder that is not there.
        let exists = |place: &&str| {
            local_path(place).is_some()
                || place.starts_with("http")
                || !self.environment.list(place).is_empty()
        };
        let (mut indexes, mut links) = (settings.indexes(), settings.list("find-links"));
        links.retain(exists);
        match source {
            PackageIndex::Usual => {}
            PackageIndex::Also(index) => indexes.insert(indexes.len().min(1), index),
            PackageIndex::Only(index) => (indexes, links) = (vec![index], Vec::new()),
            PackageIndex::Files => (indexes, links) = (Vec::new(), Vec::new()),
        }
        let [indexes, links] =
            [indexes, links].map(|all| Vec::from_iter(all.iter().map(|it| self.place(it))));
        let formats = |name| settings.value(name).map(|it| Vec::from_iter(it.split([',', ' ', '\n'])));
        // Each of these values is written the same way in TOML as in JSON.
        let values = [
            ("system-certs", json!(cfg!(windows))),
            ("allow-insecure-host", json!(settings.list("trusted-host"))),
            ("http-proxy", json!(settings.proxy())),
            ("https-proxy", json!(settings.proxy())),
            ("pip.no-index", json!(indexes.is_empty())),
            ("pip.index-url", json!(indexes.first())),
            ("pip.extra-index-url", json!(indexes.get(1..))),
            ("pip.find-links", json!(links)),
            // pip takes the best version of all indexes, where uv would stop at the first that has the name.
            ("pip.index-strategy", json!("unsafe-best-match")),
            ("pip.prerelease", json!(settings.is_on("pre").then_some("allow"))),
            ("pip.only-binary", json!(formats("only-binary"))),
            ("pip.no-binary", json!(formats("no-binary"))),
        ];
        let lines =
            values.iter().filter(|(_, value)| !value.is_null()).map(|(key, it)| format!("{key} = {it}\n"));
        self.file("uv.toml", &String::from_iter(lines)).map(drop)
    }

    /// `title` says what it does, for the log and for an error.
    pub fn run(
        &self,
        title: &str,
        arguments: &[&str],
        source: PackageIndex,
        log: &mut Log,
    ) -> Result<String> {
        self.configure(source)?;
        let ran = log.require_briefly(title, self.environment.command(&self.job.clone().args(arguments)));
        if self.offline { ran.hint("if a package is missing, run once without --offline") } else { ran }
    }

    /// Online, the index is asked each time, so the result is what an empty store would give.
    pub fn resolve(
        &self,
        what: &str,
        requirements: &[String],
        options: &[&str],
        source: PackageIndex,
        log: &mut Log,
    ) -> Result<Lock> {
        if requirements.is_empty() {
            return Ok(Lock::default());
        }
        let mut lines = String::new();
        for requirement in requirements {
            ensure!(!requirement.trim().starts_with('-'), anyhow!("`{requirement}` is not a requirement"));
            lines.extend([&requirement.replace(['\r', '\n'], " "), "\n"]);
        }
        for constraint in self.settings.list("constraint") {
            lines.extend(["--constraint ", &self.place(constraint), "\n"]);
        }
        // The answer is emptied first, or uv would prefer the versions in it. As a pylock.toml it would cost a
        // download each time of every file for which the index gives no hash.
        let (input, output) = (self.file("requirements.in", &lines)?, self.file("pinned.txt", "")?);
        let mut arguments = vec!["pip", "compile", "--quiet", &input, "--output-file", &output];
        arguments.extend(["--no-sources", "--generate-hashes", "--no-header", "--no-annotate"]);
        arguments.extend((!self.offline).then_some("--refresh").iter().chain(options));
        self.run(&format!("getting {what}"), &arguments, source, log)?;
        let text = fs_err::read_to_string(self.scratch.path().join("pinned.txt"))?;
        let text = text.replace('\r', "").replace("\\\n", "");
        let pins = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(Lock(pins.map(str::to_owned).collect()))
    }

    /// Makes an empty virtual environment that still works when it is copied elsewhere.
    pub fn create(&self, python: &str, folder: &Path, log: &mut Log) -> Result<()> {
        let folder = self.environment.path(folder);
        let arguments = ["venv", "--quiet", "--no-project", "--relocatable", "--python", python, &folder];
        self.run("making a virtual environment", &arguments, PackageIndex::Files, log).map(drop)
    }

    /// The installed files are hard links into the cache.
    pub fn install(
        &self,
        what: &str,
        lock: &Lock,
        options: &[&str],
        source: PackageIndex,
        log: &mut Log,
    ) -> Result<()> {
        if lock.0.is_empty() {
            return Ok(());
        }
        let file = self.file("pinned.txt", &lock.0.join("\n"))?;
        let mut arguments =
            vec!["pip", "install", "--no-deps", "--link-mode=hardlink", "--requirements", &file];
        arguments.extend(lock.has_folder().then_some("--reinstall"));
        discard_damaged_packages()?;
        self.run(&format!("installing {what}"), &[&arguments, options].concat(), source, log)?;
        discard_damaged_packages()
    }
}

/// Gives the folder that uv takes for its cache. A sandbox has its own, with links to the shared parts of the host's.
fn cache_for(prepared: &PreparedToolchain) -> Result<PathBuf> {
    let mut cache = cache_folder()?;
    SHARED.iter().try_for_each(|name| fs_err::create_dir_all(cache.join(name)))?;
    if let Some(identity) = &prepared.identity {
        cache.push(fingerprint(identity));
        fs_err::create_dir_all(&cache)?;
        for name in SHARED {
            match link(&Path::new("..").join(name), &cache.join(name)) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                linked => linked?,
            }
        }
    }
    Ok(cache)
}

/// uv trusts what it has unpacked. So each package is sealed when it is first seen, and removed if it has changed
/// since, which makes uv fetch it again.
fn discard_damaged_packages() -> Result<()> {
    let cache = cache_folder()?;
    for entry in std::fs::read_dir(cache.join("archive-v0")).into_iter().flatten() {
        let package = entry?.path();
        let seal = cache.join("seals").join(file_name(&package));
        if !seal.exists() {
            store::seal(&package, &seal, &())?;
        } else if store::is_intact::<()>(&package, &seal).is_none() {
            // Equal files of all packages are links to one in this folder, which has changed with it.
            files::empty_in_place(&cache.join("files-v0"))?;
            files::remove(&package)?;
            files::remove(&seal)?;
        }
    }
    Ok(())
}
