//! The jobs that make the wheels and the sdist.

use std::num::NonZeroU32;

use hipwheel_formats::rocm::Os;
use hipwheel_plan::plan::{Target, Torch};
use hipwheel_support::files::slashed;
use serde_yaml::Value;

use super::jobs::Jobs;
use super::resume::{self, A_RERUN, Units};
use super::steps::{
    A_RELEASE, KeptCache, NOT_A_RELEASE, UNFINISHED, download_each, slug, temporary, temporary_word, upload,
};
use super::syntax::{Job, Step, mapping};
use super::{publishing, releases, trust};

const IF_TAGGED: &str = "github.ref_type == 'tag' && 'yes' || ''";

/// The work of one job: a target with one PyTorch. Its Pythons stay together, since they share their device code.
pub struct Part<'a> {
    pub target: &'a Target,
    /// This is a name such as `linux-rocm-7.2.4+torch2.12`.
    pub name: String,
    /// These are the flags that select it.
    pub flags: String,
}

impl<'a> Part<'a> {
    /// Gives a part for each of `torches`, or the whole target if they are fewer than two.
    pub fn all_of(target: &'a Target, torches: &[Torch]) -> Vec<Self> {
        let (name, flags) = (target.name.clone(), format!("--target {}", target.name));
        if torches.len() < 2 {
            return vec![Self { target, name, flags }];
        }
        let part = |torch| Self {
            target,
            name: format!("{name}+torch{torch}"),
            flags: format!("{flags} --torch {torch}"),
        };
        torches.iter().map(|torch| part(&torch.version)).collect()
    }
}

impl<'a> Jobs<'a> {
    /// Gives the target in whose toolchain the base wheels of `os` are made.
    pub fn wheel_maker(&self, os: Os) -> Option<&'a Target> {
        let bases = self.plan.wheels.iter().filter(|wheel| wheel.os == os).map(|wheel| &wheel.base);
        let mut in_toolchain = bases.filter(|base| base.base_wheel().is_some_and(|it| !it.as_caller));
        in_toolchain.find_map(|base| self.plan.listed_target(&base.target.name))
    }

    fn kept_cache(&self, part: &Part) -> Option<KeptCache> {
        KeptCache::for_build(&self.settings.name, &part.name, part.target.os)
    }

    /// Gives a job of `part`, up to the point where it builds.
    fn builder(&self, verb: &str, part: &Part) -> Job {
        let target = part.target;
        let needs = vec!["plan".to_owned(), format!("tool-{}", slug(target.os))];
        let job =
            self.job(format!("{verb} {}", part.name), target.os, self.plan.listing(target).runs_on, needs);
        let mut job = self.worker(job, target.os, Some(target));
        if let Some(cache) = self.kept_cache(part) {
            job.steps.extend(trust::start_release_cold(self.settings).into_iter().chain(cache.restore()));
        }
        job
    }

    /// Only a build on Linux has units to keep, and so gains from stopping in time.
    fn compile(&self, name: &str, job: &Job, part: &Part, flags: &str) -> Step {
        let limit = resume::time_limit(self.settings.timeout_minutes.map(NonZeroU32::get), &job.runs_on);
        let limit =
            if part.target.os == Os::Linux { format!(" --time-limit {limit}") } else { String::new() };
        self.work(name, &format!("build {}{flags}{limit}", part.flags))
    }

    fn export(&self) -> Step {
        let export =
            format!("{} cache export {} --last-build", self.hipwheel, temporary_word(resume::BUNDLE));
        Step::run("Export the finished units", export)
    }

    fn shards(&mut self, part: &Part) -> String {
        let (number, count) = ("${{ matrix.shard }}", self.plan.listing(part.target).shards);
        let (mut job, units) = (self.builder("shard", part), Units { part: &part.name });
        job.name = format!("{} ({number}/{count})", job.name);
        job.continue_on_error = true;
        let matrix = mapping([("shard", (1..=count).collect::<Value>())]);
        job.strategy = mapping([("fail-fast", Value::from(false)), ("matrix", matrix.into())]);
        job.steps.extend(units.import(number).map(|step| step.when(A_RERUN)));
        job.steps.extend([
            self.compile("Compile", &job, part, &format!(" --shard \"$SHARD/{count}\""))
                .env("SHARD", "matrix.shard"),
            self.export().when("always()"),
            units.upload(number).when("always()"),
            self.keep_logs(&job, &format!("-{number}")),
        ]);
        self.add(job)
    }

    fn build(&mut self, part: &Part) -> String {
        let shards = (self.plan.listing(part.target).shards > 1).then(|| self.shards(part));
        let (mut job, os, units) = (self.builder("build", part), part.target.os, Units { part: &part.name });
        match shards {
            Some(shards) => {
                job.needs.push(shards);
                job.steps.extend(units.import("*"));
            }
            None if os == Os::Linux => job.steps.extend(units.import("*").map(|step| step.when(A_RERUN))),
            None => {}
        }
        let artifact = format!("libraries-{}@{}", slug(os), part.name);
        let output = self.location.beside_matrix(&self.plan.places.output(os));
        job.steps.push(self.compile("Build", &job, part, ""));
        job.steps.push(upload("the libraries", &artifact, &output));
        if let Some(cache) = self.kept_cache(part) {
            job.steps.extend([
                self.export().when(&format!("{NOT_A_RELEASE} || {UNFINISHED}")),
                units.upload("build").when(UNFINISHED),
                cache.save(),
            ]);
        }
        job.steps.push(self.keep_logs(&job, ""));
        self.add(job)
    }

    /// Adds the builds of `os`, and the job that packs all its wheels. That is one job, so that the audit can tell
    /// when a planned wheel is missing. It runs on the wheels' own OS, since their backend may compile.
    pub fn wheels(&mut self, os: Os) -> String {
        let parts = self
            .plan
            .targets
            .iter()
            .filter(|target| target.os == os)
            .flat_map(|it| Part::all_of(it, &self.plan.listing(it).torch));
        let builds: Vec<String> = parts.map(|part| self.build(&part)).collect();
        let (hipwheel, maker) = (&self.hipwheel, self.wheel_maker(os));
        let host = maker.map_or(os, |target| target.os);
        let needs = [vec![format!("tool-{}", slug(host))], builds].concat();
        let job =
            self.job(format!("wheel {os}"), host, maker.and_then(|it| self.plan.listing(it).runs_on), needs);
        let mut job = self.worker(job, host, maker);
        job.steps.extend(maker.and_then(|_| trust::start_release_cold(self.settings)));
        // The folder is new, so it cannot hold a wheel that `setup` made or that the checkout has in dist/.
        let (libraries, folder) = (temporary_word("libraries"), temporary_word("wheels"));
        let package = format!("wheel --all --os {os} --libs {libraries} --out {folder}");
        let package = match self.plan.wheels.iter().any(|wheel| wheel.settings.has_dev_version()) {
            true => self
                .work("Package", &format!("{package} ${{TAGGED:+--no-dev-version}}"))
                .env("TAGGED", IF_TAGGED),
            false => self.work("Package", &package),
        };
        job.steps.extend([
            download_each("the libraries", &format!("libraries-{}@*", slug(os)), &temporary("libraries")),
            package,
            Step::run("Audit", format!("{hipwheel} audit {folder}/*.whl --all --os {os}")),
            self.check_tag(&format!("{folder}/*.whl")),
        ]);
        job.steps.extend(releases::check_sizes(self.plan, &folder));
        job.steps.push(upload("the wheel", &format!("wheel-{}", slug(os)), &temporary("wheels")));
        if os == Os::Linux && self.plan.wheels.iter().any(|it| it.os == os && it.settings.strip == Some(true))
        {
            let folder = self.location.beside_matrix(&self.plan.places.debug());
            // Libraries that were stripped already leave none.
            job.steps
                .push(upload("the debug files", "debug-files", &folder).with("if-no-files-found", "ignore"));
        }
        job.steps.push(self.keep_logs(&job, ""));
        self.add(job)
    }

    /// Adds the job that makes the sdist, with PyPA's `build` and no SDK.
    pub fn sdist(&mut self, host: Os) -> String {
        let needs = vec!["plan".to_owned(), format!("tool-{}", slug(host))];
        let mut job = self.worker(self.job("sdist".to_owned(), host, None, needs), host, None);
        let project = self.plan.project();
        let folder = slashed(&project.wheel.source.under(project.source.replace('\\', "/").as_ref()));
        let folder = if folder.starts_with(['.', '/']) { folder } else { format!("./{folder}") };
        let (python, programs) = if host == Os::Windows { ("python", "Scripts") } else { ("python3", "bin") };
        let own_python = temporary_word(&format!("sdist/{programs}/python"));
        let out = temporary_word("sdist-out");
        let script = format!(
            "{python} -m venv {}\n{own_python} -m pip install --quiet build\n\
             {own_python} -I -m build --sdist --outdir {out} {}\n",
            temporary_word("sdist"),
            shell_words::quote(&folder)
        );
        job.steps.extend([
            Step::run("Build the sdist", script),
            self.check_tag(&format!("{out}/*.tar.gz")),
            upload("the sdist", "sdist", &temporary("sdist-out")),
        ]);
        self.add(job)
    }

    /// A local version that has nowhere to go stops the release here, before the index takes half of it.
    fn check_tag(&self, files: &str) -> Step {
        let is_bound = self.settings.publish && self.settings.index_is_public();
        let flag = if is_bound && !publishing::attaches(self.plan) { " --no-local" } else { "" };
        Step::run("Check the tag", format!("hipwheel check-tag \"$GITHUB_REF_NAME\" {files}{flag}"))
            .when(A_RELEASE)
    }
}
