//! A build that fails or runs out of time leaves its finished units, and the job's next attempt goes on from them.
//!
//! They travel as artifacts, which only their own run can write, so a release still trusts no cache.

use serde_yaml::Value;

use super::steps::{download_each, temporary, temporary_word, upload};
use super::syntax::Step;

/// GitHub ends a job after this many minutes by default, and on its own runners whatever the job asks for.
const USUAL_MINUTES: u32 = 360;
/// A sixth of the job's time, and at most this, is left for the steps before and after the build.
const MOST_SPARE_SECONDS: u64 = 30 * 60;
pub const A_RERUN: &str = "github.run_attempt != '1'";
const FOLDER: &str = "units";
pub const BUNDLE: &str = "units.tar.gz";

/// Gives the value of `--time-limit`, such as `5h30m`.
pub fn time_limit(timeout_minutes: Option<u32>, runs_on: &Value) -> String {
    let is_hosted = runs_on.as_str().is_some_and(|label| {
        label
            .strip_prefix("ubuntu-")
            .is_some_and(|it| it.starts_with(char::is_numeric) || it.starts_with("latest"))
    });
    let minutes = timeout_minutes.filter(|it| !is_hosted || *it < USUAL_MINUTES).unwrap_or(USUAL_MINUTES);
    let all = u64::from(minutes) * 60;
    let seconds = all - MOST_SPARE_SECONDS.min(all / 6);
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

/// The units of one target and PyTorch. A `maker` is the build job, or the number of a shard.
pub struct Units<'a> {
    pub part: &'a str,
}

impl Units<'_> {
    /// Each attempt has a name of its own, since GitHub may answer a repeated name with the older artifact. No
    /// part's name holds an `@`, so a pattern for one part matches no other's.
    fn artifact(&self, maker: &str, attempt: &str) -> String {
        format!("units-{maker}-{attempt}@{}", self.part)
    }

    /// Takes in what `maker`, which may be `*`, has left in any attempt. What is missing only costs time.
    pub fn import(&self, maker: &str) -> [Step; 2] {
        let import = format!("hipwheel cache import {} --keep-going", temporary_word(FOLDER));
        [
            download_each("the finished units", &self.artifact(maker, "*"), &temporary(FOLDER)).optional(),
            Step::run("Import the finished units", import),
        ]
    }

    pub fn upload(&self, maker: &str) -> Step {
        let artifact = self.artifact(maker, "${{ github.run_attempt }}");
        upload("the finished units", &artifact, &temporary(BUNDLE)).with("if-no-files-found", "ignore")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_below_the_one_that_the_runner_really_has() {
        for (minutes, runner, limit) in [
            (None, "self-hosted", "5h30m"),
            (Some(600), "ubuntu-24.04", "5h30m"),
            (Some(600), "self-hosted", "9h30m"),
            (Some(120), "ubuntu-latest", "1h40m"),
            (Some(1), "ubuntu-24.04", "50s"),
        ] {
            assert_eq!(time_limit(minutes, &runner.into()), limit);
        }
    }
}
