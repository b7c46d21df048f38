//! What a build does so that its Linux libraries load on other machines. It links against the target's `glibc`.
//! While the toolchain is open, it also finds the libraries to bundle, so that `wheel` needs no toolchain.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use hipwheel_compile::journal::{Journal, NativeCpu};
use hipwheel_formats::binary::{Format, Linkage};
use hipwheel_formats::python::PlatformTag;
use hipwheel_plan::plan::{Plan, Target};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, file_name};
use hipwheel_support::text::{counted, join};
use hipwheel_support::ui;
use hipwheel_toolchain::toolchain::sysroot::Sysroot;
use hipwheel_toolchain::toolchain::{self, Entered, Ready};

use super::Options;
use super::symbols::check_symbols;
use super::target::Build;
use crate::artifact::collect::Found;
use crate::artifact::record::Record;
use crate::repair::{Dependency, Exempt, Finder};

const MISSING: &str = "install it in the toolchain, or add its folder to LD_LIBRARY_PATH in the target's `env`; \
                       if users have it, list it in `audit.provided`";

/// The target's toolchain, with the sysroot for its `glibc`.
pub fn toolchain(plan: &Plan, target: &Target, options: &Options) -> Result<Ready> {
    let ready = toolchain::prepare(target, &plan.places, &options.toolchain)?;
    with_sysroot(ready, plan, target, options)
}

pub fn with_sysroot(ready: Ready, plan: &Plan, target: &Target, options: &Options) -> Result<Ready> {
    let Some(glibc) = target.glibc else { return Ok(ready) };
    ready.with_glibc(glibc, &plan.places.log("glibc.toolchain"), &options.toolchain)
}

/// What was found out about one library.
#[derive(Debug, Default)]
pub struct Portability {
    pub bundle: Vec<Dependency>,
    pub native_cpu: Vec<NativeCpu>,
}

impl Portability {
    pub fn noted_in(&self, record: Record) -> Record {
        let bundle = self.bundle.iter().map(|it| it.need.clone()).collect();
        Record { bundle, native_cpu: self.native_cpu.clone(), ..record }
    }
}

pub struct Survey<'a> {
    pub build: &'a Build<'a>,
    pub entered: &'a Entered,
    pub journal: Journal,
    /// The wheel's requirements. A package among them may bring libraries.
    pub requires: Vec<String>,
    /// The names of the libraries that other builds give to the wheel.
    pub beside: Vec<String>,
}

impl Survey<'_> {
    /// Gives one result for each of `libraries`. Their runpaths must still be those that the build gave them.
    pub fn run(&self, libraries: &[Found]) -> Result<Vec<Portability>> {
        let Build { plan, target, ready, snapshot, workspace, .. } = self.build;
        let added = target.wheel.requires.iter().flat_map(|it| it.iter()).cloned();
        let exempt =
            Exempt::new(&plan.file.matrix.audit, self.requires.iter().cloned().chain(added).collect());
        // What is unreadable, or for another machine, is the audit's to report.
        let read = |it: &Found| {
            Linkage::of_file(&it.path).ok().filter(|it| (it.format, it.machine) == (Format::Elf, "x86_64"))
        };
        let linkages: Vec<Option<Linkage>> = libraries.iter().map(read).collect();
        let sonames = linkages.iter().flatten().filter_map(|it| it.soname.clone());
        let names = libraries.iter().map(|it| file_name(it.name.as_ref()));
        let own: BTreeSet<String> = names.chain(sonames).chain(self.beside.clone()).collect();
        let skip = |name: &str, needer: &str, linkage: &Linkage| {
            own.contains(&file_name(name.as_ref())) || exempt.covers(name, needer, linkage)
        };
        let (mut finder, mut all) = (None, Vec::new());
        for (library, linkage) in libraries.iter().zip(&linkages) {
            let (mut found, needer) = (Portability::default(), file_name(library.name.as_ref()));
            if linkage.as_ref().is_some_and(|it| it.needed.iter().any(|name| !skip(name, &needer, it))) {
                let scratch = workspace.build.join("hipwheel-bundle");
                let finder = finder.get_or_insert_with(|| {
                    Finder::new(&self.entered.environment, scratch, MISSING).preferring(self.first_folders())
                });
                finder.further = [self.journal.folders_of(&needer), self.sdk_folders()].concat();
                found.bundle = finder.closure(&library.name, &library.path, &skip)?;
            }
            if let (Some(sysroot), Some(_)) = (&ready.sysroot, linkage) {
                let bundled = found.bundle.iter().map(|it| &*it.file);
                let siblings = Vec::from_iter(libraries.iter().map(|it| &*it.path).chain(bundled));
                let (environment, folders) = (&self.entered.environment, self.journal.folders_of(&needer));
                check_symbols(environment, sysroot, &library.name, &library.path, &siblings, &folders)?;
                warn_of_a_newer_floor(sysroot, &library.name, &library.path)?;
                found
                    .bundle
                    .iter()
                    .try_for_each(|it| warn_of_a_newer_floor(sysroot, &it.need.name, &it.file))?;
            }
            found.native_cpu = self.journal.native_in(&needer);
            if !found.native_cpu.is_empty() && snapshot.holds(&files::sha256_file(&library.path)?) {
                found.native_cpu.clear();
            }
            all.push(found);
        }
        Ok(all)
    }

    /// The sysroot's runtimes, then the matrix's `LD_LIBRARY_PATH` with its placeholders filled.
    fn first_folders(&self) -> Vec<String> {
        const NAME: &str = "LD_LIBRARY_PATH";
        let (Build { plan, target, ready, workspace, .. }, Entered { environment, sdk }) =
            (self.build, self.entered);
        let values = (target.values())
            .with("source", Some(environment.path(&workspace.source)))
            .with("sdk", sdk.hip.as_ref().map(|hip| hip.root.clone()));
        let typed = [&target.wheel.env, &target.env].into_iter().filter_map(|it| values.fill(it.get(NAME)?));
        let passed = std::env::var(NAME).ok().filter(|_| plan.project().pass_env.iter().any(|it| it == NAME));
        let lists: Vec<String> =
            ready.sysroot.iter().map(Sysroot::runtimes).chain(typed).chain(passed).collect();
        lists
            .iter()
            .flat_map(|list| list.split(':'))
            .filter(|it| it.starts_with('/'))
            .map(str::to_owned)
            .collect()
    }

    /// clang links its own OpenMP runtime from a folder that no command names.
    fn sdk_folders(&self) -> Vec<String> {
        let Some(hip) = &self.entered.sdk.hip else { return Vec::new() };
        let resources = self.entered.environment.ask([&hip.clang, "-print-resource-dir"]).unwrap_or_default();
        let llvm = resources.rsplit_once("/clang/").map(|(folder, _)| folder);
        let of_llvm =
            llvm.into_iter().flat_map(|it| [it.to_owned(), format!("{it}/x86_64-unknown-linux-gnu")]);
        of_llvm.chain([format!("{}/lib", hip.root)]).collect()
    }
}

pub fn warn_of_native_cpu(library: &str, files: &[NativeCpu]) {
    const SHOWN: usize = 5;
    if !files.is_empty() {
        let rest =
            (files.len() > SHOWN).then(|| format!("and {}", counted(files.len() - SHOWN, "more file")));
        let causes = join(files.iter().take(SHOWN).map(ToString::to_string).chain(rest), ", ");
        let why = format!("{library} may crash on other CPUs: {causes} [native-cpu]");
        ui::advise(&Fault::new(why).hint(NativeCpu::FIX));
    }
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
