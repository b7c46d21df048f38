//! One file in an index. Its link holds all that is known of it, so the file itself is never needed again.

use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::metadata::escaped;
use hipwheel_formats::rocm::Os;
use pep440_rs::Version;

use super::html::Link;

/// This is the channel of a wheel with no local version.
const PLAIN_CHANNEL: &str = "simple";

// These attributes are hipwheel's own. The first three are lists.
/// It names the back ends and releases, such as `ROCm 7.2` or `CPU`.
pub(super) const RUNTIMES: &str = "data-runtimes";
pub(super) const GPUS: &str = "data-gpus";
/// It names the top-level import packages.
pub(super) const PACKAGES: &str = "data-packages";
/// It is the one series of PyTorch that the wheel works with, or else a range such as `>=2.12`.
pub(super) const TORCH: &str = "data-torch";
pub(super) const SUMMARY: &str = "data-summary";

pub(super) const YANKED: &str = "data-yanked";
pub(super) const REQUIRES_PYTHON: &str = "data-requires-python";

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub link: Link,
    /// It is `None` for what another tool has listed, such as an sdist. Such an entry is only kept.
    pub wheel: Option<(WheelName, Version)>,
    os: Option<Os>,
    /// These are its runtimes, its PyTorch, and what its local version says of both, which is all that another tool's
    /// wheel tells. A list is empty where nothing is known.
    made_for: [Vec<String>; 4],
}

impl Entry {
    pub fn new(link: Link) -> Self {
        let name = WheelName::from_path(link.name().as_ref()).ok();
        let labelled = |word| Vec::from_iter(name.as_ref().and_then(|name| label(&name.version, word)));
        let series = Some(link.get(TORCH)).filter(|it| it.starts_with(char::is_numeric));
        let made_for = [
            link.list(RUNTIMES).into_iter().map(str::to_owned).collect(),
            Vec::from_iter(series.map(|series| format!("PyTorch {series}"))),
            labelled("rocm"),
            labelled("torch"),
        ];
        let os = name.as_ref().and_then(WheelName::os);
        let wheel = name.and_then(|name| name.version.parse().ok().map(|version| (name, version)));
        Self { link, wheel, os, made_for }
    }

    pub fn version(&self) -> Option<&Version> {
        self.wheel.as_ref().map(|(_, version)| version)
    }

    pub fn sha256(&self) -> Option<&str> {
        Some(self.link.get("href").split_once("#sha256=")?.1)
    }

    /// Tells whether an installer takes the two for one file, however their names are spelled.
    pub fn has_name_of(&self, other: &Self) -> bool {
        let (Some((ours, version)), Some((theirs, other_version))) = (&self.wheel, &other.wheel) else {
            return false;
        };
        version == other_version && ours.build == theirs.build && tags(ours) == tags(theirs)
    }

    /// Says what each of two wheels of one project is for, if an installer could pick the wrong one of them.
    pub fn clash_with(&self, other: &Self) -> Option<[String; 2]> {
        if self.os.zip(other.os).is_some_and(|(ours, theirs)| ours != theirs) {
            return None;
        }
        let differ = |(ours, theirs): &(&Vec<String>, &Vec<String>)| {
            !ours.is_empty() && !theirs.is_empty() && !ours.iter().any(|it| theirs.contains(it))
        };
        let (ours, theirs) = self.made_for.iter().zip(&other.made_for).find(differ)?;
        Some([ours, theirs].map(|names| names.join(" and ")))
    }
}

pub(super) fn tags(name: &WheelName) -> [String; 3] {
    [&name.python, &name.abi, &name.platform].map(|tag| tag.to_lowercase())
}

/// Gives a project's name as its page's folder spells it.
pub(super) fn project_of(name: &str) -> String {
    escaped(name).replace('_', "-")
}

/// Gives `rocm7.2` for the word `rocm` and the version `1.0+rocm7.2.4.torch2.13`.
pub(super) fn label(version: &str, word: &str) -> Option<String> {
    let mut parts = version.split_once('+')?.1.split('.');
    let first = parts.find(|it| it.strip_prefix(word).is_some_and(|rest| rest.parse::<u32>().is_ok()))?;
    Some(
        parts.next().filter(|it| it.parse::<u8>().is_ok()).map_or(first.into(), |it| format!("{first}.{it}")),
    )
}

/// Gives the local version without its commit and its date, so that every night's wheel joins the same channel.
pub(super) fn default_channel(version: &Version) -> String {
    let is_commit = |part: &str| {
        part.strip_prefix('g').is_some_and(|it| it.len() >= 7 && it.bytes().all(|c| c.is_ascii_hexdigit()))
    };
    let is_date = |part: &str| {
        part.trim_start_matches('d').parse().is_ok_and(|it| (20_000_000..21_000_000).contains(&it))
    };
    let mut parts = Vec::from_iter(version.local().iter().map(ToString::to_string));
    parts.retain(|part| !is_commit(part) && !is_date(part));
    if parts.is_empty() { PLAIN_CHANNEL.to_owned() } else { parts.join(".") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_does_not_change_with_the_commit() {
        for (version, channel) in [
            ("1.0", "simple"),
            ("1.0+ROCm7.2.torch2.13", "rocm7.2.torch2.13"),
            ("1.0.dev3+g1a2b3c4.d20261230.rocm7.2", "rocm7.2"),
            ("1.0+g1a2b3c4", "simple"),
            ("1.0+gfx1100.torch2.15.0.dev20261230", "gfx1100.torch2.15.0.dev20261230"),
        ] {
            assert_eq!(default_channel(&version.parse().unwrap()), channel);
        }
    }
}
