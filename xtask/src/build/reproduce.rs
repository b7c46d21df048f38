//! The one command that repeats a failed build on another machine.

use std::collections::BTreeSet;
use std::fmt;

use super::Options;
use crate::matrix::FILE_NAME;
use crate::plan::{BuildPlan, Plan};
use crate::support::text::join;
use crate::support::{actions, files};
use crate::toolchain::Ready;

/// The context of a failed build's error. It prints as the target's name.
#[derive(Debug)]
pub struct Reproduction {
    target: String,
    pub command: String,
}

impl Reproduction {
    /// There is no `ready` where getting the toolchain is what failed.
    pub fn new(plan: &Plan, build: &BuildPlan, options: &Options, ready: Option<&Ready>) -> Self {
        let (target, variant) = (&build.target, build.variant().cloned().unwrap_or_default());
        let through_cargo = std::env::var("CARGO_PKG_NAME").is_ok_and(|name| name == env!("CARGO_PKG_NAME"));
        let listed = plan.listed_target(&target.name).filter(|listed| listed.rocm == target.rocm);
        let flags = [
            ("--matrix", matrix_argument(plan)),
            ("--target", listed.map(|listed| listed.name.clone())),
            ("--rocm", target.rocm.filter(|_| listed.is_none()).map(|rocm| rocm.to_string())),
            (
                "--arch",
                Some(join(&target.architectures, ",")).filter(|list| {
                    !list.is_empty() && listed.is_none_or(|it| it.architectures != target.architectures)
                }),
            ),
            ("--python", variant.python.map(|python| python.to_string())),
            ("--torch", variant.torch_version().map(ToString::to_string)),
            ("--engine", options.toolchain.engine.map(|engine| engine.to_string())),
            (
                "--image-digest",
                ready
                    .map_or(&options.toolchain.image_digest, |ready| &ready.provenance.digest)
                    .clone()
                    .filter(|_| target.toolchain.image().is_some()),
            ),
        ];
        let flags = flags.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten();
        let isolation =
            (options.backend.no_isolation && build.variant().is_some()).then_some("--no-isolation");
        let program = if through_cargo { "cargo xtask" } else { "hipwheel" };
        let command = format!("{program} build {}", join(flags.chain(isolation).map(quote), " "));
        Self { target: build.id.clone(), command: with_variables(plan, command) }
    }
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

/// On Windows with double quotes, which cmd, PowerShell and bash all read.
fn quote(word: &str) -> String {
    match shell_words::quote(word) {
        quoted if cfg!(windows) && quoted != word => format!("\"{word}\""),
        quoted => quoted.into_owned(),
    }
}

/// The matrix as seen from where the reader will type the command, unless it would be found anyway. The
/// reader of a runner's log starts at the top of a checkout.
fn matrix_argument(plan: &Plan) -> Option<String> {
    let path = plan.file.path();
    let top = files::repository_of(&plan.places.root).filter(|_| actions::active());
    let start = top.map(ToOwned::to_owned).or_else(|| dunce::canonicalize(".").ok()).unwrap_or_default();
    let nearest = start.ancestors().map(|folder| folder.join(FILE_NAME)).find(|found| found.is_file());
    (nearest.as_deref() != Some(path)).then(|| files::slashed(path.strip_prefix(&start).unwrap_or(path)))
}

impl fmt::Display for Reproduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target)
    }
}
