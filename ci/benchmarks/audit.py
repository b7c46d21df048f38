"""`hipwheel audit` beside `auditwheel show` on the bitsandbytes wheel, and on thousands of code objects.

Usage: python ci/benchmarks/audit.py PATH_TO_HIPWHEEL
"""

import base64
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

RUNS = 5
COUNTS = (2_600, 26_000)
GPUS = ("gfx942", "gfx90a")
MAX_MEGABYTES = 300
KERNEL = """extern "C" __attribute__((global)) void kernel_00000(volatile float *x) {
    _Pragma("unroll") for (int i = 0; i < 200; i++) x[i] = x[i + 1] * x[i + 2] + i;
}"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(command: list[str], code: int, evidence: str) -> Cost:
    """One run, which counts only if it found the wheel's known fault."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode != code or evidence not in text:
        sys.exit(f"{command} gave {process.returncode}:\n{text}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def against_auditwheel(hipwheel: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--platform=manylinux_2_24_x86_64", f"--dest={folder}"]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, "bitsandbytes==0.50.2"], check=True
        )
        (wheel,) = map(str, Path(folder).iterdir())
        contenders = {
            "auditwheel show": ([sys.executable, "-m", "auditwheel", "show", wheel], 0),
            "hipwheel audit": ([hipwheel, "audit", "--no-matrix", wheel], 1),
        }
        runs: dict[str, list[Cost]] = {name: [] for name in contenders}
        # In turns, so that a change in the machine's load falls on both.
        for _ in range(RUNS):
            for name, (command, code) in contenders.items():
                runs[name].append(measure(command, code, "manylinux_2_34"))

    baseline = statistics.median(cost.seconds for cost in runs["auditwheel show"])
    print(f"| command | time, median of {RUNS} | CPU time | peak memory | speed |")
    print("| --- | --- | --- | --- | --- |")
    for name, costs in runs.items():
        seconds = statistics.median(cost.seconds for cost in costs)
        cpu = statistics.median(cost.cpu_seconds for cost in costs)
        peak = max(cost.megabytes for cost in costs)
        print(f"| `{name}` | {seconds:.2f} s | {cpu:.2f} s | {peak:.0f} MB | {baseline / seconds:.1f}x |")
    own = runs["hipwheel audit"]
    fast = statistics.median(cost.seconds for cost in own) * 6 <= baseline
    return fast and max(cost.megabytes for cost in own) < MAX_MEGABYTES


def code_object(gpu: str) -> bytes:
    options = ["-nogpuinc", "-nogpulib", "-O2", "--offload-device-only", "--no-gpu-bundle-output"]
    command = ["clang-19", "-x", "hip", *options, f"--offload-arch={gpu}", "-c", "-", "-o", "-"]
    return subprocess.run(command, input=KERNEL.encode(), stdout=subprocess.PIPE, check=True).stdout


def wheel_of_code_objects(folder: Path, count: int) -> Path:
    """Each kernel has a name of its own, and a loose code object for each GPU."""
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


def by_code_objects(hipwheel: str) -> bool:
    print(f"| code objects | time, median of {RUNS} | CPU time | CPU time for each | peak memory |")
    print("| --- | --- | --- | --- | --- |")
    each, peaks = [], []
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            wheel = wheel_of_code_objects(Path(folder), count)
            command = [hipwheel, "audit", "--no-matrix", "--arch=gfx1100", str(wheel)]
            costs = [measure(command, 1, f"code objects in {count} files") for _ in range(RUNS)]
            seconds = statistics.median(cost.seconds for cost in costs)
            cpu = statistics.median(cost.cpu_seconds for cost in costs)
            each.append(cpu / count * 1e6)
            peaks.append(max(cost.megabytes for cost in costs))
            print(f"| {count:,} | {seconds:.2f} s | {cpu:.2f} s | {each[-1]:.0f} µs | {peaks[-1]:.0f} MB |")
    return each[-1] < 1.5 * each[0] and max(peaks) < MAX_MEGABYTES


def main(hipwheel: str) -> int:
    fast = against_auditwheel(hipwheel)
    print(flush=True)
    linear = by_code_objects(hipwheel)
    if not (fast and linear):
        print(f"\nA target is missed: 6x faster, linear time, and under {MAX_MEGABYTES} MB.")
    return 0 if fast and linear else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
