//! The jobs that end a release. They have no checkout, and run none of the project's code.

use std::collections::BTreeSet;

use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::plan::{Plan, WheelPlan};

use super::jobs::{HOSTED_LINUX, Jobs};
use super::steps::{download, slug};
use super::syntax::{Job, PUBLISH, Step, mapping};
use super::triggers::{PUBLISHES_NIGHTLY, PUBLISHES_TAG};

/// Only a local version puts a plus into a file's name.
const SET_ASIDE: &str = r#"rm -f dist/*+*
if [ -z "$(ls dist)" ]; then echo "empty=true" >> "$GITHUB_OUTPUT"; fi
"#;

/// Tells whether the workflow attaches files to a tag's GitHub release.
pub fn attaches(plan: &Plan) -> bool {
    let has_template = || plan.wheels.iter().any(|wheel| wheel.settings.local.is_some());
    let settings = &plan.file.matrix.workflow;
    settings.github_release.unwrap_or_else(|| settings.index.is_some() || has_template())
}

/// A CPU or CUDA target's wheel passes over a template about ROCm.
pub fn is_surely_local(wheel: &WheelPlan) -> bool {
    wheel.settings.local.is_some() && wheel.owner().is_none_or(|owner| owner.backend() == Backend::Hip)
}

impl Jobs<'_> {
    /// `gates` are the jobs that must have passed.
    pub fn publishing(&mut self, platforms: &BTreeSet<Os>, gates: Vec<String>) {
        let (settings, attaches) = (self.settings, attaches(self.plan));
        let sets_aside = attaches && settings.index_is_public();
        let is_empty = sets_aside && !settings.sdist && self.plan.wheels.iter().all(is_surely_local);
        let of_tag = |name, needs| {
            let mut job = last_job(name, PUBLISHES_TAG, platforms, needs);
            job.steps.extend(settings.sdist.then(|| download("the sdist", "sdist", "dist")));
            job
        };
        let mut before_release = gates.clone();
        if settings.publish && !is_empty {
            let mut job = of_tag("publish", gates.clone());
            job.environment = Some(settings.environment.to_string());
            let mut publish = Step::uses("Publish", PUBLISH);
            if let Some(url) = &settings.repository_url {
                publish = publish.with("repository-url", url.to_string());
            }
            if let Some(secret) = &settings.password_secret {
                publish = publish
                    .with("user", settings.username.as_deref().unwrap_or("__token__"))
                    .with("password", format!("${{{{ secrets.{secret} }}}}"))
                    .with("attestations", false);
            } else {
                job.permissions = mapping([("id-token", "write")]);
            }
            if sets_aside {
                job.steps.push(Step::run("Leave out local versions", SET_ASIDE).id("public").at_the_top());
                publish = publish.when("steps.public.outputs.empty != 'true'");
            }
            job.steps.push(publish);
            // So a reviewer who rejects the upload stops the GitHub release too.
            before_release = vec![self.add(job)];
        }
        if attaches {
            self.release(of_tag("release", before_release));
        }
        if settings.nightly.is_some() {
            self.nightly(last_job("nightly", PUBLISHES_NIGHTLY, platforms, gates));
        }
    }
}

/// It has every wheel in `dist`, and no rights yet.
fn last_job(name: &str, condition: &str, platforms: &BTreeSet<Os>, needs: Vec<String>) -> Job {
    let wheels = |os: &Os| download(&format!("the {os} wheel"), &format!("wheel-{}", slug(*os)), "dist");
    Job {
        id: name.to_owned(),
        name: name.to_owned(),
        needs,
        condition: Some(condition.to_owned()),
        runs_on: HOSTED_LINUX.into(),
        steps: platforms.iter().map(wheels).collect(),
        ..Job::default()
    }
}
