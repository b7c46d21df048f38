"""``python -m nibble``: which library is chosen on this machine, why, and whether it works."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import Any

from ._loader import BACKENDS, LibraryError, Runtime
from ._native import LOADER, Library, NoDeviceError


def probe(file: str) -> dict[str, Any]:
    """Load one library and ask it for a device."""
    state = {"file": file, "loads": True, "usable": False}
    try:
        Library(file, LOADER.load(file)).call("check_device")
    except LibraryError as error:
        return {**state, "loads": False, "cause": error.cause, "fix": error.fix}
    except NoDeviceError as error:
        return {**state, "cause": error.cause, "fix": error.fix}
    return {**state, "usable": True, "cause": None, "fix": None}


def gather() -> dict[str, Any]:
    runtime = Runtime.detect()
    selection = LOADER.select(runtime)
    variables = map(LOADER.variable, BACKENDS)
    found = selection.runtime
    return {
        "version": 1,
        "cuda": runtime.cuda,
        "rocm": runtime.rocm,
        "hip": runtime.hip,
        "runtime": found and {**vars(found), "hip": str(found.hip)},
        "overrides": {name: os.environ[name] for name in variables if name in os.environ},
        "folder": str(LOADER.folder),
        "files": LOADER.files(),
        "selected": selection.file,
        "match": selection.match,
        "reason": selection.reason,
        "fix": selection.fix or None,
        "warnings": [notice.message for notice in selection.warnings],
        "gpu": probe(selection.file) if selection.file else None,
        "cpu": probe(LOADER.cpu_file),
    }


def render(report: dict[str, Any]) -> str:
    found = [report["runtime"]] if report["runtime"] else []
    rows = [
        ("CUDA", report["cuda"]),
        ("ROCm", report["rocm"]),
        ("HIP", report["hip"]),
        *(("Runtime", "{path} (HIP {hip}, source: {source})".format(**it)) for it in found),
        *(("Override", f"{name}={value}") for name, value in report["overrides"].items()),
        ("Folder", report["folder"]),
        ("Files", ", ".join(report["files"])),
        ("Selected", report["selected"] or "no GPU library"),
        ("Reason", report["reason"]),
    ]
    if report["fix"]:
        rows.append(("Fix", report["fix"]))
    rows += [("Warning", warning) for warning in report["warnings"]]
    for label, state in (("GPU", report["gpu"]), ("CPU", report["cpu"])):
        if state and state["usable"]:
            rows.append((label, f"{state['file']} is ready"))
        elif state:
            rows += [(label, state["cause"]), ("Fix", state["fix"])]
    return "\n".join(f"{label + ':':<10}{value or 'none'}" for label, value in rows)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m nibble",
        description="Show which native library nibble chooses, why, and whether it works.",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    report = gather()
    print(json.dumps(report, indent=2) if arguments.json else render(report))
    if report["match"] in ("invalid-override", "conflicting-overrides"):
        print(f"error: {report['reason']}. {report['fix']}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
