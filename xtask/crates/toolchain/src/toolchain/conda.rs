//! Packages of conda-forge, installed once under `HIPWHEEL_HOME/conda/`.
//!
//! py-rattler installs them, and checks each package against the hash in the channel's index.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint, slashed};
use hipwheel_support::process::Log;
use hipwheel_support::text::join;
use hipwheel_support::{places, ui};
use serde::Deserialize;

use super::{Options, download, pip, store};
use crate::engine::{Access, Downloads, Environment, Job, RootFs};

const RATTLER: &str = "py-rattler==0.30.0";
const RATTLER_SCRIPT: &str = include_str!("../../assets/conda_install.py");
/// This folder of the downloads holds the channel's index and the unpacked packages.
const CACHE: &str = "conda";
/// The script prints this when the channel has no packages that fit.
const UNSOLVABLE: &str = "Could not solve for environment specs";
/// This is the oldest glibc of any ROCm image. A Python that is mounted in a toolchain has to run on it.
const OLDEST_GLIBC: &str = "2.28";

#[derive(Debug, Clone)]
pub struct Prefix {
    /// This path is on the host.
    pub path: PathBuf,
    /// This is a digest of the names and hashes of all installed packages.
    pub digest: String,
}

/// The channel has no packages that fit. It holds the installer's explanation.
#[derive(Debug)]
struct Unsolvable {
    specs: String,
    why: String,
}

impl fmt::Display for Unsolvable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "conda-forge has no packages that fit {}:\n{}", self.specs, self.why)
    }
}

impl std::error::Error for Unsolvable {}

pub fn folder() -> Result<PathBuf> {
    Ok(places::home()?.join("conda"))
}

/// Installs `specs`, such as `patchelf=0.17.2`, unless that is already done. The packages are made to work at
/// the path `inside`, where the caller will mount them, or without it where they lie.
pub fn install(specs: &[String], inside: Option<&str>, log: PathBuf, options: &Options) -> Result<Prefix> {
    Request { what: &join(specs, ", "), specs, inside, glibc: None }.install_once(log, options)
}

/// Installs CPython with pip and its headers. `version` is like `3.10`, or `3.14t` for the free-threaded build.
pub fn python(version: &str, inside: Option<&str>, log: PathBuf, options: &Options) -> Result<Prefix> {
    let unknown = || {
        anyhow!("there is no Python {version}: conda-forge has no such CPython")
            .hint("name a released version, such as 3.13, or 3.14t for the free-threaded build")
    };
    let specs = python_specs(version).ok_or_else(unknown)?;
    let glibc = inside.map(|_| OLDEST_GLIBC);
    let request = Request { what: &format!("Python {version}"), specs: &specs, inside, glibc };
    request
        .install_once(log, options)
        .map_err(|error| if error.is::<Unsolvable>() { unknown() } else { error })
}

fn python_specs(version: &str) -> Option<[String; 3]> {
    let number = version.strip_suffix('t').unwrap_or(version);
    let minor: u8 = number.strip_prefix("3.")?.parse().ok()?;
    let abi = format!("cp3{minor}{}", &version[number.len()..]);
    Some([format!("python 3.{minor}.*"), format!("python_abi 3.{minor}.* *_{abi}"), "pip".to_owned()])
}

struct Request<'a> {
    what: &'a str,
    specs: &'a [String],
    inside: Option<&'a str>,
    /// This is the glibc to choose packages for, in place of this machine's.
    glibc: Option<&'a str>,
}

impl Request<'_> {
    fn install_once(&self, log: PathBuf, options: &Options) -> Result<Prefix> {
        let path = self.path()?;
        let digest = store::folder(&path, self.what, || {
            ensure!(
                !options.offline,
                anyhow!("{} has not been fetched from conda-forge yet", self.what)
                    .hint("run once without --offline")
            );
            let python = pip::prepare_program(RATTLER, log.clone(), options)?.python();
            let relocated = self.inside.map_or_else(|| slashed(&path), str::to_owned);
            let cache = slashed(&download::folder()?.join(CACHE));
            let installer = Job::new([&python, "-I", "-c", RATTLER_SCRIPT, "--cache", &cache]).args([
                "--relocated",
                &relocated,
                &slashed(&path),
            ]);
            ui::status(
                "Installing",
                format_args!("{} from conda-forge in {} (once)", self.what, path.display()),
            );
            // One installer at a time may check and fill the cache.
            let run = || self.run(installer, &mut Log::create(log)?);
            store::once(CACHE, "the packages of conda-forge", || None, run)?;
            digest_of(&path)
        })?;
        Ok(Prefix { path, digest })
    }

    /// The name is short because of Windows' limit on paths.
    fn path(&self) -> Result<PathBuf> {
        // `::` and `/` would name another channel or a file, and `-` an option.
        let is_plain = |spec: &String| {
            spec.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
                && !spec.contains([':', '/', '\\', '['])
        };
        if let Some(spec) = self.specs.iter().find(|spec| !is_plain(spec)) {
            bail!(
                anyhow!("`{spec}` is not a package of conda-forge")
                    .hint("give a name and a version, such as `cmake=3.31`")
            );
        }
        let first = self.specs.first().context("no package of conda-forge was named")?;
        let label: String = first.chars().take_while(char::is_ascii_alphanumeric).take(12).collect();
        let folder = folder()?;
        // A prefix that is used where it lies holds its own path, so it does not survive a move.
        let place = self.inside.map_or_else(|| slashed(&folder), str::to_owned);
        Ok(folder.join(format!("{label}-{}", fingerprint(&(self.specs, place, self.glibc, RATTLER)))))
    }

    fn run(&self, installer: Job, log: &mut Log) -> Result<()> {
        let host = Environment::open(&RootFs::Host, Access::default())?;
        let mut job =
            Downloads::of_caller().allow(&host, installer.args(self.specs)).passing(["SSL_CERT_DIR"]);
        // An NVIDIA driver on this machine must not change the choice of packages.
        job.variables.insert("CONDA_OVERRIDE_CUDA".to_owned(), String::new());
        job.variables.extend(self.glibc.map(|glibc| ("CONDA_OVERRIDE_GLIBC".to_owned(), glibc.to_owned())));
        let output = log.run(&format!("installing {}", self.what), host.command(&job))?;
        if output.answer.contains(UNSOLVABLE) {
            let why = output.text.split_once('\n').unwrap_or_default().1;
            let lines =
                why.lines().map(str::trim_end).filter(|it| !it.is_empty() && !it.contains(UNSOLVABLE));
            let why = join(lines.take(10).map(|line| format!("    {}", line.trim_start())), "\n");
            bail!(Unsolvable { specs: join(self.specs, ", "), why });
        }
        ensure!(
            output.status.success(),
            "cannot install {} from conda-forge:\n{}\nfull log: {}",
            self.what,
            output.tail(),
            log.path().display()
        );
        Ok(())
    }
}

fn digest_of(prefix: &Path) -> Result<String> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
        version: String,
        build: String,
        sha256: Option<String>,
        md5: Option<String>,
    }
    let mut lines = Vec::new();
    for entry in fs_err::read_dir(prefix.join("conda-meta"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let Package { name, version, build, sha256, md5 } = serde_json::from_slice(&fs_err::read(&path)?)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let hash = [sha256, md5].into_iter().flatten().find(|hash| !hash.is_empty());
            let hash =
                hash.with_context(|| format!("the channel's index has no hash for {name} {version}"))?;
            lines.push(format!("{hash}  {name}-{version}-{build}"));
        }
    }
    lines.sort();
    Ok(format!("sha256:{}", files::sha256(join(lines, "\n"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_version_names_one_abi() {
        assert_eq!(python_specs("3.10").unwrap(), ["python 3.10.*", "python_abi 3.10.* *_cp310", "pip"]);
        assert_eq!(python_specs("3.14t").unwrap(), ["python 3.14.*", "python_abi 3.14.* *_cp314t", "pip"]);
        for wrong in ["", "3", "2.7", "3.x", "3.12.1", "t", "3.14tt"] {
            assert_eq!(python_specs(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_spec_cannot_name_another_channel_a_file_or_an_option() {
        for wrong in ["other::zlib", "./zlib.conda", "--no-deps", "zlib[channel=other]", ""] {
            let specs = ["pip".to_owned(), wrong.to_owned()];
            let error = Request { what: "", specs: &specs, inside: None, glibc: None }.path().unwrap_err();
            assert!(error.to_string().contains("is not a package of conda-forge"), "{wrong}");
        }
    }
}
