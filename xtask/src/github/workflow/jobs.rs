//! What the jobs of a release have in common, and the two that come first.

use std::collections::BTreeSet;

use hipwheel_build::source::uses_git;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::Os;
use hipwheel_plan::matrix::{Runner, WorkflowSettings};
use hipwheel_plan::plan::{Plan, Target};
use serde_yaml::Value;

use super::releases::NIGHT;
use super::steps::{self, A_RELEASE, slug};
use super::syntax::{Job, Step, mapping};
use super::{Location, trust};

pub const HOSTED_LINUX: &str = "ubuntu-24.04";
const HOSTED_WINDOWS: &str = "windows-2022";

pub struct Jobs<'a> {
    pub plan: &'a Plan,
    pub settings: &'a WorkflowSettings,
    pub location: &'a Location,
    /// This is the command, with the matrix where that must be named.
    pub hipwheel: String,
    /// The project takes its version from git, so a checkout needs the history.
    has_history: bool,
    made: Vec<Job>,
}

impl<'a> Jobs<'a> {
    /// `plan` selects the released targets of every OS.
    pub fn generate(plan: &'a Plan, location: &'a Location, install: &str) -> Vec<Job> {
        let settings = &plan.file.matrix.workflow;
        let pyproject = Pyproject::of_folder(&plan.project().wheel.source.under(&plan.source()));
        let (hipwheel, has_history) = (location.command(), uses_git(plan, pyproject.ok().as_ref()));
        let mut jobs = Self { plan, settings, location, hipwheel, has_history, made: Vec::new() };
        let platforms: BTreeSet<Os> = plan.targets.iter().map(|target| target.os).collect();
        let makers = platforms.iter().filter_map(|os| jobs.wheel_maker(*os));
        let hosts: BTreeSet<Os> = makers.map(|target| target.os).chain(platforms.iter().copied()).collect();
        let first_host = *hosts.first().expect("a release has a target");
        jobs.night();
        // The index is made on Linux, whichever systems the wheels are for.
        let for_index = settings.index.map(|_| Os::Linux).filter(|os| !hosts.contains(os));
        hosts.iter().chain(&for_index).for_each(|os| jobs.tool(*os, install));
        jobs.plan(first_host, &platforms);
        let mut gates = Vec::new();
        for os in &platforms {
            let wheel = jobs.wheels(*os);
            gates.extend(jobs.tests(*os, &wheel));
        }
        gates.extend(settings.sdist.then(|| jobs.sdist(first_host)));
        jobs.publishing(&platforms, gates);
        jobs.made
    }

    /// Gives a job that starts with the checkout. Its id comes from its name, and is unique.
    pub fn job(&self, name: String, os: Os, runner: Option<&Runner>, needs: Vec<String>) -> Job {
        let hosted = if os == Os::Windows { HOSTED_WINDOWS } else { HOSTED_LINUX };
        let runs_on = match runner.or(self.settings.runs_on.for_os(os)) {
            None => hosted.into(),
            Some(runner) => runner
                .only_label()
                .map_or_else(|| serde_yaml::to_value(runner).expect("plain data serialises"), Value::from),
        };
        let mut id = name.to_lowercase().replace([' ', '+', ':'], "-").replace('.', "_");
        while self.made.iter().any(|job| job.id == id) {
            id.push('_');
        }
        let permissions = mapping([("contents", "read")]);
        let steps = vec![steps::checkout(self.has_history)];
        Job { id, name, needs, runs_on, permissions, steps, ..Job::default() }
    }

    /// Gives a job that can run the project's own code, and get `toolchain`'s SDK if it is given one.
    pub fn worker(&self, job: Job, os: Os, toolchain: Option<&Target>) -> Job {
        let mut steps = [job.steps, steps::fetch_tool(os).into()].concat();
        steps.extend(toolchain.into_iter().flat_map(steps::prepare_runner));
        let setup = self.settings.setup.iter().map(|script| Step::run("Set up", script.to_string()));
        steps.extend(setup.map(|step| trust::with_secrets(self.settings, step)));
        Job { steps, ..job }
    }

    /// Gives a command that runs the project's own code, and so gets its secrets.
    pub fn work(&self, name: &str, arguments: &str) -> Step {
        let step = Step::run(name, format!("{} {arguments} --with-deps", self.hipwheel));
        trust::with_secrets(self.settings, step)
    }

    /// Gives a step that keeps the job's logs if it does not end well. `part` tells the copies of a job apart.
    pub fn keep_logs(&self, job: &Job, part: &str) -> Step {
        let artifact = format!("logs-{}{part}-${{{{ github.run_attempt }}}}", job.id);
        let folder = self.location.beside_matrix(&self.plan.places.state().join("logs"));
        let step = steps::upload("the logs", &artifact, &folder).when(steps::UNFINISHED);
        step.with("if-no-files-found", "ignore").with("include-hidden-files", true)
    }

    pub fn dist(&self) -> String {
        self.location.beside_matrix(&self.plan.places.dist())
    }

    /// GitHub skips a job if any job before it has failed, however far back. Where a shard may be lost,
    /// each later job therefore names the results that it does depend on.
    pub fn add(&mut self, mut job: Job) -> String {
        let made = |id: &String| self.made.iter().find(|job| job.id == *id).expect("needs come first");
        let mut conditions: Vec<String> = job.condition.take().into_iter().collect();
        if job.needs.iter().map(made).any(|need| need.continue_on_error || need.condition.is_some()) {
            conditions.insert(0, "!cancelled()".to_owned());
            let vital = job.needs.iter().filter(|id| !made(id).continue_on_error && *id != NIGHT);
            conditions.extend(vital.map(|id| format!("needs.{id}.result == 'success'")));
        }
        job.condition = (!conditions.is_empty()).then(|| format!("${{{{ {} }}}}", conditions.join(" && ")));
        job.timeout_minutes = self.settings.timeout_minutes;
        let id = job.id.clone();
        self.made.push(job);
        id
    }

    fn tool(&mut self, os: Os, install: &str) {
        let runner = self
            .settings
            .tool_runs_on
            .for_os(os)
            .or_else(|| self.oldest_ubuntu().filter(|_| os == Os::Linux));
        let mut job = self.job(format!("tool {os}"), os, runner, Vec::new());
        if self.settings.nightly.is_some() {
            job.needs.push(NIGHT.to_owned());
            job.condition =
                Some(format!("(needs.{NIGHT}.result == 'skipped' || needs.{NIGHT}.outputs.tag != '')"));
        }
        job.steps.push(Step::run("Install hipwheel", install));
        job.steps.extend(steps::share_tool(os));
        self.add(job);
    }

    /// A program starts only on a glibc as new as the one that it was built on. Of other runners than
    /// GitHub's, the age is not known.
    fn oldest_ubuntu(&self) -> Option<&'a Runner> {
        fn release(label: &str) -> Option<&str> {
            let is_release =
                |it: &&str| *it == "latest" || it.chars().all(|c| c.is_ascii_digit() || c == '.');
            label.strip_prefix("ubuntu-").filter(is_release)
        }
        let usual =
            release(self.settings.runs_on.for_os(Os::Linux).map_or(Some(HOSTED_LINUX), Runner::only_label)?)?;
        let named = self.plan.targets.iter().filter_map(|target| self.plan.listing(target).runs_on);
        let named = named.chain(self.plan.project().test.runs_on.for_os(Os::Linux));
        let dated = named.filter_map(|runner| Some((release(runner.only_label()?)?, runner)));
        dated
            .filter(|(release, _)| *release < usual)
            .min_by_key(|(release, _)| *release)
            .map(|(_, runner)| runner)
    }

    fn plan(&mut self, host: Os, platforms: &BTreeSet<Os>) {
        let (hipwheel, tool) = (&self.hipwheel, format!("tool-{}", slug(host)));
        let mut job = self.job("plan".to_owned(), host, None, vec![tool]);
        job.steps.extend(steps::fetch_tool(host));
        job.steps.push(Step::run("Check that this file is current", format!("{hipwheel} workflow --check")));
        let plan = |os| Step::run(&format!("Plan {os}"), format!("{hipwheel} plan --all --os {os}"));
        job.steps.extend(platforms.iter().map(plan));
        let check_tag = format!("{hipwheel} check-tag \"$GITHUB_REF_NAME\" --source");
        job.steps.push(Step::run("Check the tag", check_tag).when(A_RELEASE));
        self.add(job);
    }
}
