//! A HIP SDK: its two versions, and where its parts lie.
//!
//! Three layouts occur: AMD's `/opt/rocm`, the distributions' `/usr`, and the pip packages' own.

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_formats::rocm::{GpuTarget, HipVersion, RocmRelease};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::process::Output;
use hipwheel_support::text::join;
use serde::{Deserialize, Serialize};

use crate::engine::{Environment, Job};

const EXE: &str = std::env::consts::EXE_SUFFIX;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hip {
    pub version: HipVersion,
    /// This is what the SDK states. Debian's states none.
    pub release: Option<RocmRelease>,
    pub root: String,
    pub clang: String,
}

impl Hip {
    /// Finds the SDK, and sets the variables that point to it.
    pub fn probe(environment: &mut Environment) -> Result<Self> {
        // `hipconfig -R` gives a pip SDK's core package, which lacks the CMake files.
        let named_root =
            environment.variable("ROCM_PATH").or_else(|| environment.ask(["rocm-sdk", "path", "--root"]));
        let named_root = named_root.map(|root| tidy(&root));
        let hipconfig = Hipconfig::find(environment, named_root.as_deref())?;
        let version = hipconfig.version()?;
        let root = named_root.map_or_else(|| hipconfig.root(), Ok)?;
        let release = stated_release(environment, &root);
        let clang = find_clang(environment, &root, hipconfig.path("--hipclangpath"))?;
        let bitcode = find_bitcode(environment, &root, &clang)?;

        if root != "/usr" {
            environment.prepend("PATH", &[format!("{root}/bin")]);
            if cfg!(unix) {
                environment.prepend("LD_LIBRARY_PATH", &[format!("{root}/lib")]);
            }
        }
        let found = [
            ("ROCM_PATH", &root),
            ("HIP_PATH", &root),
            ("HIP_DEVICE_LIB_PATH", &bitcode),
            ("HIPCXX", &clang),
        ];
        environment.variables.extend(found.map(|(name, value)| (name.to_owned(), value.clone())));
        environment.variables.insert("HIP_PLATFORM".to_owned(), "amd".to_owned());
        Ok(Self { version, release, root, clang })
    }

    /// Vendor builds differ at the same clang version, so the driver itself is asked. It compiles nothing.
    pub(crate) fn unknown_architectures<'a>(
        &self,
        environment: &Environment,
        wanted: &[&'a GpuTarget],
    ) -> Result<Vec<&'a GpuTarget>> {
        let ask = |gpus: &[&GpuTarget]| {
            let job = Job::new([&self.clang, "-###", "-x", "hip", "-nogpuinc", "-nogpulib", "-c", "-"]);
            // The phases are far shorter than the commands, which clang prints byte by byte.
            let job = job.args(["-ccc-print-phases"]);
            environment.capture(&job.args(gpus.iter().map(|gpu| format!("--offload-arch={gpu}"))))
        };
        let accepted = |output: &Output| output.status.success() && !output.text.contains("error:");
        let all = ask(wanted)?;
        if accepted(&all) {
            return Ok(Vec::new());
        }
        let mut unknown = Vec::new();
        for gpu in wanted {
            let one = ask(&[gpu])?;
            if !accepted(&one) && one.text.contains(gpu.processor()) {
                unknown.push(*gpu);
            }
        }
        ensure!(!unknown.is_empty(), "the HIP compiler {} does not run:\n{}", self.clang, all.tail());
        Ok(unknown)
    }
}

/// Gives the path with forward slashes, since CMake reads `\P` as an escape, and with no trailing one.
fn tidy(path: &str) -> String {
    let path = if cfg!(windows) { path.trim().replace('\\', "/") } else { path.trim().to_owned() };
    path.trim_end_matches('/').to_owned()
}

struct Hipconfig<'a> {
    environment: &'a Environment,
    program: String,
}

impl<'a> Hipconfig<'a> {
    fn find(environment: &'a Environment, named_root: Option<&str>) -> Result<Self> {
        let on_path = || environment.find_program("hipconfig");
        let program = match named_root {
            Some(root) => Self::within(environment, root).or_else(on_path),
            None => on_path().or_else(|| Self::within(environment, "/opt/rocm")),
        };
        let program = program
            .with_context(|| {
                format!(
                    "the toolchain has no hipconfig, on PATH or in {}/bin",
                    named_root.unwrap_or("/opt/rocm")
                )
            })
            .hint("install a HIP SDK, or set ROCM_PATH to one")?;
        Ok(Self { environment, program })
    }

    fn within(environment: &Environment, root: &str) -> Option<String> {
        let present = environment.list(&format!("{root}/bin"));
        let name = [format!("hipconfig{EXE}"), "hipconfig.bat".to_owned()]
            .into_iter()
            .find(|it| present.contains(it))?;
        Some(format!("{root}/bin/{name}"))
    }

    fn version(&self) -> Result<HipVersion> {
        let call = format!("`{} --version`", self.program);
        let printed = self.environment.capture(&Job::new([&self.program, "--version"]))?.success(&call)?;
        // Some wrappers print a notice first.
        printed
            .lines()
            .rev()
            .find_map(|line| line.parse().ok())
            .with_context(|| format!("{call} printed {printed:?}, which is no HIP version"))
            .hint("the SDK is damaged; reinstall it")
    }

    fn path(&self, flag: &str) -> Option<String> {
        Some(tidy(self.environment.ask([&self.program, flag])?.lines().last()?))
    }

    fn root(&self) -> Result<String> {
        let stated = self.path("--rocmpath").filter(|root| Self::within(self.environment, root).is_some());
        stated.or_else(|| self.program.rsplit_once("/bin/").map(|(root, _)| root.to_owned())).with_context(
            || Fault::new(format!("cannot tell which SDK {} belongs to", self.program)).hint("set ROCM_PATH"),
        )
    }
}

fn stated_release(environment: &Environment, root: &str) -> Option<RocmRelease> {
    let of_files = || {
        [".info/version", "core/.info/version"]
            .iter()
            .find_map(|file| environment.read(&format!("{root}/{file}")))
    };
    let of_packages = || environment.ask(["rocm-sdk", "version"]);
    // A pip SDK's release is the version of its packages, whatever its files say.
    let stated = if root.contains("/_rocm_sdk_") {
        of_packages().or_else(of_files)
    } else {
        of_files().or_else(of_packages)
    };
    stated?.lines().find_map(RocmRelease::from_sdk)
}

fn find_clang(environment: &Environment, root: &str, stated_folder: Option<String>) -> Result<String> {
    if let Some(chosen) = environment.variable("HIPCXX").map(|path| tidy(&path)) {
        ensure!(
            !chosen.rsplit('/').next().unwrap_or_default().starts_with("hipcc"),
            anyhow!("HIPCXX is {chosen}, and CMake refuses hipcc as a HIP compiler")
                .hint("unset it, or name the SDK's clang++")
        );
        return Ok(chosen);
    }
    let folders: Vec<String> = [format!("{root}/lib/llvm/bin"), format!("{root}/llvm/bin")]
        .into_iter()
        .chain(stated_folder)
        .collect();
    folders
        .iter()
        .find_map(|folder| clang_in(environment, folder))
        .with_context(|| format!("the SDK has no clang++ in {}", join(&folders, ", ")))
        .hint("set HIPCXX to its clang++")
}

/// Gives `clang++`, or where a distribution has only numbered ones (`clang++-17`), the one that hipcc runs.
fn clang_in(environment: &Environment, folder: &str) -> Option<String> {
    let names = environment.list(folder);
    if let Some(plain) =
        ["clang++", "clang"].map(|name| format!("{name}{EXE}")).iter().find(|name| names.contains(name))
    {
        return Some(format!("{folder}/{plain}"));
    }
    let numbers: Vec<u32> =
        names.iter().filter_map(|name| name.strip_prefix("clang++-")?.parse().ok()).collect();
    let banner = environment.ask(["hipcc", "--version"]).unwrap_or_default();
    let of_hipcc = numbers.iter().find(|number| banner.contains(&format!("clang version {number}.")));
    of_hipcc.or(numbers.iter().max()).map(|number| format!("{folder}/clang++-{number}"))
}

fn find_bitcode(environment: &Environment, root: &str, clang: &str) -> Result<String> {
    let resources =
        environment.ask([clang, "-print-resource-dir"]).map(|folder| tidy(&folder)).unwrap_or_default();
    let usual = [
        (root, ""),
        (root, "/lib/llvm"),
        (&resources, "/lib"),
        (&resources, ""),
        (root, "/lib/x86_64-linux-gnu"),
        (root, "/lib64"),
    ];
    let usual = usual.map(|(top, below)| format!("{top}{below}/amdgcn/bitcode"));
    let holds_bitcode =
        |folder: &String| environment.list(folder).iter().any(|name| name.starts_with("oclc_abi_version_"));
    environment.variable("HIP_DEVICE_LIB_PATH").into_iter().chain(usual).find(holds_bitcode).with_context(
        || {
            Fault::new(format!("the SDK in {root} has no ROCm device library (oclc_abi_version_*.bc)"))
                .hint("install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to its folder")
        },
    )
}
