//! The commit that `{date}` and `{commit}` stand for.

use std::path::Path;

use anyhow::Result;
use hipwheel_plan::plan::{Plan, Values};
use hipwheel_support::error::{Fault, Hint};

use super::git::Repository;

/// Git's own abbreviation grows with a clone's history, so it would differ between clones.
const SHORT_HASH: usize = 7;

#[derive(Debug, Clone)]
pub struct Commit {
    /// It is in UTC, as `20261230`.
    date: String,
    hash: String,
    /// Some tracked file differs from it.
    pub(crate) has_changes: bool,
}

impl Commit {
    /// Gives the commit of `folder`, if some wheel of the matrix is named after it.
    pub fn if_needed(plan: &Plan, folder: &Path) -> Result<Option<Self>> {
        if !plan
            .wheels
            .iter()
            .chain(&plan.listed_wheels)
            .any(|it| it.mentions("date") || it.mentions("commit"))
        {
            return Ok(None);
        }
        let read = || {
            let repository = Repository::read(folder)?;
            let time = jiff::Timestamp::from_second(repository.commit_time(folder)?)?;
            let (date, hash) =
                (time.strftime("%Y%m%d").to_string(), repository.commit[..SHORT_HASH].to_owned());
            anyhow::Ok(Self { date, hash, has_changes: !repository.changed.is_empty() })
        };
        read().map(Some).map_err(|error| {
            let why = format!(
                "`{{date}}` and `{{commit}}` need git, and {} is no checkout: {error:#}",
                folder.display()
            );
            plan.file.error_at("project/wheel", Fault::new(why).hint("build in a clone that has a commit"))
        })
    }

    pub fn add_to(&self, values: Values) -> Values {
        values.with("date", Some(self.date.clone())).with("commit", Some(self.hash.clone()))
    }
}
