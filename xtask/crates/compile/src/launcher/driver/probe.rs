//! Proof that a compiler can be split: a small file, compiled both ways, gives the same bytes.

use anyhow::{Context, Result, ensure};
use hipwheel_support::files::fingerprint;

use super::steps::{Split, Steps};
use super::wrapper;
use crate::launcher::command::call::Call;
use crate::launcher::command::line::Line;
use crate::launcher::paths::roots::Roots;
use crate::launcher::unit::key;
use crate::launcher::unit::pass::Pass;
use crate::protocol::Connection;

/// This has what ties host and device code together. It declares what it needs, as HIP's headers take ten times as
/// long to read as the rest of the probe.
const SOURCE: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), struct ihipStream_t *);
static __attribute__((device)) int bias = 1;
template <class T> static __attribute__((global)) void add(T *values) { values[bias] += bias; }
void *exported[] = {(void *)add<float>, (void *)add<int>, &bias};
"#;

/// These flags of the project's change which steps run, or where the SDK is.
const CARRIED: [&str; 12] = [
    "-fgpu-rdc",
    "-fno-gpu-rdc",
    "--cuda-device-only",
    "--offload-device-only",
    "--offload-compress",
    "--offload-new-driver",
    "--no-offload-new-driver",
    "--rocm-path=",
    "--hip-path=",
    "--rocm-device-lib-path=",
    "--hip-device-lib-path=",
    "-nogpulib",
];

/// Says why this compiler must not be split, if it must not. Only a pass is remembered beyond the build, so that a
/// full disk or a killed process condemns no compiler.
pub(crate) fn objection(
    server: &mut Connection,
    call: &Call,
    gpus: &[String],
    identity: &str,
    scratch: &str,
) -> Result<Option<String>> {
    let carried: Vec<&String> =
        call.arguments.iter().filter(|it| CARRIED.iter().any(|flag| it.starts_with(flag))).collect();
    let subject = format!("probe {identity} {}", fingerprint(&(SOURCE, &carried, key::environment())));
    let verdict = server.once(subject, |server| {
        let architectures = gpus.iter().take(2).map(|gpu| format!("--offload-arch={gpu}"));
        let flags = carried.into_iter().cloned().chain(architectures).collect();
        let result = compare(server, &call.compiler, identity, flags, scratch);
        Ok(result.map_or_else(|error| (format!("{error:#}"), false), |()| (String::new(), true)))
    })?;
    Ok((!verdict.is_empty()).then(|| format!("the compiler failed the probe: {verdict}")))
}

fn compare(
    server: &mut Connection,
    compiler: &str,
    identity: &str,
    mut arguments: Vec<String>,
    outer: &str,
) -> Result<()> {
    let folder = tempfile::tempdir_in(outer)?;
    let scratch = &*folder.path().to_string_lossy();
    let (source, object) = (format!("{scratch}/probe.hip"), format!("{scratch}/probe.o"));
    fs_err::write(&source, SOURCE)?;
    arguments.extend(
        ["-O2", "-fPIC", "-nogpuinc", "-cuid=probe", "-o", &object, "-x", "hip", "-c", &source]
            .map(String::from),
    );
    let call = Call::new(compiler.to_owned(), Line::parse(arguments), scratch.to_owned(), &Roots::default());
    let failed = |printed: &str| {
        format!("a small file does not compile: {}", printed.lines().next().unwrap_or("no message"))
    };

    let output = call.command().output().context("it does not run")?;
    ensure!(output.status.success(), failed(&String::from_utf8_lossy(&output.stderr)));
    let plain = fs_err::read(&object)?;
    fs_err::remove_file(&object)?;

    let steps = wrapper::unwrap(&Steps::ask_driver(&call, scratch.as_ref())?, server, identity, scratch)?;
    let (devices, host) = Pass::split(Split::from_steps(&steps)?, scratch)?;
    for pass in devices.iter().rev().chain([&host]) {
        let ran = pass.run()?;
        ensure!(ran.success, failed(&ran.printed));
    }
    ensure!(fs_err::read(&object)? == plain, "a small file gives other bytes when it is split");
    Ok(())
}
