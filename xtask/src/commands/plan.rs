use std::process::ExitCode;

use anyhow::Result;
use hipwheel_build::source::Commit;
use hipwheel_build::wheel::expected_name;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::{Driver, MatrixFile, Runner};
use hipwheel_plan::plan::{Target, WheelPlan};
use hipwheel_support::secrets::redact;
use hipwheel_support::text::{counted, join};
use hipwheel_support::{actions, ui, usage};
use serde::Serialize;

use crate::cli::{Global, Select};
use crate::github::{summary, workflow};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel plan --all\n  RUNNER_OS=Windows ROCM_VERSION=7.2 hipwheel plan --json"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Print only the rules that the preset adds, in a form that can be pasted into a matrix
    #[arg(long)]
    preset: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    target: &'a Target,
    image: Option<&'a str>,
    runs_on: Option<&'a Runner>,
    shards: usize,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    if args.preset && !global.json {
        let preset = MatrixFile::require(global.matrix.as_deref())?.matrix.preset;
        preset
            .ok_or_else(|| usage!("--preset: the matrix has no `preset`"))?
            .expansion()
            .for_each(ui::result);
        return Ok(ExitCode::SUCCESS);
    }
    let plan = super::load_plan(global, &args.select.selection())?;
    if !plan.source().is_dir() {
        ui::warn(format_args!("project.source, {}, is not a folder", plan.source().display()));
    }
    // One that cannot be read is reported when the wheel is made.
    let pyproject = Pyproject::of_folder(&plan.project().wheel.source.under(&plan.source()));
    let pyproject = pyproject.unwrap_or_default();
    plan.check_pythons(&pyproject)?;
    // What git or a template cannot give yet is reported when the wheel is made.
    let commit = Commit::if_needed(&plan, &plan.source()).unwrap_or_default();
    let file_of =
        |wheel| expected_name(wheel, &pyproject, commit.as_ref()).unwrap_or_else(|_| "*.whl".to_owned());
    let files = Vec::from_iter(plan.wheels.iter().map(file_of));
    let jobs = workflow::count_jobs(MatrixFile::require(global.matrix.as_deref())?);
    summary::planned(&plan);
    actions::output("targets", plan.targets.iter().map(|target| target.name.as_str()).collect());
    let preset = plan.file.matrix.preset;
    if global.json {
        let rows: Vec<Row> = plan
            .targets
            .iter()
            .map(|target| Row {
                target,
                image: target.toolchain.image(),
                runs_on: plan.listing(target).runs_on,
                shards: plan.listing(target).shards,
            })
            .collect();
        let mut json = serde_json::json!({"targets": rows, "wheels": Vec::from_iter(plan.wheels.iter().zip(&files).map(wheel_json)), "jobs": jobs, "warnings": plan.warnings});
        if let Some(preset) = preset {
            json["preset"] = serde_yaml::from_str(&join(preset.expansion(), "\n"))?;
            json["preset"]["name"] = preset.to_string().into();
        }
        ui::json_text(&redact(&serde_json::to_string_pretty(&json)?, &[]));
        return Ok(ExitCode::SUCCESS);
    }
    // One wheel often serves every Python of a target.
    let mut shown = Vec::from_iter(plan.wheels.iter().zip(&files));
    shown
        .dedup_by(|(a, one), (b, other)| one == other && a.is_sibling_of(b) && a.base.base_wheel().is_some());
    let jobs = jobs.map(|count| format!("; the workflow has {}", counted(count, "job"))).unwrap_or_default();
    ui::result(format_args!(
        "{} from {}{jobs}",
        counted(shown.len(), "wheel"),
        counted(plan.builds.len(), "build")
    ));
    for (wheel, file) in shown {
        ui::result(format_args!("  {file}{}", describe(wheel)));
    }
    ui::result("");
    for target in &plan.targets {
        let release = target.rocm().map(|rocm| format!(", ROCm {rocm}")).unwrap_or_default();
        ui::result(format_args!("{} ({}, {}{release})", target.name, target.os, target.backend()));
        ui::result(format_args!("  toolchain      {} {}", target.toolchain.kind(), target.toolchain.name()));
        if target.backend() != Backend::Cpu {
            ui::result(format_args!("  architectures  {}", join(target.architectures(), " ")));
        }
        match plan.project().driver {
            Driver::CMake => ui::result(format_args!(
                "  collects       {}",
                join(plan.project().libraries.for_backend(target.backend()), " ")
            )),
            Driver::Pep517 => ui::result("  compiled by    the project's own backend"),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Says what a wheel is made for. A platform's only wheel needs no words.
fn describe(wheel: &WheelPlan) -> String {
    let torch = match &wheel.tested_torch[..] {
        [] => wheel.variant.torch_version().map(ToString::to_string),
        all => Some(join(all.iter().map(|torch| &torch.version), " ")),
    };
    let parts = [
        wheel.owner().map(|owner| owner.name.clone()),
        wheel.family().map(|family| format!("family {family}: {}", join(wheel.architectures(), " "))),
        wheel.variant.python.filter(|_| wheel.base.base_wheel().is_none()).map(|it| format!("Python {it}")),
        torch.map(|versions| format!("PyTorch {versions}")),
    ];
    let text = join(parts.into_iter().flatten(), ", ");
    if text.is_empty() { text } else { format!("  ({text})") }
}

fn wheel_json((wheel, file): (&WheelPlan, &String)) -> serde_json::Value {
    serde_json::json!({
        "id": wheel.id,
        "file": file,
        "os": wheel.os,
        "targets": Vec::from_iter(wheel.targets.iter().map(|target| &target.name)),
        "family": wheel.family(),
        "python": wheel.variant.python,
        "torch": wheel.variant.torch_version(),
        "torch_index": wheel.variant.torch.as_ref().map(|torch| &torch.index),
        "architectures": wheel.architectures(),
    })
}
