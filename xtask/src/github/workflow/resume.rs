//! A build that fails or runs out of time leaves its finished units, and the job's next attempt goes on from them.
//!
//! They travel as artifacts, which only their own run can write, so a release still trusts no cache.

use super::steps::{UNFINISHED, download_each, temporary, temporary_word, upload};
use super::syntax::Step;

pub const A_RERUN: &str = "github.run_attempt != '1'";
const FOLDER: &str = "units";
pub const BUNDLE: &str = "units.tar.gz";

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

/// Writes the bundle after a build that did not end well. `hipwheel` is the command.
pub fn rescue(hipwheel: &str) -> Step {
    let export = format!("{hipwheel} cache export {}", temporary_word(BUNDLE));
    Step::run("Export the finished units", export).when(UNFINISHED).optional()
}
