//! Gives the new offload driver's steps the shape of the old driver's.
//!
//! The new driver packs every GPU's bitcode into one file. clang-linker-wrapper then generates the code for all
//! of them and bundles it. Here each GPU gets its own run of those two, and one last step bundles the results.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::{file_name, fingerprint};

use super::steps::{self, Step, Steps, UNKNOWN};
use crate::protocol::Connection;

/// These programs start others, which `-###` does not list.
const HELPERS: [(&str, &[&str]); 2] = [
    ("clang-linker-wrapper", &["clang", "ld.lld", "clang-offload-bundler"]),
    ("clang-offload-bundler", &["llvm-objcopy"]),
];

/// Gives what each step starts in turn. LLVM's tools look beside themselves first, and then on `PATH`.
pub fn helpers(steps: &[Step]) -> Vec<String> {
    let mut found = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        let (program, is_last) = (Path::new(&step[0]), at + 1 == steps.len());
        // The bundler needs no other program for a bundle that the host step embeds.
        let listed =
            HELPERS.iter().filter(|(name, _)| steps::runs(step, name) && (is_last || is_wrapper(step)));
        let real = program.canonicalize().unwrap_or_else(|_| program.into());
        let find = |name| which::which(real.with_file_name(name)).or_else(|_| which::which(name)).ok();
        found.extend(
            listed.flat_map(|(_, names)| names.iter()).filter_map(find).map(|it| it.display().to_string()),
        );
    }
    found
}

fn is_wrapper(step: &Step) -> bool {
    steps::runs(step, "clang-linker-wrapper")
}

/// Leaves any other driver's steps as they are. `identity` stands for the compiler.
pub fn unwrap(all: &Steps, server: &mut Connection, identity: &str, scratch: &str) -> Result<Vec<Step>> {
    let [compiles @ .., packager, wrapper, host] = &all.list[..] else { return Ok(all.list.clone()) };
    if !is_wrapper(wrapper) || !wrapper.iter().any(|it| it == "--emit-fatbin-only") {
        return Ok(all.list.clone());
    }
    let (package, bundle) = steps::output(packager).zip(steps::output(wrapper)).context(UNKNOWN)?;
    let images: Vec<&String> = packager.iter().filter(|it| it.starts_with("--image=")).collect();
    ensure!(images.len() == compiles.len() && wrapper.iter().any(|it| it == package), UNKNOWN);
    let shape: Vec<String> = packager
        .iter()
        .chain(wrapper)
        .map(|it| steps::replace_temporaries(it, scratch, |_| String::new()))
        .collect();
    let subject = format!("bundler {identity} {}", fingerprint(&shape));
    let mut bundler = server.once(subject, |_| Ok((bundler_of(packager, wrapper, scratch)?, false)))?;
    let ids: Vec<String> = steps::bundle_ids(&bundler).map(Into::into).collect();
    let mut inputs = vec!["/dev/null".to_owned(); ids.len()];
    ensure!(ids.len() == images.len() + 1, UNKNOWN);

    let mut list = Vec::new();
    for (number, (compile, image)) in compiles.iter().zip(images).enumerate() {
        let field = |name| steps::image_field(image, name).context(UNKNOWN);
        let gpu = field("arch=")?;
        let place = ids.iter().position(|id| steps::gpu_of(id) == gpu).context(UNKNOWN)?;
        ensure!(steps::output(compile) == Some(field("file=")?), UNKNOWN);
        let [packed, linked, code] =
            ["out", "hipfb", "hsaco"].map(|it| format!("{scratch}/gpu-{number}.{it}"));
        let is_for_others = |word: &str| {
            word.starts_with("--image=") && word != image
                || word.strip_prefix("--should-extract=").is_some_and(|it| it != gpu)
                || ["--compress", "--wrapper-jobs"].iter().any(|it| word.starts_with(it))
        };
        let alone = |step: &Step| -> Step {
            let renamed = |word: &String| match word {
                _ if word == package => packed.clone(),
                _ if word == bundle => linked.clone(),
                _ => word.clone(),
            };
            step.iter().filter(|it| !is_for_others(it)).map(renamed).collect()
        };
        let unbundler = vec![
            bundler[0].clone(),
            "-unbundle".to_owned(),
            "-type=o".to_owned(),
            format!("-targets={}", ids[place]),
            format!("-input={linked}"),
            format!("-output={code}"),
        ];
        list.extend([compile.clone(), alone(packager), alone(wrapper), unbundler]);
        inputs[place] = code;
    }
    bundler.extend(inputs.iter().map(|it| format!("-input={it}")).chain([format!("-output={bundle}")]));
    list.extend([bundler, host.clone()]);
    Ok(list)
}

/// Gives the bundler's command, without its files. The wrapper picks the options and the order of the GPUs, and tells
/// them in a dry run, for which empty images do.
fn bundler_of(packager: &Step, wrapper: &Step, scratch: &str) -> Result<Step> {
    let images = packager.iter().filter_map(|it| steps::image_field(it, "file="));
    let images: Vec<&str> = images.collect();
    images.iter().try_for_each(|path| fs_err::write(path, ""))?;
    let run = |step: &Step, more: &[&str]| {
        let mut command = Command::new(&step[0]);
        let output =
            command.args(&step[1..]).args(more).env("TMPDIR", scratch).stdin(Stdio::null()).output()?;
        ensure!(output.status.success(), "{} failed in a dry run", file_name(step[0].as_ref()));
        Ok(String::from_utf8_lossy(&output.stderr).into_owned())
    };
    run(packager, &[])?;
    let printed = run(wrapper, &["--dry-run"])?;
    // Only the program is quoted, so the files, which come last, cannot be read back.
    let words = |line: &str| shell_words::split(line.split(" -input=").next()?).ok();
    let mut listed = printed.lines().filter_map(words).filter(|step| !step.is_empty());
    listed.rfind(|step| steps::runs(step, "clang-offload-bundler")).context(UNKNOWN)
}
