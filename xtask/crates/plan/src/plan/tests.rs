//! Whole plans, from a matrix's text.

use hipwheel_support::error::explain;

use super::*;

const TWO_RELEASES: &str = "
architectures: [{add: [gfx90a]}]
toolchains: [{image: 'sdk:{rocm}'}]
targets:
  - {name: a, os: Linux, rocm: 7.2.4}
  - {name: b, os: Linux, rocm: 7.14.0, architectures: gfx1100}
  - {name: cpu, os: Linux, backend: cpu}
";

fn planned(project: &str, targets: &str, selection: Selection) -> Result<Plan, String> {
    let text = format!("version: 1\nproject: {{package: p, {project}}}\n{targets}");
    let file = MatrixFile::parse("matrix.yaml".into(), &text).map_err(|error| explain(&error))?;
    let os = Some(Given { text: "Linux".to_owned(), origin: "--os" });
    plan(file, &Selection { os, all: selection.names.is_empty(), ..selection })
        .map_err(|error| explain(&error))
}

fn all(project: &str) -> Result<Plan, String> {
    planned(project, TWO_RELEASES, Selection::default())
}

fn wheels_of(plan: &Plan) -> Vec<String> {
    let names =
        |wheel: &WheelPlan| hipwheel_support::text::join(wheel.targets.iter().map(|it| &it.name), " ");
    plan.wheels.iter().map(|wheel| format!("{}: {}", wheel.id, names(wheel))).collect()
}

#[test]
fn a_platform_has_one_wheel_unless_the_matrix_says_otherwise() {
    let plan = all("").unwrap();
    assert_eq!(wheels_of(&plan), ["linux: a b cpu"]);
    assert_eq!(plan.builds.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["a", "b", "cpu"]);
    assert_eq!(plan.wheels[0].architectures().len(), 2);
}

#[test]
fn under_cmake_each_targets_wheel_gets_the_cpu_library() {
    let plan = all("wheel: {per: Target, local: 'rocm{hip}'}").unwrap();
    assert_eq!(wheels_of(&plan), ["a: a cpu", "b: b cpu"]);
}

#[test]
fn under_pep517_each_target_pytorch_and_python_has_a_build_and_a_wheel() {
    let keys = "driver: pep517, python: [3.14t, 3.10, 3.10], torch: 2.10, wheel: {local: 'rocm{hip}'}";
    let plan = all(keys).unwrap();
    assert_eq!(wheels_of(&plan)[..2], ["a+torch2.10+py3.10: a", "a+torch2.10+py3.14t: a"]);
    assert!(plan.builds.iter().map(|it| &it.id).eq(plan.wheels.iter().map(|it| &it.id)));
    assert_eq!(plan.wheels.len(), 6);
    let index = |at: usize| plan.wheels[at].variant.torch.clone().unwrap().index.unwrap();
    assert!(index(0).ends_with("/rocm7.2") && index(2).ends_with("/rocm7.14") && index(4).ends_with("/cpu"));
}

#[test]
fn a_pytorch_that_its_own_index_lacks_gets_a_warning() {
    let warnings = |rocm: &str, keys: &str| {
        let targets = format!("targets: [{{os: Linux, rocm: {rocm}, architectures: gfx90a}}]");
        planned(&format!("driver: pep517, {keys}"), &targets, Selection::default()).unwrap().warnings.concat()
    };
    let said = warnings("7.0.2", "torch: 2.13.1");
    assert!(
        said.contains("ROCm 7.0 has no PyTorch 2.13, only 2.10") && said.contains("ROCm 7.1 or 7.2"),
        "{said}"
    );
    assert!(warnings("10.0", "torch: 2.9").contains("only 2.15"));
    assert!(warnings("6.4.1", "torch: 2.99").contains("only 2.8, 2.9"));
    for (rocm, keys) in [
        ("7.0.2", "torch: 2.10"),
        ("7.0.2", "torch: 2.13, torch-index: 'https://example.org'"),
        ("7.2.4", "torch: 2.15.0.dev20261230"),
        ("10.0", "torch: 2.99"),
        ("11.0", "torch: 2.9"),
    ] {
        assert_eq!(warnings(rocm, keys), "", "{rocm} {keys}");
    }
}

#[test]
fn a_nightly_pytorch_has_its_own_index_and_fits_the_templates() {
    let with = |keys: &str| all(&format!("driver: pep517, torch: 2.15.0.dev20261230, {keys}"));
    let plan =
        with("wheel: {local: 'rocm{rocm-minor}.torch{torch}', requires: ['torch=={torch}.*']}").unwrap();
    let (wheel, index) = (&plan.wheels[0], |it: &WheelPlan| it.variant.torch.clone().unwrap().index.unwrap());
    assert!(index(wheel).ends_with("/whl/nightly/rocm7.2"));
    assert_eq!(wheel.values(None).expand("{rocm-minor} torch=={torch}.*"), "7.2 torch==2.15.0.dev20261230");
    assert!(
        with("wheel: {local: '{rocm}', requires: ['torch~={torch}.0']}")
            .unwrap_err()
            .contains("no requirement")
    );
    assert!(wheel.variant.torch.as_ref().unwrap().disk.is_some());
    let mirrored = with("wheel: {local: '{rocm}'}, torch-index: 'file:///m/rocm{rocm-minor}'").unwrap();
    assert_eq!(index(&mirrored.wheels[1]), "file:///m/rocm7.14");
}

#[test]
fn under_the_stable_abi_only_the_oldest_pytorch_is_built() {
    let plan =
        all("driver: pep517, torch: [2.14, 2.9, 2.12], torch-abi: Stable, wheel: {local: 'rocm{hip}'}")
            .unwrap();
    assert_eq!(wheels_of(&plan), ["a+torch2.9: a", "b+torch2.9: b", "cpu+torch2.9: cpu"]);
    assert!(plan.wheels[0].tested_torch.iter().map(|it| it.version.to_string()).eq(["2.9", "2.12", "2.14"]));
    assert!(plan.warnings.concat().contains("ROCm 7.14 has no PyTorch 2.12"));
}

#[test]
fn a_release_leaves_out_only_a_development_version() {
    for (template, is_kept) in [("{version}.DEV{date}", false), ("{version}.post1", true), ("2+dev", true)] {
        let release = Selection { no_dev_version: true, ..Selection::default() };
        let plan = planned(&format!("wheel: {{version: '{template}'}}"), TWO_RELEASES, release).unwrap();
        assert_eq!(plan.wheels[0].settings.version.is_some(), is_kept, "{template}");
    }
}

#[test]
fn a_target_replaces_the_projects_axes_and_a_flag_replaces_both() {
    let targets = "targets:\n- {name: a, os: Linux, rocm: 7.2, architectures: gfx90a, python: &v 3.10}";
    let pythons = |python: Option<&str>| {
        let python = python.map(|text| Given { text: text.to_owned(), origin: "--python" });
        let selection = Selection { python, ..Selection::default() };
        planned("driver: pep517, python: 3.12", targets, selection).map(|plan| wheels_of(&plan))
    };
    assert_eq!(pythons(None).unwrap(), ["a+py3.10: a"]);
    assert_eq!(pythons(Some("3.13; 3.9")).unwrap(), ["a+py3.9: a", "a+py3.13: a"]);
    assert!(pythons(Some(" ")).unwrap_err().contains("--python: the list is empty"));
}

#[test]
fn two_wheels_of_one_name_are_refused_even_if_only_one_is_selected() {
    for keys in [
        "driver: pep517",
        "wheel: {per: target}",
        "wheel: {per: target, name: '{name}-rocm'}",
        "driver: pep517, torch: [2.12, 2.13], wheel: {local: 'rocm{hip}'}",
    ] {
        let one = Selection { names: vec!["a".to_owned()], ..Selection::default() };
        assert!(planned(keys, TWO_RELEASES, one).unwrap_err().contains("the same file name"), "{keys}");
    }
}

#[test]
fn one_toolchain_has_one_hip_version() {
    let targets = TWO_RELEASES.replace("sdk:{rocm}", "sdk");
    let with =
        |wheel: &str| planned(&format!("wheel: {{per: target, {wheel}}}"), &targets, Selection::default());
    assert!(with("local: 'rocm{hip}'").unwrap_err().contains("rocm{rocm}"));
    assert!(with("local: 'rocm{rocm}'").is_ok());
    assert!(with("env: {SUFFIX: '{rocm}'}").is_ok());
}

#[test]
fn keys_that_cannot_work_are_refused_with_the_way_out() {
    for (keys, said) in [
        ("torch: 2.12", "`driver: pep517`"),
        ("driver: pep517, wheel: {per: platform}", "its own wheel"),
        ("driver: pep517, cmake-targets: x", "only for `driver: cmake`"),
        ("wheel: {local: 'rocm{hip}'}", "`wheel.per: target`"),
        ("wheel: {per: target, local: 'a b'}", "is no local version"),
        ("wheel: {per: target, name: '{name}/x'}", "is no distribution name"),
        ("wheel: {per: target, local: '{hpi}'}", "did you mean `hip`"),
        ("wheel: {per: target, local: '{hip}.{torch}'}", "no `torch`"),
        ("wheel: {version: '{version}.{commit}'}", "fits only in `wheel.local`"),
        ("driver: pep517, torch-abi: stable", "needs to know the versions"),
        (
            "driver: pep517, torch-abi: stable, torch: 2.12, wheel: {requires: 'torch=={torch}.*'}",
            "ties the wheel",
        ),
        ("wheel: {requires: [\"a\\nName: b\"]}", "is no requirement"),
    ] {
        let refusal = all(keys).unwrap_err();
        assert!(refusal.contains(said), "{keys}: {refusal}");
    }
}

#[test]
fn targets_that_make_one_library_name_get_a_warning() {
    assert!(all("libraries: {hip: libs.so}").unwrap().warnings[0].contains("a and b each make libs.so"));
    assert!(all("libraries: {hip: 'libs_rocm72.so libs_rocm714.so'}").unwrap().warnings.is_empty());
}

const FAMILIES: &str = "families: {cdna: 'gfx9*', rdna: ['GFX1*']}";

#[test]
fn each_family_has_builds_and_a_wheel_with_its_own_gpus() {
    let targets = TWO_RELEASES.replace("[gfx90a]", "['gfx90a:xnack-', gfx942, gfx1201]");
    let with = |keys: &str| planned(&format!("wheel: {{{keys}}}"), &targets, Selection::default()).unwrap();
    let plan = with(&format!("{FAMILIES}, local: '{{family}}'"));
    assert_eq!(wheels_of(&plan), ["linux+family-cdna: a cpu", "linux+family-rdna: a b cpu"]);
    let builds =
        Vec::from_iter(plan.builds.iter().map(|it| (it.id.as_str(), it.target.architectures().len())));
    assert_eq!(builds, [("a+family-cdna", 2), ("a+family-rdna", 1), ("b+family-rdna", 1), ("cpu", 0)]);

    let plan = with("per: target, families: {mi200: gfx90a, all: '*'}, local: '{family}.{rocm}'");
    assert_eq!(wheels_of(&plan), ["a+family-all: a cpu", "a+family-mi200: a cpu", "b+family-all: b cpu"]);
}

#[test]
fn families_that_cannot_work_are_refused() {
    for (keys, said) in [
        ("families: {cdna: 'gfx9*'}, local: '{family}'", "no family holds gfx1100, which b builds for"),
        (FAMILIES, "`local: \"{family}\"`"),
        ("local: '{family}'", "has no families"),
        ("families: {'../x': '*'}", "cannot name a family"),
        ("families: {a-b: '*', A_b: '*'}", "the same as another family"),
        ("families: {a: '*', b: []}", "lists no GPU"),
    ] {
        let refusal = all(&format!("wheel: {{{keys}}}")).unwrap_err();
        assert!(refusal.contains(said), "{keys}: {refusal}");
    }
}

/// The first build's serialised spec is what its key is made of.
fn first_spec(keys: &str) -> String {
    let one = Selection { names: vec!["a".to_owned()], ..Selection::default() };
    let targets = "targets: [{name: a, os: Linux, rocm: 7.2, architectures: gfx90a}]";
    serde_json::to_string(&planned(keys, targets, one).unwrap().builds[0]).unwrap()
}

#[test]
fn every_key_of_the_project_is_in_a_builds_spec_or_is_known_not_to_shape_a_build() {
    // The snapshot's identity covers the first three.
    let apart = ["source", "git", "include", "package", "test"];
    let shaping = [
        ("cmake", "cmake-source: x"),
        ("cmake", "cmake-targets: x"),
        ("cmake", "libraries: {hip: x.so}"),
        ("cmake", "build-type: Debug"),
        ("cmake", "cmake: {X: 1}"),
        ("cmake", "glibc: 2.28"),
        ("cmake", "hip-flags: [-g]"),
        ("cmake", "env: {X: 1}"),
        ("cmake", "pass-env: X"),
        ("cmake", "build-requires: x"),
        ("cmake", "before-build: x"),
        ("cmake", &format!("downloads: [{{url: 'file:///x', into: x, sha256: {}}}]", "0".repeat(64))),
        ("pep517", "python: 3.12"),
        ("pep517", "torch: 2.12"),
        ("pep517, torch: 2.12", "torch-index: 'https://example.org'"),
        ("pep517, torch: 2.12", "torch-abi: stable"),
        ("pep517", "wheel: {source: x}"),
        ("pep517", "wheel: {env: {X: 1}}"),
        ("pep517", "wheel: {config-settings: {x: 1}}"),
        ("pep517", "wheel: {requires: [x]}"),
    ];
    for (driver, key) in shaping {
        assert_ne!(
            first_spec(&format!("driver: {driver}, {key}")),
            first_spec(&format!("driver: {driver}")),
            "{key}"
        );
    }
    let schema = crate::matrix::json_schema();
    for key in schema.pointer("/properties/project/properties").unwrap().as_object().unwrap().keys() {
        let is_tried = key == "driver" || shaping.iter().any(|(_, it)| it.starts_with(&format!("{key}:")));
        assert!(is_tried || apart.contains(&key.as_str()), "say whether `{key}` shapes a build");
    }
    assert_eq!(first_spec("wheel: {local: x, strip: true}, test: {run: x}"), first_spec(""));
}

#[test]
fn a_wheel_names_its_builds() {
    let builds_of = |keys| {
        let wheel = all(keys).unwrap().wheels.remove(0);
        Vec::from_iter([wheel.base].into_iter().chain(wheel.adds).map(|build| build.id))
    };
    assert_eq!(builds_of(""), ["linux+base", "a", "b", "cpu"]);
    assert_eq!(builds_of("driver: pep517, python: 3.12, wheel: {local: 'rocm{hip}'}"), ["a+py3.12"]);
    assert!(all("wheel: {env: {X: '{rocm}'}}").unwrap_err().contains("is for one target"));
}
