//! The hand-over to AMD's emulator, rocjitsu. It is preloaded, and stands in for the kernel driver under the real
//! HIP runtime. All that hipwheel knows of it is here, because that interface is internal and has changed before.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use hipwheel_formats::rocm::{GpuTarget, gfx_version};
use hipwheel_plan::matrix::RELEASES;
use hipwheel_support::error::Hint;
use hipwheel_support::places::from_variable;
use hipwheel_support::text::join;
use hipwheel_toolchain::engine::{Environment, Job, Mount};
use serde_json::Value;

pub const VARIABLE: &str = "HIPWHEEL_EMULATOR";
const LIBRARY: &str = "librocjitsu.so";
const CONFIGS: &str = "share/rocjitsu/configs";
const GPU_NUMBER: &str = "/vm/gpu/device/gfx_target_version";
/// AMD's own launcher sets these too, unless the user has.
const DEFAULTS: [(&str, &str); 3] =
    [("ROCPROFILER_REGISTER_ENABLED", "0"), ("HSA_ENABLE_SDMA", "1"), ("HSA_NO_SCRATCH_RECLAIM", "1")];

pub fn how_to_get() -> String {
    format!(
        "ROCm {} has one for Linux, in `rocm[devel]` and in the package amdrocm-emulation. Test in such a toolchain, \
         or set {VARIABLE} to a folder that holds lib/{LIBRARY} and {CONFIGS}",
        RELEASES.emulator
    )
}

/// The emulator that `HIPWHEEL_EMULATOR` names, with its links resolved so that it can be mounted.
#[derive(Debug, Clone)]
pub struct NamedEmulator {
    library: PathBuf,
    configs: PathBuf,
}

impl NamedEmulator {
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(folder) = from_variable(VARIABLE).filter(|_| cfg!(target_os = "linux")) else {
            return Ok(None);
        };
        let find = |part: &str| {
            dunce::canonicalize(folder.join(part))
                .map_err(|_| anyhow!("{VARIABLE} is {}, which has no {part}", folder.display()))
                .hint(format_args!("name the folder that holds the emulator. {}", how_to_get()))
        };
        Ok(Some(Self { library: find(&format!("lib/{LIBRARY}"))?, configs: find(CONFIGS)? }))
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let libraries = self.library.parent().unwrap_or(&self.library);
        vec![Mount::read_only(&self.configs, "emulator/configs"), Mount::read_only(libraries, "emulator/lib")]
    }
}

/// One of an emulator's configurations, chosen for a GPU.
pub struct Config {
    path: String,
    /// It is for this other GPU with the same instruction set, and this copy of it has the wanted GPU's number.
    derived: Option<(String, Value)>,
}

impl Config {
    pub fn derived_from(&self) -> Option<&str> {
        self.derived.as_ref().map(|(sibling, _)| sibling.as_str())
    }
}

/// Its paths are those that the toolchain sees.
pub struct Emulator {
    /// This says where it comes from, for messages.
    pub origin: &'static str,
    library: String,
    configs: String,
}

impl Emulator {
    /// The SDK's comes first.
    pub fn all(environment: &Environment, sdk: Option<&str>, named: Option<&NamedEmulator>) -> Vec<Self> {
        let has_one =
            |root: &&str| environment.list(&format!("{root}/lib")).iter().any(|name| name == LIBRARY);
        let own = sdk.filter(|_| cfg!(target_os = "linux")).filter(has_one).map(|root| Self {
            origin: "the SDK's emulator",
            library: format!("{root}/lib/{LIBRARY}"),
            configs: format!("{root}/{CONFIGS}"),
        });
        let named = named.map(|named| Self {
            origin: "the emulator in HIPWHEEL_EMULATOR",
            library: environment.path(&named.library),
            configs: environment.path(&named.configs),
        });
        own.into_iter().chain(named).collect()
    }

    /// Gives its configuration for `gpu`, or else one derived from a sibling's. The error says which GPUs it does have.
    pub fn config_for(&self, environment: &Environment, gpu: &GpuTarget) -> Result<Config, String> {
        let mut names = environment.list(&self.configs);
        // Where a GPU has two, the one marked `kmd` is for standing in for the kernel driver.
        names.sort_by_key(|name| (!name.contains("kmd"), name.len()));
        let (mut known, mut derived, wanted) = (Vec::new(), None, number_of(gpu.processor()));
        for name in names.iter().filter(|name| name.ends_with(".json") && !name.starts_with("guest_")) {
            let path = format!("{}/{name}", self.configs);
            let Some((processor, mut config)) =
                environment.read(&path).and_then(|text| single_gpu_of(name, &text))
            else {
                continue;
            };
            if processor == gpu.processor() {
                return Ok(Config { path, derived: None });
            }
            if derived.is_none() && are_siblings(&processor, gpu.processor()) {
                config.pointer_mut(GPU_NUMBER).into_iter().for_each(|number| *number = wanted.into());
                derived = Some(Config { path, derived: Some((processor.clone(), config)) });
            }
            known.push(processor);
        }
        known.sort();
        known.dedup();
        let known = if known.is_empty() { "none".to_owned() } else { join(known, ", ") };
        derived.ok_or_else(|| format!("{} has no configuration for it (it has {known})", self.origin))
    }

    /// Makes `job` run under the emulator. `private` is an empty folder that the toolchain can write to.
    pub fn hand_over(
        &self,
        environment: &Environment,
        config: &Config,
        private: &Path,
        job: &mut Job,
    ) -> Result<()> {
        let mut path = config.path.clone();
        if let Some((_, copy)) = &config.derived {
            fs_err::write(private.join("derived.json"), format!("{copy:#}"))?;
            path = environment.path(&private.join("derived.json"));
        }
        fs_err::write(private.join("config_path"), format!("{path}\n"))?;
        for (name, value) in DEFAULTS {
            job.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        for name in ["ROCJITSU_RUNTIME_DIR", "ROCJITSU_INVOCATION_DIR"] {
            job.variables.insert(name.to_owned(), environment.path(private));
        }
        // Under WSL the runtime would otherwise go to Windows' driver.
        job.variables.insert("HSA_ENABLE_DXG_DETECTION".to_owned(), "0".to_owned());
        let mut library = self.library.clone();
        // LD_PRELOAD is split at these, and has no way to quote them.
        #[cfg(unix)]
        if let Some((folder, name)) = self.library.rsplit_once('/').filter(|_| library.contains([' ', ':'])) {
            std::os::unix::fs::symlink(folder, private.join("lib"))?;
            library = format!("{}/lib/{name}", environment.path(private));
        }
        environment.prepend_for(job, "LD_PRELOAD", std::mem::take(&mut library));
        Ok(())
    }
}

/// Gives the kernel driver's number for a processor: 90010 for gfx90a.
fn number_of(processor: &str) -> Option<u64> {
    let [major, minor, stepping] = gfx_version(processor)?.map(u64::from);
    Some(major * 10_000 + minor * 100 + stepping)
}

/// From RDNA 2 to RDNA 4, GPUs that differ only in their last digit have one instruction set. gfx908 and gfx90a do not.
fn are_siblings(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|processor| number_of(processor).map(|number| number / 100));
    one == other && matches!(one, Some(1003 | 1100 | 1105 | 1200))
}

/// Gives a configuration with the processor that it describes, unless it is for several GPUs. File names change between
/// releases, so the content decides.
fn single_gpu_of(name: &str, text: &str) -> Option<(String, Value)> {
    let config: Value = serde_json::from_str(&hipwheel_support::text::decode(text.as_bytes())).ok()?;
    let counts = ["/vm/gpu/num_gpus", "/vm/num_gpus", "/num_gpus"].map(|path| config.pointer(path)?.as_u64());
    let named_counts = name.split(['_', '-', '.']).map(|word| word.strip_suffix("gpu")?.parse().ok());
    let is_single = counts.into_iter().chain(named_counts).flatten().all(|count| count == 1);
    let number = config.pointer(GPU_NUMBER)?.as_u64().filter(|_| is_single)?;
    Some((format!("gfx{}{:x}{:x}", number / 10_000, number / 100 % 100, number % 100), config))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_is_known_by_its_number_and_one_for_several_gpus_is_passed_over() {
        let of = |name, number: u32, more| {
            let text =
                format!(r#"{{"vm": {{"gpu": {{{more} "device": {{"gfx_target_version": {number}}}}}}}}}"#);
            single_gpu_of(name, &text).map(|(processor, _)| processor)
        };
        assert_eq!(of("gfx942.json", 110_000, "").as_deref(), Some("gfx1100"));
        assert_eq!(of("a.json", 90_010, r#""num_gpus": 1,"#).as_deref(), Some("gfx90a"));
        assert_eq!(of("a.json", 90_402, r#""num_gpus": 2,"#), None);
        assert_eq!(of("a_kmd_4gpu.json", 90_402, ""), None);
        assert_eq!(single_gpu_of("a.json", "{"), None);
    }

    #[test]
    fn the_emulators_gpus_stand_for_all_the_default_ones_but_gfx90a() {
        let has = ["gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201", "gfx1250"];
        let covered = |gpu: &&str| has.iter().any(|own| own == gpu || are_siblings(own, gpu));
        let derived = "gfx1101 gfx1102 gfx1103 gfx1150 gfx1152 gfx1153 gfx1200";
        assert!(derived.split(' ').all(|gpu| covered(&gpu)));
        assert!(!["gfx90a", "gfx908", "gfx1030", "gfx1170", "gfx1251"].iter().any(covered));
        assert!(!are_siblings("gfx908", "gfx90a") && !are_siblings("gfx1100", "gfx1150"));
        assert_eq!([number_of("gfx90a"), number_of("gfx1153")], [Some(90_010), Some(110_503)]);
    }
}
