//! Tests of the real binary that need no toolchain. Those that do are in ci/e2e.

mod docs;
mod help;
mod init;
mod init_backends;
mod matrix;
mod plan;
mod preset;

use std::path::Path;
use std::process::Command;

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs a command line in `folder`. Leading `NAME=value` words are variables, as in a shell.
fn hipwheel(folder: &Path, line: &str) -> Outcome {
    let words = shell_words::split(line).unwrap();
    let variables: Vec<_> = words.iter().map_while(|word| word.split_once('=')).collect();
    let mut command = Command::new(env!("CARGO_BIN_EXE_hipwheel"));
    for name in ["ROCM_VERSION", "GITHUB_ACTIONS", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"] {
        command.env_remove(name);
    }
    command.env("RUNNER_OS", "Linux").args(&words[variables.len()..]).envs(variables).current_dir(folder);
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Outcome {
    /// Gives the targets of `plan --json`.
    #[track_caller]
    fn targets(&self) -> Vec<serde_json::Value> {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str::<serde_json::Value>(&self.stdout).unwrap()["targets"]
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    fn refuses(&self, expected: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{expected}: {}", self.stderr);
        assert!(self.stderr.contains(expected), "no `{expected}` in: {}", self.stderr);
    }
}
