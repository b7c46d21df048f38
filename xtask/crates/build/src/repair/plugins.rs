//! A library that opens others by its own place would not find them from inside a wheel.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use hipwheel_formats::binary::Linkage;
use hipwheel_formats::python::archive::{base_name, folder_of};
use hipwheel_formats::python::runpath::{Place, after_origin, place_of};
use hipwheel_support::error::Hint;
use hipwheel_toolchain::engine::{Environment, Job};

use super::find::expand;
use super::{Dependency, ElfImage};

/// Prints the files that match its arguments, each with the links in its folder resolved.
const MATCHES: &str = r#"
IFS=
for pattern; do for path in $pattern; do
  [ ! -f "$path" ] || printf '%s\n' "$(readlink -f -- "${path%/*}")/${path##*/}"
done; done"#;

/// Fails if the library, which is in `folder`, opens a plug-in there or by its runpaths whose name is not `is_met`.
pub fn refuse(
    environment: &Environment,
    library: &Dependency,
    linkage: &Linkage,
    folder: &str,
    is_met: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let Some(opened) = ElfImage::opened_by(&library.need.name, &library.file)? else { return Ok(()) };
    let matches = |patterns: &[String]| {
        let job = Job::new(["sh", "-c", MATCHES, "hipwheel"]).args(patterns);
        let printed = environment.capture(&job)?.success("the search for its plug-ins")?;
        anyhow::Ok(Vec::from_iter(printed.lines().map(str::to_owned)))
    };
    let runpaths = Vec::from_iter(linkage.runpaths.iter().filter_map(|path| expand(path, Some(folder))));
    let (finds_itself, mut patterns) = (ElfImage::read(&library.file)?.finds_itself, Vec::new());
    // A name that is put together counts by its fixed parts, unless those would match any library.
    let names = opened.iter().map(|name| name.replace("%s", "*").replace("%d", "*"));
    for name in names.filter(|name| !["*.so", "lib*.so", ".so"].contains(&base_name(name))) {
        if let Some(rest) = after_origin(&name) {
            patterns.push(format!("{folder}{rest}"));
        } else if !name.contains('/') {
            patterns.extend(runpaths.iter().map(|runpath| format!("{runpath}/{name}")));
        }
        patterns.extend(finds_itself.then(|| format!("{folder}/{}", name.trim_start_matches("*/"))));
    }
    let mut plugins = matches(&patterns)?;
    // A runpath to a folder below its own, from which it needs nothing, is there for plug-ins.
    for runpath in runpaths
        .iter()
        .filter(|it| !it.contains("..") && Path::new(it).parent().is_some_and(|it| it.starts_with(folder)))
    {
        let held = matches(&[format!("{runpath}/*.so*")])?;
        if !held.iter().any(|path| linkage.needed.iter().any(|name| name == base_name(path))) {
            plugins.extend(held);
        }
    }
    // The loader searches the system's folders for the copy too.
    let is_lost = |path: &&String| !is_met(base_name(path)) && place_of(folder_of(path)) != Place::Portable;
    let Some(plugin) = plugins.iter().find(is_lost) else { return Ok(()) };
    bail!(anyhow!("it opens {plugin} from its own place, and a copy in the wheel would not find that").hint(
        "install the library and its plug-ins into the package; or list the library as provided, or the plug-in \
         if the wheel can do without it"
    ))
}
