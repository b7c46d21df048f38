//! Reads a project's build files, and writes the files that hipwheel needs there.

mod axes;
mod cmake;
mod draft;
mod driver;
mod layout;
mod packages;
mod python;
mod receiver;
mod script;
mod survey;
mod switches;
mod text;
mod warnings;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_build::build::NoHipCode;
use hipwheel_plan::matrix::MatrixFile;
use hipwheel_plan::plan::{self, Selection};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_support::usage;

use draft::Draft;
use layout::{Layout, existing_folder};
use switches::Settings;

const LOADER: &str = include_str!("../../assets/_loader.py");
const IGNORED: [&str; 3] = [".hipwheel", "output", "dist"];

#[derive(Debug, clap::Args)]
#[group(id = "init")]
pub struct Options {
    /// The project's folder; CMakeLists.txt and pyproject.toml may each be one folder further down [default: this one]
    pub source: Option<PathBuf>,
    /// The import package that receives the libraries, where there are several
    #[arg(long, value_name = "NAME")]
    pub package: Option<String>,
    /// Also add _loader.py to the package; it picks the library that fits the user's runtime
    #[arg(long)]
    pub loader: bool,
}

/// Gives the files that it wrote or added to. Nothing is written unless all is in order.
pub fn init(matrix: &Path, options: &Options) -> Result<Vec<PathBuf>> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if exists(matrix) && !options.loader {
        return Err(usage!("{} already exists, and init never overwrites a file", matrix.display())
            .hint("move it away to start again"));
    }
    let home = existing_folder(std::path::absolute(matrix)?.parent().context("the matrix needs a folder")?)?;
    let layout = Layout::find(&existing_folder(options.source.as_deref().unwrap_or(Path::new(".")))?)?;
    let draft = Draft::new(layout, options.package.as_deref())?;
    let loader = draft.layout.python.join(&draft.package.folder).join("_loader.py");
    if options.loader && exists(&loader) {
        return Err(usage!("{} already exists, and init never overwrites a file", loader.display()));
    }

    let mut written = Vec::new();
    if !exists(matrix) {
        let (path, text) = (home.join(files::file_name(matrix)), text::matrix(&draft, &home));
        let checked = MatrixFile::parse(path.clone(), &text)
            .and_then(|file| plan::plan(file, &Selection { optional: true, ..Selection::default() }));
        checked.context("the project gives no valid matrix")?;
        files::write(&path, text)?;
        written.push(path);
        written.extend(ignore(&home.join(".gitignore"))?);
        match draft.reason {
            Some(reason) => ui::status("Driver", format_args!("pep517, because {reason}")),
            None => ui::status("Driver", "cmake, because the backend only has to pack the Python files"),
        }
        warnings::for_draft(&draft).iter().for_each(ui::advise);
    }
    if options.loader {
        files::write(&loader, LOADER)?;
        written.push(loader);
        explain_loader(&draft);
    }
    Ok(written)
}

/// Names the project's switches about GPUs that the matrix of a build without HIP code has not set.
pub fn name_switches(build: &NoHipCode) -> Option<String> {
    let draft = Draft::new(Layout::find(&build.source).ok()?, build.package.split('.').next()).ok()?;
    let mut names = Vec::new();
    for (key, Settings { sure, suggested, .. }) in [("env", &draft.env), ("cmake", &draft.options().0)] {
        let noticed = suggested.iter().filter(|(name, _)| switches::is_about_gpus(name)).cloned();
        let unset =
            sure.clone().into_iter().chain(noticed).filter(|it| build.given.get(&it.0) != Some(&it.1));
        names.extend(unset.take(8).map(|(name, value)| format!("`{key}: {{{name}: \"{value}\"}}`")));
    }
    (!names.is_empty()).then(|| format!("the project reads these switches: {}", names.join(", ")))
}

/// Appends the lines that `file` lacks, and gives the file if there were any.
fn ignore(file: &Path) -> Result<Option<PathBuf>> {
    let bytes = if file.exists() { fs_err::read(file)? } else { Vec::new() };
    let text = hipwheel_support::text::decode(&bytes);
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let is_there = |name: &&str| text.lines().any(|line| line.trim_end().trim_matches('/') == *name);
    let missing = IGNORED.into_iter().filter(|name| !is_there(name));
    let missing = join(missing.map(|name| format!("/{name}/{end}")), "");
    if missing.is_empty() {
        return Ok(None);
    }
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { end };
    let mut opened = fs_err::OpenOptions::new().create(true).append(true).open(file)?;
    opened.write_all(format!("{gap}{missing}").as_bytes())?;
    Ok(Some(file.to_owned()))
}

fn explain_loader(draft: &Draft) {
    let package = &draft.package.name;
    let name = draft.loader_name().unwrap_or_else(|| {
        let name = package.replace('.', "_");
        let why = format!("the loader looks for files like lib{name}_rocm72.so, and CMake makes none");
        ui::advise(
            &Fault::new(why).hint("end its OUTPUT_NAME with `_rocm` and HIP's major and minor version"),
        );
        name
    });
    ui::note(format_args!(
        "Load the library in {package} with:\n    import pathlib\n    from ._loader import Loader\n    \
         library = Loader(\"{name}\", \"{}\", pathlib.Path(__file__).parent).load_gpu()",
        name.to_uppercase().replace(['-', '.'], "_")
    ));
}
