"""The benchmarks of the audit. docs/performance.md gives their method."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import Bench
from builders import REPO
from measuring import Command, Cost, in_turns, measure, require
from rows import Row, at_most, faster

GPUS = ("gfx942", "gfx90a")
KERNEL = """extern "C" __attribute__((global)) void kernel_00000(volatile float *x) {
    _Pragma("unroll") for (int i = 0; i < 200; i++) x[i] = x[i + 1] * x[i + 2] + i;
}"""


def finding(evidence: str, command: Command, code: int) -> Cost:
    """A run counts only if it has found the wheel's known fault."""
    cost = measure(command, REPO, code=code)
    require(evidence in cost.stdout, f"{command[0]} did not print `{evidence}`")
    return cost


def audit(bench: Bench) -> Iterator[Row]:
    wheel, tag = bench.bitsandbytes, "manylinux_2_34"
    theirs, ours = in_turns(
        5,
        partial(finding, tag, [sys.executable, "-m", "auditwheel", "show", wheel], 0),
        partial(finding, tag, [bench.binary, "audit", "--no-matrix", wheel], 1),
    )
    row = faster("`audit` of bitsandbytes", "`auditwheel show`", theirs.seconds, ours.seconds, 6)
    yield row.in_memory(ours, 300)


def code_object(gpu: str) -> bytes:
    options = ["-nogpuinc", "-nogpulib", "-O2", "--offload-device-only", "--no-gpu-bundle-output"]
    command = ["clang-19", "-x", "hip", *options, f"--offload-arch={gpu}", "-c", "-", "-o", "-"]
    return subprocess.run(command, input=KERNEL.encode(), stdout=subprocess.PIPE, check=True).stdout


def wheel_of_code_objects(folder: Path, count: int) -> Path:
    """Each kernel has a name of its own, and a loose code object for each GPU."""
    folder.mkdir()
    code = {gpu: code_object(gpu) for gpu in GPUS}
    wheel, info, rows = folder / f"many-{count}-py3-none-any.whl", f"many-{count}.dist-info", []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def add(name: str, data: bytes) -> None:
            archive.writestr(name, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            rows.append(f"{name},sha256={digest},{len(data)}\n")

        for number in range(count // len(GPUS)):
            for gpu, data in code.items():
                add(f"many/{gpu}/{number}.co", data.replace(b"kernel_00000", b"kernel_%05d" % number))
        add(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: many\nVersion: {count}\n".encode())
        add(f"{info}/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
    return wheel


def code_objects(bench: Bench) -> Iterator[Row]:
    def side(count: int) -> partial[Cost]:
        wheel = wheel_of_code_objects(next(bench.folders), count)
        command: Command = [bench.binary, "audit", "--no-matrix", "--arch=gfx1100", wheel]
        return partial(finding, f"code objects in {count} files", command, 1)

    few, many = in_turns(5, side(2_600), side(26_000))
    row = at_most("`audit` of 26,000 code objects", "2,600", few.seconds, many.seconds, 15)
    yield row.in_memory(many, 300)


CASES = [audit, code_objects]
