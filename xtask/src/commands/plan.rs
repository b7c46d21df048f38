use std::process::ExitCode;

use anyhow::Result;
use hipwheel_formats::python::pyproject::Pyproject;
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::{Driver, Runner};
use hipwheel_plan::plan::{Target, WheelPlan};
use hipwheel_support::secrets::redact;
use hipwheel_support::text::join;
use hipwheel_support::{actions, ui};
use serde::Serialize;

use crate::cli::{Global, Select};
use crate::github::summary;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  hipwheel plan --all\n  RUNNER_OS=Windows ROCM_VERSION=7.2 hipwheel plan --json"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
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
    let plan = super::load_plan(global, &args.select.selection())?;
    if !plan.source().is_dir() {
        ui::warn(format_args!("project.source, {}, is not a folder", plan.source().display()));
    }
    // One that cannot be read is reported when the wheel is made.
    let pyproject = Pyproject::of_folder(&plan.project().wheel.source.under(&plan.source()));
    pyproject.map_or(Ok(()), |pyproject| plan.check_pythons(&pyproject))?;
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
        let mut json = serde_json::json!({"targets": rows, "wheels": Vec::from_iter(plan.wheels.iter().map(wheel_json)), "warnings": plan.warnings});
        if let Some(preset) = preset {
            json["preset"] = serde_yaml::from_str(&join(preset.expansion(), "\n"))?;
            json["preset"]["name"] = preset.to_string().into();
        }
        ui::json_text(&redact(&serde_json::to_string_pretty(&json)?, &[]));
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(preset) = preset {
        ui::result(format_args!("preset {preset} adds these rules after the file's own"));
        preset.expansion().for_each(|line| ui::result(format_args!("  {line}")));
    }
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
                join(plan.project().libraries.of(target.backend()), " ")
            )),
            Driver::Pep517 => ui::result("  compiled by    the project's own backend"),
        }
    }
    // One wheel for each platform, for the toolchain's own Python, goes without saying.
    for wheel in plan
        .wheels
        .iter()
        .filter(|it| it.owner().is_some() || it.family().is_some() || it.variant.python.is_some())
    {
        let python = wheel.variant.python.map(|python| format!(", Python {python}"));
        let torch = wheel.variant.torch_version().map(|torch| format!(", PyTorch {torch}"));
        let family =
            wheel.family().map(|family| format!(", family {family} ({})", join(wheel.architectures(), " ")));
        let targets = join(wheel.targets.iter().map(|target| &target.name), " ");
        ui::result(format_args!(
            "wheel of {targets}{}{}{}",
            family.unwrap_or_default(),
            python.unwrap_or_default(),
            torch.unwrap_or_default()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn wheel_json(wheel: &WheelPlan) -> serde_json::Value {
    serde_json::json!({
        "id": wheel.id,
        "os": wheel.os,
        "targets": Vec::from_iter(wheel.targets.iter().map(|target| &target.name)),
        "family": wheel.family(),
        "python": wheel.variant.python,
        "torch": wheel.variant.torch_version(),
        "torch_index": wheel.variant.torch.as_ref().map(|torch| &torch.index),
        "architectures": wheel.architectures(),
    })
}
