//! The wheel is what its RECORD says, and each library is what its own record says.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hipwheel_formats::binary::printable;
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::is_plain_path;
use hipwheel_formats::rocm::Backend;
use hipwheel_support::text::{counted, join};

use crate::subject::{NativeFile, Subject};
use crate::wheel::{Member, Wheel};
use crate::{Finding, Rule};

const REPACK: &str = "make the wheel again; edit one only with `wheel unpack` and `wheel pack`";
const REBUILD: &str = "build the target and the wheel again";
/// Past this, the rest are counted and not listed.
const MAX_LISTED: usize = 50;

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let (mut listed, mut further) = (0, 0);
    let mut fault = |path: &str, message: &str| {
        if listed < MAX_LISTED {
            findings.push(Finding::error(Rule::Record, path, message, REPACK));
            listed += 1;
        } else {
            further += 1;
        }
    };
    check_names(subject.wheel, &mut fault);
    check_listing(subject.wheel, &mut fault);
    if further > 0 {
        let message = format!("it has {} of this kind", counted(further, "more fault"));
        findings.push(Finding::error(Rule::Record, &subject.wheel.file_name, message, REPACK));
    }

    let present: BTreeSet<&str> =
        subject.wheel.members.iter().flat_map(|it| [it.file_name(), &it.path]).collect();
    for (name, record) in &subject.records {
        let message = match record {
            Err(error) => format!(
                "its record cannot be read: {}",
                hipwheel_support::error::explain(error).replace('\n', "; ")
            ),
            Ok(_) if !present.contains(name) => "the wheel holds its record, and not the library".to_owned(),
            Ok(_) => continue,
        };
        findings.push(Finding::error(Rule::Record, name, message, REBUILD));
    }
    findings.extend(subject.libraries.iter().filter_map(|library| check_library(subject, library)));
}

fn check_names(wheel: &Wheel, fault: &mut dyn FnMut(&str, &str)) {
    if wheel.repeats_a_name {
        fault(&wheel.file_name, "it holds two members of one name, and the public index refuses that");
    }
    for path in wheel.members.iter().map(|member| &member.path) {
        if !is_plain_path(path) {
            fault(path, "its path is not a plain relative one, and may be installed outside the environment");
        }
    }
    let normal = |text: &str| text.to_lowercase().replace(['-', '.'], "_");
    if let Ok(name) = WheelName::from_path(wheel.file_name.as_ref())
        && normal(&format!("{}-{}.dist-info", name.distribution, name.version)) != normal(&wheel.dist_info)
    {
        fault(&wheel.file_name, &format!("its name and version are not those of {}", wheel.dist_info));
    }
    for name in ["METADATA", "WHEEL", "RECORD"] {
        let path = format!("{}/{name}", wheel.dist_info);
        if wheel.member(&path).is_none() {
            fault(&path, "every wheel needs this file, and it is missing");
        }
    }
}

fn check_listing(wheel: &Wheel, fault: &mut dyn FnMut(&str, &str)) {
    let Some(csv) = wheel.metadata("RECORD") else { return };
    let own_path = format!("{}/RECORD", wheel.dist_info);
    let unhashed =
        |path: &str| path.strip_prefix(&own_path).is_some_and(|end| ["", ".jws", ".p7s"].contains(&end));
    let mut rows: BTreeMap<&str, usize> =
        wheel.members.iter().map(|member| (member.path.as_str(), 0)).collect();
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(csv).into_records() {
        let row = match row {
            Ok(row) if row.len() == 3 => row,
            Ok(_) => return fault(&own_path, "its rows do not have the three fields path, hash and size"),
            Err(error) => return fault(&own_path, &error.to_string()),
        };
        let path = printable(row[0].as_bytes());
        rows.get_mut(path.as_str()).into_iter().for_each(|count| *count += 1);
        match wheel.member(&path) {
            None if path.ends_with('/') => {}
            None => fault(&path, "RECORD lists it, and the wheel does not hold it"),
            Some(_) if unhashed(&path) => {}
            Some(member) => {
                mismatch(member, &row[1], &row[2]).iter().for_each(|message| fault(&path, message))
            }
        }
    }
    for (path, count) in rows {
        match count {
            0 if !unhashed(path) => fault(path, "the wheel holds it, and RECORD does not list it"),
            2.. => fault(path, "RECORD lists it more than once"),
            _ => {}
        }
    }
}

fn mismatch(member: &Member, hash: &str, size: &str) -> Option<String> {
    let actual = URL_SAFE_NO_PAD.encode(member.sha256?);
    match hash.split_once('=') {
        Some(("sha256", listed)) if listed.trim_end_matches('=') != actual => {
            Some(format!("its SHA-256 is {actual}, and RECORD says {listed}"))
        }
        Some(("sha256", _)) if size.is_empty() || size.parse() == Ok(member.size) => None,
        Some(("sha256", _)) => Some(format!("it has {} bytes, and RECORD says {size:?}", member.size)),
        // The standard allows stronger hashes, which hipwheel does not compute.
        Some(("sha384" | "sha512" | "sha3_256" | "sha3_384" | "sha3_512" | "blake2b" | "blake2s", _)) => {
            (!size.is_empty() && size.parse() != Ok(member.size))
                .then(|| format!("it has {} bytes, and RECORD says {size:?}", member.size))
        }
        _ => Some("RECORD gives no SHA-256 for it, so its contents cannot be checked".to_owned()),
    }
}

fn check_library(subject: &Subject<'_>, library: &NativeFile<'_>) -> Option<Finding> {
    let error = |message: String| Some(Finding::error(Rule::Record, library.path(), message, REBUILD));
    let actual = hex::encode(library.member.sha256?);
    if let Some(record) = library.record.as_ref().filter(|record| record.sha256 != actual) {
        return error(format!(
            "its SHA-256 is {actual}, and its record is of a file with {:?}",
            record.sha256
        ));
    }
    let Some(target) = library.target else {
        let for_release = !subject.targets.is_empty() && subject.targets.iter().all(|target| target.release);
        let is_released =
            |name: &&str| subject.expected.released.iter().any(|it| it.eq_ignore_ascii_case(name));
        let stray = library.recorded_target().filter(|name| for_release && !is_released(name))?;
        let message = format!("it was built for {stray}, which is not a released target of the matrix");
        return Some(Finding::error(Rule::Record, library.path(), message, "leave it out of the wheel"));
    };
    let unproven = |message: String| {
        Some(Finding::warning(Rule::Record, library.path(), message, "build it with `hipwheel build`"))
    };
    let build = subject.expected.builds.iter().find(|build| build.target.name == target.name)?;
    match library.record.as_ref().filter(|record| record.target.is_some()) {
        // The architectures have a rule of their own, which lets a library hold more than is planned.
        Some(record) => match record.departure_from(&target.with_architectures(record.architectures.clone()))
        {
            Some(departure) => error(departure.to_string()),
            None if !record.changed_settings(build).is_empty() => error(format!(
                "the matrix has changed {} since it was built",
                printable(join(record.changed_settings(build), ", ").as_bytes())
            )),
            None if record.backend == Backend::Hip && record.hip.is_none() => unproven(format!(
                "it was collected for {}, so the SDK that built it is not known",
                target.name
            )),
            None => None,
        },
        None => unproven(format!(
            "no record names its target, so it is taken for {} by its name and code",
            target.name
        )),
    }
}
