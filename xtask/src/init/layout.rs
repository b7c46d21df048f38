//! Where a project's two halves lie.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{file_name, slashed};
use hipwheel_support::text::join;
use hipwheel_support::usage;

const CMAKE: &[&str] = &["CMakeLists.txt"];
const PYTHON: &[&str] = &["pyproject.toml", "setup.py"];
/// A CMakeLists.txt or pyproject.toml in one of these folders is another project's.
const ASIDE: [&str; 5] = ["benchmarks", "docs", "examples", "test", "tests"];

/// Absolute folders. Each of the last two is the source, or lies directly in it.
pub struct Layout {
    pub source: PathBuf,
    pub cmake: Option<PathBuf>,
    pub python: PathBuf,
}

impl Layout {
    pub fn find(folder: &Path) -> Result<Self> {
        let (cmake, python) = (holder(folder, CMAKE).ok(), holder(folder, PYTHON)?);
        let is_one = cmake.as_ref().is_none_or(|cmake| *cmake == python);
        Ok(Self { source: if is_one { python.clone() } else { folder.to_owned() }, cmake, python })
    }
}

/// Gives `folder` if it has one of `names`, else the only folder in it that does.
fn holder(folder: &Path, names: &[&str]) -> Result<PathBuf> {
    let holds = |folder: &Path| names.iter().any(|name| folder.join(name).is_file());
    if holds(folder) {
        return Ok(folder.to_owned());
    }
    let entries = fs_err::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut inner: Vec<PathBuf> =
        entries.filter(|it| holds(it) && !ASIDE.contains(&&*file_name(it))).collect();
    inner.sort();
    let lacks = format!("{} has no {}", folder.display(), names[0]);
    match &inner[..] {
        [only] => Ok(only.clone()),
        [] => Err(usage!("{lacks}").hint("run init in the project's folder, or name that folder")),
        several => Err(usage!("{lacks}, and several folders in it do")
            .hint(format!("name the project's: {}", join(several.iter().map(|it| file_name(it)), " or ")))),
    }
}

pub fn existing_folder(path: &Path) -> Result<PathBuf> {
    let found = dunce::canonicalize(path).ok().filter(|path| path.is_dir());
    found.ok_or_else(|| usage!("{} is not a folder", path.display()))
}

/// Gives the way from one absolute folder to another. It is `None` where they are the same.
pub fn way(from: &Path, to: &Path) -> Option<String> {
    let way = from.ancestors().enumerate().find_map(|(steps, above)| {
        Some(std::iter::repeat_n(Path::new(".."), steps).chain([to.strip_prefix(above).ok()?]).collect())
    });
    let way: PathBuf = way.unwrap_or_else(|| to.to_owned());
    Some(slashed(way.components().as_path())).filter(|text| !text.is_empty())
}
