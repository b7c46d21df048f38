//! Applies the matrix's templates to a wheel's name, version and requirements.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hipwheel_formats::python::lookups::stale_lookup;
use hipwheel_formats::python::metadata::{self, Metadata};
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::python::{PlatformTag, WheelName, tags};
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::WheelSettings;
use hipwheel_plan::plan::{Values, WheelPlan};
use hipwheel_support::error::Hint;
use pep440_rs::Version;

use super::Contents;
use crate::source::Commit;

/// This stands for a value that only a build can tell. It is valid in every template.
const UNKNOWN: &str = "9182736450";

/// Gives the distribution's name and version. `values` hold the backend's own.
fn identity(settings: &WheelSettings, values: &Values) -> Result<(String, String)> {
    let [mut name, mut version] = ["name", "version"].map(|it| values.get(it).cloned().unwrap_or_default());
    let in_digits = values.clone().with("hip", values.get("hip").map(|hip| hip.replace('.', "")));
    if let Some(new) = fill(settings.name.as_ref(), &in_digits)? {
        ensure!(metadata::is_name(&new), "`wheel.name` gives `{new}`, which is no distribution name");
        name = new;
    }
    if settings.version.is_some() {
        // The template cannot go on after a local version, or after a development number if it has its own.
        let own: Version =
            version.parse().with_context(|| format!("the backend's version `{version}` is not valid"))?;
        let public = own.clone().without_local().with_dev(own.dev().filter(|_| !settings.has_dev_version()));
        if let Some(text) =
            fill(settings.version.as_ref(), &values.clone().with("version", Some(public.to_string())))?
        {
            let new: Version =
                text.parse().map_err(|_| anyhow!("`wheel.version` gives `{text}`, which is no version"))?;
            let local = [own.local(), new.local()].concat();
            version = new.with_local(local).to_string();
        }
    }
    if let Some(local) = fill(settings.local.as_ref(), values)? {
        ensure!(metadata::is_name(&local), "`wheel.local` gives `{local}`, which is no local version");
        version = metadata::with_local(&version, &local);
    }
    Ok((name, version))
}

/// Gives the file name that `wheel` is expected to have, with a `*` for each part that only a build can tell.
pub fn expected_name(wheel: &WheelPlan, pyproject: &Pyproject, commit: Option<&Commit>) -> Result<String> {
    let unknown = || Some(UNKNOWN.to_owned());
    let name = Some(pyproject.name().to_owned()).filter(|it| !it.is_empty());
    let version = pyproject.text("project.version").and_then(|it| it.parse::<Version>().ok());
    let values = wheel.values(None).with("date", unknown()).with("commit", unknown());
    let values = commit.iter().fold(values, |all, it| it.add_to(all));
    let values = values
        .with("hip", unknown().filter(|_| wheel.targets.iter().any(|it| it.backend() == Backend::Hip)))
        .with("name", name.or_else(unknown))
        .with("version", version.map(|it| it.to_string()).or_else(unknown));
    let (name, version) = identity(&wheel.settings, &values)?;
    let chooses_tags = pyproject.at("tool.scikit-build.wheel.py-api").is_some();
    let (python, abi) = match wheel.variant.python {
        _ if wheel.base.base_wheel().is_some() => ("py3".to_owned(), "none".to_owned()),
        Some(python) if !chooses_tags => (format!("cp3{}", python.minor), python.abi()),
        _ => (UNKNOWN.to_owned(), UNKNOWN.to_owned()),
    };
    let platform = match (wheel.os, wheel.settings.platform.filter(|it| *it != PlatformTag::Windows)) {
        (Os::Windows, _) => PlatformTag::Windows.to_string(),
        (_, Some(pinned)) => pinned.to_string(),
        (_, None) => format!("manylinux_{UNKNOWN}_x86_64"),
    };
    let name =
        WheelName { distribution: metadata::escaped(&name), version, build: None, python, abi, platform };
    Ok(tags::final_tags(&name, wheel.settings.python_tag.as_ref(), [], None)
        .to_string()
        .replace(UNKNOWN, "*"))
}

impl Contents {
    /// `values` fill the placeholders in `settings`.
    pub fn rename(&mut self, settings: &WheelSettings, values: &Values) -> Result<()> {
        if settings.templates().next().is_none() {
            return Ok(());
        }
        let mut fields = Metadata::parse(&self.metadata("METADATA")?);
        let old = fields.get("Name").unwrap_or(&self.name.distribution).to_owned();
        let values =
            values.clone().with("name", Some(old.clone())).with("version", Some(self.name.version.clone()));
        let (name, version) = identity(settings, &values)?;
        if name != old {
            self.refuse_stale_lookups(&old, &name)?;
            fields.rename(&name);
            self.name.distribution = metadata::escaped(&name);
        }
        if version != self.name.version {
            fields.set("Version", &version);
            self.name.version = version;
        }
        for template in settings.requires.iter().flat_map(|list| list.iter()) {
            if let Some(requirement) = fill(Some(template), &values)? {
                fields.add("Requires-Dist", &requirement);
            }
        }
        self.set_metadata("METADATA", fields.text());

        let theirs = self.dist_info.trim_end_matches(".dist-info").to_owned();
        let ours = format!("{}-{}", self.name.distribution, self.name.version);
        self.dist_info = format!("{ours}.dist-info");
        self.move_members(|path| match path.strip_prefix(&theirs) {
            Some(rest) if rest.starts_with(".dist-info/") || rest.starts_with(".data/") => {
                format!("{ours}{rest}")
            }
            _ => path.to_owned(),
        })
    }

    fn refuse_stale_lookups(&self, old: &str, new: &str) -> Result<()> {
        if metadata::escaped(old) == metadata::escaped(new) {
            return Ok(());
        }
        let found = self.search_python(|path, text| {
            Vec::from_iter(
                stale_lookup(path, text, old, new).map(|function| format!("{path} calls `{function}`")),
            )
        })?;
        let Some(call) = found.first() else { return Ok(()) };
        bail!(
            anyhow!("`wheel.name` renames {old} to {new}, but {call} to look up the metadata of {old}").hint(
                "tell the wheels apart with `wheel.local`, or have the package try its new name too; \
                 importlib.metadata.packages_distributions() gives it"
            )
        )
    }
}

/// A CPU target's wheel has no use for a template about ROCm, and keeps what the backend gave.
fn fill(template: Option<&String>, values: &Values) -> Result<Option<String>> {
    let Some(template) = template else { return Ok(None) };
    match values.lacking(template) {
        Some(lacking) if values.get("backend").is_none_or(|backend| backend == "hip") => bail!(
            anyhow!(
                "`{template}` needs `{{{lacking}}}`, and the wheel's libraries give no single value for it"
            )
            .hint("build them with `hipwheel build`, and set `wheel.per: target`")
        ),
        _ => Ok(values.fill(template)),
    }
}
