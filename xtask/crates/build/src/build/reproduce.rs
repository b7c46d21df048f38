//! The one command that repeats a failed build, audit or test on another machine.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use hipwheel_formats::rocm::GpuTarget;
use hipwheel_plan::matrix::FILE_NAME;
use hipwheel_plan::plan::{BuildSpec, Given, Plan, Selection, Target};
use hipwheel_support::text::join;
use hipwheel_support::{actions, files};
use hipwheel_toolchain::toolchain::PreparedToolchain;

use super::Options;

/// The context of a failure's error. It prints as the name of the target or the wheel.
#[derive(Debug)]
pub struct Reproduction {
    target: String,
    pub command: String,
}

impl Reproduction {
    /// There is no `prepared` where getting the toolchain is what failed.
    pub fn new(
        plan: &Plan,
        build: &BuildSpec,
        options: &Options,
        prepared: Option<&PreparedToolchain>,
    ) -> Self {
        let (target, variant) = (&build.target, build.variant());
        let listed = plan.listed_target(&target.name).filter(|listed| listed.rocm() == target.rocm());
        let flags = [
            ("--matrix", matrix_argument(plan)),
            ("--target", listed.map(|listed| listed.name.clone())),
            ("--rocm", target.rocm().filter(|_| listed.is_none()).map(|rocm| rocm.to_string())),
            (
                "--arch",
                Some(join(target.architectures(), ",")).filter(|list| {
                    !list.is_empty() && listed.is_none_or(|it| it.architectures() != target.architectures())
                }),
            ),
            ("--python", variant.python.map(|python| python.to_string())),
            ("--torch", variant.torch_version().map(ToString::to_string)),
            ("--engine", options.toolchain.engine.map(|engine| engine.to_string())),
            (
                "--image-digest",
                prepared
                    .map_or(&options.toolchain.image_digest, |prepared| &prepared.provenance.digest)
                    .clone()
                    .filter(|_| target.toolchain.image().is_some()),
            ),
        ];
        let flags = flags.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten();
        let isolation = (options.pep517.no_isolation && build.pep517().is_some()).then_some("--no-isolation");
        let command = format!("{} build {}", program(), join(flags.chain(isolation).map(quote), " "));
        Self { target: build.id.clone(), command: with_variables(plan, command) }
    }
}

/// How a call of `ci` or `test` is repeated for the wheel that failed it.
pub struct Invocation<'a> {
    pub plan: &'a Plan,
    pub selection: &'a Selection,
    pub options: &'a Options,
    /// The call built the wheel, which therefore is nowhere else.
    pub builds: bool,
    /// These are the values of `--gpu`.
    pub gpus: &'a [String],
}

impl Invocation<'_> {
    pub fn of_audit(&self, wheel: &Path) -> Reproduction {
        self.reproduction(wheel, self.options.toolchain.image_digest.clone(), Some(self.gpus.join(",")))
    }

    pub fn of_test(
        &self,
        wheel: &Path,
        target: &Target,
        prepared: &PreparedToolchain,
        gpu: Option<&GpuTarget>,
    ) -> Reproduction {
        // One digest would be taken for the image of every target that the call builds.
        let is_only_image = !self.builds || self.plan.targets.iter().all(|it| it.name == target.name);
        let digest = prepared
            .provenance
            .digest
            .clone()
            .filter(|_| is_only_image && prepared.provenance.kind == "image");
        let has_list = !self.plan.project().test.gpus.is_empty();
        self.reproduction(wheel, digest, gpu.map(ToString::to_string).or(has_list.then(|| "none".to_owned())))
    }

    fn reproduction(&self, wheel: &Path, digest: Option<String>, gpu: Option<String>) -> Reproduction {
        let Self { plan, selection, options, builds, .. } = *self;
        let text = |given: &Option<Given>| given.as_ref().map(|given| given.text.clone());
        let flags = [
            ("--matrix", matrix_argument(plan)),
            ("--rocm", text(&selection.rocm)),
            ("--arch", text(&selection.architectures)),
            ("--python", text(&selection.python)),
            ("--torch", text(&selection.torch)),
            ("--gpu", gpu.filter(|list| !list.is_empty())),
            ("--engine", options.toolchain.engine.map(|engine| engine.to_string())),
            ("--image-digest", digest),
        ];
        let shown = std::path::absolute(wheel).unwrap_or_else(|_| wheel.to_owned());
        let shown = files::slashed(shown.strip_prefix(starting_folder(plan)).unwrap_or(&shown));
        let mut words = if builds { vec!["ci"] } else { vec!["test", &shown] };
        words.extend(selection.names.iter().flat_map(|name| ["--target", name]));
        words.extend(selection.all.then_some("--all"));
        words.extend(selection.no_dev_version.then_some("--no-dev-version"));
        words.extend(flags.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten());
        words.extend(options.pep517.no_isolation.then_some("--no-isolation"));
        let mut command = format!("{} {}", program(), join(words.into_iter().map(quote), " "));
        if let Some(folder) =
            std::env::var("HIPWHEEL_EMULATOR").ok().filter(|_| cfg!(unix) && command.contains(" --gpu gfx"))
        {
            command = format!("HIPWHEEL_EMULATOR={} {command}", quote(&folder));
        }
        let target =
            if builds { format!("{} is held back", wheel.display()) } else { files::file_name(wheel) };
        Reproduction { target, command: with_variables(plan, command) }
    }
}

impl Reproduction {
    /// This very call, for a command that needs nothing but its arguments.
    pub fn of_this_call(selection: &Selection) -> String {
        let own = std::env::args_os().skip(1).map(|word| quote(&word.to_string_lossy()));
        let release = selection.rocm.iter().filter(|rocm| rocm.origin != "--rocm" && cfg!(unix));
        let variable = release.map(|rocm| format!("{}={}", rocm.origin, quote(&rocm.text)));
        join(variable.chain([program().to_owned()]).chain(own), " ")
    }
}

fn program() -> &'static str {
    let through_cargo = std::env::var("CARGO_PKG_NAME").is_ok_and(|name| name == "hipwheel");
    if through_cargo { "cargo xtask" } else { "hipwheel" }
}

/// Adds the caller's variables that the build saw. Any may be a secret, so a value is shown only where the
/// matrix itself gives it; the others are named. No way to set one suits all of Windows' shells.
fn with_variables(plan: &Plan, command: String) -> String {
    const EPOCH: &str = "SOURCE_DATE_EPOCH";
    let names: BTreeSet<&str> = plan.project().pass_env.iter().map(String::as_str).chain([EPOCH]).collect();
    let is_public = |(name, value): &(&str, String)| {
        let stated = plan.file.matrix.workflow.env.get(*name).is_some_and(|stated| **stated == *value);
        cfg!(unix) && (stated || *name == EPOCH)
    };
    let set = names.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let (shown, named): (Vec<_>, Vec<_>) = set.partition(is_public);
    let line =
        join(shown.iter().map(|(name, value)| format!("{name}={}", quote(value))).chain([command]), " ");
    match named.is_empty() {
        true => line,
        false => format!("{line}\n# with the same {}", join(named.iter().map(|(name, _)| name), ", ")),
    }
}

/// Quotes a word. On Windows it uses double quotes, which cmd, PowerShell and bash all read.
fn quote(word: &str) -> String {
    match shell_words::quote(word) {
        quoted if cfg!(windows) && quoted != word => format!("\"{word}\""),
        quoted => quoted.into_owned(),
    }
}

/// Tells where the reader will type the command. The reader of a runner's log starts at the top of a checkout.
fn starting_folder(plan: &Plan) -> std::path::PathBuf {
    let top = files::repository_of(&plan.places.root).filter(|_| actions::active());
    top.map(ToOwned::to_owned).or_else(|| dunce::canonicalize(".").ok()).unwrap_or_default()
}

/// Gives the matrix as seen from there, unless it would be found anyway.
fn matrix_argument(plan: &Plan) -> Option<String> {
    let (path, start) = (plan.file.path(), starting_folder(plan));
    let nearest = start.ancestors().map(|folder| folder.join(FILE_NAME)).find(|found| found.is_file());
    (nearest.as_deref() != Some(path)).then(|| files::slashed(path.strip_prefix(&start).unwrap_or(path)))
}

impl fmt::Display for Reproduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target)
    }
}
