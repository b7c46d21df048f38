//! The command line. Each command's own flags are in its module under `commands/`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::commands;
use crate::plan::{Given, Selection};

/// Turns one matrix.yaml into tested Python wheels of HIP (AMD GPU) libraries.
#[derive(Debug, Parser)]
#[command(name = "hipwheel", version, max_term_width = 110)]
#[command(after_help = "Examples:\n  hipwheel init && hipwheel ci --with-deps\n  hipwheel plan --all\n  \
                        hipwheel ci --rocm 7.2 --arch gfx1100")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The matrix [default: the nearest matrix.yaml from this folder upward]
    #[arg(long, global = true, value_name = "FILE")]
    pub matrix: Option<PathBuf>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Print every line of each step, such as apt's while a Debian root is made
    #[arg(long, global = true)]
    pub verbose: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// The main job: build, collect, wheel, audit and test the selected targets
    Ci(commands::ci::Args),
    /// Validate, and show what `ci` would do
    Plan(commands::plan::Args),
    /// Configure, compile and collect the selected targets
    Build(commands::build::Args),
    /// Collect libraries from any build folder
    Collect(commands::collect::Args),
    /// Make one wheel for each platform
    Wheel(commands::wheel::Args),
    /// Bundle, strip and retag a wheel that something else built
    Repair(commands::repair::Args),
    /// Install a wheel in a clean environment and run the project's test
    Test(commands::test::Args),
    /// Show what a library or wheel holds: its GPUs, needs and runpaths
    Inspect(commands::inspect::Args),
    /// The release gate: check wheels against their records and the plan
    Audit(commands::audit::Args),
    /// Show the libraries, GPUs and bytes gained and lost between two wheels
    Diff(commands::diff::Args),
    /// Show the library that the loader would pick, and whether it runs on a GPU
    Which(commands::which::Args),
    /// Write a working matrix.yaml for the HIP project in this folder
    Init(commands::init::Args),
    /// Open a shell, or run one command, in a target's exact build environment
    Shell(commands::shell::Args),
    /// Report engines, disk, SDK and GPUs, each problem with its fix
    Doctor(commands::doctor::Args),
    /// List or remove build trees, toolchain roots, derived images and downloads
    Clean(commands::clean::Args),
    /// Print the JSON Schema of matrix.yaml, for editors
    Schema(commands::schema::Args),
    /// Print the completions for a shell
    Completions(commands::completions::Args),
    /// Show, prune, export or import the compile cache
    Cache(commands::cache::Args),
    /// Write the GitHub workflow from the matrix, or check that it has not drifted
    Workflow(commands::workflow::Args),
    /// Check that a release's tag names the version of its wheels
    CheckTag(commands::check_tag::Args),
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Choosing targets")]
pub struct Select {
    /// Linux or Windows [env: RUNNER_OS] [default: this machine's]
    #[arg(long)]
    os: Option<String>,
    /// The HIP target of one ROCm SDK release, such as 7.2 or 7.2.4 [env: ROCM_VERSION]
    #[arg(long, value_name = "RELEASE", conflicts_with_all = ["target", "all"])]
    rocm: Option<String>,
    /// A listed target; repeatable; beats both variables
    #[arg(long, value_name = "NAME", conflicts_with = "all")]
    target: Vec<String>,
    /// Every listed target of the OS, except those marked `release: false`
    #[arg(long)]
    all: bool,
    /// Replaces the architecture list; split on commas, semicolons or spaces
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
    /// Replaces the list of Pythons, such as 3.10,3.14t
    #[arg(long, value_name = "LIST")]
    python: Vec<String>,
    /// Replaces the list of PyTorch versions, such as 2.12,2.13
    #[arg(long, value_name = "LIST")]
    torch: Vec<String>,
}

impl Select {
    pub fn selection(&self) -> Selection {
        let given = |flag: &Option<String>, origin: &'static str, variable: &'static str, beaten: bool| {
            let from_variable = || {
                let text = std::env::var_os(variable).filter(|_| !beaten)?.to_string_lossy().into_owned();
                Some(Given { text, origin: variable })
            };
            flag.clone().map(|text| Given { text, origin }).or_else(from_variable)
        };
        let list =
            |items: &[String], origin| (!items.is_empty()).then(|| Given { text: items.join(","), origin });
        let named = !self.target.is_empty();
        Selection {
            os: given(&self.os, "--os", "RUNNER_OS", named),
            rocm: given(&self.rocm, "--rocm", "ROCM_VERSION", named || self.all),
            names: self.target.clone(),
            all: self.all,
            architectures: list(&self.arch, "--arch"),
            python: list(&self.python, "--python"),
            torch: list(&self.torch, "--torch"),
            optional: false,
        }
    }
}
