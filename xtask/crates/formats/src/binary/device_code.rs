//! All the device code of one file.

use std::collections::{BTreeMap, BTreeSet};

use super::{Bundle, CodeObject, CudaArchitecture, Packing, in_gpu_order};

#[derive(Debug, Clone, Default)]
pub struct DeviceCode {
    /// These are the fat binaries that the HIP runtime loads by itself: one for each source file with device code.
    pub bundles: Vec<Bundle>,
    /// This is code that a program loads when it chooses to: embedded as data, in a file of its own, or in an archive.
    pub loose: Vec<CodeObject>,
    /// This says how each bundle was packed whose code objects are among `loose`.
    pub loose_bundles: Vec<Packing>,
    /// For a kpack archive, this has the GPUs of each `library#N`.
    pub kpack_toc: BTreeMap<String, Vec<String>>,
    pub cuda: BTreeSet<CudaArchitecture>,
}

impl DeviceCode {
    pub fn code_objects(&self) -> impl Iterator<Item = &CodeObject> {
        self.bundles.iter().flat_map(|bundle| &bundle.code_objects).chain(&self.loose)
    }

    /// Tells whether it holds any code for AMD GPUs.
    pub fn is_for_amd(&self) -> bool {
        self.code_objects().next().is_some()
    }

    /// Gives the uncompressed bytes of device code, by target id.
    pub fn code_sizes(&self) -> BTreeMap<&str, u64> {
        let mut sizes = BTreeMap::new();
        for object in self.code_objects() {
            *sizes.entry(object.architecture.as_str()).or_default() += object.size;
        }
        sizes
    }

    /// Gives the target ids in any of it, oldest GPU first.
    pub fn architectures(&self) -> Vec<String> {
        in_gpu_order(self.code_objects().map(|object| object.architecture.as_str()))
    }

    /// Other languages use the same bundles for other processors, and those entries are left out.
    pub(super) fn add_loose(&mut self, bundle: Bundle) {
        let is_for_amd =
            |object: &CodeObject| ["gfx", "amdgcn"].iter().any(|it| object.architecture.starts_with(it));
        self.loose.extend(bundle.code_objects.into_iter().filter(is_for_amd));
        self.loose_bundles.push(bundle.packing);
    }
}
