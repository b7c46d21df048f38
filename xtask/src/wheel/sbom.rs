//! The wheel's CycloneDX bill of materials. It has no timestamp and its serial number is a hash of its
//! contents, so that the same libraries give the same bytes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::artifact::record::Record;
use crate::support::files::sha256;
use crate::support::text::join;
use crate::toolchain::Provenance;

pub struct Library<'a> {
    /// In the wheel.
    pub path: &'a str,
    pub sha256: &'a str,
    pub record: Option<&'a Record>,
}

pub fn document(name: &str, version: &str, libraries: &[Library<'_>]) -> Vec<u8> {
    let mut libraries: Vec<&Library> = libraries.iter().collect();
    libraries.sort_by_key(|library| library.path);
    let toolchains: BTreeMap<String, &Provenance> = libraries
        .iter()
        .filter_map(|library| library.record?.toolchain.as_ref())
        .map(|toolchain| (reference_to(toolchain), toolchain))
        .collect();
    let version_in_purl = version.replace('+', "%2B").replace('!', "%21");
    let purl = format!("pkg:pypi/{}@{version_in_purl}", name.to_lowercase().replace('_', "-"));
    let paths: Vec<&str> = libraries.iter().map(|library| library.path).collect();

    let mut bom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl},
            "tools": {"components": [
                {"type": "application", "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")},
            ]},
        },
        "components": libraries.iter().map(|library| describe_library(library))
            .chain(toolchains.values().map(|toolchain| describe_toolchain(toolchain)))
            .collect::<Vec<_>>(),
        "dependencies": [{"ref": purl, "dependsOn": paths}],
    });
    bom["serialNumber"] = serial_number(&sha256(bom.to_string())).into();
    format!("{bom:#}\n").into_bytes()
}

fn describe_library(library: &Library<'_>) -> Value {
    let facts = library.record.into_iter().flat_map(|record| {
        [
            ("target", record.target.clone()),
            ("backend", Some(record.backend.to_string())),
            ("rocm", record.rocm.map(|release| release.to_string())),
            ("hip", record.hip.map(|hip| hip.to_string())),
            ("architectures", Some(join(&record.architectures, " ")).filter(|list| !list.is_empty())),
            ("compiler", record.compiler.clone()),
            ("toolchain", record.toolchain.as_ref().map(reference_to)),
            ("source-digest", record.source_digest.clone()),
        ]
    });
    json!({
        "type": "library",
        "bom-ref": library.path,
        "name": library.path,
        "hashes": [{"alg": "SHA-256", "content": library.sha256}],
        "properties": facts.filter_map(|(name, value)| Some(property(name, &value?))).collect::<Vec<_>>(),
    })
}

fn describe_toolchain(toolchain: &Provenance) -> Value {
    let mut component = json!({
        "type": if toolchain.kind == "image" { "container" } else { "platform" },
        "bom-ref": reference_to(toolchain),
        "name": toolchain.name,
        // It built the libraries, and none of it is needed to run them.
        "scope": "excluded",
        "properties": [property("toolchain-kind", &toolchain.kind)],
    });
    let digest = toolchain.digest.as_deref().and_then(|digest| digest.strip_prefix("sha256:"));
    if let Some(hash) = digest.filter(|hash| hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32)) {
        component["hashes"] = json!([{"alg": "SHA-256", "content": hash}]);
    }
    component
}

fn reference_to(toolchain: &Provenance) -> String {
    let digest = toolchain.digest.as_ref().map(|digest| format!("@{digest}")).unwrap_or_default();
    format!("{}:{}{digest}", toolchain.kind, toolchain.name.trim_end_matches(&digest))
}

fn property(name: &str, value: &str) -> Value {
    json!({"name": format!("hipwheel:{name}"), "value": value})
}

/// A UUID of version 8, which is the one for a maker's own hash.
fn serial_number(hash: &str) -> String {
    format!(
        "urn:uuid:{}-{}-8{}-a{}-{}",
        &hash[..8],
        &hash[8..12],
        &hash[12..15],
        &hash[15..18],
        &hash[18..30]
    )
}
