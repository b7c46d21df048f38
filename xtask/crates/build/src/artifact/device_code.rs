//! Holds built files to the GPUs of the target that built them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_formats::binary::Binary;
use hipwheel_formats::rocm::{Coverage, GpuTarget};
use hipwheel_plan::matrix::{AuditSettings, Rule};
use hipwheel_support::error::Hint;
use hipwheel_support::files::file_name;
use hipwheel_support::text::join;

/// The AMD device code of one file.
pub struct CompiledGpus {
    /// Messages use this name.
    name: String,
    /// These are the GPUs of each fat binary. A kernel runs only on those of its own.
    lists: BTreeSet<Vec<String>>,
    /// It has code of another kind, which only the audit can judge, since that sees the whole wheel.
    has_other: bool,
}

impl CompiledGpus {
    pub fn read(name: &str, path: &Path) -> Result<Self> {
        let binary = Binary::of_file(path).with_context(|| format!("cannot read the library {name}"))?;
        let list = |bundle: &hipwheel_formats::binary::Bundle| {
            Vec::from_iter(bundle.code_objects.iter().map(|it| it.architecture.clone()))
        };
        let lists = binary.code.bundles.iter().map(list).filter(|list| !list.is_empty()).collect();
        Ok(Self { name: name.to_owned(), lists, has_other: binary.kpack || binary.code.is_for_amd() })
    }

    pub fn exists(&self) -> bool {
        self.has_other || !self.lists.is_empty()
    }

    /// Fails if some of its kernels have no code for one of `gpus`, unless the matrix waives that.
    pub fn require<'a>(
        &self,
        gpus: impl Iterator<Item = &'a GpuTarget>,
        audit: &AuditSettings,
    ) -> Result<()> {
        let is_missing =
            |gpu: &&GpuTarget| self.lists.iter().any(|list| gpu.coverage(list) != Coverage::Full);
        let missing: Vec<&GpuTarget> = gpus.filter(is_missing).collect();
        let rule = Rule::MissingArchitecture;
        if missing.is_empty() || audit.waiver(rule, &file_name(Path::new(&self.name))).is_some() {
            return Ok(());
        }
        let held = hipwheel_formats::binary::in_gpu_order(self.lists.iter().flatten().map(String::as_str));
        bail!(
            anyhow!("{} is missing code for {}, which the matrix requires; it has code for {} [{rule}]", self.name, join(missing, " "), held.join(" "))
                .hint("the project chooses its own GPUs; pass it `{architectures}` in the option or variable that it reads, and look for a HIP_ARCHITECTURES property or an --offload-arch flag")
        )
    }
}

/// Fails if none of a HIP target's files has device code, unless the matrix waives that.
pub(crate) fn require_some(files: &[CompiledGpus], audit: &AuditSettings) -> Result<()> {
    let rule = Rule::NoDeviceCode;
    let is_waived = |name: &str| audit.waiver(rule, &file_name(Path::new(name))).is_some();
    if files.iter().any(|file| file.exists() || is_waived(&file.name)) || is_waived("") {
        return Ok(());
    }
    let names = join(files.iter().map(|file| &file.name).take(20), ", ");
    bail!(
        anyhow!("this is a HIP target, and none of its files has AMD device code: {names} [{rule}]")
            .hint("set the project's option or variable for HIP; or, if it has no kernels of its own, add `{rule: no-device-code, reason: …}` to `audit.waive`")
    )
}
