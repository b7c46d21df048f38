"""A wheel that stands in for ROCm's PyTorch, which is on no index that the tests can reach.

It is made from the official wheel of the Python index, which is for CUDA. Its Python files and CPU libraries
stay as they are. PyTorch's own hipify translates its headers, as it does in a ROCm build. The GPU libraries
are stubs that define the real ones' symbols, so an extension compiles, links and loads, but no kernel runs.
"""

import fcntl
import re
import sys
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path

from support import REPO, run, sha256

PYTHON, TORCH, HIP = "3.12", "2.13", "6.4.43484"
PLATFORM = "manylinux_2_28_x86_64"
LEFT_OUT = re.compile(r"torch/bin/protoc|torch/lib/lib(torch_cuda_linalg|caffe2_nvrtc)")
NVIDIA = re.compile(r"lib(cu|nccl)")
# The types that have another name under HIP, and so change the symbols of the functions that take them.
HIP_TYPES = {
    "CUstream_st": "ihipStream_t",
    "CUevent_st": "ihipEvent_t",
    "cudaError": "hipError_t",
    "cudaDeviceProp": "hipDeviceProp_tR0600",
    "cudaMemcpyKind": "hipMemcpyKind",
    "cudaStreamCaptureMode": "hipStreamCaptureMode",
}
HIPIFY = """
import sys
sys.path.append("../utils")
from hipify.hipify_python import hipify
here, *headers = sys.argv[1:]
hipify(here, output_directory=here, extra_files=headers, includes=[], hip_clang_launch=True)
"""
# What a stub's functions return: CUDA's error for "no device", or an address that is safe to write to.
# That address is aligned, so as a bool it is false.
NO_DEVICE, SCRATCH = "mov $100, %eax", "lea scratch(%rip), %rax"
STUB_DATA = """
.section .note.GNU-stack,"",@progbits
.bss; .balign 256; scratch: .zero 4096
.text; nothing: ret
.data; .quad 0, 0; vtable: .rept 16; .quad nothing; .endr
"""


def index(*others):
    """Gives a folder that can be read as an index, with the usual series of PyTorch and any others.

    Each wheel is kept in target/ci until this file changes.
    """
    folder = REPO / "target/ci/torch-index"
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for series in (TORCH, *others):
            stamp = folder / f"made-{series}-{sha256(__file__)}"
            if not stamp.exists():
                make(series, folder)
                wheels = sorted(folder.glob("torch/*.whl"))
                links = (f'<a href="{it.name}#sha256={sha256(it)}">{it.name}</a>' for it in wheels)
                (folder / "torch/index.html").write_text("".join(links))
                stamp.touch()
    return folder.resolve()


def make(series, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        tree = unpack_official(series, Path(scratch))
        translate_headers(tree / "torch/include")
        replace_gpu_libraries(tree / "torch/lib")
        # The other series are used only with setuptools.
        if series == TORCH:
            translate_cmake(tree / "torch/share/cmake")
        pack(series, tree, folder / "torch")


def unpack_official(series, scratch):
    which = ["--python-version", PYTHON, "--platform", PLATFORM, f"torch=={series}.0"]
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir", *which], cwd=scratch)
    (official,) = scratch.glob("*.whl")
    with zipfile.ZipFile(official) as archive:
        archive.extractall(
            scratch / "tree", [name for name in archive.namelist() if not LEFT_OUT.match(name)]
        )
    return scratch / "tree"


def edit(path, *replacements):
    text = path.read_text()
    for pattern, new in replacements:
        text, count = re.subn(pattern, new, text)
        assert count, f"{path} has no {pattern}"
    path.write_text(text)


def translate_headers(include):
    """Writes c10/hip, ATen/hip and the like beside CUDA's folders. Those under torch/ change in place."""
    headers = []
    for path in sorted(include.rglob("*h")):
        top, *below = path.relative_to(include).parts
        is_for_cuda = top == "THC" or (top in ("c10", "ATen") and "cuda" in below)
        if path.is_file() and (
            is_for_cuda or (top == "torch" and re.search(rb"cuda[A-Z_/]", path.read_bytes()))
        ):
            headers.append(path)
    run([sys.executable, "-B", "-c", HIPIFY, include, *headers], cwd=include)
    edit(
        include / "ATen/hip/HIPConfig.h",
        (r"(AT_(CUDNN|CUSPARSELT)_ENABLED\(\)) 1", r"\1 0"),
        (r"(AT_ROCM_ENABLED\(\)) 0", r"\1 1"),
    )


def translate_cmake(cmake):
    """Gives the files the values that a ROCm build fills in."""
    edit(
        cmake / "Caffe2/Caffe2Config.cmake",
        (r"if \(OFF\)(\n.*LoadHIP)", r"if(ON)\1"),
        (r"if\(1\)(\n.*public/cuda.cmake)", r"if(OFF)\1"),
    )
    edit(cmake / "Torch/TorchConfig.cmake", (r"if\(1\)", "if(OFF)"))
    renamed = (r"(c10|torch)_cuda", r"\1_hip")
    edit(
        cmake / "Caffe2/Caffe2Targets.cmake",
        renamed,
        ("torch::cudart", "hip::amdhip64"),
        ("USE_NVSHMEM;USE_C10D_NCCL", "USE_ROCM"),
        (r"(add_library|set_target_properties)\(torch_nvshmem [^)]*\)", ""),
        (" torch_nvshmem", ""),
    )
    edit(
        cmake / "Caffe2/Caffe2Targets-release.cmake",
        renamed,
        (r'(?s)# Import target "torch_nvshmem".*?(?=# Import)', ""),
        (r'.*"torch_nvshmem"\n', ""),
    )


def symbols(which, *libraries):
    """Gives nm's letter for each dynamic symbol, by its name."""
    lines = run(["nm", "--dynamic", "--portability", "--no-sort", which, *libraries]).stdout.splitlines()
    return dict(line.split()[:2] for line in lines if " " in line)


def replace_gpu_libraries(lib):
    dropped = [lib / "libtorch_cuda.so", lib / "libtorch_nvshmem.so"]
    kept = [path for path in lib.glob("*.so*") if path not in dropped]
    wanted = symbols("--undefined-only", *kept)
    on_cpu = symbols("--defined-only", lib / "libc10.so", lib / "libtorch_cpu.so")

    # NVIDIA's libraries name their symbols' version after themselves. Two of them give none.
    functions = defaultdict(dict)
    for symbol in wanted:
        name, _, version = symbol.partition("@")
        library = {"nccl": "libnccl.so.2", "cuFi": "libcufile.so.0"}.get(name[:4], version)
        functions[library][name] = "T"
    needed = re.findall(r"NEEDED +(\S+)", run(["objdump", "--private-headers", *kept]).stdout)
    for name in filter(NVIDIA.match, set(needed)):
        stub(lib / name, functions[name], "-Wl,--default-symver", result=NO_DEVICE)

    for part, real, flags in [("c10", [lib / "libc10_cuda.so"], []), ("torch", dropped, ["-lc10_hip"])]:
        defined = {}
        for name, kind in symbols("--defined-only", *real).items():
            # A stub must not take the place of a function that the CPU's libraries or libstdc++ really have.
            is_own = re.search("cuda|nccl", name, re.IGNORECASE) or name in wanted
            if is_own and name not in on_cpu and not re.match("_ZN?K?S", name):
                defined[name] = defined[with_hip_types(name)] = kind
        stub(lib / f"lib{part}_hip.so", defined, *flags)
    for path in dropped:
        path.unlink()
    # libtorch_python needs this name, so `import torch` loads the two HIP libraries, as it does under ROCm.
    stub(lib / "libtorch_cuda.so", {}, "-ltorch_hip")


def with_hip_types(symbol):
    for cuda, hip in HIP_TYPES.items():
        symbol = symbol.replace(f"{len(cuda)}{cuda}", f"{len(hip)}{hip}")
    return symbol


def stub(path, defined, *flags, result=SCRATCH):
    """Links a library whose functions do nothing. pybind11 reads a type's name, so that is real."""
    lines = [STUB_DATA]
    for name, kind in sorted(defined.items()):
        if "ProcessGroupNCCL7OptionsC" in name:
            # `import torch` makes one such object, and asks for its type.
            section, body = ".text", "lea vtable(%rip), %rax; mov %rax, (%rdi); movq $0, 8(%rdi); ret"
        elif kind in "TW":
            section, body = ".text", f"{result}; ret"
        elif name.startswith("_ZTI"):
            section, body = (
                ".data",
                f'.quad _ZTVN10__cxxabiv117__class_type_infoE+16, 1f; 1: .asciz "{name[4:]}"',
            )
        else:
            section, body = ".bss", ".zero 256"
        what = "function" if section == ".text" else "object"
        lines.append(f"{section}; .balign 8; .globl {name}; .type {name}, @{what}; {name}: {body}")
    link = ["-shared", f"-Wl,-soname,{path.name},-rpath,$ORIGIN,--no-as-needed", f"-L{path.parent}", *flags]
    run(["gcc", "-x", "assembler", "-", "-o", path, *link], input="\n".join([*lines, ""]))


def pack(series, tree, folder):
    version = f"{series}.0+rocm6.4"
    edit(
        tree / "torch/version.py",
        (r"(__version__ =) .*", rf"\1 {version!r}"),
        (r"(cuda: .* =) .*", r"\1 None"),
        (r"((hip|rocm): .* =) .*", rf"\1 {HIP!r}"),
    )
    info = (tree / f"torch-{series}.0.dist-info").rename(tree / f"torch-{version}.dist-info")
    edit(
        info / "METADATA",
        (r"\nVersion: .*", f"\nVersion: {version}"),
        (r"Requires-Dist: (cuda|nvidia|triton).*\n", ""),
    )
    names = sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file())
    (info / "RECORD").write_text("".join(f"{name},,\n" for name in names))
    with zipfile.ZipFile(folder / f"torch-{version}-cp312-cp312-{PLATFORM}.whl", "w") as archive:
        for name in names:
            archive.write(tree / name, name)


if __name__ == "__main__":
    print(index())
