//! `preset: amd`. Users rely on the plans below: add rows for a new release, and never change one.

use serde_json::{Value, json};

use crate::{Outcome, hipwheel};

fn plan(matrix: &str, flags: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("version: 1\nproject: {{package: x}}\n{matrix}");
    std::fs::write(folder.path().join("matrix.yaml"), text).unwrap();
    hipwheel(folder.path(), &format!("plan {flags}"))
}

fn gpus(list: &str) -> Value {
    list.split(' ').map(|gpu| format!("gfx{gpu}")).collect()
}

#[test]
fn the_plan_of_each_known_release_never_changes() {
    let linux = "90a 942 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201";
    let linux_7 = &format!("{linux} 950");
    let linux_714 = &format!("{linux_7} 908 1030 1031 1032 1033 1034 1035 1036 1250");
    let windows = "1100 1101 1102 1150 1151 1200 1201";
    let windows_714 = &format!("{windows} 1030 1031 1032 1033 1034 1035 1036 1152 1153");
    let image = |tag: &str| {
        let setup = ["pip install cmake==3.31.6 ninja"];
        json!({"kind": "image", "reference": format!("rocm/dev-ubuntu-22.04:{tag}"), "setup": setup})
    };
    let index = |url: &str, release: &str| {
        let packages = [format!("rocm[libraries,devel,device-all]=={release}")];
        json!({"kind": "pip", "index": url, "packages": packages, "files": [], "tools": null})
    };
    let files =
        ["core", "devel", "libraries_custom"].map(|it| format!("rocm_sdk_{it}-7.2.1-py3-none-win_amd64.whl"));
    let files = files.iter().map(String::as_str).chain(["rocm-7.2.1.tar.gz"]);
    let files: Value =
        files.map(|it| format!("https://repo.radeon.com/rocm/windows/rocm-rel-7.2.1/{it}")).collect();
    for (os, rocm, list, toolchain) in [
        ("Linux", "6.4.4", linux, image("6.4.4-complete")),
        ("Linux", "7.0.2", linux_7, image("7.0.2-complete")),
        ("Linux", "7.1.1", linux_7, image("7.1.1-complete")),
        ("Linux", "7.2.4", linux_7, image("7.2.4-complete")),
        ("Linux", "7.14.0", linux_714, image("7.14.0-full")),
        ("Linux", "10.0.0", linux_714, image("10.0.0-full")),
        ("Linux", "7.14", linux_714, image("7.14.0-full")),
        (
            "Windows",
            "7.2.1",
            windows,
            json!({"kind": "pip", "index": null, "packages": [], "files": files, "tools": null}),
        ),
        ("Windows", "7.14.0", windows_714, index("https://repo.amd.com/rocm/whl-multi-arch/", "7.14.0")),
        ("Windows", "10.0.0", windows_714, index("https://stable.repo.amd.com/rocm/whl-next/", "10.0.0")),
    ] {
        let done = plan(
            &format!("preset: amd\ntargets: [{{os: {os}, rocm: {rocm}}}]"),
            &format!("--all --os {os} --json"),
        );
        let target = &done.targets()[0];
        assert_eq!(
            (&target["architectures"], &target["toolchain"]),
            (&gpus(list), &toolchain),
            "{os} {rocm}"
        );
        assert_eq!(done.stderr, "");
    }
    let cpu = plan("preset: amd\ntargets: [{os: Linux, backend: cpu}]", "--all --json").targets();
    assert_eq!(cpu[0]["image"], "quay.io/pypa/manylinux_2_28_x86_64");
}

#[test]
fn the_files_own_rules_come_first() {
    let own = "preset: AMD\nminimum-rocm: 6.2\narchitectures: [{add: [gfx906, gfx942]}]\n\
               toolchains: [{rocm: '<6.4', image: mine}]";
    let old = &plan(own, "--rocm 6.2 --json").targets()[0];
    assert_eq!(
        (&old["image"], &old["architectures"]),
        (&json!("mine"), &gpus("906 942 90a 1100 1101 1102 1103"))
    );
    assert_eq!(
        plan(own, "--rocm 7.2.4 --json").targets()[0]["image"],
        "rocm/dev-ubuntu-22.04:7.2.4-complete"
    );
}

#[test]
fn what_plan_shows_can_take_its_place() {
    assert!(!plan("preset: amd", "--rocm 7.2").stdout.contains("minimum-rocm"));
    plan("", "--preset").refuses("has no `preset`");
    let rules = plan("preset: amd", "--preset").stdout;
    for flags in ["--rocm 6.4.4 --json", "--rocm 10.0.0 --os Windows --json"] {
        assert_eq!(plan(&rules, flags).targets(), plan("preset: amd", flags).targets());
    }
    let json: Value = serde_json::from_str(&plan("preset: amd", "--rocm 7.2 --json").stdout).unwrap();
    assert_eq!(
        json!([json["preset"]["name"], json["preset"]["architectures"][2]["add"]]),
        json!(["amd", ["gfx950"]])
    );
}

#[test]
fn what_it_does_not_know_is_said() {
    plan("preset: nvidia", "").refuses("the only one is `amd`");
    plan("preset: amd", "--rocm 6.3").refuses("minimum-rocm, 6.4");
    assert!(plan("preset: amd", "--rocm 10.1").stderr.contains("knows ROCm up to 10.0"));
}
