"""Asks the HIP runtime which GPUs it sees. Its argument is JSON; see `testing/runtime.rs`."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import re
import sys
import sysconfig
from typing import Any

request = json.loads(sys.argv[1])


def load() -> Any:
    # PyTorch may bring a runtime of its own, which is then the one that the test will use.
    if request["torch"]:
        importlib.import_module("torch")
    programs = os.path.join(os.environ.get("ROCM_PATH", ""), "bin")
    if sys.platform == "win32" and os.path.isabs(programs) and os.path.isdir(programs):
        os.add_dll_directory(programs)
    errors = []
    # A test has no variable that leads to the SDK. It finds that where pip would have put it.
    of_pip = os.path.join(sysconfig.get_path("platlib"), "_rocm_sdk_core", "lib")
    for name in (os.path.join(folder, it) for it in request["libraries"] for folder in ("", of_pip)):
        try:
            library = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        except OSError as error:
            errors.append(str(error))
        else:
            # Functions are looked up as in a linked program, where a preloaded library comes first.
            return library if sys.platform == "win32" else ctypes.CDLL(None)
    sys.exit(f"the HIP runtime does not load: {errors[0]}")


def architecture(hip: Any, device: int) -> str:
    """The layout of hipDeviceProp_t differs between releases, so the name is searched for."""
    properties = ctypes.create_string_buffer(1 << 16)
    describe = getattr(hip, "hipGetDevicePropertiesR0600", None) or hip.hipGetDeviceProperties
    status = describe(properties, device)
    names = re.findall(rb"gfx[0-9a-f]+(?::[a-z]+[+-])*", properties.raw)
    if status or not names:
        sys.exit(f"the HIP runtime does not name the architecture of GPU {device} (error {status})")
    return str(names[-1].decode())


def launch_a_kernel(hip: Any) -> None:
    """The runtime fills memory with a kernel of its own. Its log then shows whether launches are logged."""
    memory, size = ctypes.c_void_p(), ctypes.c_size_t(4096)
    with contextlib.suppress(AttributeError):
        if hip.hipMalloc(ctypes.byref(memory), size) == 0:
            hip.hipMemset(memory, 1, size)
            hip.hipDeviceSynchronize()
            hip.hipFree(memory)


hip = load()
count = ctypes.c_int(0)
if hip.hipGetDeviceCount(ctypes.byref(count)):
    count.value = 0
gpus = [architecture(hip, device) for device in range(count.value)]
if gpus and request["launch"]:
    launch_a_kernel(hip)
print("\nHIP sees", json.dumps({"gpus": gpus, "visible": os.environ.get("HIP_VISIBLE_DEVICES")}))
