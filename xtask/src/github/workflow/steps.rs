//! The steps that jobs are made of.
//!
//! Whatever is downloaded goes to the runner's temporary folder or to `dist/`. Anywhere else in the checkout
//! it could become part of the source, and change its digest.

use bytesize::ByteSize;
use hipwheel_formats::rocm::{Backend, Os};
use hipwheel_plan::plan::{Target, Toolchain};

use super::resume::BUNDLE;
use super::syntax::{CHECKOUT, DOWNLOAD, RESTORE, SAVE, Step, UPLOAD};

/// A hosted runner promises 14 GB, and the checkout and the build tree need some of it.
const ALWAYS_FITS: ByteSize = ByteSize::gb(10);
/// Steps that change the machine run only on one that is thrown away afterwards.
const DISPOSABLE: &str = "runner.environment == 'github-hosted'";
/// A release compiles everything itself, so that nothing which another run wrote can reach it.
pub const NOT_A_RELEASE: &str = "github.ref_type != 'tag'";
pub const A_RELEASE: &str = "github.ref_type == 'tag'";
/// A job that reaches its time limit counts as cancelled.
pub const UNFINISHED: &str = "failure() || cancelled()";

/// Gives a path in the runner's temporary folder, for an action's input.
pub fn temporary(name: &str) -> String {
    format!("${{{{ runner.temp }}}}/hipwheel/{name}")
}

/// Gives the same path as a word of a script.
pub fn temporary_word(name: &str) -> String {
    format!("\"$RUNNER_TEMP/hipwheel/{name}\"")
}

/// Gives an OS as part of the name of a job or an artifact.
pub fn slug(os: Os) -> String {
    os.to_string().to_lowercase()
}

/// A version from git needs the `history`, with its tags.
pub fn checkout(history: bool) -> Step {
    let step =
        Step::uses("Check out", CHECKOUT).with("persist-credentials", false).with("submodules", "recursive");
    if history { step.with("fetch-depth", 0) } else { step }
}

/// A job that is run again replaces its artifact.
pub fn upload(what: &str, artifact: &str, path: &str) -> Step {
    Step::uses(&format!("Upload {what}"), UPLOAD)
        .with("name", artifact)
        .with("path", path)
        .with("if-no-files-found", "error")
        .with("overwrite", true)
}

pub fn download(what: &str, artifact: &str, path: &str) -> Step {
    Step::uses(&format!("Download {what}"), DOWNLOAD).with("name", artifact).with("path", path)
}

/// Each artifact gets a folder of its own, so two files of one name both arrive.
pub fn download_each(what: &str, pattern: &str, path: &str) -> Step {
    Step::uses(&format!("Download {what}"), DOWNLOAD).with("pattern", pattern).with("path", path)
}

fn program(os: Os) -> &'static str {
    if os == Os::Windows { "hipwheel.exe" } else { "hipwheel" }
}

pub fn share_tool(os: Os) -> [Step; 2] {
    let (folder, program) = (temporary_word("bin"), program(os));
    [
        Step::run("Stage hipwheel", format!("mkdir -p {folder}\ncp \"$(command -v {program})\" {folder}\n")),
        upload("hipwheel", &format!("hipwheel-{}", slug(os)), &temporary("bin")),
    ]
}

/// An artifact's files lose their executable bit.
pub fn fetch_tool(os: Os) -> [Step; 2] {
    let (folder, file) = (temporary_word("bin"), temporary_word(&format!("bin/{}", program(os))));
    [
        download("hipwheel", &format!("hipwheel-{}", slug(os)), &temporary("bin")),
        Step::run("Put hipwheel on PATH", format!("chmod +x {file}\necho {folder} >> \"$GITHUB_PATH\"\n")),
    ]
}

/// Gives what a hosted Linux runner needs before it can get `target`'s toolchain.
pub fn prepare_runner(target: &Target) -> Vec<Step> {
    let gpu_image = target.toolchain.image().is_some() && target.backend() != Backend::Cpu;
    let large = target.disk.map_or(gpu_image, |disk| disk.0 > ALWAYS_FITS);
    let free_disk = "sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift\n\
                     sudo rm -rf /opt/hostedtoolcache/CodeQL /usr/local/share/powershell /usr/lib/jvm\n\
                     df -h /\n";
    let allow_namespaces = "sudo sysctl --ignore -w kernel.apparmor_restrict_unprivileged_userns=0";
    [
        (large, Step::run("Free disk space", free_disk)),
        (matches!(target.toolchain, Toolchain::Debian(_)), Step::run("Allow bubblewrap", allow_namespaces)),
    ]
    .into_iter()
    .filter(|(needed, _)| *needed && target.os == Os::Linux)
    .map(|(_, step)| step.when(DISPOSABLE))
    .collect()
}

/// Keeps a target's compile cache between runs, as a bundle of what its last build used. The whole cache
/// would only grow, and all targets share one quota.
pub struct KeptCache {
    /// Ends in a mark that no name holds, so that it is never the start of another target's key.
    prefix: String,
}

impl KeptCache {
    /// Only builds on Linux have a compile cache.
    pub fn for_build(workflow: &str, build: &str, os: Os) -> Option<Self> {
        (os == Os::Linux).then(|| Self { prefix: format!("hipwheel/{workflow}/{build}/") })
    }

    /// An entry cannot be replaced, so each attempt saves under a key of its own.
    fn step(&self, step: Step) -> Step {
        let key = format!("{}${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}", self.prefix);
        step.when(NOT_A_RELEASE).with("path", temporary(BUNDLE)).with("key", key)
    }

    pub fn restore(&self) -> [Step; 2] {
        let restore = self.step(Step::uses("Restore the compile cache", RESTORE));
        let import = format!("hipwheel cache import {} --keep-going", temporary_word(BUNDLE));
        [
            restore.id("cache").with("restore-keys", self.prefix.as_str()),
            Step::run("Import the compile cache", import).when("steps.cache.outputs.cache-matched-key != ''"),
        ]
    }

    /// An unfinished build has not used all that the last one left, so its bundle is never saved.
    pub fn save(&self) -> Step {
        self.step(Step::uses("Save the compile cache", SAVE))
    }
}
