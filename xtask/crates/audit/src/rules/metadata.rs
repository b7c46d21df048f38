//! Installers accept the wheel's METADATA, and so does the index that the wheel is meant for.

use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::metadata::{Metadata, Requirement, escaped};
use pep440_rs::{Version, VersionSpecifiers};

use crate::finding::some_of;
use crate::subject::Subject;
use crate::wheel::Wheel;
use crate::{Finding, Rule};

const FIX_NAME: &str =
    "make the wheel again under the name and version that it should have; do not rename the file";
const FIX_FIELD: &str = "correct it in pyproject.toml or setup.py, and make the wheel again";
const FIX_PYPI: &str = "change it in pyproject.toml or setup.py; if the wheel is not for PyPI, set `workflow.publish: false` \
                        or `workflow.repository-url` in the matrix, or waive the rule";
const MAX_SUMMARY: usize = 512;
const MAX_URL_LABEL: usize = 32;

pub fn check(subject: &Subject<'_>, findings: &mut Vec<Finding>) {
    let wheel = subject.wheel;
    // `record` reports a missing file.
    let Some(bytes) = wheel.metadata("METADATA") else { return };
    let path = format!("{}/METADATA", wheel.dist_info);
    let mut report = |messages: Vec<String>, fix: &str| {
        findings
            .extend(messages.into_iter().map(|message| Finding::error(Rule::Metadata, &path, message, fix)));
    };
    let Ok(text) = str::from_utf8(bytes) else {
        return report(vec!["it is not UTF-8, so installers cannot read it".to_owned()], FIX_FIELD);
    };
    if text.starts_with('\u{feff}') {
        return report(
            vec!["it starts with a byte order mark, which hides its fields from pip".to_owned()],
            FIX_NAME,
        );
    }
    let metadata = Metadata::parse(text);
    if let Ok(name) = WheelName::from_path(wheel.file_name.as_ref()) {
        report(disagreements(&metadata, &name), FIX_NAME);
        // PyPI takes no local version, so such a wheel is for another index.
        if !subject.expected.is_for_another_index && !name.version.contains('+') {
            let refusals = refusals(&metadata, wheel).into_iter().map(|why| format!("PyPI refuses {why}"));
            report(refusals.collect(), FIX_PYPI);
        }
    }
    report(invalid_fields(&metadata), FIX_FIELD);
}

fn disagreements(metadata: &Metadata, name: &WheelName) -> Vec<String> {
    let mut messages = Vec::new();
    let mut compare = |key: &str, named: &str, is_same: &dyn Fn(&str) -> bool| match metadata.get(key) {
        None => messages.push(format!("it has no {key}")),
        Some(own) if is_same(own) => {}
        Some(own) => messages.push(format!("its {key} is {}, and the file's name says {named}", quoted(own))),
    };
    compare("Name", &name.distribution, &|own| escaped(own) == escaped(&name.distribution));
    compare("Version", &name.version, &|own| {
        own == name.version || own.parse::<Version>().is_ok_and(|own| name.version.parse() == Ok(own))
    });
    messages
}

fn invalid_fields(metadata: &Metadata) -> Vec<String> {
    let mut messages = Vec::from_iter(
        metadata.get("Metadata-Version").is_none().then(|| "it has no Metadata-Version".into()),
    );
    let mut hold = |key: &str, is_valid: fn(&str) -> bool| {
        let invalid = some_of(metadata.all(key).filter(|value| !is_valid(value)).map(quoted));
        messages.extend((!invalid.is_empty()).then(|| format!("its {key} is not valid: {invalid}")));
    };
    hold("Metadata-Version", |text| {
        text.parse::<Version>().is_ok_and(|it| matches!(it.release(), [1 | 2, _]))
    });
    hold("Version", |text| text.parse::<Version>().is_ok());
    hold("Requires-Python", |text| text.trim_end_matches(',').parse::<VersionSpecifiers>().is_ok());
    hold("Requires-Dist", |text| Requirement::parse(&text.replace(char::is_whitespace, " ")).is_some());
    messages
}

fn refusals(metadata: &Metadata, wheel: &Wheel) -> Vec<String> {
    let mut messages = Vec::new();
    let mut refuse = |key: &str, what: &str, is_refused: &dyn Fn(&str) -> bool| {
        let refused = some_of(metadata.all(key).filter(|value| is_refused(value)).map(quoted));
        messages.extend((!refused.is_empty()).then(|| format!("{what}: {refused}")));
    };
    refuse("Requires-Dist", "a requirement by URL", &|text| {
        Requirement::parse(text).is_some_and(|it| it.has_url())
    });
    refuse("Classifier", "a private classifier", &|text| text.starts_with("Private ::"));
    refuse("Summary", "a Summary of several lines, or of more than 512 characters", &|text| {
        text.contains('\n') || text.chars().count() > MAX_SUMMARY
    });
    refuse("Project-URL", "a label of more than 32 characters", &|text| {
        text.split_once(',').is_some_and(|(label, _)| label.trim().chars().count() > MAX_URL_LABEL)
    });
    refuse("Description-Content-Type", "this type of description", &|text| {
        let kind = text.split(';').next().unwrap_or_default().trim().to_lowercase();
        !["text/plain", "text/x-rst", "text/markdown", "unknown"].contains(&kind.as_str())
    });
    refuse("License", "a License beside a License-Expression", &|_| {
        metadata.get("License-Expression").is_some()
    });
    // Earlier versions gave the field no fixed meaning.
    let places_licenses =
        metadata.get("Metadata-Version").and_then(|it| it.parse().ok()) >= Some(Version::new([2, 4]));
    refuse("License-File", "a License-File that is not in .dist-info/licenses", &|file| {
        places_licenses && wheel.member(&format!("{}/licenses/{file}", wheel.dist_info)).is_none()
    });
    messages
}

/// A requirement's URL may hold a password.
fn quoted(value: &str) -> String {
    let start: String = hipwheel_support::secrets::redact(value, &[]).chars().take(120).collect();
    format!("`{start}`")
}
