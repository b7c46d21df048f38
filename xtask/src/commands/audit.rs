use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hipwheel_audit::scope::{Overrides, Scope};
use hipwheel_audit::{self as audit, Finding};
use hipwheel_build::build::Reproduction;
use hipwheel_plan::matrix::{MatrixFile, Pattern, Size, Waiver, Words};
use hipwheel_support::usage;
use hipwheel_support::{actions, ui};

use crate::cli::{Global, Select};
use crate::github;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 1 on an error that is not waived.\n\nExamples:\n  hipwheel audit dist/*.whl --all\n  \
                        hipwheel audit other.whl --no-matrix --waive 'size:libbig.so=it has its own index'"
)]
pub struct Args {
    #[arg(required = true, value_name = "WHEEL", value_parser = super::existing_file)]
    wheels: Vec<PathBuf>,
    /// Ignore the matrix, and check each wheel only against the records inside it
    #[arg(long, conflicts_with_all = ["rocm", "target", "all"])]
    no_matrix: bool,
    /// Accept a rule's findings, for the libraries that match or for all; can be repeated
    #[arg(long, value_name = "RULE[:LIBRARY]=REASON")]
    waive: Vec<Waiver>,
    /// Libraries that users' machines have, such as 'libmpi.so*'; can be repeated
    #[arg(long, value_name = "PATTERNS")]
    provided: Vec<Words<Pattern>>,
    /// The largest size that the wheel may have [default: the matrix's, else 100 MiB]
    #[arg(long, value_name = "SIZE")]
    max_wheel_size: Option<Size>,
    /// The largest size that an unpacked library may have [default: the matrix's, else none]
    #[arg(long, value_name = "SIZE")]
    max_library_size: Option<Size>,
    #[command(flatten)]
    select: Select,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    let selection = args.select.selection();
    // ROCM_VERSION alone asks for no matrix: many ROCm images set it.
    let release_by_flag = selection.rocm.as_ref().is_some_and(|rocm| rocm.origin == "--rocm");
    let selected_by_flag = release_by_flag || selection.all || !selection.names.is_empty();
    let matrix = match (args.no_matrix, global.matrix.as_deref()) {
        (true, Some(_)) => return Err(usage!("--no-matrix and --matrix contradict each other")),
        (true, None) => None,
        (false, named) if selected_by_flag => Some(MatrixFile::require(named)?),
        (false, named) => MatrixFile::find(named)?,
    };
    let overrides = Overrides {
        waive: args.waive.clone(),
        provided: args.provided.iter().flat_map(|words| words.iter().cloned()).collect(),
        max_wheel_size: args.max_wheel_size,
        max_library_size: args.max_library_size,
    };
    let mut scope = Scope::new(matrix, selection, overrides)?;
    let mut all: Vec<Finding> = Vec::new();
    for (index, wheel) in args.wheels.iter().enumerate() {
        let report = audit::check_file(wheel, |wheel| scope.expectations_for(wheel))?;
        if !global.json {
            ui::result(format_args!("{}{report}", if index > 0 { "\n" } else { "" }));
        }
        github::summary::audited(wheel, &report);
        all.extend(report.findings);
    }
    let unchecked = scope.targets_without_a_wheel();
    if !global.json {
        audit::causes(&unchecked).iter().for_each(|cause| ui::result(format_args!("\n{cause}")));
    }
    github::summary::unchecked(&unchecked);
    all.extend(unchecked);
    let passed = audit::passes(&all);
    github::annotate::findings(&all);
    actions::output("passed", passed.into());
    if global.json {
        let (waived, findings): (Vec<_>, Vec<_>) = all.iter().partition(|finding| finding.waived.is_some());
        ui::json(&serde_json::json!({"passed": passed, "findings": findings, "waived": waived}))?;
    }
    if !passed {
        ui::note(format_args!("reproduce: {}", Reproduction::of_this_call(&args.select.selection())));
    }
    Ok(ExitCode::from(u8::from(!passed)))
}
