//! A wheel's name, version and requirements, once the matrix's templates are applied.

use anyhow::{Result, anyhow, ensure};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::archive::{Archive, installed_path};
use hipwheel_formats::python::metadata::{self, Metadata};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::plan::Values;
use hipwheel_support::error::Hint;

use super::parts::Parts;

pub struct Identity {
    /// Its tags are still the backend's.
    pub name: WheelName,
    /// The text of METADATA, if that has changed.
    pub metadata: Option<String>,
    /// What the names of `.dist-info` and `.data` start with, in the backend's wheel and in ours.
    stems: (String, String),
}

impl Identity {
    pub fn of(parts: &Parts, base: &mut Archive) -> Result<Self> {
        let stem = base.dist_info.trim_end_matches(".dist-info").to_owned();
        let mut own = Self { name: base.name.clone(), metadata: None, stems: (stem.clone(), stem) };
        let settings = &parts.wheel.settings;
        if settings.name.is_none() && settings.local.is_none() && settings.requires.is_none() {
            return Ok(own);
        }
        let mut fields = Metadata::parse(&base.metadata("METADATA")?);
        let values = parts
            .values()
            .with("name", Some(fields.get("Name").unwrap_or(&own.name.distribution).to_owned()));
        // A CPU target's wheel has no use for a template about ROCm, and keeps the backend's own name.
        let is_for_hip = parts.wheel.owner().is_none_or(|owner| owner.backend() == Backend::Hip);
        let fill = |values: &Values, template: &String| {
            let lacking = values.lacking(template);
            ensure!(
                lacking.is_none() || !is_for_hip,
                anyhow!(
                    "`{template}` needs `{{{}}}`, and the libraries of {} give no single value for it",
                    lacking.unwrap_or_default(),
                    parts.wheel.id
                )
                .hint("build them with `hipwheel build`, and set `wheel.per: target`")
            );
            Ok(values.fill(template))
        };
        let in_digits = values.clone().with("hip", values.get("hip").map(|hip| hip.replace('.', "")));
        if let Some(name) = settings.name.as_ref().map_or(Ok(None), |template| fill(&in_digits, template))? {
            ensure!(metadata::is_name(&name), "`wheel.name` gives `{name}`, which is no distribution name");
            fields.rename(&name);
            own.name.distribution = metadata::escaped(&name);
        }
        if let Some(local) = settings.local.as_ref().map_or(Ok(None), |template| fill(&values, template))? {
            ensure!(metadata::is_name(&local), "`wheel.local` gives `{local}`, which is no local version");
            own.name.version = metadata::with_local(&own.name.version, &local);
            fields.set("Version", &own.name.version);
        }
        for template in settings.requires.iter().flat_map(|list| list.iter()) {
            fill(&values, template)?.iter().for_each(|requirement| fields.add("Requires-Dist", requirement));
        }
        own.stems.1 = format!("{}-{}", own.name.distribution, own.name.version);
        Ok(Self { metadata: Some(fields.text()), ..own })
    }

    pub fn dist_info(&self) -> String {
        format!("{}.dist-info", self.stems.1)
    }

    /// Where a member of the backend's wheel goes. All that is installed into site-packages lies at the top, so
    /// that the libraries end up beside their package.
    pub fn path(&self, member: &str) -> String {
        let (theirs, ours) = &self.stems;
        let path = installed_path(member);
        match path
            .strip_prefix(theirs)
            .filter(|rest| rest.starts_with(".dist-info/") || rest.starts_with(".data/"))
        {
            Some(rest) => format!("{ours}{rest}"),
            None => path.to_owned(),
        }
    }
}
