//! Which library the Python loader picks. kernels/tests/selection_cases.json holds both to the same cases.

use std::collections::BTreeMap;

use hipwheel_support::text::join;
use serde::Serialize;

use super::Backend;
use super::suffix::{LibraryName, Version};

/// What the loader sees on a user's machine, as text that may be wrong.
#[derive(Debug, Clone, Copy, Default)]
pub struct Machine<'a> {
    /// This is `torch.version.hip`.
    pub hip: Option<&'a str>,
    /// This is `torch.version.cuda`.
    pub cuda: Option<&'a str>,
    pub rocm_override: Option<&'a str>,
    pub cuda_override: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Match {
    Exact,
    OlderMinor,
    NewerMinor,
    OlderMajor,
    NewerMajor,
    Override,
    /// No file is named for a version, so there is nothing to choose. Only `hipwheel which` says this.
    Unversioned,
    Cpu,
    NoLibrary,
    UnreadableVersion,
    OverrideMissing,
    InvalidOverride,
    ConflictingOverrides,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notice {
    Fallback,
    CrossMajor,
    OtherBackendOverride,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Choice<'a> {
    pub file: Option<&'a str>,
    pub how: Match,
    pub reason: String,
    pub warnings: Vec<(Notice, String)>,
}

/// The GPU libraries called `lib<name>_*` in one folder.
#[derive(Debug, Clone, Default)]
pub struct Libraries<'a>(BTreeMap<(Backend, Version), &'a str>);

fn runtime_name(backend: Backend) -> &'static str {
    if backend == Backend::Hip { "HIP" } else { "CUDA" }
}

fn choice(file: Option<&str>, how: Match, reason: String) -> Choice<'_> {
    Choice { file, how, reason, warnings: Vec::new() }
}

impl<'a> Libraries<'a> {
    pub fn among(files: impl IntoIterator<Item = &'a str>, name: &str, extension: &str) -> Self {
        let known = |file| {
            let parsed = LibraryName::parse(file, extension).filter(|parsed| parsed.name == name)?;
            Some(((parsed.backend, parsed.version), file))
        };
        Self(files.into_iter().filter_map(known).collect())
    }

    pub fn select(&self, machine: Machine<'_>) -> Choice<'a> {
        let [rocm, cuda] = [machine.rocm_override, machine.cuda_override]
            .map(|it| it.map(str::trim).filter(|it| !it.is_empty()));
        let reported = [machine.hip, machine.cuda].map(|it| it.filter(|it| !it.is_empty()));
        let (backend, reported, own, other) = match (reported, rocm, cuda) {
            ([Some(hip), _], ..) => (Backend::Hip, hip, rocm, cuda),
            ([None, Some(version)], ..) => (Backend::Cuda, version, cuda, rocm),
            (_, Some(value), None) => return self.overridden(Backend::Hip, value),
            (_, None, Some(value)) => return self.overridden(Backend::Cuda, value),
            (_, None, None) => {
                return choice(
                    None,
                    Match::Cpu,
                    "with no GPU runtime and no override, the CPU is used".into(),
                );
            }
            _ => {
                let reason = "both overrides are set and no runtime decides between them; unset one";
                return choice(None, Match::ConflictingOverrides, reason.into());
            }
        };
        let mut chosen = match own {
            Some(value) => self.overridden(backend, value),
            None => self.nearest(backend, reported),
        };
        if other.is_some() {
            let name = runtime_name(backend);
            let message =
                format!("the other back end's override is ignored, because PyTorch was built for {name}");
            chosen.warnings.insert(0, (Notice::OtherBackendOverride, message));
        }
        chosen
    }

    fn versions(&self, backend: Backend) -> Vec<Version> {
        self.0.keys().filter(|key| key.0 == backend).map(|key| key.1).collect()
    }

    fn on_offer(&self, backend: Backend) -> String {
        match self.versions(backend) {
            none if none.is_empty() => format!("there is no {} library", runtime_name(backend)),
            versions => format!("there are libraries for {}", join(versions, ", ")),
        }
    }

    fn overridden(&self, backend: Backend, value: &str) -> Choice<'a> {
        let name = runtime_name(backend);
        let Some(version) = Version::from_override(value) else {
            let (dotted, compact) = if backend == Backend::Hip { ("7.14", 714) } else { ("12.8", 128) };
            let forms = format!("write it dotted ({dotted}) or compact ({compact})");
            return choice(
                None,
                Match::InvalidOverride,
                format!("the override {value:?} is not a {name} version; {forms}"),
            );
        };
        let asked = format!("the override asks for {name} {version}");
        match self.0.get(&(backend, version)) {
            Some(file) => choice(Some(file), Match::Override, asked),
            None => choice(None, Match::OverrideMissing, format!("{asked}, and {}", self.on_offer(backend))),
        }
    }

    fn nearest(&self, backend: Backend, reported: &str) -> Choice<'a> {
        let name = runtime_name(backend);
        let Some(wanted) = Version::from_reported(reported) else {
            let reason = format!("{reported:?} is not a {name} version, which starts with major.minor");
            return choice(None, Match::UnreadableVersion, reason);
        };
        if let Some(file) = self.0.get(&(backend, wanted)) {
            return choice(Some(file), Match::Exact, format!("it was built for {name} {wanted}"));
        }
        let versions = self.versions(backend);
        let (older, newer) =
            (versions.iter().rfind(|it| **it < wanted), versions.iter().find(|it| **it > wanted));
        let same_major = |version: &&Version| version.major == wanted.major;
        let preferences = [
            (older.filter(same_major), Match::OlderMinor),
            (newer.filter(same_major), Match::NewerMinor),
            (older.filter(|_| backend == Backend::Hip), Match::OlderMajor),
            (newer.filter(|_| backend == Backend::Hip), Match::NewerMajor),
        ];
        let Some((version, how)) = preferences.into_iter().find_map(|(it, how)| Some((*it?, how))) else {
            return choice(
                None,
                Match::NoLibrary,
                format!("nothing fits {name} {wanted}: {}", self.on_offer(backend)),
            );
        };
        let reason = format!("no library was built for {name} {wanted}, and the nearest is for {version}");
        let file = self.0[&(backend, version)];
        let warning = if version.major == wanted.major {
            (Notice::Fallback, format!("{file} is for {name} {version}, not {wanted}"))
        } else {
            let risk = "neither ABI compatibility nor GPU coverage is promised";
            (
                Notice::CrossMajor,
                format!("{file} is for another major version of {name} than {wanted}: {risk}"),
            )
        };
        Choice { warnings: vec![warning], ..choice(Some(file), how, reason) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The table is read when the tests run, so that the crate packages without the table.
    fn cases(section: &str) -> Vec<Value> {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../kernels/tests/selection_cases.json");
        let table: Value = serde_json::from_slice(&fs_err::read(path).unwrap()).unwrap();
        let cases = table[section].as_array().unwrap().clone();
        assert!(!cases.is_empty());
        cases
    }

    #[test]
    fn versions_are_read_as_the_loader_reads_them() {
        type Reader = fn(&str) -> Option<Version>;
        let readers: [(_, _, Reader); 3] = [
            ("suffixes", "reported", Version::from_reported),
            ("tags", "tag", Version::from_tag),
            ("overrides", "text", Version::from_override),
        ];
        for (section, key, read) in readers {
            for case in cases(section) {
                let version = read(case[key].as_str().unwrap());
                assert_eq!(json!(version.map(|it| it.to_string())), case["version"], "{case}");
            }
        }
    }

    #[test]
    fn a_build_names_its_library_as_the_loader_expects() {
        for case in cases("suffixes") {
            let hip = case["reported"].as_str().unwrap().parse::<crate::rocm::HipVersion>().ok();
            assert_eq!(json!(hip.map(|hip| format!("rocm{}", hip.tag()))), case["suffix"], "{case}");
        }
    }

    #[test]
    fn file_names_are_read_as_the_loader_reads_them() {
        for case in cases("file_names") {
            let found =
                Libraries::among(case["file"].as_str(), "nibble", case["extension"].as_str().unwrap());
            let (backend, version) = found.0.into_keys().next().unzip();
            let backend = backend.map(|it| it.to_string().replace("hip", "rocm"));
            let read = json!([backend, version.map(|it| it.to_string())]);
            assert_eq!(read, json!([case["backend"], case["version"]]), "{case}");
        }
    }

    #[test]
    fn the_choice_is_the_loaders() {
        for case in cases("selections") {
            let text = |key: &str| case[key].as_str();
            let files = case["files"].as_array().unwrap().iter().filter_map(Value::as_str);
            let chosen = Libraries::among(files, "nibble", text("extension").unwrap()).select(Machine {
                hip: text("hip"),
                cuda: text("cuda"),
                rocm_override: text("rocm_override"),
                cuda_override: text("cuda_override"),
            });
            let notices: Vec<Notice> = chosen.warnings.iter().map(|warning| warning.0).collect();
            let expected = json!([case["selected"], case["match"], case["warnings"]]);
            assert_eq!(json!([chosen.file, chosen.how, notices]), expected, "{}", case["name"]);
        }
    }
}
