"""Wheels to examine: published ones, and ones packed here from really built libraries."""

import base64
import functools
import hashlib
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from support import REPO, run

PLATFORMS = {"Linux": "manylinux_2_24_x86_64", "Windows": "win_amd64"}
DIST_INFO = "demo-1.0.dist-info"

# Enough of HIP to compile a kernel with a compiler that has no SDK.
PRELUDE = """
#define KERNEL extern "C" __attribute__((global)) void
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
#define LANE __builtin_amdgcn_workitem_id_x()
#define SHIFT(value) __builtin_amdgcn_mov_dpp(value, 0x108, 0xf, 0xf, true)
"""
DOUBLE = "KERNEL twice(float *x) { x[LANE] *= 2; }"
NEGATE = "KERNEL negate(float *x) { x[LANE] = -x[LANE]; }"


@functools.cache
def bitsandbytes(os="Linux"):
    """The path of the published bitsandbytes 0.50.2 wheel, downloaded once."""
    cache = REPO / "target" / "ci" / "wheels"
    wheel = cache / f"bitsandbytes-0.50.2-py3-none-{PLATFORMS[os]}.whl"
    if not wheel.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            options = [
                "--no-deps",
                "--python-version=3.12",
                f"--platform={PLATFORMS[os]}",
                f"--dest={staging}",
            ]
            run([sys.executable, "-m", "pip", "download", *options, "bitsandbytes==0.50.2"])
            Path(staging, wheel.name).rename(wheel)
    return wheel


@functools.cache
def compile_hip(source=DOUBLE, architectures="gfx90a", *flags):
    """An object file's bytes, from clang 19."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.hip").write_text(PRELUDE + source)
        targets = [f"--offload-arch={name}" for name in architectures.split()]
        cuid = "-cuid=" + hashlib.sha256(source.encode()).hexdigest()
        command = ["clang-19", "-x", "hip", "-nogpuinc", "-nogpulib", "-O2", cuid, *targets, *flags]
        pic = [] if any("windows" in flag for flag in flags) else ["-fPIC"]
        run([*command, *pic, "-c", "k.hip", "-o", "k.o"], cwd=folder)
        return Path(folder, "k.o").read_bytes()


@functools.cache
def compile_c(source="int answer(void) { return 42; }", *flags):
    with tempfile.TemporaryDirectory() as folder:
        pic = [] if any("windows" in flag for flag in flags) else ["-fPIC"]
        run(["clang-19", "-x", "c", *pic, *flags, "-c", "-", "-o", "c.o"], cwd=folder, input=source)
        return Path(folder, "c.o").read_bytes()


def link(*inputs, flags=(), runtime="libamdhip64.so"):
    """A Linux library's bytes, from those of objects and of the libraries that it is to need.

    One with kernels also needs `runtime`, unless the inputs have a HIP runtime.
    """
    together = b"".join(inputs)
    if runtime and b"__hipRegisterFatBinary" in together and b"libamdhip64" not in together:
        inputs = (*inputs, stand_in(runtime))
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{index}.o" for index in range(len(inputs))]
        for name, contents in zip(names, inputs, strict=True):
            Path(folder, name).write_bytes(contents)
        run(["ld.lld-19", "-shared", *names, *flags, "-o", "out"], cwd=folder)
        return Path(folder, "out").read_bytes()


def link_program(code, *flags):
    """A Linux program's bytes. It is never started, so its symbols may stay undefined."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.o").write_bytes(code)
        Path(folder, "hip.so").write_bytes(stand_in("libamdhip64.so"))
        inputs = ["k.o", "hip.so"] if b"__hipRegisterFatBinary" in code else ["k.o"]
        run(
            ["ld.lld-19", "-pie", "--unresolved-symbols=ignore-all", *flags, *inputs, "-o", "out"], cwd=folder
        )
        return Path(folder, "out").read_bytes()


def link_dll(code, runtime, *flags, functions=()):
    """A Windows library's bytes. It takes whatever it calls from a DLL called `runtime`."""
    hip = "hipLaunchKernel __hipPopCallConfiguration __hipRegisterFatBinary __hipRegisterFunction"
    exports = "\n".join([*hip.split(), "__hipUnregisterFatBinary", "atexit", "PyModule_Create2", *functions])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.obj").write_bytes(code)
        Path(folder, "r.def").write_text(f"LIBRARY {runtime}\nEXPORTS\n{exports}\n")
        run(["llvm-dlltool-19", "-m", "i386:x86-64", "-d", "r.def", "-l", "r.lib"], cwd=folder)
        run(
            ["lld-link-19", "/dll", "/noentry", "/nodefaultlib", "k.obj", "r.lib", *flags, "/out:k.dll"],
            cwd=folder,
        )
        return Path(folder, "k.dll").read_bytes()


def hip_library(architectures="gfx90a", source=DOUBLE):
    return link(compile_hip(source, architectures))


@functools.cache
def stand_in(soname):
    """A library to link against, so that the result needs `soname`."""
    return link(compile_c(), flags=["-soname", soname])


def with_section(library, name, contents):
    """`library` with a section of this name added."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lib").write_bytes(library)
        Path(folder, "section").write_bytes(contents)
        run(["llvm-objcopy-19", f"--add-section={name}=section", "lib"], cwd=folder)
        return Path(folder, "lib").read_bytes()


def device_section(library):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lib").write_bytes(library)
        run(["llvm-objcopy-19", "--dump-section=.hip_fatbin=section", "lib"], cwd=folder)
        return Path(folder, "section").read_bytes()


def disassemble(library, architecture):
    """What LLVM's own tools make of one architecture's code, in every bundle."""
    section, text = device_section(library), ""
    with tempfile.TemporaryDirectory() as folder:
        while section:
            size = struct.unpack_from("<I", section, 8)[0] if section.startswith(b"CCOB\2") else len(section)
            Path(folder, "bundle").write_bytes(section[:size])
            target = f"--targets=hipv4-amdgcn-amd-amdhsa--{architecture}"
            unbundle = [
                "clang-offload-bundler-19",
                "--unbundle",
                "--type=o",
                "--input=bundle",
                "--output=code",
            ]
            run([*unbundle, target], cwd=folder)
            text += run(["llvm-objdump-19", "-d", "code"], cwd=folder).stdout
            section = section[size:].lstrip(b"\0")
    return text


def record(name, library, **fields):
    """A library's record, as a member of the wheel."""
    contents = {
        "format": 1,
        "library": name,
        "target": "hip",
        "os": "Linux",
        "backend": "hip",
        "rocm": "6.4",
        "hip": "6.4",
        "architectures": ["gfx90a"],
        "sha256": hashlib.sha256(library).hexdigest(),
        **fields,
    }
    return {f"{DIST_INFO}/hipwheel/{name}.hipwheel.json": json.dumps(contents).encode()}


def record_row(path, digest, size):
    return f"{path},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{size}\n"


def pack(
    folder, files, *, tag="manylinux_2_28_x86_64", python="py3-none", requires=(), metadata=None, edit=None
):
    """A valid wheel of the package `demo`. A name without a folder goes into the package.

    `edit` may change the members after RECORD is made.
    """
    members = {name if "/" in name else f"demo/{name}": contents for name, contents in files.items()}
    members["demo/__init__.py"] = b""
    required = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    usual = f"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n{required}".encode()
    members[f"{DIST_INFO}/METADATA"] = metadata or usual
    members[f"{DIST_INFO}/WHEEL"] = (
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {python}-{tag}\n".encode()
    )
    rows = [record_row(name, hashlib.sha256(data).digest(), len(data)) for name, data in members.items()]
    members[f"{DIST_INFO}/RECORD"] = "".join([*rows, f"{DIST_INFO}/RECORD,,\n"]).encode()
    if edit:
        edit(members)
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"demo-1.0-{python}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return wheel


def audit(hipwheel, *arguments, **options):
    """The findings. The exit code must agree with them."""
    done = hipwheel("audit", "--json", *arguments, code=None, **options)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(finding["severity"] == "error" for finding in findings), done.stderr
    assert all(finding["library"] and finding["message"] and finding["fix"] for finding in findings)
    return findings


def auditor(hipwheel, folder):
    """A function that packs files and audits the wheel. The folder has a matrix only if one is given."""

    def of_files(files, *arguments, matrix=None, env=None, **options):
        if matrix:
            (folder / "matrix.yaml").write_text(matrix)
        return audit(hipwheel, pack(folder, files, **options), *arguments, cwd=folder, env=env)

    return of_files


def only(findings, rule, severity="error"):
    """The one finding, which must be of this rule."""
    assert [(finding["rule"], finding["severity"]) for finding in findings] == [(rule, severity)], findings
    return findings[0]
