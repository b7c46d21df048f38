"""Each rule on a really built faulty library, and beside it the nearest thing that is no fault."""

import base64
import hashlib
import json
import re
import warnings
import zipfile

import pytest
import wheels
from wheels import (
    DIST_INFO,
    DOUBLE,
    NEGATE,
    compile_c,
    compile_hip,
    hip_library,
    link,
    only,
    record,
    stand_in,
)

NAME = "libdemo_rocm64.so"
MATRIX = """
version: 1
project: {package: demo}
toolchains: [{host: true}]
targets:
  - {name: hip, os: Linux, rocm: 6.4, architectures: [gfx90a], default: true}
  - {name: next, os: Linux, rocm: 7.2.4, architectures: [gfx90a, gfx1100]}
  - {name: win, os: Windows, rocm: 7.2.1, architectures: [gfx1100]}
"""


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


def recorded(library=None, name=NAME, **fields):
    library = library or hip_library()
    return {name: library, **record(name, library, **fields)}


def dll(runtime="amdhip64_7.dll"):
    return wheels.link_dll(compile_hip(DOUBLE, "gfx1100", "--target=x86_64-pc-windows-msvc"), runtime)


def test_our_own_wheel_has_no_finding_but_that_it_is_for_debian(hipwheel, default_wheel):
    finding = only(wheels.audit(hipwheel, default_wheel, "--no-matrix"), "suffix-mismatch", "warning")
    assert "needs libhipblaslt.so.1" in finding["message"]
    assert wheels.audit(hipwheel, default_wheel, "--target=debian-sid", "--target=cpu") == []


def test_no_device_code(audit):
    host_only = link(compile_c())
    assert only(audit({NAME: host_only}), "no-device-code")["library"] == f"demo/{NAME}"
    only(audit(recorded(host_only, "libggml.so")), "no-device-code")
    patterns = MATRIX.replace("package: demo", "package: demo, libraries: {hip: 'libggml*'}")
    assert audit({"libggml.so": host_only, "librocm_smi64.so": stand_in("smi")}) == []
    only(audit({"libggml.so": host_only}, matrix=patterns), "no-device-code")


def test_a_target_may_make_host_libraries_beside_its_kernels(audit):
    assert audit(recorded(name="libggml-hip.so") | recorded(link(compile_c()), "libggml.so")) == []


def test_a_library_whose_kpack_archives_are_elsewhere_fails_only_for_a_gpu_that_is_asked_for(audit):
    library = wheels.with_section(link(compile_c()), ".rocm_kpack_ref", b"\x80")
    assert audit({NAME: library}) == []
    assert "kpack" in only(audit(recorded(library)), "missing-architecture")["message"]


def test_missing_architecture_by_record_plan_and_flag(audit):
    for findings in (
        audit(recorded(architectures=["gfx90a", "gfx1100"])),
        audit({NAME: hip_library()}, "--arch=gfx90a,gfx1100"),
        audit(recorded(target="next", rocm="7.2.4"), "--rocm=7.2", matrix=MATRIX),
        audit(recorded(), "--target=hip", "--arch=gfx1100"),
    ):
        assert "absent from the library: gfx1100;" in only(findings, "missing-architecture")["message"]


def test_one_bundle_lacks_an_architecture(audit):
    library = link(compile_hip(DOUBLE, "gfx90a gfx1100"), compile_hip(NEGATE, "gfx90a"))
    planned = only(audit(recorded(library, architectures=["gfx90a", "gfx1100"])), "missing-architecture")
    unplanned = only(audit({NAME: library}), "missing-architecture", "warning")
    assert all("1 of its 2 bundles: gfx1100" in finding["message"] for finding in (planned, unplanned))


def test_one_setting_of_a_feature_does_not_serve_the_whole_gpu(audit):
    only(audit(recorded(hip_library("gfx90a:xnack-"))), "missing-architecture")
    assert audit(recorded(hip_library("gfx90a:xnack- gfx90a:xnack+"))) == []


def test_missing_library_only_when_targets_are_selected(audit):
    assert audit(recorded(), matrix=MATRIX) == []
    assert audit(recorded(), "--target=hip") == []
    assert only(audit(recorded(), "--all"), "missing-library")["library"] == "next"
    assert only(audit(recorded(), env={"ROCM_VERSION": "7.2"}), "missing-library")["library"] == "next"
    assert only(audit(recorded(), "--target=hip", "--target=win"), "missing-library")["library"] == "win"
    assert audit(recorded(), "--no-matrix", env={"ROCM_VERSION": "7.2"}) == []


def test_selecting_by_flag_needs_a_matrix_and_a_stray_variable_does_not(hipwheel, audit, tmp_path):
    assert audit(recorded(), env={"ROCM_VERSION": "7.2"}) == []
    assert "matrix.yaml" in hipwheel("audit", *tmp_path.glob("*.whl"), "--all", cwd=tmp_path, code=2).stderr


def test_the_wheels_platform_chooses_the_targets(audit):
    fields = {"target": "win", "os": "Windows", "rocm": "7.2.1", "hip": "7.2", "architectures": ["gfx1100"]}
    files = recorded(dll(), "libdemo_rocm72.dll", **fields)
    assert audit(files, "--all", matrix=MATRIX, tag="win_amd64", env={"RUNNER_OS": "Linux"}) == []


def test_a_library_without_a_record_stands_for_one_target(audit):
    findings = audit({NAME: hip_library()}, "--all", matrix=MATRIX)
    assert [(it["rule"], it["severity"], it["library"]) for it in findings] == [
        ("missing-library", "error", "next"),
        ("record", "warning", f"demo/{NAME}"),
    ]


def test_a_spare_library_without_a_record_needs_what_every_target_plans(audit):
    files = {NAME: hip_library(), "libdemo_rocm63.so": hip_library("gfx1100")}
    errors = [it for it in audit(files, "--target=hip", matrix=MATRIX) if it["severity"] == "error"]
    assert [(it["rule"], it["library"]) for it in errors] == [
        ("missing-architecture", "demo/libdemo_rocm63.so")
    ]


def test_a_release_holds_no_library_of_an_unreleased_target(audit):
    files = recorded() | recorded(name="libdemo_rocm63.so", hip="6.3", target="local")
    assert (
        "local, which is not a released"
        in only(audit(files, "--target=hip", matrix=MATRIX), "record")["message"]
    )
    assert (
        audit(
            recorded() | recorded(name="libdemo_rocm63.so", hip="6.3", target="next"),
            "--target=hip",
            matrix=MATRIX,
        )
        == []
    )


def test_a_collected_library_has_no_known_sdk(audit):
    only(audit(recorded(hip=None), "--target=hip", matrix=MATRIX), "record", "warning")


def test_a_wheel_named_for_another_version(hipwheel, tmp_path):
    renamed = wheels.pack(tmp_path, recorded()).rename(
        tmp_path / "demo-2.0-py3-none-manylinux_2_28_x86_64.whl"
    )
    of_record, of_metadata = wheels.audit(hipwheel, renamed, cwd=tmp_path)
    assert "not those of demo-1.0.dist-info" in only([of_record], "record")["message"]
    assert "its Version is `1.0`" in only([of_metadata], "metadata")["message"]


def test_a_matrix_for_another_package_is_not_applied(audit):
    other = MATRIX.replace("package: demo", "package: other") + "audit: {max-wheel-size: 1 B}"
    assert audit(recorded(), "--all", matrix=other) == []


def test_suffix_mismatch(audit):
    named_after_release = recorded(name="libdemo_rocm100.so", rocm="10.0", hip="7.15")
    assert "rocm715" in only(audit(named_after_release), "suffix-mismatch")["message"]
    needs_seven = link(compile_hip(), stand_in("libamdhip64.so.7"))
    assert "libamdhip64.so.7" in only(audit({NAME: needs_seven}), "suffix-mismatch")["message"]
    assert audit({"libdemo_rocm715.so": needs_seven}) == []
    only(audit({NAME: link(compile_hip(), stand_in("libhipblas.so.3"))}), "suffix-mismatch", "warning")


def test_suffix_on_windows(audit):
    assert audit({"libdemo_rocm64.dll": dll()}, tag="win_amd64") == []
    only(audit({"libdemo_rocm100.dll": dll()}, tag="win_amd64"), "suffix-mismatch")


def test_runpath(audit):
    def with_runpath(path, *flags):
        return audit({NAME: link(compile_hip(), flags=[f"-rpath={path}", *flags])})

    assert with_runpath("$ORIGIN:$ORIGIN/../demo.libs") == []
    assert "/hipwheel/tree" in only(with_runpath("$ORIGIN:/hipwheel/tree"), "runpath")["message"]
    only(with_runpath("/srv/x/.hipwheel/targets/hip", "--disable-new-dtags"), "runpath")
    assert "SDK" in only(with_runpath("/opt/rocm-7.2.4/lib"), "runpath", "warning")["message"]
    only(with_runpath("/home/a/miniconda3/envs/b/lib"), "runpath", "warning")
    only(with_runpath("/tmp/pip-build-env-x/lib/python3.12/site-packages/torch/lib"), "runpath")
    assert "SDK" not in str(with_runpath("/opt/rh/gcc-toolset-9/root/usr/lib64"))


def test_size(audit):
    library = hip_library()
    assert audit({NAME: library}, f"--max-library-size={len(library)}") == []
    assert NAME in only(audit({NAME: library}, f"--max-library-size={len(library) - 1}"), "size")["library"]
    over = audit({NAME: library}, matrix=MATRIX + "audit: {max-wheel-size: 1 KiB}")
    assert only(over, "size")["library"].endswith(".whl")
    assert audit({NAME: library}, "--max-wheel-size=1MB") == []


def test_a_library_has_no_budget_unless_one_is_set(audit):
    large = {NAME: hip_library() + bytes(101 << 20)}
    assert audit(large) == []
    only(audit(large, matrix=MATRIX + "audit: {max-library-size: 100 MiB}"), "size")


@pytest.mark.parametrize(
    ("edit", "evidence"),
    [
        (lambda members: members.update({"demo/__init__.py": b"changed"}), "SHA-256"),
        (lambda members: members.update({"demo/extra.py": b""}), "does not list it"),
        (lambda members: members.pop("demo/__init__.py"), "does not hold it"),
        (lambda members: members.pop(f"{DIST_INFO}/RECORD"), "missing"),
        (lambda members: members.update({f"{DIST_INFO}/RECORD": b"a\n"}), "three fields"),
    ],
)
def test_record_of_the_wheel(audit, edit, evidence):
    assert evidence in only(audit(recorded(), edit=edit), "record")["message"]


def test_record_may_use_a_stronger_hash_and_must_have_one(audit):
    def hashed_as(text):
        name = f"{DIST_INFO}/RECORD"
        return lambda members: members.update({name: re.sub(rb"sha256=[^,]*", text, members[name], count=1)})

    strong = base64.urlsafe_b64encode(hashlib.sha512(b"").digest()).rstrip(b"=")
    assert audit({}, edit=hashed_as(b"sha512=" + strong)) == []
    only(audit({}, edit=hashed_as(b"")), "record")


def test_member_names(hipwheel, audit, tmp_path):
    assert "outside" in only(audit({"../escape.py": b""}), "record")["message"]
    wheel = wheels.pack(tmp_path, {})
    with zipfile.ZipFile(wheel, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr("demo/__init__.py", b"")
    assert "two members" in only(wheels.audit(hipwheel, wheel, "--no-matrix"), "record")["message"]


def test_record_of_a_library(audit):
    for findings, evidence in [
        (audit(recorded(sha256="0" * 64)), "SHA-256"),
        (audit(recorded(format=99)), "format 99"),
        (audit(record(NAME, b"")), "not the library"),
        (audit(recorded(rocm="6.3"), "--target=hip", matrix=MATRIX), "built for ROCm 6.3"),
        (audit(recorded(os="x\n::error::y")), "x; ::error::y"),
    ]:
        assert evidence in only(findings, "record")["message"]


def test_waivers(hipwheel, audit, tmp_path):
    empty = {NAME: link(compile_c()), "libdemo_rocm70.so": link(compile_c())}
    assert (
        "rocm70" in only(audit(empty, f"--waive=no-device-code:{NAME}=a stub"), "no-device-code")["library"]
    )
    assert len(audit(empty, "--waive=size=another rule")) == 2
    waiver = "audit: {waive: [{rule: no-device-code, library: '*_rocm*.so', reason: filled on install}]}"
    assert audit(empty, matrix=MATRIX + waiver) == []

    wheel = wheels.pack(tmp_path, empty)
    waived = json.loads(hipwheel("audit", "--json", wheel, cwd=tmp_path).stdout)["waived"]
    assert [finding["waived"] for finding in waived] == ["filled on install"] * 2
    text = hipwheel("audit", wheel, cwd=tmp_path).stdout
    assert "reason: filled on install" in text and text.endswith("passed: 0 errors, 0 warnings, 2 waived\n")
    hipwheel("audit", wheel, "--no-matrix", cwd=tmp_path, code=1)


@pytest.mark.parametrize(
    ("flag", "waiver", "cause"),
    [
        ("size", "{rule: size}", "reason"),
        ("size= ", "{rule: size, reason: ''}", "needs a reason"),
        ("runpth=x", "{rule: runpth, reason: x}", "did you mean `runpath`"),
    ],
)
def test_a_bad_waiver_is_a_wrong_call(hipwheel, tmp_path, flag, waiver, cause):
    wheel = wheels.pack(tmp_path, {})
    assert cause in hipwheel("audit", wheel, "--waive", flag, code=2).stderr
    (tmp_path / "matrix.yaml").write_text(MATRIX + f"audit: {{waive: [{waiver}]}}")
    stderr = hipwheel("audit", wheel, cwd=tmp_path, code=2).stderr
    assert cause in stderr and "matrix.yaml:9:" in stderr


def test_platform_tag_and_needed_libraries(audit):
    needs = {NAME: link(compile_hip(), stand_in("libhelper.so"), stand_in("librocblas.so.4"))}
    assert only(audit(needs), "platform-tag")["message"].endswith(": libhelper.so")
    assert audit(needs, "--provided=libhelp*") == []
    assert audit(needs | {"demo.libs/libhelper.so": stand_in("libhelper.so")}) == []
    assert audit(needs, matrix=MATRIX + "audit: {provided: [libhelper.so]}") == []


def test_libraries_of_pytorch_of_pips_rocm_and_of_a_required_package_are_provided(audit):
    names = ["libtorch_hip.so", "libc10.so", "libgomp.so.1", "librocm_sysdeps_numa.so.1"]
    assert audit({NAME: link(compile_hip(), *map(stand_in, names))}) == []
    plugin = {NAME: link(compile_hip(), stand_in("libOpenMMDrude.so"))}
    assert audit(plugin, requires=["numpy", "openmm ==8.6.1"]) == []
    only(audit(plugin, requires=["numpy"]), "platform-tag")
    of_the_system = {NAME: link(compile_hip(), stand_in("libxxhash.so.0"))}
    only(audit(of_the_system, requires=["xxhash"]), "platform-tag", "warning")


def test_a_plugin_may_need_the_libraries_of_the_package_that_it_installs_into(audit):
    def without_python(members):
        del members["demo/__init__.py"]
        members[f"{DIST_INFO}/RECORD"] = re.sub(rb"demo/__init__.*\n", b"", members[f"{DIST_INFO}/RECORD"])

    plugin = link(compile_hip(), stand_in("libOpenMM.so"))
    assert audit({"OpenMM.libs/plugins/libk.so": plugin}, edit=without_python) == []
    only(audit({"OpenMM.libs/plugins/libk.so": plugin}), "platform-tag")
    only(
        audit({"demo.libs/libk.so": link(compile_hip(), stand_in("libdemo.so"))}, edit=without_python),
        "platform-tag",
    )


def test_needed_dlls(audit):
    def needing(name, *arguments, beside=()):
        files = {"libdemo.dll": dll(name), **dict.fromkeys(beside, dll())}
        return audit(files, *arguments, tag="win_amd64")

    openmp = "libomp140.x86_64.dll"
    assert only(needing(openmp), "platform-tag")["message"].endswith(f": {openmp}")
    assert needing(openmp, beside=["demo.libs/LIBOMP140.x86_64.dll"]) == []
    assert needing(openmp, "--provided=libomp*") == []
    for name in ("KERNEL32.dll", "VCOMP140.DLL", "c10_hip.dll", "hiprtc0702.dll"):
        assert needing(name) == []
    assert "CPython 3.12" in only(needing("python312.dll"), "python-tag")["message"]


def test_platform_tag_and_the_kind_of_library(audit):
    arm = link(compile_c("int f;", "--target=aarch64-linux-gnu"))
    assert "aarch64" in only(audit({"libdemo_cpu.so": arm}), "platform-tag")["message"]
    assert audit({"libdemo_cpu.so": arm}, tag="manylinux_2_28_aarch64") == []
    only(audit({NAME: hip_library()}, tag="any"), "platform-tag")
    only(audit({NAME: hip_library()}, tag="win_amd64"), "platform-tag")
    only(audit({NAME: hip_library()}, tag="linux_x86_64"), "platform-tag", "warning")
    only(audit({"libdemo_rocm72.dll": dll("ucrtbased.dll")}, tag="win_amd64"), "platform-tag")


def test_a_renamed_wheel(hipwheel, tmp_path):
    wheel = wheels.pack(tmp_path, {}).rename(tmp_path / "demo-1.0-py3-none-manylinux_2_17_x86_64.whl")
    assert "WHEEL" in only(wheels.audit(hipwheel, wheel, "--no-matrix"), "platform-tag")["message"]
    harmless = wheels.pack(tmp_path, {}, tag="linux_x86_64").rename(wheel)
    only(wheels.audit(hipwheel, harmless, "--no-matrix"), "platform-tag", "warning")
