"""`hipwheel repair`, on wheels of libraries from the host's compiler."""

import json
import stat
import struct
import sys
import zipfile
from pathlib import Path

import pytest
import wheels
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from support import assert_auditwheel_agrees, members, run, sha256, shared_library

OPENMP = """
extern "C" int answer() {
    int threads = 0;
#pragma omp parallel num_threads(3) reduction(+ : threads)
    threads++;
    return threads;
}"""
# Prints a library's answer, and the files under the current folder that are loaded then.
LOAD = """
import ctypes, os, sys
print(ctypes.CDLL(sys.argv[1]).answer())
print(*sorted({os.path.relpath(line.split()[-1]) for line in open("/proc/self/maps") if os.getcwd() in line}))
"""


def library(folder, soname, *needs, flags=(), name="answer"):
    """Its function gives 1 more than the sum of those of `needs`, which are paths from this function."""
    called = [path.name.split(".")[0] for path in needs]
    declared = "".join(f"int {it}();" for it in called)
    body = "+".join(["1", *(f"{it}()" for it in called)])
    name = name or soname.split(".")[0]
    source = f'extern "C" {{ {declared} int {name}() {{ return {body}; }} }}'
    return shared_library(folder / soname, source, f"-Wl,-soname,{soname}", "-x", "none", *needs, *flags)


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    """A prefix with libouter, which needs libinner, and a libmain that needs libouter."""
    prefix = tmp_path_factory.mktemp("vendor")
    inner = library(prefix / "lib", "libinner.so.2", name=None)
    outer = library(prefix / "lib", "libouter.so.1", inner, name=None)
    library(prefix / "build", "libmain.so", outer, flags=["-g", f"-Wl,-rpath,{prefix}/build"])
    (prefix / "LICENSE").write_text("The vendor's terms.\n")
    return prefix


@pytest.fixture
def repair(hipwheel, tmp_path, vendor):
    """Packs the files, repairs the wheel, and gives the result. With an exit code, it gives the message."""

    def repair(files, *flags, code=0, search=vendor / "lib", wheel=None):
        files = {name: it.read_bytes() if isinstance(it, Path) else it for name, it in files.items()}
        wheel = wheel or wheels.pack(tmp_path / "dist", files, tag="linux_x86_64")
        before = sha256(wheel)
        done = hipwheel("repair", wheel, *flags, cwd=tmp_path, env={"LD_LIBRARY_PATH": search}, code=code)
        assert sha256(wheel) == before
        if code:
            assert not (tmp_path / "wheelhouse").exists()
            return done.stderr
        return tmp_path / done.stdout.strip()

    return repair


def load(wheel, path):
    folder = wheel.parent.parent / "installed"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile", "--upgrade"]
    run([*pip, "--target", folder, wheel])
    printed = run([sys.executable, "-c", LOAD, path], cwd=folder, env={"LD_LIBRARY_PATH": None}).stdout
    answer, *loaded = printed.split()
    return int(answer), loaded


def libraries(wheel):
    return sorted(name for name in members(wheel) if ".so" in name and ".dist-info" not in name)


def test_a_systems_library_is_bundled_with_its_licence_and_listed(repair, hipwheel, tmp_path):
    built = shared_library(tmp_path / "libomp_user.so", OPENMP, "-fopenmp")
    wheel = repair({"demo/deep/libx.so": built})
    gomp, _ = libraries(wheel)
    assert gomp.startswith("demo.libs/libgomp-")
    assert load(wheel, "demo/deep/libx.so") == (3, [gomp, "demo/deep/libx.so"])
    assert wheels.audit(hipwheel, wheel, "--no-matrix") == []
    assert_auditwheel_agrees(wheel)

    contents = members(wheel)
    assert b"GCC RUNTIME LIBRARY EXCEPTION" in b"".join(v for k, v in contents.items() if "/licenses/" in k)
    sbom = contents[f"{wheels.DIST_INFO}/sboms/hipwheel.cdx.json"].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    (component,) = (it for it in json.loads(sbom)["components"] if it["name"] == gomp)
    assert "/libgomp1@" in component["purl"]
    assert component["hashes"][0]["content"] == sha256(tmp_path / "installed" / gomp)


def test_needs_are_followed_and_a_second_repair_changes_nothing(repair, hipwheel, vendor, tmp_path):
    wheel = repair({"demo-1.0.data/platlib/demo/libmain.so": vendor / "build/libmain.so"})
    answer, loaded = load(wheel, "demo/libmain.so")
    assert (answer, len(loaded)) == (3, 3)
    assert wheels.audit(hipwheel, wheel, "--no-matrix") == []
    assert list(members(wheel).values()).count(b"The vendor's terms.\n") == 2
    assert members(repair({}, "--out=again", wheel=wheel, search=None)) == members(wheel)
    refused = hipwheel("repair", wheel, cwd=tmp_path, code=2).stderr
    assert "would replace" in refused


def test_another_build_of_a_library_gets_another_name(repair, vendor, tmp_path):
    files = {"libmain.so": vendor / "build/libmain.so"}
    first = set(libraries(repair(files)))
    library(tmp_path / "other", "libinner.so.2", flags=["-O2"], name=None)
    second = set(libraries(repair(files, search=f"{tmp_path}/other:{vendor}/lib")))
    assert first & second == {"demo/libmain.so"}


def test_stripping_keeps_debug_files_that_a_debugger_finds(repair, vendor, tmp_path):
    files = {"libmain.so": vendor / "build/libmain.so"}
    assert b".debug_info" in members(repair(files, "--no-strip"))["demo/libmain.so"]
    assert not (tmp_path / "output").exists()
    wheel = repair(files)
    stripped = members(wheel)["demo/libmain.so"]
    assert b".debug_info" not in stripped
    assert b"libmain.so.debug\0" in stripped
    assert b".debug_info" in (tmp_path / "output/debug" / wheel.stem / "demo/libmain.so.debug").read_bytes()
    assert list(wheel.parent.iterdir()) == [wheel]


def test_device_code_is_kept_and_the_record_still_fits(repair, hipwheel, vendor):
    needs = [(vendor / "lib/libouter.so.1").read_bytes(), wheels.stand_in("libamdhip64.so.6")]
    built = wheels.link(wheels.compile_hip(), *needs)
    wheel = repair({"libdemo_rocm64.so": built, **wheels.record("libdemo_rocm64.so", built)})
    repaired = members(wheel)["demo/libdemo_rocm64.so"]
    assert repaired != built
    assert wheels.device_section(repaired) == wheels.device_section(built)
    assert wheels.audit(hipwheel, wheel, "--no-matrix") == []

    wheel = repair({"libdemo_rocm64.so": built, **wheels.record("libdemo_rocm64.so", b"another file")})
    wheels.only(wheels.audit(hipwheel, wheel, "--no-matrix"), "record")


def as_kpack_leaves_it(built):
    """With its marker, and the program headers in a segment at the end whose address is not its offset."""
    data = bytearray(wheels.with_section(built, ".rocm_kpack_ref", b".kpack/x_@GFXARCH@.kpack"))
    (table,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    headers = [struct.unpack_from("<IIQQQQQQ", data, table + 56 * index) for index in range(count)]
    data += bytes(-len(data) % 4096)
    place = (len(data), 0x100000, 0x100000, 56 * (count + 2), 56 * (count + 2))
    headers = [(6, 4, *place, 8), *headers, (1, 4, *place, 4096)]
    struct.pack_into("<Q", data, 32, len(data))
    struct.pack_into("<H", data, 56, len(headers))
    return bytes(data) + b"".join(struct.pack("<IIQQQQQQ", *header) for header in headers)


def test_a_kpack_library_is_not_damaged(repair, vendor, tmp_path):
    alone = as_kpack_leaves_it(library(tmp_path, "libalone.so").read_bytes())
    needy = as_kpack_leaves_it((vendor / "build/libmain.so").read_bytes())
    wheel = repair({"libalone.so": alone, "libmain.so": needy})
    assert members(wheel)["demo/libalone.so"] == alone
    assert b".kpack/x_@GFXARCH@.kpack" in members(wheel)["demo/libmain.so"]
    assert load(wheel, "demo/libmain.so")[0] == 3


def test_what_is_provided_or_waived_is_never_bundled(repair, tmp_path):
    names = ["libamdhip64.so.7", "libtorch_cpu.so", "libcuda.so.1", "libmine.so", "libpython3.12.so.1.0"]
    needs = [library(tmp_path / "lib", name, name="other") for name in [*names, "libwaived.so"]]
    files = {
        "liba.so": shared_library(tmp_path / "a", "", "-x", "none", "-Wl,--no-as-needed", *needs[:-1]),
        "libb.so": shared_library(tmp_path / "b", "", "-x", "none", "-Wl,--no-as-needed", needs[-1]),
    }
    flags = ["--provided=libmine.*", "--waive=platform-tag:libb.so=users have it"]
    assert libraries(repair(files, *flags, search=tmp_path / "lib")) == ["demo/liba.so", "demo/libb.so"]


@pytest.mark.parametrize(
    ("as_links", "flags", "python", "kept"),
    [
        (False, [], "", ["", ".2", ".2.5"]),
        (True, [], "", ["", ".2", ".2.5"]),
        (True, ["--keep=libinner.so"], "", [""]),
        (False, ["--keep=libinner.so.2"], "CDLL('lib/libinner.so')", ["", ".2"]),
    ],
)
def test_a_library_keeps_its_names_unless_some_are_chosen(
    repair, vendor, tmp_path, as_links, flags, python, kept
):
    inner = (vendor / "lib/libinner.so.2").read_bytes()
    user = library(tmp_path, "libuser.so", vendor / "lib/libinner.so.2").read_bytes()
    files = {"libuser.so": user, "demo/lib/libinner.so.2.5": inner, "load.py": python.encode()}
    wheel = wheels.pack(tmp_path / "dist", files, tag="linux_x86_64")
    with zipfile.ZipFile(wheel, "a") as archive:
        for name, target in {"libinner.so": "libinner.so.2", "libinner.so.2": "libinner.so.2.5"}.items():
            member = zipfile.ZipInfo(f"demo/lib/{name}")
            member.external_attr = ((stat.S_IFLNK if as_links else stat.S_IFREG) | 0o755) << 16
            archive.writestr(member, target if as_links else inner)
    repaired = repair({}, *flags, wheel=wheel, search=None)
    names = [f"demo/lib/libinner.so{version}" for version in kept]
    assert libraries(repaired) == [*names, "demo/libuser.so"]
    assert all(members(repaired)[name].startswith(b"\x7fELF") for name in names)
    answer, loaded = load(repaired, "demo/libuser.so")
    assert (answer, len(loaded)) == (2, 2)


def for_arm(built):
    return built[:18] + struct.pack("<H", 183) + built[20:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(None, "not found"), (for_arm, "built for Linux on aarch64"), (lambda built: built[:900], "is damaged")],
)
def test_a_bad_library_is_named_with_who_needs_it(repair, vendor, tmp_path, spoil, cause):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libouter.so.1").write_bytes((vendor / "lib/libouter.so.1").read_bytes())
    files = {"libmain.so": vendor / "build/libmain.so"}
    if spoil:
        spoiled = spoil((vendor / "lib/libinner.so.2").read_bytes())
        (tmp_path / "lib/libinner.so.2").write_bytes(spoiled)
        message = repair({**files, "libouter.so.1": spoiled}, code=1)
        assert "demo/libouter.so.1, which demo/libmain.so needs," in message
        assert cause in message
    message = repair(files, code=1, search=tmp_path / "lib")
    assert "libinner.so.2, which libouter.so.1 (needed by demo/libmain.so) needs" in message
    assert cause in message


def test_a_wheel_with_no_linux_library_is_copied_and_a_broken_one_is_refused(repair, tmp_path):
    wheel = wheels.pack(tmp_path / "dist", {}, tag="any")
    whole = wheel.read_bytes()
    wheel.write_bytes(whole[:-30])
    assert "truncated" in repair({}, wheel=wheel, code=1)
    wheel.write_bytes(whole)
    assert repair({}, wheel=wheel).read_bytes() == whole


def test_sizes_show_where_the_bytes_go_and_predict_the_savings(repair, hipwheel, tmp_path):
    source = "".join(f"KERNEL k{n}(float *x) {{ x[LANE] = x[{n}] / x[LANE + {n}]; }}" for n in range(40))
    host = wheels.compile_c(
        "".join(f"static int f{n}() {{ return {n}; }} void *p{n} = f{n};" for n in range(900)), "-g"
    )
    plain, compressed = (
        wheels.pack(
            tmp_path / name,
            {"libx.so": wheels.link(wheels.compile_hip(source, "gfx90a gfx942", *flags), host)},
        )
        for name, flags in {"plain": [], "compressed": ["--offload-compress"]}.items()
    )
    sizes, after = json.loads(hipwheel("inspect", "--sizes", "--json", plain, compressed).stdout)["sizes"]
    largest = sizes["files"][0]
    assert (largest["path"], sorted(sizes["gpus"])) == ("demo/libx.so", ["gfx90a", "gfx942"])
    assert largest["device_code"] == len(wheels.device_section(members(plain)["demo/libx.so"]))
    assert min(largest["symbols"], largest["debug"]) > 10_000
    assert sizes["savings"]["compressed_bundles"] == pytest.approx(sizes["size"] - after["size"], rel=0.3)
    assert after["savings"]["compressed_bundles"] == 0
    stripped = repair({}, wheel=plain).stat().st_size
    assert sizes["savings"]["strip"] == pytest.approx(sizes["size"] - stripped, rel=0.3)

    text = hipwheel("inspect", "--sizes", plain).stdout
    assert all(word in text for word in ("demo/libx.so", "gfx942", "debug data", "would save about"))
    findings = wheels.audit(hipwheel, plain, "--no-matrix", "--max-wheel-size=1kB")
    assert "inspect --sizes" in wheels.only(findings, "size")["fix"]
