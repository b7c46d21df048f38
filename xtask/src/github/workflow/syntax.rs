//! The part of GitHub's workflow syntax that hipwheel writes, and the actions that it uses.

use serde::Serialize;
use serde_yaml::{Mapping, Value};

/// An action, pinned to the commit of one of its releases.
#[derive(Debug, Clone, Copy)]
pub struct Action {
    name: &'static str,
    commit: &'static str,
    release: &'static str,
}

const fn action(name: &'static str, commit: &'static str, release: &'static str) -> Action {
    Action { name, commit, release }
}

pub const CHECKOUT: Action = action("actions/checkout", "3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1");
pub const UPLOAD: Action =
    action("actions/upload-artifact", "bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0");
pub const DOWNLOAD: Action =
    action("actions/download-artifact", "3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1");
pub const RESTORE: Action =
    action("actions/cache/restore", "27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5");
pub const SAVE: Action = Action { name: "actions/cache/save", ..RESTORE };
pub const PUBLISH: Action =
    action("pypa/gh-action-pypi-publish", "dc37677b2e1c63e2034f94d8a5b11f265b73ba33", "v1.14.2");

impl Action {
    fn reference(self) -> String {
        format!("{}@{}", self.name, self.commit)
    }
}

/// Gives a mapping that keeps the order of its keys.
pub fn mapping<K: Into<Value>, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> Mapping {
    entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

#[derive(Debug, Serialize)]
pub struct Workflow {
    pub name: String,
    pub on: Mapping,
    pub permissions: Mapping,
    pub concurrency: Mapping,
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    pub env: Mapping,
    pub defaults: Mapping,
    #[serde(serialize_with = "by_id")]
    pub jobs: Vec<Job>,
}

fn by_id<S: serde::Serializer>(jobs: &[Job], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(jobs.iter().map(|job| (&job.id, job)))
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    #[serde(skip)]
    pub id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    pub runs_on: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_minutes: Option<std::num::NonZeroU32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continue_on_error: bool,
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    pub strategy: Mapping,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    pub permissions: Mapping,
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    pub outputs: Mapping,
    pub steps: Vec<Step>,
}

impl Job {
    /// Gives how many runners it takes.
    pub fn copies(&self) -> usize {
        let shards = self.strategy.get("matrix").and_then(|matrix| matrix["shard"].as_sequence());
        shards.map_or(1, Vec::len)
    }
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Step {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'static str>,
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    continue_on_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    uses: Option<String>,
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    with: Mapping,
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    env: Mapping,
    #[serde(skip_serializing_if = "Option::is_none")]
    working_directory: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
}

impl Step {
    /// Values reach a script through [`Step::env`], never as expressions in its text.
    pub fn run(name: &str, script: impl Into<String>) -> Self {
        Self { name: name.to_owned(), run: Some(script.into()), ..Self::default() }
    }

    pub fn uses(name: &str, action: Action) -> Self {
        Self { name: name.to_owned(), uses: Some(action.reference()), ..Self::default() }
    }

    pub fn with(mut self, input: &str, value: impl Into<Value>) -> Self {
        self.with.insert(input.into(), value.into());
        self
    }

    pub fn env(mut self, name: &str, expression: &str) -> Self {
        self.env.insert(name.into(), format!("${{{{ {expression} }}}}").into());
        self
    }

    pub fn env_text(mut self, name: &str, text: impl ToString) -> Self {
        self.env.insert(name.into(), text.to_string().into());
        self
    }

    pub fn id(self, id: &'static str) -> Self {
        Self { id: Some(id), ..self }
    }

    pub fn when(self, condition: &str) -> Self {
        Self { condition: Some(condition.to_owned()), ..self }
    }

    /// Runs the step at the top, for a job that has no checkout and so lacks the matrix's folder.
    pub fn at_the_top(self) -> Self {
        Self { working_directory: self.run.as_ref().map(|_| "."), ..self }
    }

    /// Its failure costs time, and does not fail the job.
    pub fn optional(self) -> Self {
        Self { continue_on_error: true, ..self }
    }
}

impl Workflow {
    /// Gives YAML, with what a serialiser leaves out: room between the parts, and each action's release.
    pub fn to_yaml(&self) -> String {
        let yaml = serde_yaml::to_string(self).expect("plain data serialises");
        let (mut text, mut in_jobs) = (String::new(), false);
        for line in yaml.lines() {
            let indent = line.len() - line.trim_start_matches(' ').len();
            if !line.is_empty() && (indent == 0 || in_jobs && indent == 2 && !text.ends_with("\njobs:\n")) {
                text.push('\n');
            }
            in_jobs |= line == "jobs:";
            text.push_str(line);
            let used = |action: &Action| line.strip_prefix("      uses: ") == Some(&action.reference());
            if let Some(action) = [CHECKOUT, UPLOAD, DOWNLOAD, RESTORE, SAVE, PUBLISH].into_iter().find(used)
            {
                text.extend([" # ", action.release]);
            }
            text.push('\n');
        }
        text
    }
}
