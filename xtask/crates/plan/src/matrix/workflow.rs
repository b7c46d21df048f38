//! The matrix's `workflow` key. docs/github-actions.md describes it.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::archive::parse_url;
use super::values::{Name, Words};
use super::{Cron, IndexHost, Runners};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case", expecting = "the keys of `workflow`")]
pub struct WorkflowSettings {
    /// A bash command, run beside the matrix, that leaves `hipwheel` on PATH.
    pub install: Option<Literal>,
    /// The workflow's name, and that of its file.
    pub name: Name,
    /// The runners of every job that does not name its own.
    pub runs_on: Runners,
    /// The runners that build hipwheel itself. On Linux, no other runner may have an older glibc.
    pub tool_runs_on: Runners,
    /// A bash command, run beside the matrix before each job builds, packages or tests.
    pub setup: Option<Literal>,
    /// How long a job may run, in place of GitHub's 360 minutes.
    pub timeout_minutes: Option<NonZeroU32>,
    /// A push to one of these branches starts a run.
    pub branches: Words<Literal>,
    /// A push of one of these tags starts a release.
    pub tags: Words<Literal>,
    /// Whether a pull request starts a run.
    pub pull_requests: bool,
    /// Whether a release ends by uploading its wheels to the index.
    pub publish: bool,
    /// Whether wheels with a local version are attached to the tag's GitHub release. Unset: where the matrix
    /// gives a wheel one.
    pub github_release: Option<bool>,
    /// When to build and publish a nightly, as a cron line in UTC.
    pub nightly: Option<Cron>,
    /// How many nightlies are kept.
    pub keep_nightlies: NonZeroU32,
    /// Publish a pip index of the tags' and the nightlies' wheels there.
    pub index: Option<IndexHost>,
    /// Whether a source distribution is built, and published with the wheels.
    pub sdist: bool,
    /// Whether a tag's run may read the remote cache, and the cache on its runner's disk.
    pub release_cache: bool,
    /// The GitHub environment that the index trusts.
    pub environment: Literal,
    /// The upload address, where it is not PyPI's.
    pub repository_url: Option<Literal>,
    /// The repository secret with that index's password, where it has no trusted publishing.
    pub password_secret: Option<String>,
    /// The user that the password belongs to, in place of `__token__`.
    pub username: Option<Literal>,
    /// Variables set for every job.
    pub env: BTreeMap<String, Literal>,
    /// Repository secrets that `setup` and the build, wheel and test commands get as variables.
    pub secrets: Words<String>,
}

impl Default for WorkflowSettings {
    fn default() -> Self {
        let literal = |text: &str| Literal(text.to_owned());
        Self {
            install: None,
            name: "wheels".parse().expect("a fixed name"),
            runs_on: Runners::default(),
            tool_runs_on: Runners::default(),
            setup: None,
            timeout_minutes: None,
            branches: Words(vec![literal("main")]),
            tags: Words(vec![literal("v*")]),
            pull_requests: true,
            publish: true,
            github_release: None,
            nightly: None,
            keep_nightlies: NonZeroU32::new(14).expect("it is not zero"),
            index: None,
            sdist: false,
            release_cache: false,
            environment: literal("pypi"),
            repository_url: None,
            password_secret: None,
            username: None,
            env: BTreeMap::new(),
            secrets: Words::default(),
        }
    }
}

impl WorkflowSettings {
    /// Tells whether the index is PyPI or TestPyPI, which refuse some wheels that a private index takes.
    pub fn index_is_public(&self) -> bool {
        let is_pypi = |host: &str| host == "pypi.org" || host.ends_with(".pypi.org");
        let leads_there = |url: &Literal| parse_url(url).is_ok_and(|it| it.host_str().is_some_and(is_pypi));
        self.repository_url.as_ref().is_none_or(leads_there)
    }
}

/// Text that GitHub takes as it is.
#[derive(Debug, Clone, PartialEq)]
pub struct Literal(String);

impl Deref for Literal {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl FromStr for Literal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("${{") {
            let hint = "write the value itself; a secret is named under `workflow.secrets`";
            return Err(format!("GitHub would evaluate the expression in this text; {hint}"));
        }
        match text.trim() {
            "" => Err("this text is empty".to_owned()),
            text => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

hipwheel_support::serde_as_text!(Literal, "text");
