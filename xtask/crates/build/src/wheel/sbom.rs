//! The wheel's CycloneDX bill of materials. It has no timestamp and its serial number is a hash of its
//! contents, so that the same libraries give the same bytes.

use std::collections::BTreeMap;

use hipwheel_formats::python::WheelName;
use hipwheel_support::files::sha256;
use hipwheel_support::text::join;
use hipwheel_toolchain::toolchain::Provenance;
use serde_json::{Value, json};

use super::contents::Native;
use crate::repair::Dependency;

/// This is its path inside `.dist-info`.
pub const FILE: &str = "sboms/hipwheel.cdx.json";

/// `natives` are in the order of their paths, each with its hash. `earlier` is the text of the document that the
/// wheel had, which alone knows the origin of a library that was bundled before.
pub fn document(wheel: &WheelName, natives: &[(&Native, String)], earlier: &str) -> Vec<u8> {
    let (name, version) = (&wheel.distribution, &wheel.version);
    let earlier: Value = serde_json::from_str(earlier).unwrap_or_default();
    let toolchains: BTreeMap<String, &Provenance> = natives
        .iter()
        .filter_map(|(native, _)| native.record.as_ref()?.toolchain.as_ref())
        .map(|toolchain| (reference_to(toolchain), toolchain))
        .collect();
    let version_in_purl = version.replace('+', "%2B").replace('!', "%21");
    let purl = format!("pkg:pypi/{}@{version_in_purl}", name.to_lowercase().replace('_', "-"));
    let paths: Vec<&str> = natives.iter().map(|(native, _)| native.path.as_str()).collect();

    let mut bom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl},
            "tools": {"components": [
                {"type": "application", "name": "hipwheel", "version": env!("CARGO_PKG_VERSION")},
            ]},
        },
        "components": natives.iter().map(|(native, sha256)| describe_library(native, sha256, &earlier))
            .chain(toolchains.values().map(|toolchain| describe_toolchain(toolchain)))
            .collect::<Vec<_>>(),
        "dependencies": [{"ref": purl, "dependsOn": paths}],
    });
    bom["serialNumber"] = serial_number(&sha256(bom.to_string())).into();
    format!("{bom:#}\n").into_bytes()
}

fn describe_library(native: &Native, sha256: &str, earlier: &Value) -> Value {
    let facts = native.record.iter().flat_map(|record| {
        [
            ("target", record.target.clone()),
            ("backend", Some(record.backend.to_string())),
            ("rocm", record.rocm.map(|release| release.to_string())),
            ("hip", record.hip.map(|hip| hip.to_string())),
            ("architectures", Some(join(&record.architectures, " ")).filter(|list| !list.is_empty())),
            ("compiler", record.compiler.clone()),
            ("toolchain", record.toolchain.as_ref().map(reference_to)),
            ("sysroot", record.toolchain.as_ref().and_then(|toolchain| toolchain.sysroot.clone())),
            ("source-digest", record.source_digest.clone()),
        ]
    });
    let mut facts = Vec::from_iter(facts);
    let mut component = json!({"type": "library", "bom-ref": native.path, "name": native.path});
    if let Some(Dependency { need, origin, .. }) = &native.bundled {
        facts.extend([
            ("bundled-from", Some(need.name.clone())),
            ("original-sha256", Some(need.sha256.clone())),
            ("package", origin.package.clone()),
        ]);
        for (key, value) in [("version", &origin.version), ("purl", &origin.purl)] {
            value.iter().for_each(|value| component[key] = json!(value));
        }
    }
    component["properties"] =
        facts.iter().filter_map(|(name, value)| Some(property(name, value.as_ref()?))).collect();
    let mut known = earlier["components"].as_array().into_iter().flatten();
    if let Some(known) = known.find(|it| facts.is_empty() && it["bom-ref"] == native.path) {
        component = known.clone();
    }
    component["hashes"] = json!([{"alg": "SHA-256", "content": sha256}]);
    component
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

/// Gives a UUID of version 8, which is the one for a maker's own hash.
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
