//! Applies the matrix's templates to a wheel's name, version and requirements.

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_formats::python::lookups::stale_lookup;
use hipwheel_formats::python::metadata::{self, Metadata};
use hipwheel_plan::matrix::WheelSettings;
use hipwheel_plan::plan::Values;
use hipwheel_support::error::Hint;

use super::Contents;

impl Contents {
    /// `values` fill the placeholders in `settings`.
    pub fn rename(&mut self, settings: &WheelSettings, values: &Values) -> Result<()> {
        if settings.name.is_none() && settings.local.is_none() && settings.requires.is_none() {
            return Ok(());
        }
        let mut fields = Metadata::parse(&self.metadata("METADATA")?);
        let old = fields.get("Name").unwrap_or(&self.name.distribution).to_owned();
        let values = values.clone().with("name", Some(old.clone()));
        let in_digits = values.clone().with("hip", values.get("hip").map(|hip| hip.replace('.', "")));
        if let Some(name) = fill(settings.name.as_ref(), &in_digits)? {
            ensure!(metadata::is_name(&name), "`wheel.name` gives `{name}`, which is no distribution name");
            self.refuse_stale_lookups(&old, &name)?;
            fields.rename(&name);
            self.name.distribution = metadata::escaped(&name);
        }
        if let Some(local) = fill(settings.local.as_ref(), &values)? {
            ensure!(metadata::is_name(&local), "`wheel.local` gives `{local}`, which is no local version");
            self.name.version = metadata::with_local(&self.name.version, &local);
            fields.set("Version", &self.name.version);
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
