//! What a record says of the toolchain.

use serde::{Deserialize, Serialize};

/// The toolchain that was used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// This is `image`, `debian`, `pip` or `host`.
    pub kind: String,
    /// This is the image's reference, the Debian suite or the pip packages.
    pub name: String,
    /// This is `sha256:…` of the image's manifest, or of the list of installed packages.
    pub digest: Option<String>,
    /// This is the older glibc that it linked against, as `2.28@sha256:…`, with the hash of that sysroot's packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sysroot: Option<String>,
}
