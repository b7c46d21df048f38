//! Checks what a driver has made while the toolchain is still open, and gives each file its record.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use hipwheel_compile::journal::NativeCpu;
use hipwheel_formats::rocm::{Architecture, Backend, Os};
use hipwheel_plan::matrix::Rule;
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{self, file_name};
use hipwheel_support::process::Log;
use hipwheel_support::text::{counted, join};

use super::context::Context;
use super::runner::{Build, Products};
use super::{NoHipCode, load, natives, portable};
use crate::artifact::Pep517Wheel;
use crate::artifact::device_code::{self, CompiledGpus};
use crate::artifact::library::BuiltLibrary;
use crate::artifact::record::Record;
use crate::repair::Dependency;

pub fn inspect(
    build: &Build,
    context: &Context,
    products: &Products,
    log: &mut Log,
) -> Result<(Option<Pep517Wheel>, Vec<BuiltLibrary>)> {
    let (spec, files) = (build.spec, &products.natives);
    // This comes first, since it follows the runpaths that the build gave the files.
    let bundles = portable::find_bundles(build, context, products)?;
    natives::finish(build, context.opened, files)?;
    if products.wheel.is_none() && spec.target.os == Os::Linux {
        load::check(build, context, products, &bundles, log)?;
    }

    let (mut libraries, mut codes) = (Vec::new(), Vec::new());
    for (file, bundle) in files.iter().zip(bundles) {
        let mut record = record(build, context, products, &file.name, &file.path)?;
        record.path = products.wheel.is_some().then(|| file.name.clone());
        record.bundle = bundle.iter().map(|dependency| dependency.need.clone()).collect();
        let code = CompiledGpus::read(&file.name, &file.path)?;
        // A file that the project ships ready-made is not this build's work.
        if !build.run.snapshot.holds(&record.sha256) {
            require_gpus(build, &code)?;
            record.native_cpu = products.journal.native_in(&record.library);
        }
        // A library that a step built reaches the wheel only as one that is bundled.
        for Dependency { need, file, .. } in &bundle {
            let code = CompiledGpus::read(&need.name, file)?;
            require_gpus(build, &code)?;
            codes.push(code);
            record.native_cpu.extend(products.journal.native_in(&need.name));
        }
        // The files of a base wheel have no records in the finished one, so the audit could not tell.
        let is_waived = spec.audit.waiver(Rule::NativeCpu, &record.library).is_some();
        if let Some(fault) = native_cpu_fault(&record).filter(|_| spec.base_wheel().is_some() && !is_waived) {
            bail!(anyhow!(fault));
        }
        codes.push(code);
        libraries.push(BuiltLibrary { path: file.path.clone(), record, bundle });
    }
    let has_loose_code = products.wheel.as_ref().is_some_and(|wheel| wheel.has_loose_code);
    if spec.target.backend() == Backend::Hip && spec.base_wheel().is_none() && !has_loose_code {
        device_code::require_some(&codes, &spec.audit).map_err(|error| NoHipCode::mark(build, error))?;
    }

    let Some(wheel) = &products.wheel else { return Ok((None, libraries)) };
    let record = record(build, context, products, &file_name(&wheel.path), &wheel.path)?;
    Ok((Some(Pep517Wheel { build: spec.id.clone(), path: wheel.path.clone(), record }), libraries))
}

fn require_gpus(build: &Build, code: &CompiledGpus) -> Result<()> {
    let spec = build.spec;
    match spec.base_wheel().filter(|_| spec.target.backend() != Backend::Hip) {
        Some(base) => code
            .require(base.gpus.iter().filter_map(Architecture::amd), &spec.audit)
            .hint("use `driver: pep517`, so that the backend is told the GPUs"),
        None => code.require(spec.target.gpus(), &spec.audit),
    }
}

fn record(build: &Build, context: &Context, products: &Products, name: &str, path: &Path) -> Result<Record> {
    let (sdk, wheel) = (&context.opened.sdk, products.wheel.as_ref());
    Ok(Record {
        hip: sdk.hip.as_ref().map(|hip| hip.version),
        compiler: sdk.compiler.clone(),
        toolchain: Some(build.prepared.provenance.clone()),
        source_digest: Some(build.run.snapshot.digest().to_owned()),
        settings: Some(build.spec.settings()),
        python: wheel.and(build.python.as_ref()).map(|python| python.interpreter.version),
        torch: build.spec.variant().torch_version().cloned(),
        torch_version: wheel.and_then(|wheel| wheel.torch.clone()),
        ..Record::planned(&file_name(Path::new(name)), files::sha256_file(path)?, &build.spec.target)
    })
}

/// Names the library's files that were compiled for the build machine's own CPU, if it has any.
pub(crate) fn native_cpu_fault(Record { library, native_cpu: files, .. }: &Record) -> Option<Fault> {
    const SHOWN: usize = 5;
    let rest = (files.len() > SHOWN).then(|| format!("and {}", counted(files.len() - SHOWN, "more file")));
    let causes = join(files.iter().take(SHOWN).map(ToString::to_string).chain(rest), ", ");
    let why = format!("{library} may crash on other CPUs: {causes} [native-cpu]");
    (!files.is_empty()).then(|| Fault::new(why).hint(NativeCpu::FIX))
}
