use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hipwheel_build::repair::{Editor, Finder};
use hipwheel_build::wheel::{self, Contents, Packer, Repair};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::rocm::Os;
use hipwheel_plan::matrix::{AuditSettings, Pattern, Waiver, Words};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, Partial, file_name};
use hipwheel_support::usage;
use hipwheel_support::{places, ui};
use hipwheel_toolchain::engine::{Access, Environment, RootFs};
use hipwheel_toolchain::toolchain;

use crate::cli::Global;

#[derive(Debug, clap::Args)]
#[command(after_help = "Libraries are looked for as this machine's loader would, with LD_LIBRARY_PATH.\n\n\
    Examples:\n  hipwheel repair dist/*.whl\n  hipwheel repair x.whl --out fixed --provided 'libmpi.so*'")]
pub struct Args {
    /// The wheels, which are never changed
    #[arg(required = true, value_name = "WHEEL", value_parser = super::existing_file)]
    wheels: Vec<PathBuf>,
    /// The folder for the repaired wheels
    #[arg(long, value_name = "DIR", default_value = "wheelhouse")]
    out: PathBuf,
    /// Libraries that users' machines have, which are not bundled; can be repeated
    #[arg(long, value_name = "PATTERNS")]
    provided: Vec<Words<Pattern>>,
    /// Bundle nothing for a library whose `platform-tag` is waived, as for `audit`
    #[arg(long, value_name = "RULE[:LIBRARY]=REASON")]
    waive: Vec<Waiver>,
    /// Of a library's several copies, such as libx.so and libx.so.1, keep only these; can be repeated
    #[arg(long, value_name = "PATTERNS")]
    keep: Vec<Words<Pattern>>,
    /// Take symbol tables and debug data out of the libraries, which is the default
    #[arg(long, overrides_with = "no_strip")]
    strip: bool,
    /// Leave symbol tables and debug data in the libraries
    #[arg(long)]
    no_strip: bool,
    /// The folder for the debug files
    #[arg(long, value_name = "DIR", default_value = "output/debug")]
    debug_out: PathBuf,
    /// Fail if patchelf has not been fetched yet
    #[arg(long)]
    offline: bool,
}

pub fn run(global: &Global, args: &Args) -> Result<ExitCode> {
    if cfg!(windows) {
        return Err(usage!(
            "`repair` bundles the libraries of the machine that it runs on, so it needs Linux"
        ));
    }
    // Nothing reaches `--out` unless every wheel could be repaired.
    let temporary = tempfile::Builder::new().prefix("hipwheel-repair-").tempdir()?;
    let scratch = Partial::new(std::path::absolute(temporary.path())?)?;
    let mut host = Environment::open(&RootFs::Host, Access::default())?;
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = std::env::split_paths(&searched).filter_map(|folder| std::path::absolute(folder).ok());
    host.variables
        .insert("LD_LIBRARY_PATH".to_owned(), std::env::join_paths(searched)?.to_string_lossy().into());
    let hint = "install it, or add its folder to LD_LIBRARY_PATH; if users have it, name it with --provided";
    let mut finder = Finder::new(&host, scratch.folder.join("found"), hint);

    let mut made: Vec<(PathBuf, PathBuf)> = Vec::new();
    for (index, wheel) in args.wheels.iter().enumerate() {
        let folder = files::fresh_folder(scratch.folder.join(index.to_string()))?;
        let from = repair(args, wheel, &folder, &mut finder)
            .with_context(|| format!("cannot repair {}", wheel.display()))?;
        let to = args.out.join(file_name(&from));
        let is_target = |input: &&PathBuf| {
            to.canonicalize().is_ok_and(|to| input.canonicalize().is_ok_and(|it| it == to))
        };
        if let Some(input) = args.wheels.iter().find(is_target) {
            return Err(usage!("the repaired wheel would replace {}", input.display())
                .hint("name another folder with --out"));
        }
        if made.iter().any(|(_, other)| *other == to) {
            return Err(usage!("two of the wheels would both become {}", to.display()));
        }
        made.push((from, to));
    }
    let moved = made.iter().map(|(from, _)| wheel::move_into(from, &args.out, &args.debug_out));
    super::print_paths(global, "wheels", &moved.collect::<Result<Vec<_>>>()?)
}

/// Gives the repaired wheel, which waits in `scratch`.
fn repair(args: &Args, wheel: &Path, scratch: &Path, finder: &mut Finder) -> Result<PathBuf> {
    let contents = match WheelName::from_path(wheel)? {
        name if name.os() == Some(Os::Windows) || name.platform.starts_with("macosx") => None,
        _ => Contents::from_wheel(wheel, scratch)?,
    };
    let Some(mut contents) = contents else {
        ui::warn(format_args!("{} has no Linux library, and is copied as it is", file_name(wheel)));
        let copy = scratch.join(file_name(wheel));
        return files::publish_copy(scratch, wheel, &copy).map(|()| copy);
    };
    let options = toolchain::Options { offline: args.offline, ..Default::default() };
    let provided = Words(args.provided.iter().flat_map(|words| words.iter().cloned()).collect());
    let repair = Repair {
        audit: &AuditSettings { provided, waive: args.waive.clone(), ..Default::default() },
        keep: &|name| args.keep.iter().flat_map(|words| words.iter()).any(|pattern| pattern.matches(name)),
        strip: !args.no_strip,
        editor: &Editor::new(places::home()?.join("logs/patchelf.log"), &options),
    };
    contents.repair(&repair, Some(finder))?;
    ui::status("Tagging", contents.retag_platform(None)?);
    contents.write(&Packer::new(scratch)?, scratch)
}
