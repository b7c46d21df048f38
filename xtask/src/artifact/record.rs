//! The record of how a library was built. It lies beside the library in `output/`, and travels in the wheel
//! under `.dist-info/hipwheel/`. It holds nothing that differs between machines or engines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::plan::Target;
use crate::rocm::{Architecture, Backend, HipVersion, Os, RocmRelease};
use crate::support::error::Hint;
use crate::support::text::join;
use crate::toolchain::Provenance;

pub const FORMAT: u32 = 1;
/// Follows the library's name, both in `output/` and in a wheel.
pub const SUFFIX: &str = ".hipwheel.json";
/// The records' folder inside `.dist-info`.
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
    /// The planned list. The audit holds the device code to it.
    pub architectures: Vec<Architecture>,
    pub sha256: String,
    pub source_digest: Option<String>,
    /// In a wheel, where repair has changed the library: its hash as it was built.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_sha256: Option<String>,
}

impl Record {
    /// What the plan alone says of a library.
    pub fn planned(library: &str, sha256: String, target: &Target) -> Self {
        Self {
            format: FORMAT,
            library: library.to_owned(),
            target: Some(target.name.clone()),
            os: target.os,
            backend: target.backend,
            rocm: target.rocm,
            hip: None,
            compiler: None,
            toolchain: None,
            architectures: target.architectures.clone(),
            sha256,
            source_digest: None,
            built_sha256: None,
        }
    }

    pub fn path_beside(library: &Path) -> PathBuf {
        let mut path = library.as_os_str().to_owned();
        path.push(SUFFIX);
        path.into()
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        match serde_json::from_slice::<Header>(json)?.format {
            FORMAT => Ok(serde_json::from_slice(json)?),
            other => bail!(
                anyhow!("it has format {other}, and this hipwheel reads {FORMAT}").hint("upgrade hipwheel")
            ),
        }
    }

    /// The record beside `library`, if there is one.
    pub fn beside(library: &Path) -> Result<Option<Self>> {
        let path = Self::path_beside(library);
        if !path.exists() {
            return Ok(None);
        }
        let record = Self::parse(&fs_err::read(&path)?);
        record.map(Some).with_context(|| format!("cannot read the record {}", path.display()))
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(self).expect("plain data serialises");
        json.push(b'\n');
        json
    }

    /// How this library differs from what `target` plans, if it does.
    pub fn departure_from(&self, target: &Target) -> Option<String> {
        let release =
            |rocm: Option<RocmRelease>| rocm.map_or("no ROCm".to_owned(), |it| format!("ROCm {it}"));
        let set = |list: &[Architecture]| join(list.iter().collect::<BTreeSet<_>>(), " ");
        let kind = |os: Os, backend: Backend| format!("{backend} on {os}");
        let toolchain = |kind: &str, name: &str| format!("the toolchain {kind} {name}");
        let planned_toolchain = toolchain(target.toolchain.kind(), &target.toolchain.name());
        // `--engine host` stands in for any toolchain; the probe has held its SDK to the release.
        let built_toolchain = self
            .toolchain
            .as_ref()
            .filter(|used| used.kind != "host")
            .map(|used| toolchain(&used.kind, &used.name));
        let built_target =
            self.target.as_ref().map_or("no target".to_owned(), |name| format!("target {name}"));
        let same_release = self.rocm == target.rocm;
        [
            (built_target, format!("target {}", target.name)),
            (kind(self.os, self.backend), kind(target.os, target.backend)),
            (release(if same_release { target.rocm } else { self.rocm }), release(target.rocm)),
            (built_toolchain.unwrap_or_else(|| planned_toolchain.clone()), planned_toolchain),
            (set(&self.architectures), set(&target.architectures)),
        ]
        .into_iter()
        .find(|(built, planned)| built != planned)
        .map(|(built, planned)| format!("it was built for {built}, and the plan is for {planned}"))
    }
}
