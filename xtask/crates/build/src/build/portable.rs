//! What a build does so that its Linux libraries load on other machines. It links against the target's `glibc`.
//! While the toolchain is open, it also finds the libraries to bundle, so that `wheel` needs no toolchain.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::binary::{Format, Linkage};
use hipwheel_formats::python::PlatformTag;
use hipwheel_support::files::file_name;
use hipwheel_support::text::join;
use hipwheel_support::ui;
use hipwheel_toolchain::toolchain::OpenToolchain;
use hipwheel_toolchain::toolchain::sysroot::Sysroot;

use super::context::Context;
use super::runner::{Build, Products};
use super::symbols::check_symbols;
use crate::repair::{Dependency, Exempt, Finder};

const MISSING: &str = "install it in the toolchain, or add its folder to LD_LIBRARY_PATH in the target's `env`; \
                       if users have it, list it in `audit.provided`";

/// Gives the libraries to bundle for each native file, whose runpaths must still be those that the build gave it.
pub(crate) fn find_bundles(
    build: &Build,
    context: &Context,
    products: &Products,
) -> Result<Vec<Vec<Dependency>>> {
    let (spec, libraries, environment) = (build.spec, &products.natives, context.environment);
    let exempt = Exempt::new(&spec.audit, [&products.requires[..], &spec.requires].concat());
    // What is unreadable, or for another machine, is the audit's to report.
    let is_ours = |it: &Linkage| cfg!(unix) && (it.format, it.machine) == (Format::Elf, "x86_64");
    let linkages = Vec::from_iter(libraries.iter().map(|it| Linkage::of_file(&it.path).ok().filter(is_ours)));
    let mut own = BTreeSet::from_iter(libraries.iter().map(|it| file_name(it.name.as_ref())));
    own.extend(linkages.iter().flatten().filter_map(|it| it.soname.clone()));
    own.extend(spec.base_wheel().iter().flat_map(|base| base.libraries.clone()));
    let skip = |name: &str, needer: &str, linkage: &Linkage| {
        own.contains(&file_name(name.as_ref())) || exempt.covers(name, needer, linkage)
    };

    let (mut finder, mut bundles) = (None, Vec::new());
    for (library, linkage) in libraries.iter().zip(&linkages) {
        let (mut bundle, needer) = (Vec::new(), file_name(library.name.as_ref()));
        if linkage.as_ref().is_some_and(|it| it.needed.iter().any(|name| !skip(name, &needer, it))) {
            let scratch = build.workspace.build.join("hipwheel-bundle");
            let finder = finder.get_or_insert_with(|| {
                Finder::new(environment, scratch, MISSING).preferring(first_folders(build, context))
            });
            finder.requires.clone_from(&exempt.requires);
            finder.further = [products.journal.folders_of(&needer), sdk_folders(context.opened)].concat();
            bundle = finder.closure(&library.name, &library.path, &skip)?;
        }
        if let (Some(sysroot), Some(_)) = (&build.prepared.sysroot, linkage) {
            let siblings =
                Vec::from_iter(libraries.iter().map(|it| &*it.path).chain(bundle.iter().map(|it| &*it.file)));
            let folders = products.journal.folders_of(&needer);
            check_symbols(environment, sysroot, &library.name, &library.path, &siblings, &folders)?;
            warn_of_a_newer_floor(sysroot, &library.name, &library.path)?;
            bundle.iter().try_for_each(|it| warn_of_a_newer_floor(sysroot, &it.need.name, &it.file))?;
        }
        bundles.push(bundle);
    }
    Ok(bundles)
}

/// Gives the sysroot's runtimes, then the build's own `LD_LIBRARY_PATH`.
fn first_folders(build: &Build, context: &Context) -> Vec<String> {
    let lists =
        build.prepared.sysroot.iter().map(Sysroot::runtimes).chain(context.value_of("LD_LIBRARY_PATH"));
    join(lists, ":").split(':').filter(|it| it.starts_with('/')).map(str::to_owned).collect()
}

/// clang links its own OpenMP runtime from a folder that no command names.
fn sdk_folders(OpenToolchain { environment, sdk }: &OpenToolchain) -> Vec<String> {
    let Some(hip) = &sdk.hip else { return Vec::new() };
    let resources = environment.ask([&hip.clang, "-print-resource-dir"]).unwrap_or_default();
    let llvm = resources.rsplit_once("/clang/").map(|(folder, _)| folder);
    let of_llvm = llvm.into_iter().flat_map(|it| [it.to_owned(), format!("{it}/x86_64-unknown-linux-gnu")]);
    of_llvm.chain([format!("{}/lib", hip.root)]).collect()
}

/// The wheel's tag stays true, so this is no error.
fn warn_of_a_newer_floor(sysroot: &Sysroot, name: &str, file: &Path) -> Result<()> {
    let (tag, evidence) = PlatformTag::required_by(&Linkage::of_file(file)?)?;
    if !matches!(tag, PlatformTag::Manylinux(minor) if minor <= sysroot.glibc.minor) {
        ui::warn(format_args!(
            "the target asks for glibc {}, and {name} needs {tag} ({evidence}), so the wheel will too",
            sysroot.glibc
        ));
    }
    Ok(())
}
