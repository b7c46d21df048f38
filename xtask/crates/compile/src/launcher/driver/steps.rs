//! The programs that a compiler driver would run for a command, as `-###` prints them.
//!
//! A split runs these very commands, so it needs no knowledge of what the flags mean, and whatever reaches
//! the compiler through a variable, a configuration file or a wrapper is in the key.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::file_name;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::launcher::command::call::Call;

pub const UNKNOWN: &str = "the compiler uses a driver mode that hipwheel cannot split";

/// A program and its arguments.
pub type Step = Vec<String>;

#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Steps {
    pub list: Vec<Step>,
    /// This is what the driver itself has to say, such as an unused flag.
    pub warnings: String,
}

/// The steps of a HIP compile, by the pass that they belong to.
#[derive(Debug, PartialEq)]
pub struct Split {
    pub devices: Vec<(String, Vec<Step>)>,
    /// These are the steps that gather the device code and compile the host code, in the driver's order.
    pub host: Vec<Step>,
}

impl Steps {
    /// The driver puts the names of its temporary files in `scratch`. An error is a reason not to split.
    pub fn ask_driver(call: &Call, scratch: &Path) -> Result<Self> {
        // Clang writes them byte by byte, and a pipe would wake this process for each.
        let mut file = File::from(memfd_create("steps", MemfdFlags::CLOEXEC)?);
        let mut command = call.command();
        command.arg("-###").env("TMPDIR", scratch).stdin(Stdio::null()).stdout(Stdio::null());
        let mut printed = String::new();
        let is_listed = command.stderr(file.try_clone()?).status().is_ok_and(|it| it.success())
            && file.rewind().and_then(|()| file.read_to_string(&mut printed)).is_ok();
        Self::parse(&printed)
            .filter(|_| is_listed)
            .context("the compiler does not list its steps under `-###`")
    }

    fn parse(printed: &str) -> Option<Self> {
        let mut steps = Self { list: Vec::new(), warnings: String::new() };
        for line in printed.lines().filter(|line| *line != " (in-process)") {
            if line.starts_with(' ') {
                steps.list.push(shell_words::split(line).ok().filter(|step| !step.is_empty())?);
            } else if line.contains("error: ") {
                return None;
            } else if line.contains("warning: ") {
                steps.warnings.extend([line, "\n"]);
            }
        }
        (!steps.list.is_empty()).then_some(steps)
    }

    pub fn has_device_code(&self) -> bool {
        self.list.iter().any(is_device_compile)
    }
}

impl Split {
    /// Accepts one shape only: a chain of steps for each architecture, then one step that gathers their
    /// outputs. The host's compile embeds what that makes or, with `-fgpu-rdc`, is gathered too.
    pub fn from_steps(steps: &[Step]) -> Result<Self> {
        let is_host = |step: &Step| is_compile(step) && !is_device_compile(step);
        let feeds = |step: &Step, next: &Step| output(step).is_some_and(|it| names(next, it));
        let (chains, gatherer) = match steps {
            [chains @ .., gatherer, host] if is_host(host) && feeds(gatherer, host) => (chains, gatherer),
            [chains @ .., host, gatherer] if is_host(host) && feeds(host, gatherer) => (chains, gatherer),
            [chains @ .., gatherer] => (chains, gatherer),
            [] => anyhow::bail!(UNKNOWN),
        };
        let gathered: Vec<(&str, &str)> = if runs(gatherer, "clang-offload-bundler") {
            let inputs = gatherer.iter().filter_map(|it| it.strip_prefix("-input="));
            ensure!(bundle_ids(gatherer).count() == inputs.clone().count(), UNKNOWN);
            let devices = bundle_ids(gatherer).zip(inputs).filter(|(id, _)| !id.starts_with("host-"));
            devices.map(|(id, input)| (gpu_of(id), input)).collect()
        } else {
            gatherer.iter().filter_map(|it| image_field(it, "arch=").zip(image_field(it, "file="))).collect()
        };
        let chain = |chain: &[Step]| {
            let made = output(&chain[chain.len() - 1]);
            let (gpu, _) = gathered.iter().find(|(_, input)| Some(*input) == made)?;
            let is_chain = is_device_compile(&chain[0]) && !chain[1..].iter().any(is_compile);
            is_chain.then(|| (gpu.to_string(), chain.to_vec()))
        };
        let devices: Option<Vec<_>> =
            chains.chunk_by(|_, next| !is_device_compile(next)).map(chain).collect();
        let devices = devices.filter(|it| !it.is_empty() && it.len() == gathered.len()).context(UNKNOWN)?;
        Ok(Self { devices, host: steps[chains.len()..].to_vec() })
    }
}

pub fn runs(step: &Step, program: &str) -> bool {
    file_name(Path::new(&step[0])).starts_with(program)
}

pub fn output(step: &Step) -> Option<&str> {
    let flagged = step.windows(2).rfind(|pair| pair[0] == "-o").map(|pair| pair[1].as_str());
    flagged.or_else(|| step.iter().find_map(|it| it.strip_prefix("-output=")))
}

fn names(step: &Step, file: &str) -> bool {
    step.iter().any(|it| it.strip_suffix(file).is_some_and(|flag| flag.is_empty() || flag.ends_with('=')))
}

pub(crate) fn bundle_ids(bundler: &Step) -> impl Iterator<Item = &str> {
    bundler.iter().filter_map(|it| it.strip_prefix("-targets=")).flat_map(|list| list.split(','))
}

pub(crate) fn gpu_of(bundle_id: &str) -> &str {
    &bundle_id[bundle_id.find("gfx").or_else(|| bundle_id.find("amdgcnspirv")).unwrap_or(0)..]
}

/// Gives one field of the packager's `--image=file=k.o,arch=gfx90a`.
pub(crate) fn image_field<'a>(argument: &'a str, name: &str) -> Option<&'a str> {
    argument.strip_prefix("--image=")?.split(',').find_map(|field| field.strip_prefix(name))
}

/// Gives `text` with something else in place of each path that leads into `scratch`.
pub(crate) fn replace_temporaries(text: &str, scratch: &str, mut with: impl FnMut(&str) -> String) -> String {
    let mut parts = text.split(scratch);
    let mut replaced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_at(part.find([',', '(', '\n']).unwrap_or(part.len()));
        replaced.extend([&with(name), rest]);
    }
    replaced
}

/// Tells whether a step is clang's compiler proper.
pub(crate) fn is_compile(step: &Step) -> bool {
    step.get(1).is_some_and(|it| it == "-cc1")
}

/// Tells whether a step is clang's or GCC's compiler proper.
pub(crate) fn preprocesses(step: &Step) -> bool {
    is_compile(step) || runs(step, "cc1")
}

pub(crate) fn is_device_compile(step: &Step) -> bool {
    is_compile(step) && step.iter().any(|it| it == "-fcuda-is-device")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = r#"clang version 21
clang++: warning: argument unused during compilation: '-s'
 "/b/clang" "-cc1" "-fcuda-is-device" "-D" "A=\"\$x\\\"" "-o" "/t/1.o"
 "/b/lld" "-o" "/t/1.out" "/t/1.o"
 "/b/clang" "-cc1" "-fcuda-is-device" "-o" "/t/2.o"
 "/b/lld" "-o" "/t/2.out" "/t/2.o"
 "/b/clang-offload-bundler" "-targets=host-x86_64,hipv4-amdgcn-amd-amdhsa--gfx11-generic,hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-" "-input=/dev/null" "-input=/t/1.out" "-input=/t/2.out" "-output=/t/fb"
 "/b/clang" "-cc1" "-fcuda-include-gpubinary" "/t/fb" "-o" "k.o"
"#;

    #[test]
    fn steps_fall_into_one_chain_for_each_architecture() {
        let steps = Steps::parse(PRINTED).unwrap();
        assert_eq!(steps.warnings, "clang++: warning: argument unused during compilation: '-s'\n");
        assert_eq!(steps.list[0][4], r#"A="$x\""#);
        let expected = [("gfx11-generic", &steps.list[..2]), ("gfx90a:xnack-", &steps.list[2..4])];
        assert_eq!(
            Split::from_steps(&steps.list).unwrap().devices,
            expected.map(|(id, chain)| (id.to_owned(), chain.to_vec()))
        );
    }

    #[test]
    fn any_other_shape_is_refused() {
        for (from, to) in [
            ("clang-offload-bundler", "clang-linker-wrapper"),
            ("-input=/t/2.out", "-input=/t/2.o"),
            ("-output=/t/fb", "-output=/t/other"),
            (",hipv4-amdgcn-amd-amdhsa--gfx11-generic", ""),
            ("\"k.o\"\n", "\"k.o\"\n \"/b/objcopy\" \"k.o\"\n"),
            ("'-s'\n", "'-s'\n \"/b/prepare\"\n"),
        ] {
            assert!(
                Split::from_steps(&Steps::parse(&PRINTED.replace(from, to)).unwrap().list).is_err(),
                "{to}"
            );
        }
        assert!(Steps::parse(&PRINTED.replace("warning:", "error:")).is_none());
    }
}
