//! The repository's own matrix, and how flags and variables choose from it.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Outcome, hipwheel};

/// Runs hipwheel in `xtask/`, so the matrix is found upward.
fn run(line: &str) -> Outcome {
    hipwheel(Path::new(env!("CARGO_MANIFEST_DIR")), line)
}

fn names(line: &str) -> String {
    run(line).targets().iter().map(|target| target["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn sorted_architectures(target: &Value) -> Vec<String> {
    let mut list: Vec<String> = serde_json::from_value(target["architectures"].clone()).unwrap();
    list.sort();
    list
}

#[test]
fn the_release_matrix() {
    let linux = "90a 942 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201";
    let windows = "1100 1101 1102 1150 1151 1200 1201";
    let rdna2 = "1030 1031 1032 1033 1034 1035 1036";
    for (os, rocm, flavour, gpus) in [
        ("Linux", "6.4.4", Some("complete"), linux.to_owned()),
        ("Linux", "7.0.2", Some("complete"), format!("{linux} 950")),
        ("Linux", "7.1.1", Some("complete"), format!("{linux} 950")),
        ("Linux", "7.2.4", Some("complete"), format!("{linux} 950")),
        ("Linux", "7.10.0", Some("complete"), format!("{linux} 950")),
        ("Linux", "7.14.0", Some("full"), format!("{linux} 950 908 1250 {rdna2}")),
        ("Linux", "10.0.0", Some("full"), format!("{linux} 950 908 1250 {rdna2}")),
        ("Windows", "7.2.1", None, windows.to_owned()),
        ("Windows", "7.14.0", None, format!("{windows} 1152 1153 {rdna2}")),
    ] {
        let [target] = &run(&format!("RUNNER_OS={os} ROCM_VERSION={rocm} plan --json")).targets()[..] else {
            panic!("{os} {rocm} is not one target")
        };
        let image = flavour.map(|flavour| format!("rocm/dev-ubuntu-22.04:{rocm}-{flavour}"));
        let mut expected: Vec<String> = gpus.split(' ').map(|gpu| format!("gfx{gpu}")).collect();
        expected.sort();
        assert_eq!(sorted_architectures(target), expected, "{os} {rocm}");
        assert_eq!(
            json!([target["name"], target["os"], target["backend"], target["rocm"], target["image"]]),
            json!([format!("{}-rocm-{rocm}", os.to_lowercase()), os, "hip", rocm, image])
        );
    }
}

#[test]
fn flags_and_variables_choose_targets() {
    let released = "linux-rocm-6.4.4 linux-rocm-7.0.2 linux-rocm-7.1.1 linux-rocm-7.2.4 linux-rocm-7.14.0 \
        linux-rocm-10.0.0 linux-cpu";
    for (line, expected) in [
        ("plan", "debian-sid cpu"),
        ("plan --all", released),
        ("ROCM_VERSION=7.2 plan --all", released),
        (
            "RUNNER_OS=wINDOWS plan --all",
            "windows-rocm-7.2.1 windows-rocm-7.14.0 windows-rocm-10.0.0 windows-cpu",
        ),
        ("plan --rocm 6.4", "linux-rocm-6.4.4"),
        ("plan --rocm 7.1", "linux-rocm-7.1.1"),
        ("plan --rocm 7.14", "linux-rocm-7.14.0"),
        ("RUNNER_OS=macOS ROCM_VERSION=bad plan --os windows --rocm 7.2", "windows-rocm-7.2.1"),
        (
            "RUNNER_OS= ROCM_VERSION=bad plan --target cpu --target windows-cpu --target cpu",
            "cpu windows-cpu",
        ),
    ] {
        assert_eq!(names(&format!("{line} --json")), expected, "{line}");
    }
}

#[test]
fn only_an_unlisted_release_gets_a_warning() {
    assert!(run("plan --rocm 7.3").stderr.contains("does not list ROCm 7.3"));
    assert_eq!(run("plan --rocm 7.2").stderr, "");
}

#[test]
fn a_wrong_call_names_its_origin() {
    for (line, expected) in [
        ("RUNNER_OS= plan", "RUNNER_OS: the OS is empty"),
        ("RUNNER_OS=macOS plan", "RUNNER_OS: `macOS` is not a supported OS"),
        ("plan --os Darwin", "--os: `Darwin`"),
        ("ROCM_VERSION= plan", "ROCM_VERSION: the ROCm release is empty"),
        ("ROCM_VERSION=714 ci", "ROCM_VERSION: `714` is not a dotted"),
        ("ROCM_VERSION=7 build", "ROCM_VERSION: `7` is not a dotted"),
        ("plan --rocm 7.14.0rc1", "--rocm: `7.14.0rc1`"),
        ("plan --rocm 7.2.4.1", "--rocm: `7.2.4.1`"),
        ("plan --rocm 6.3.3", "below the matrix's minimum-rocm, 6.4"),
        ("plan --rocm 5.7", "below the matrix's minimum-rocm"),
        ("plan --target debian-sdi", "did you mean `debian-sid`?"),
        ("plan --target cpu --os Windows", "the target cpu is for Linux"),
        ("plan --os Windows", "marks no Windows target as `default`"),
        ("plan --all --rocm 7.2", "cannot be used with"),
        ("plan --arch ,", "--arch: the list is empty"),
        ("plan --arch 90a", "did you mean `gfx90a`?"),
        ("plan --arch gfx1l00", "did you mean `gfx1100`?"),
        ("plan --matrix nowhere.yaml", "cannot read nowhere.yaml"),
    ] {
        run(line).refuses(expected);
    }
}

#[test]
fn arch_replaces_the_list_of_gpu_targets() {
    let targets = run("plan --json --arch 'GFX1100; gfx90a:xnack-,gfx942 gfx1100'").targets();
    assert_eq!(targets[0]["architectures"], json!(["gfx1100", "gfx90a:xnack-", "gfx942"]));
    assert_eq!(targets[1]["architectures"], json!([]));
    assert!(run("plan --arch gfx924").stderr.contains("did you mean `gfx942`?"));
}

#[test]
fn it_leads_with_the_wheels_and_the_jobs() {
    let workflow = include_str!("../../../.github/workflows/wheels.yml");
    let jobs = serde_yaml::from_str::<Value>(workflow).unwrap()["jobs"].as_object().unwrap().len();
    let printed = run("plan --all --os Windows --python 3.12,3.13").stdout;
    let start = format!(
        "1 wheel from 4 builds; the workflow has {jobs} jobs\n  nibble-0.1.0-py3-none-win_amd64.whl\n\n"
    );
    assert!(printed.starts_with(&start), "{printed}");
}
