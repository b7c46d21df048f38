//! The jobs that end a release. They have no checkout, and run none of the project's code.

use std::collections::BTreeSet;

use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::matrix::WorkflowSettings;
use hipwheel_plan::plan::{Plan, WheelPlan};

use super::jobs::{HOSTED_LINUX, Jobs};
use super::steps::{download, slug};
use super::syntax::{Job, PUBLISH, Step, mapping};

/// Only a local version puts a plus into a file's name.
const SET_ASIDE: &str = r#"rm -f dist/*+*
if [ -z "$(ls dist)" ]; then echo "empty=true" >> "$GITHUB_OUTPUT"; fi
"#;
const ATTACH: &str = r#"shopt -s nullglob
files=(dist/*+*)
if [ "${#files[@]}" -eq 0 ]; then
  echo "No file has a local version."
elif gh release view "$GITHUB_REF_NAME" > /dev/null 2>&1; then
  gh release upload "$GITHUB_REF_NAME" "${files[@]}" --clobber
else
  gh release create "$GITHUB_REF_NAME" "${files[@]}" --verify-tag --generate-notes
fi
"#;

/// PyPI and TestPyPI refuse local versions. A private index takes them.
pub fn index_is_public(settings: &WorkflowSettings) -> bool {
    settings.index_is_public()
}

/// Whether the workflow attaches files to the GitHub release.
pub fn attaches(plan: &Plan) -> bool {
    let has_template = || plan.wheels.iter().any(|wheel| wheel.settings.local.is_some());
    plan.file.matrix.workflow.github_release.unwrap_or_else(has_template)
}

/// A CPU or CUDA target's wheel passes over a template about ROCm.
pub fn is_surely_local(wheel: &WheelPlan) -> bool {
    wheel.settings.local.is_some() && wheel.owner().is_none_or(|owner| owner.backend() == Backend::Hip)
}

impl Jobs<'_> {
    /// `gates` are the jobs that must have passed.
    pub fn publishing(&mut self, platforms: &BTreeSet<Os>, mut gates: Vec<String>) {
        let (settings, attaches) = (self.settings, attaches(self.plan));
        let sets_aside = attaches && index_is_public(settings);
        let is_empty = sets_aside && !settings.sdist && self.plan.wheels.iter().all(is_surely_local);
        if settings.publish && !is_empty {
            let mut job = self.last_job("publish", "id-token", platforms, gates.clone());
            job.environment = Some(settings.environment.to_string());
            let mut publish = Step::uses("Publish", PUBLISH);
            if let Some(url) = &settings.repository_url {
                publish = publish.with("repository-url", url.to_string());
            }
            if sets_aside {
                job.steps.push(Step::run("Leave out local versions", SET_ASIDE).id("public").at_the_top());
                publish = publish.when("steps.public.outputs.empty != 'true'");
            }
            job.steps.push(publish);
            // So a reviewer who rejects the upload stops the GitHub release too.
            gates = vec![self.add(job)];
        }
        if attaches {
            let mut job = self.last_job("release", "contents", platforms, gates);
            let attach = Step::run("Attach local versions", ATTACH).at_the_top();
            job.steps.push(attach.env("GH_TOKEN", "github.token").env("GH_REPO", "github.repository"));
            self.add(job);
        }
    }

    /// It has every file of the release in `dist`, and may write only `right`.
    fn last_job(&self, name: &str, right: &str, platforms: &BTreeSet<Os>, needs: Vec<String>) -> Job {
        let wheels = |os: &Os| download(&format!("the {os} wheel"), &format!("wheel-{}", slug(*os)), "dist");
        let sdist = self.settings.sdist.then(|| download("the sdist", "sdist", "dist"));
        Job {
            id: name.to_owned(),
            name: name.to_owned(),
            needs,
            condition: Some("github.event_name == 'push' && github.ref_type == 'tag'".to_owned()),
            runs_on: HOSTED_LINUX.into(),
            permissions: mapping([(right, "write")]),
            steps: platforms.iter().map(wheels).chain(sdist).collect(),
            ..Job::default()
        }
    }
}
