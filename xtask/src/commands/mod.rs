//! One module for each verb. They parse, call and print; the logic lives elsewhere.

pub mod audit;
pub mod build;
pub mod cache;
pub mod check_tag;
pub mod ci;
pub mod clean;
pub mod collect;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod index;
pub mod init;
pub mod inspect;
pub mod plan;
pub mod repair;
pub mod run;
pub mod schema;
pub mod shell;
pub mod test;
pub mod wheel;
pub mod which;
pub mod workflow;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_plan::plan::{Plan, Selection};
use hipwheel_support::{actions, secrets, ui};

use crate::cli::{Cli, Command, Global};

pub fn run(Cli { command, global }: Cli) -> Result<ExitCode> {
    match command {
        Command::Ci(args) => ci::run(&global, &args),
        Command::Plan(args) => plan::run(&global, &args),
        Command::Inspect(args) => inspect::run(&global, &args),
        Command::Audit(args) => audit::run(&global, &args),
        Command::Diff(args) => diff::run(&global, &args),
        Command::Which(args) => which::run(&global, &args),
        Command::Build(args) => build::run(&global, &args),
        Command::Run(args) => run::run(&args),
        Command::Cache(args) => cache::run(&global, &args),
        Command::Workflow(args) => workflow::run(&global, &args),
        Command::CheckTag(args) => check_tag::run(&global, &args),
        Command::Index(args) => index::run(&global, &args),
        Command::Collect(args) => collect::run(&global, &args),
        Command::Wheel(args) => wheel::run(&global, &args),
        Command::Repair(args) => repair::run(&global, &args),
        Command::Test(args) => test::run(&global, &args),
        Command::Init(args) => init::run(&global, &args),
        Command::Shell(args) => shell::run(&global, &args),
        Command::Doctor(args) => doctor::run(&global, &args),
        Command::Clean(args) => clean::run(&global, &args),
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => completions::run(&args),
    }
}

fn load_plan(global: &Global, selection: &Selection) -> Result<Plan> {
    plan_of(MatrixFile::require(global.matrix.as_deref())?, selection)
}

fn plan_of(file: MatrixFile, selection: &Selection) -> Result<Plan> {
    secrets::declare(&file.matrix.project.pass_env);
    let plan = hipwheel_plan::plan::plan(file, selection)?;
    plan.warnings.iter().for_each(ui::warn);
    Ok(plan)
}

/// A path that names no file is a wrong call, not a fault in a file.
fn existing_file(text: &str) -> Result<PathBuf, String> {
    match std::fs::metadata(text) {
        Ok(found) if found.is_file() => Ok(text.into()),
        Ok(_) => Err("it is not a file".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

/// Prints one path a line, or a JSON list under `key`, which is also a step output.
fn print_paths(global: &Global, key: &str, paths: &[PathBuf]) -> Result<ExitCode> {
    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    actions::output(key, paths.clone().into());
    match global.json {
        true => ui::json(&serde_json::json!({key: paths}))?,
        false => paths.iter().for_each(ui::result),
    }
    Ok(ExitCode::SUCCESS)
}
