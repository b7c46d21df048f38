//! Asks the HIP runtime which GPUs it sees.

use anyhow::{Context, Result};
use hipwheel_formats::rocm::{GpuTarget, HipVersion};
use hipwheel_plan::matrix::Variables;
use hipwheel_support::text::join;
use serde::Deserialize;

const ASK: &str = include_str!("../../assets/ask_hip.py");

/// Gives the arguments for Python that make it print what [`VisibleGpus::parse`] reads.
pub fn question(hip: Option<HipVersion>, torch: bool, launch: bool) -> [String; 3] {
    let name = |major| {
        if cfg!(windows) { format!("amdhip64_{major}.dll") } else { format!("libamdhip64.so.{major}") }
    };
    let plain = if cfg!(windows) { "amdhip64.dll" } else { "libamdhip64.so" };
    let libraries = Vec::from_iter(hip.map(|hip| name(hip.major)).into_iter().chain([plain.to_owned()]));
    let request = serde_json::json!({"libraries": libraries, "torch": torch, "launch": launch});
    ["-c".to_owned(), ASK.to_owned(), request.to_string()]
}

#[derive(Debug, Deserialize)]
pub struct VisibleGpus {
    gpus: Vec<String>,
    /// This is `HIP_VISIBLE_DEVICES`, from which the runtime chose them.
    visible: Option<String>,
}

impl VisibleGpus {
    pub fn parse(printed: &str) -> Result<Self> {
        let line = printed.lines().rev().find_map(|line| line.strip_prefix("HIP sees "));
        Ok(serde_json::from_str(line.context("the HIP runtime gave no answer")?)?)
    }

    fn matches<'a>(&'a self, wanted: &'a GpuTarget) -> impl Iterator<Item = bool> + 'a {
        self.gpus.iter().map(|name| name.parse().is_ok_and(|gpu| wanted.may_run_on(&gpu)))
    }

    pub fn is_only(&self, wanted: &GpuTarget) -> bool {
        !self.gpus.is_empty() && self.matches(wanted).all(|matches| matches)
    }

    /// Gives the variables that hide every other kind of GPU. It is `None` where `wanted` is not there.
    pub fn narrowed_to(&self, wanted: &GpuTarget) -> Option<Variables> {
        if self.is_only(wanted) {
            return Some(Variables::new());
        }
        let id = |index: usize| {
            let listed = self.visible.as_deref().and_then(|list| list.split(',').nth(index));
            listed.filter(|id| !id.is_empty()).map_or(index.to_string(), str::to_owned)
        };
        let ids = join(self.matches(wanted).enumerate().filter(|it| it.1).map(|it| id(it.0)), ",");
        (!ids.is_empty()).then(|| Variables::from([("HIP_VISIBLE_DEVICES".to_owned(), ids)]))
    }
}

impl std::fmt::Display for VisibleGpus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&if self.gpus.is_empty() { "no GPU".to_owned() } else { join(&self.gpus, ", ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_kinds_of_gpu_are_hidden_within_the_callers_own_choice() {
        let narrowed = |visible: Option<&str>, wanted: &str| {
            let gpus = ["gfx1100", "gfx90a:sramecc+:xnack-", "gfx1100"].map(str::to_owned).into();
            let seen = VisibleGpus { gpus, visible: visible.map(str::to_owned) };
            seen.narrowed_to(&wanted.parse().unwrap()).map(|set| set["HIP_VISIBLE_DEVICES"].clone())
        };
        assert_eq!(narrowed(None, "gfx1100").as_deref(), Some("0,2"));
        assert_eq!(narrowed(Some("4,7,5"), "gfx90a:xnack-").as_deref(), Some("7"));
        assert_eq!(narrowed(None, "gfx90a:xnack+"), None);
        assert_eq!(narrowed(None, "gfx1101"), None);
    }
}
