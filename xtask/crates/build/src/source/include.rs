//! `project.include`: files that are copied although git ignores them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::GlobBuilder;
use hipwheel_plan::matrix::Subfolder;
use hipwheel_plan::plan::Plan;
use hipwheel_support::error::{Fault, Hint};

use super::leftovers::FOLDER_NAMES;

/// Gives each file or link under `top` that a pattern names, or that lies in a folder which it names.
pub fn files(top: &Path, plan: &Plan) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for (index, typed) in plan.project().include.iter().enumerate() {
        let refuse = |fault: Fault| plan.file.error_at(&format!("project/include/{index}"), fault);
        let pattern = typed.parse::<Subfolder>().map_err(|why| refuse(why.into()))?.to_string();
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        let glob = glob.map_err(|why| refuse(Fault::new(why)))?.compile_matcher();
        // Only the folder before the first wildcard has to be read.
        let start: PathBuf =
            pattern.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).collect();
        let is_ours = |entry: &walkdir::DirEntry| {
            FOLDER_NAMES.iter().any(|name| entry.file_name() == *name)
                || [plan.places.root.join("output"), plan.places.dist()].iter().any(|it| it == entry.path())
        };
        let before = found.len();
        let walk = walkdir::WalkDir::new(top.join(start)).follow_root_links(false).into_iter();
        for entry in walk.filter_entry(|entry| !is_ours(entry)).flatten() {
            let name = entry.path().strip_prefix(top)?;
            if !entry.file_type().is_dir() && name.ancestors().any(|it| glob.is_match(it)) {
                found.push(entry.into_path());
            }
        }
        if found.len() == before {
            let why = Fault::new(format!("no file of the source matches `{typed}`"));
            return Err(refuse(
                why.hint("make it before the build; in the workflow, `workflow.setup` can do that"),
            ));
        }
    }
    Ok(found)
}
