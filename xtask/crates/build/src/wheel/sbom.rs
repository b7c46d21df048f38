//! The wheel's CycloneDX bill of materials. It has no timestamp and its serial number is a hash of its
//! contents, so that the same libraries give the same bytes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hipwheel_formats::python::WheelName;
use hipwheel_support::files::sha256;
use hipwheel_support::text::join;
use hipwheel_toolchain::toolchain::Provenance;
use serde_json::{Value, json};

use crate::artifact::record::Record;
use crate::repair::Dependency;

/// Inside `.dist-info`.
pub const FILE: &str = "sboms/hipwheel.cdx.json";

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
                {"type": "application", "name": "hipwheel", "version": env!("CARGO_PKG_VERSION")},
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

/// The document of a repaired wheel, from the one that it had, if any. `files` are its libraries, each with its
/// path, its hash and, if it was bundled, what it is. `exists` says whether the wheel still has a path.
pub fn amended(
    earlier: Option<&str>,
    name: &WheelName,
    files: &[(&str, &str, Option<&Dependency>)],
    exists: &dyn Fn(&str) -> bool,
) -> Result<Vec<u8>> {
    let empty = document(&name.distribution, &name.version, &[]);
    let mut bom: serde_json::Map<String, Value> =
        serde_json::from_slice(earlier.map_or(&empty[..], str::as_bytes))
            .with_context(|| format!("cannot read {FILE}"))?;
    let components = bom.remove("components").and_then(|it| serde_json::from_value(it).ok());
    let (libraries, toolchains): (Vec<Value>, Vec<Value>) =
        Vec::into_iter(components.unwrap_or_default()).partition(|it: &Value| it["type"] == "library");
    let path_of = |component: &Value| component["bom-ref"].as_str().unwrap_or_default().to_owned();
    let mut libraries: BTreeMap<String, Value> = libraries.into_iter().map(|it| (path_of(&it), it)).collect();
    libraries.retain(|path, _| exists(path));
    for (path, sha256, bundled) in files {
        let plain = describe_library(&Library { path, sha256, record: None });
        let component = libraries.entry((*path).to_owned()).or_insert_with(|| plain.clone());
        component["hashes"] = plain["hashes"].clone();
        let Some(Dependency { need, origin, .. }) = bundled else { continue };
        let facts = [
            ("bundled-from", Some(&need.name)),
            ("original-sha256", Some(&need.sha256)),
            ("package", origin.package.as_ref()),
        ];
        component["properties"] =
            facts.into_iter().filter_map(|(name, value)| Some(property(name, value?))).collect();
        for (key, value) in [("version", &origin.version), ("purl", &origin.purl)] {
            value.iter().for_each(|value| component[key] = json!(value));
        }
    }
    bom.remove("serialNumber");
    let mut bom = Value::Object(bom);
    bom["dependencies"] = json!([{"ref": bom["metadata"]["component"]["bom-ref"], "dependsOn": Vec::from_iter(libraries.keys())}]);
    bom["components"] = libraries.into_values().chain(toolchains).collect();
    bom["serialNumber"] = serial_number(&sha256(bom.to_string())).into();
    Ok(format!("{bom:#}\n").into_bytes())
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
            ("sysroot", record.toolchain.as_ref().and_then(|toolchain| toolchain.sysroot.clone())),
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
