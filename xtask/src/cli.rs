//! The command line. Each command's own flags are in its module under `commands/`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use hipwheel_plan::plan::{Given, Selection};

use crate::commands;

/// Turns one matrix.yaml into tested Python wheels of HIP (AMD GPU) code.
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
    /// Build, pack, audit and test the wheels, and leave them in dist/
    Ci(commands::ci::Args),
    /// Check the matrix, and show what `ci` would build
    Plan(commands::plan::Args),
    /// Compile the selected targets, and leave the results in output/
    Build(commands::build::Args),
    /// Run any build command with the split by GPU and the compile cache; it needs no matrix
    Run(commands::run::Args),
    /// Copy the libraries from a folder that something else built into output/
    Collect(commands::collect::Args),
    /// Pack what was built into wheels
    Wheel(commands::wheel::Args),
    /// Bundle, strip and retag a wheel that something else built
    Repair(commands::repair::Args),
    /// Install each wheel in a clean environment, and run the project's test
    Test(commands::test::Args),
    /// Show what a library or a wheel holds: its GPUs, kernels and sizes, and the libraries it needs
    Inspect(commands::inspect::Args),
    /// Check that wheels will install, load and have sound code for every planned GPU
    Audit(commands::audit::Args),
    /// Show the libraries, GPUs and kernels that were gained and lost between two wheels
    Diff(commands::diff::Args),
    /// Show which of a wheel's libraries a user would get, and whether it has code for their GPU
    Which(commands::which::Args),
    /// Write a working matrix.yaml for the HIP project in this folder
    Init(commands::init::Args),
    /// Open a shell, or run one command, in a target's exact build environment
    Shell(commands::shell::Args),
    /// Check this machine's engines, disk, SDK and GPUs, and say how to fix each problem
    Doctor(commands::doctor::Args),
    /// List or remove build trees, toolchain roots, derived images and downloads
    Clean(commands::clean::Args),
    /// Print the JSON Schema of matrix.yaml, for editors
    Schema(commands::schema::Args),
    /// Print the completions for a shell
    Completions(commands::completions::Args),
    /// Show, prune, export or import the compile cache
    Cache(commands::cache::Args),
    /// Write the GitHub workflow from the matrix, or check that it is up to date
    Workflow(commands::workflow::Args),
    /// Check that a release's tag names the version of its wheels
    CheckTag(commands::check_tag::Args),
    /// Add wheels to a static pip index, which any web server or bucket can serve
    Index(commands::index::Args),
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Choosing targets")]
pub struct Select {
    /// Linux or Windows [env: RUNNER_OS] [default: this machine's]
    #[arg(long)]
    os: Option<String>,
    /// Select the HIP target of one ROCm release, such as 7.2 or 7.2.4 [env: ROCM_VERSION]
    #[arg(long, value_name = "RELEASE", conflicts_with_all = ["target", "all"])]
    rocm: Option<String>,
    /// Select a target by its name; can be repeated. Both variables are then ignored
    #[arg(long, value_name = "NAME", conflicts_with = "all")]
    target: Vec<String>,
    /// Select every target of the OS, except those marked `release: false`
    #[arg(long)]
    all: bool,
    /// Use these GPUs instead of the matrix's, such as gfx942,gfx1100
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
    /// Use these Pythons instead of the matrix's, such as 3.10,3.14t
    #[arg(long, value_name = "LIST")]
    python: Vec<String>,
    /// Use these PyTorch versions instead of the matrix's, such as 2.12,2.13
    #[arg(long, value_name = "LIST")]
    torch: Vec<String>,
    /// Leave out a `wheel.version` that gives a development version, as a release must
    #[arg(long)]
    no_dev_version: bool,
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
            no_dev_version: self.no_dev_version,
            optional: false,
        }
    }
}
