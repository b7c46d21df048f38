//! A wheel's METADATA: its name, version and requirements.

use hipwheel_support::text::join;
use pep440_rs::{Version, VersionSpecifiers};

/// Tells whether a text is letters and digits, with `-`, `_` or `.` between them. A local version has the same shape.
pub fn is_name(text: &str) -> bool {
    text.split(['-', '_', '.'])
        .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric()))
}

pub fn is_requirement(text: &str) -> bool {
    Requirement::parse(text).is_some()
}

/// A requirement has a name, then perhaps extras, versions or a URL, and a marker, all on one line.
pub struct Requirement<'a> {
    pub text: &'a str,
    pub name: &'a str,
    extras: &'a str,
    /// This is `None` where a URL stands in place of the versions.
    versions: Option<VersionSpecifiers>,
    pub marker: &'a str,
}

impl<'a> Requirement<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (specifier, marker) = text.split_once(';').unwrap_or((text, ""));
        let (name, rest) = split_name(specifier.trim());
        let (extras, rest) =
            rest.trim_start().strip_prefix('[').and_then(|it| it.split_once(']')).unwrap_or(("", rest));
        let versions = rest.trim().trim_start_matches('(').trim_end_matches(')');
        let versions = if versions.starts_with('@') { None } else { Some(versions.parse().ok()?) };
        let is_valid = is_name(name) && !text.contains(char::is_control);
        is_valid.then_some(Self { text, name, extras, versions, marker: marker.trim() })
    }

    /// Gives the same text for every spelling: `Torch (<3, >=2)` is `torch>=2,<3`.
    pub fn normalized(&self) -> String {
        let Some(versions) = &self.versions else { return self.text.to_owned() };
        let extras = join(std::collections::BTreeSet::from_iter(self.extras.split(',').map(str::trim)), ",");
        let extras = if extras.is_empty() { extras } else { format!("[{extras}]") };
        let marker = join(self.marker.replace('\'', "\"").replace("==", " == ").split_whitespace(), " ");
        let name = escaped(self.name).replace('_', "-");
        format!(
            "{name}{extras}{}{}{marker}",
            join(versions.iter(), ","),
            if marker.is_empty() { "" } else { "; " }
        )
    }

    pub fn has_url(&self) -> bool {
        self.versions.is_none()
    }

    pub fn names_versions(&self) -> bool {
        self.versions.as_ref().is_some_and(|versions| !versions.is_empty())
    }

    pub fn admits(&self, release: [u64; 3]) -> bool {
        self.versions.as_ref().is_some_and(|versions| versions.contains(&Version::new(release)))
    }

    pub fn is_for_an_extra(&self) -> bool {
        self.marker.contains("extra")
    }
}

/// Divides a requirement into the package's name and the rest.
pub fn split_name(requirement: &str) -> (&str, &str) {
    let end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    requirement.split_at(end.unwrap_or(requirement.len()))
}

pub fn is_pytorch(requirement: &str) -> bool {
    escaped(split_name(requirement).0) == "torch"
}

/// Tells whether every user gets PyTorch, and not only those who ask for an extra.
pub fn always_requires_pytorch(requirements: &[String]) -> bool {
    requirements
        .iter()
        .any(|it| is_pytorch(it) && !it.split_once(';').is_some_and(|(_, it)| it.contains("extra")))
}

/// Gives a distribution's name as a wheel's file name spells it.
pub fn escaped(name: &str) -> String {
    join(name.split(['-', '_', '.']).filter(|part| !part.is_empty()), "_").to_lowercase()
}

/// Gives `version` with `local` at its end, in the normal form. It follows a local version that is already there.
pub fn with_local(version: &str, local: &str) -> String {
    let normal =
        |part: &str| part.parse::<u64>().map_or_else(|_| part.to_lowercase(), |number| number.to_string());
    let local = join(local.split(['-', '_', '.']).map(normal), ".");
    format!("{version}{}{local}", if version.contains('+') { '.' } else { '+' })
}

/// The text of a METADATA file.
pub struct Metadata {
    /// Each has its continuation lines and its line end.
    headers: Vec<String>,
    body: String,
}

impl Metadata {
    pub fn parse(text: &str) -> Self {
        let mut lines = text.split_inclusive('\n').peekable();
        let mut headers: Vec<String> = Vec::new();
        while let Some(line) = lines.next_if(|line| !line.trim_end_matches(['\r', '\n']).is_empty()) {
            let line = format!("{line}{}", if line.ends_with('\n') { "" } else { "\n" });
            match headers.last_mut().filter(|_| line.starts_with([' ', '\t'])) {
                Some(header) => header.push_str(&line),
                None => headers.push(line),
            }
        }
        Self { headers, body: lines.collect() }
    }

    fn value<'a>(header: &'a str, key: &str) -> Option<&'a str> {
        header
            .split_once(':')
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.headers.iter().filter_map(move |header| Self::value(header, key))
    }

    pub fn requirements(&self) -> Vec<String> {
        self.all("Requires-Dist").map(str::to_owned).collect()
    }

    /// An extra may require another extra of the same distribution, so such requirements are renamed too.
    pub fn rename(&mut self, name: &str) {
        let old = escaped(self.get("Name").unwrap_or_default());
        for header in &mut self.headers {
            if let Some((required, rest)) = Self::value(header, "Requires-Dist").map(split_name)
                && escaped(required) == old
            {
                *header = format!("Requires-Dist: {name}{rest}\n");
            }
        }
        self.set("Name", name);
    }

    pub fn set(&mut self, key: &str, value: &str) {
        match self.headers.iter_mut().find(|header| Self::value(header, key).is_some()) {
            Some(header) => *header = format!("{key}: {value}\n"),
            None => self.add(key, value),
        }
    }

    pub fn add(&mut self, key: &str, value: &str) {
        self.headers.push(format!("{key}: {value}\n"));
    }

    pub fn text(&self) -> String {
        self.headers.concat() + &self.body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_change_and_the_description_stays() {
        let mut metadata =
            Metadata::parse("Name: a\r\nLicense: x\n  Version: 0\nversion: 1\n\nName: in prose\n");
        metadata.set("Version", &with_local(metadata.get("Version").unwrap(), "ROCm7.02-x"));
        metadata.add("Requires-Dist", "torch");
        assert_eq!(
            metadata.text(),
            "Name: a\r\nLicense: x\n  Version: 0\nVersion: 1+rocm7.2.x\nRequires-Dist: torch\n\nName: in prose\n"
        );
        assert_eq!(with_local("1.dev1+gabc", "rocm7"), "1.dev1+gabc.rocm7");
    }

    #[test]
    fn a_new_name_reaches_the_distributions_own_extras() {
        let mut metadata = Metadata::parse(
            "Name: my-pk\nRequires-Dist: My_pk[a]; extra == 'b'\nRequires-Dist: my-pk-data\n",
        );
        metadata.rename("my-pk-rocm");
        assert_eq!(metadata.get("Name"), Some("my-pk-rocm"));
        assert_eq!(metadata.requirements(), ["my-pk-rocm[a]; extra == 'b'", "my-pk-data"]);
    }

    #[test]
    fn requirements() {
        for text in ["torch", "torch==2.12.*", "a[b,c] >=1, <2 ; os_name == 'nt'", "a @ file:///a.whl"] {
            assert!(is_requirement(text), "{text}");
        }
        for text in ["", "torch 2", "torch=2", "-r x", "a\nName: b"] {
            assert!(!is_requirement(text), "{text}");
        }
    }
}
