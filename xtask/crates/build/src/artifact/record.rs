//! The record of how a library was built. It lies beside the library in `output/`, and travels in the wheel
//! under `.dist-info/hipwheel/`. It holds nothing that differs between machines or engines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_compile::journal::NativeCpu;
use hipwheel_formats::python::archive::Archive;
use hipwheel_formats::python::{PythonVersion, TorchVersion};
use hipwheel_formats::rocm::{Architecture, Backend, HipVersion, Os, RocmRelease};
use hipwheel_plan::matrix::Variables;
use hipwheel_plan::plan::{BuildSpec, Target};
use hipwheel_support::error::Hint;
use hipwheel_support::text::join;
use hipwheel_toolchain::toolchain::Provenance;
use serde::{Deserialize, Serialize};

use crate::repair::Need;

pub const FORMAT: u32 = 1;
/// Follows the library's name, both in `output/` and in a wheel.
pub const SUFFIX: &str = ".hipwheel.json";
/// This is the records' folder inside `.dist-info`.
pub const WHEEL_FOLDER: &str = "hipwheel";

/// What `collect --from` cannot know of a library that something else built is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub library: String,
    pub target: Option<String>,
    pub os: Os,
    pub backend: Backend,
    pub rocm: Option<RocmRelease>,
    pub hip: Option<HipVersion>,
    pub compiler: Option<String>,
    pub toolchain: Option<Provenance>,
    /// This is the planned list. The audit holds the device code to it.
    pub architectures: Vec<Architecture>,
    /// This is the family of GPUs that it was built for, where the matrix has families.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    pub sha256: String,
    pub source_digest: Option<String>,
    /// This is the library's hash as it was built. It is set in a wheel, where repair has changed the library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_sha256: Option<String>,
    /// These are the target's flags and options. Older records have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Variables>,
    /// Under pep517, this is the file's path in the wheel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Under pep517, this is the Python that built it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonVersion>,
    /// This is the entry of `torch` that it was built for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torch: Option<TorchVersion>,
    /// This is the exact PyTorch that it was built with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torch_version: Option<String>,
    /// These are the libraries that the wheel must carry for it. In `output/` they lie beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bundle: Vec<Need>,
    /// These are its files that were compiled for the build machine's own CPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native_cpu: Vec<NativeCpu>,
}

impl Record {
    /// Makes a record that names no target.
    pub fn bare(library: &str, sha256: String, os: Os, backend: Backend) -> Self {
        Self {
            format: FORMAT,
            library: library.to_owned(),
            target: None,
            os,
            backend,
            rocm: None,
            hip: None,
            compiler: None,
            toolchain: None,
            architectures: Vec::new(),
            family: None,
            sha256,
            source_digest: None,
            built_sha256: None,
            settings: None,
            path: None,
            python: None,
            torch: None,
            torch_version: None,
            bundle: Vec::new(),
            native_cpu: Vec::new(),
        }
    }

    /// Makes a record of what the plan alone says of a library.
    pub fn planned(library: &str, sha256: String, target: &Target) -> Self {
        Self {
            target: Some(target.name.clone()),
            rocm: target.rocm(),
            architectures: target.architectures().to_vec(),
            family: target.family.clone(),
            ..Self::bare(library, sha256, target.os, target.backend())
        }
    }

    /// Gives its own path in a wheel, from `.dist-info`.
    pub(crate) fn path_in_wheel(&self) -> String {
        format!("{WHEEL_FOLDER}/{}{SUFFIX}", self.path.as_ref().unwrap_or(&self.library))
    }

    /// Gives the records that a finished wheel carries.
    pub fn all_in(wheel: &Archive) -> Result<Vec<Self>> {
        let folder = format!("{}/{WHEEL_FOLDER}/", wheel.dist_info);
        let read = |name: &String| {
            Self::parse(&wheel.head(name, 1 << 20)?).with_context(|| format!("cannot read the record {name}"))
        };
        wheel.members.iter().filter(|it| it.starts_with(&folder) && it.ends_with(SUFFIX)).map(read).collect()
    }

    pub(crate) fn path_beside(library: &Path) -> PathBuf {
        let mut path = library.as_os_str().to_owned();
        path.push(SUFFIX);
        path.into()
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        check_format(json, FORMAT)?;
        Ok(serde_json::from_slice(json)?)
    }

    /// Gives the record beside `library`, if there is one.
    pub fn beside(library: &Path) -> Result<Option<Self>> {
        let path = Self::path_beside(library);
        if !path.exists() {
            return Ok(None);
        }
        let record = Self::parse(&fs_err::read(&path)?);
        record.map(Some).with_context(|| format!("cannot read the record {}", path.display()))
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(self).expect("plain data serialises");
        json.push(b'\n');
        json
    }

    /// Tells how this library differs from what `target` plans, if it does. Flags and options are left to
    /// [`Record::changed_settings`].
    pub fn departure_from(&self, target: &Target) -> Option<Departure> {
        let differ = |built: String, planned: String| Some(Departure { built, planned });
        if self.target.as_ref() != Some(&target.name) {
            let built = self.target.as_ref().map_or("no target".to_owned(), |name| format!("target {name}"));
            return differ(built, format!("target {}", target.name));
        }
        if (self.os, self.backend) != (target.os, target.backend()) {
            return differ(
                format!("{} on {}", self.backend, self.os),
                format!("{} on {}", target.backend(), target.os),
            );
        }
        if self.rocm != target.rocm() {
            let release =
                |rocm: Option<RocmRelease>| rocm.map_or("no ROCm".to_owned(), |it| format!("ROCm {it}"));
            return differ(release(self.rocm), release(target.rocm()));
        }
        if self.family != target.family {
            let family = |name: &Option<String>| {
                name.as_ref().map_or("no family".to_owned(), |it| format!("the family {it}"))
            };
            return differ(family(&self.family), family(&target.family));
        }
        // `--engine host` stands in for any toolchain; the probe has held its SDK to the release.
        let (kind, name) = (target.toolchain.kind(), target.toolchain.name());
        if let Some(used) =
            self.toolchain.as_ref().filter(|it| it.kind != "host" && (it.kind != kind || it.name != name))
        {
            return differ(
                format!("the toolchain {} {}", used.kind, used.name),
                format!("the toolchain {kind} {name}"),
            );
        }
        let [built, planned] = [&self.architectures, target.architectures()].map(BTreeSet::from_iter);
        (built != planned).then(|| Departure { built: join(built, " "), planned: join(planned, " ") })
    }

    /// Gives the keys of the matrix that `spec` now sets otherwise, as far as the record can tell.
    pub fn changed_settings(&self, spec: &BuildSpec) -> BTreeSet<String> {
        let (Some(mut built), mut now) = (self.settings.clone(), spec.settings()) else {
            return BTreeSet::new();
        };
        if !built.contains_key("driver") {
            // Such a record is from before these keys were kept, and it names the default build type.
            now.retain(|name, _| {
                !["driver", "pass-env", "cmake-source", "libraries", "wheel.source"].contains(&&**name)
            });
            for settings in [&mut built, &mut now] {
                settings.entry("build-type".to_owned()).or_insert("Release".to_owned());
            }
        }
        built.keys().chain(now.keys()).filter(|name| built.get(*name) != now.get(*name)).cloned().collect()
    }
}

/// The first thing in which a library is not what a target plans.
#[derive(Debug)]
pub struct Departure {
    built: String,
    planned: String,
}

impl std::fmt::Display for Departure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it was built for {}, and the plan is for {}", self.built, self.planned)
    }
}

/// Refuses a JSON file whose `format` is not `known`.
pub(super) fn check_format(json: &[u8], known: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Header { format } = serde_json::from_slice(json)?;
    ensure!(
        format == known,
        anyhow!("it has format {format}, and this hipwheel reads {known}").hint("upgrade hipwheel")
    );
    Ok(())
}
