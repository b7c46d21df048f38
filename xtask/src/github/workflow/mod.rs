//! The release workflow, made from the plan.

mod building;
mod check;
mod file;
mod jobs;
mod publishing;
mod releases;
mod resume;
mod steps;
mod syntax;
mod testing;
mod triggers;
mod trust;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_yaml::Mapping;

pub use file::Generated;
use jobs::Jobs;
use syntax::{Job, Workflow, mapping};

use hipwheel_plan::matrix::{FILE_NAME, MatrixFile};
use hipwheel_plan::plan::{self, Plan, Selection};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, file_name, slashed};
use hipwheel_support::{ui, usage};

const MAX_FILE_BYTES: usize = 500_000;

/// Where the matrix lies in its repository.
struct Location {
    top: PathBuf,
    matrix: PathBuf,
}

impl Location {
    /// Outside git, the matrix's folder is taken to be the top.
    fn find(file: &MatrixFile) -> Result<Self> {
        let folder = file.places().root;
        let top = files::repository_of(&folder).unwrap_or(&folder).to_owned();
        let location = Self { top, matrix: file.path().to_owned() };
        let path = location.beside_matrix(file.path());
        let is_special = |c: char| c.is_control() || "*?[]{}\\".contains(c);
        if path.contains(is_special) || path.starts_with(['!', '#', '~', ' ']) {
            return Err(usage!("GitHub would read the path `{path}` as a pattern or an expression")
                .hint("give it a plainer name"));
        }
        Ok(location)
    }

    /// Gives a path in the matrix's folder, as an action's input names it.
    fn beside_matrix(&self, path: &Path) -> String {
        slashed(path.strip_prefix(&self.top).unwrap_or(path))
    }

    /// Commands run in the matrix's folder.
    fn command(&self) -> String {
        match file_name(&self.matrix) {
            name if name == FILE_NAME => "hipwheel".to_owned(),
            name => format!("hipwheel --matrix {}", shell_words::quote(&format!("./{name}"))),
        }
    }
}

pub fn generate(file: MatrixFile) -> Result<Generated> {
    let location = Location::find(&file)?;
    let plan = released(file)?;
    plan.warnings.iter().for_each(ui::warn);
    check::release(&plan)?;
    let settings = &plan.file.matrix.workflow;
    let install = settings.install.as_ref().ok_or_else(|| {
        let hint = "add a command that leaves it on PATH, such as\n  \
                    workflow: {install: cargo install --locked --git URL --rev COMMIT hipwheel}";
        plan.file
            .error_at("workflow", Fault::new("the workflow needs to know how to install hipwheel").hint(hint))
    })?;

    let mut run = mapping([("shell", "bash")]);
    if plan.places.root != location.top {
        run.insert("working-directory".into(), location.beside_matrix(&plan.places.root).into());
    }
    let workflow = Workflow {
        name: settings.name.to_string(),
        on: triggers::events(settings, &plan.targets.iter().map(|target| target.os).collect()),
        permissions: Mapping::new(),
        concurrency: triggers::concurrency(settings),
        env: trust::variables(settings),
        defaults: mapping([("run", run)]),
        jobs: Jobs::generate(&plan, &location, install),
    };
    let source = location.beside_matrix(&location.matrix);
    let generated = Generated::new(location.top, source, &workflow.name, &workflow.to_yaml());
    if generated.text.len() > MAX_FILE_BYTES {
        let why = Fault::new("the workflow would be over GitHub's limit of 500 KB")
            .hint("split the targets over two matrices");
        return Err(plan.file.error_at("targets", why));
    }
    Ok(generated)
}

/// Counts the jobs of the matrix's workflow, if the matrix has a release. Not every run starts them all.
pub fn count_jobs(file: MatrixFile) -> Option<usize> {
    let (location, plan) = (Location::find(&file).ok()?, released(file).ok()?);
    Some(Jobs::generate(&plan, &location, "").iter().map(Job::copies).sum())
}

/// Selects the released targets of every OS.
fn released(file: MatrixFile) -> Result<Plan> {
    let mut plan = plan::plan(file, &Selection { optional: true, ..Selection::default() })?;
    plan.select(plan.listed.iter().filter(|target| target.release).cloned().collect());
    check::targets(&plan)?;
    plan.add_warnings();
    Ok(plan)
}
