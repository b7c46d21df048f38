//! The jobs of a release, and what each one waits for.

use std::collections::BTreeSet;

use serde_yaml::Value;

use super::Location;
use super::steps::{self, KeptCache, download, download_each, slug, temporary, temporary_word, upload};
use super::syntax::{Job, PUBLISH, Step, mapping};
use crate::matrix::{Runner, WorkflowSettings};
use crate::plan::{Plan, Target};
use crate::python::pyproject::Pyproject;
use crate::rocm::Os;
use crate::source::uses_git;

const HOSTED_LINUX: &str = "ubuntu-24.04";
const HOSTED_WINDOWS: &str = "windows-2022";
const A_TAG: &str = "github.ref_type == 'tag'";

pub struct Jobs<'a> {
    plan: &'a Plan,
    settings: &'a WorkflowSettings,
    location: &'a Location,
    /// The command, with the matrix where that must be named.
    hipwheel: String,
    made: Vec<Job>,
}

impl<'a> Jobs<'a> {
    /// `plan` selects the released targets of every OS.
    pub fn of(plan: &'a Plan, location: &'a Location, install: &str) -> Vec<Job> {
        let settings = &plan.file.matrix.workflow;
        let mut jobs = Self { plan, settings, location, hipwheel: location.command(), made: Vec::new() };
        let platforms: BTreeSet<Os> = plan.targets.iter().map(|target| target.os).collect();
        let hosts: BTreeSet<Os> =
            platforms.iter().copied().chain(jobs.wheel_maker().map(|target| target.os)).collect();
        hosts.iter().for_each(|os| jobs.tool(*os, install));
        jobs.plan(*hosts.first().expect("a release has a target"), &platforms);
        for os in &platforms {
            let builds = jobs.targets(*os).map(|target| jobs.build(target)).collect();
            jobs.wheel(*os, builds);
            jobs.test(*os);
        }
        if settings.publish {
            jobs.publish(&platforms);
        }
        jobs.made
    }

    fn targets(&self, os: Os) -> impl Iterator<Item = &'a Target> + use<'a> {
        self.plan.targets.iter().filter(move |target| target.os == os)
    }

    fn wheel_maker(&self) -> Option<&'a Target> {
        self.plan.listed_target(self.plan.project().wheel.toolchain.as_ref()?)
    }

    /// A job that starts with the checkout. Its id comes from its name, and is unique.
    fn job(&self, name: String, os: Os, runner: Option<&Runner>, needs: Vec<String>) -> Job {
        let hosted = if os == Os::Windows { HOSTED_WINDOWS } else { HOSTED_LINUX };
        let runs_on = match runner.or(self.settings.runs_on.of(os)) {
            None => hosted.into(),
            Some(runner) => runner
                .only_label()
                .map_or_else(|| serde_yaml::to_value(runner).expect("plain data serialises"), Value::from),
        };
        let mut id = name.to_lowercase().replace(' ', "-").replace('.', "_");
        while self.made.iter().any(|job| job.id == id) {
            id.push('_');
        }
        let permissions = mapping([("contents", "read")]);
        let pyproject = Pyproject::of_folder(&self.plan.project().wheel.source.under(&self.plan.source()));
        let steps = vec![steps::checkout(uses_git(self.plan, pyproject.ok().as_ref()))];
        Job { id, name, needs, runs_on, permissions, steps, ..Job::default() }
    }

    /// A job that can run the project's own code, and get `toolchain`'s SDK if it is given one.
    fn worker(&self, job: Job, os: Os, toolchain: Option<&Target>) -> Job {
        let prepare = toolchain.map(steps::prepare_runner).unwrap_or_default();
        let setup = self
            .settings
            .setup
            .iter()
            .map(|script| self.with_secrets(Step::run("Set up", script.to_string())));
        Job { steps: [job.steps, steps::fetch_tool(os).into(), prepare, setup.collect()].concat(), ..job }
    }

    /// A command that runs the project's own code, and so gets its secrets.
    fn work(&self, name: &str, arguments: &str) -> Step {
        self.with_secrets(Step::run(name, format!("{} {arguments} --with-deps", self.hipwheel)))
    }

    fn with_secrets(&self, step: Step) -> Step {
        self.settings.secrets.iter().fold(step, |step, name| step.env(name, &format!("secrets.{name}")))
    }

    /// GitHub skips a job if any job before it has failed, however far back. Where a shard may be lost,
    /// each later job therefore names the results that it does depend on.
    fn add(&mut self, mut job: Job) -> String {
        let made = |id: &String| self.made.iter().find(|job| job.id == *id).expect("needs come first");
        let mut conditions: Vec<String> = job.condition.take().into_iter().collect();
        if job.needs.iter().map(made).any(|need| need.continue_on_error || need.condition.is_some()) {
            conditions.insert(0, "!cancelled()".to_owned());
            let vital = job.needs.iter().filter(|id| !made(id).continue_on_error);
            conditions.extend(vital.map(|id| format!("needs.{id}.result == 'success'")));
        }
        job.condition = (!conditions.is_empty()).then(|| format!("${{{{ {} }}}}", conditions.join(" && ")));
        job.timeout_minutes = self.settings.timeout_minutes;
        let id = job.id.clone();
        self.made.push(job);
        id
    }

    fn tool(&mut self, os: Os, install: &str) {
        let runner =
            self.settings.tool_runs_on.of(os).or_else(|| self.oldest_ubuntu().filter(|_| os == Os::Linux));
        let mut job = self.job(format!("tool {os}"), os, runner, Vec::new());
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
            release(self.settings.runs_on.of(Os::Linux).map_or(Some(HOSTED_LINUX), Runner::only_label)?)?;
        let named = self.plan.targets.iter().filter_map(|target| target.runs_on.as_ref());
        let named = named.chain(self.plan.project().test.runs_on.of(Os::Linux));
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
        job.steps.push(Step::run("Check the tag", check_tag).when(A_TAG));
        self.add(job);
    }

    /// A job of `target`, up to the point where it builds.
    fn builder(&self, verb: &str, target: &Target) -> Job {
        let needs = vec!["plan".to_owned(), format!("tool-{}", slug(target.os))];
        let job = self.job(format!("{verb} {}", target.name), target.os, target.runs_on.as_ref(), needs);
        let mut job = self.worker(job, target.os, Some(target));
        job.steps.extend(KeptCache::of(&self.settings.name, target).iter().flat_map(KeptCache::restore));
        job
    }

    /// No name holds an `@`, so the pattern for one target's shards matches no other's.
    fn shard_artifact(target: &Target, number: &str) -> String {
        format!("shard-{number}@{}", target.name)
    }

    fn shards(&mut self, target: &Target) -> String {
        let (number, bundle) = ("${{ matrix.shard }}", "shard.tar.gz");
        let mut job = self.builder("shard", target);
        job.name = format!("{} ({number}/{})", job.name, target.shards);
        job.continue_on_error = true;
        let matrix = mapping([("shard", (1..=target.shards).collect::<Value>())]);
        job.strategy = mapping([("fail-fast", Value::from(false)), ("matrix", matrix.into())]);
        let build = format!("build --target {} --shard \"$SHARD/{}\"", target.name, target.shards);
        let export = format!("{} cache export {} --last-build", self.hipwheel, temporary_word(bundle));
        job.steps.extend([
            self.work("Compile", &build).env("SHARD", "matrix.shard"),
            Step::run("Export the shard", export),
            upload("the shard", &Self::shard_artifact(target, number), &temporary(bundle)),
        ]);
        self.add(job)
    }

    fn build(&mut self, target: &Target) -> String {
        let shards = (target.shards > 1).then(|| self.shards(target));
        let mut job = self.builder("build", target);
        if let Some(shards) = shards {
            job.needs.push(shards);
            let import = format!("hipwheel cache import {} --keep-going", temporary_word("shards"));
            job.steps.extend([
                download_each("the shards", &Self::shard_artifact(target, "*"), &temporary("shards"))
                    .optional(),
                Step::run("Import the shards", import),
            ]);
        }
        let artifact = format!("libraries-{}@{}", slug(target.os), target.name);
        let output = self.location.beside_matrix(&self.plan.places.output(target.os));
        job.steps.push(self.work("Build", &format!("build --target {}", target.name)));
        job.steps.push(upload("the libraries", &artifact, &output));
        job.steps
            .extend(KeptCache::of(&self.settings.name, target).iter().flat_map(|it| it.save(&self.hipwheel)));
        self.add(job)
    }

    /// On the wheel's own OS, since its backend may compile an extension module.
    fn wheel(&mut self, os: Os, builds: Vec<String>) {
        let (hipwheel, maker) = (&self.hipwheel, self.wheel_maker());
        let host = maker.map_or(os, |target| target.os);
        let needs = [vec![format!("tool-{}", slug(host))], builds].concat();
        let job = self.job(format!("wheel {os}"), host, maker.and_then(|it| it.runs_on.as_ref()), needs);
        let mut job = self.worker(job, host, maker);
        job.steps.extend([
            download_each("the libraries", &format!("libraries-{}@*", slug(os)), &temporary("libraries")),
            self.work("Package", &format!("wheel --all --os {os} --libs {}", temporary_word("libraries"))),
            Step::run("Audit", format!("{hipwheel} audit dist/*.whl --all --os {os}")),
            Step::run("Check the tag", "hipwheel check-tag \"$GITHUB_REF_NAME\" dist/*.whl").when(A_TAG),
            upload("the wheel", &format!("wheel-{}", slug(os)), &self.dist()),
        ]);
        self.add(job);
    }

    fn test(&mut self, os: Os) {
        let settings = &self.plan.project().test;
        let named = settings.toolchain.as_ref().and_then(|name| self.plan.listed_target(name));
        let toolchain = named.filter(|target| target.os == os).or_else(|| self.targets(os).next());
        // The toolchain's own runner is the one that is known to have room for it, or its SDK.
        let runner = settings.runs_on.of(os).or(toolchain.and_then(|target| target.runs_on.as_ref()));
        let wheel = format!("wheel-{}", slug(os));
        let mut job =
            self.worker(self.job(format!("test {os}"), os, runner, vec![wheel.clone()]), os, toolchain);
        job.steps.push(download("the wheel", &wheel, &self.dist()));
        job.steps.push(self.work("Test", &format!("test --all --os {os}")));
        self.add(job);
    }

    /// The only job that can ask for a token. It has no checkout, and runs none of the project's code.
    fn publish(&mut self, platforms: &BTreeSet<Os>) {
        let wheel = |os: &Os| download(&format!("the {os} wheel"), &format!("wheel-{}", slug(*os)), "dist");
        let mut publish = Step::uses("Publish", PUBLISH);
        if let Some(url) = &self.settings.repository_url {
            publish = publish.with("repository-url", url.to_string());
        }
        self.add(Job {
            id: "publish".to_owned(),
            name: "publish".to_owned(),
            needs: platforms.iter().map(|os| format!("test-{}", slug(*os))).collect(),
            condition: Some("github.event_name == 'push' && github.ref_type == 'tag'".to_owned()),
            runs_on: HOSTED_LINUX.into(),
            environment: Some(self.settings.environment.to_string()),
            permissions: mapping([("id-token", "write")]),
            steps: platforms.iter().map(wheel).chain([publish]).collect(),
            ..Job::default()
        });
    }

    fn dist(&self) -> String {
        self.location.beside_matrix(&self.plan.places.dist())
    }
}
