"""Calls one hook of a project's PEP 517 backend, and writes what happened to a JSON file."""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
from typing import Any

# This script's own folder is not the project's to import from.
here = os.path.realpath(os.path.dirname(__file__))
sys.path = [folder for folder in sys.path if os.path.realpath(folder) != here]
with open(os.path.join(here, "request.json"), encoding="utf-8") as file:
    request = json.load(file)
answer: dict[str, Any] = {}


def describe_torch() -> None:
    torch = importlib.import_module("torch")
    metadata = importlib.import_module("importlib.metadata")
    try:
        version = metadata.version("torch")
    except metadata.PackageNotFoundError:
        version = str(torch.__version__)
    answer["torch"] = {"version": version, "hip": getattr(torch.version, "hip", None)}


def load_backend() -> Any:
    sys.path[:0] = map(os.path.abspath, request["backend_path"])
    module, _, inner = request["backend"].partition(":")
    return functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))


def main(step: str) -> None:
    settings = request["settings"] or None
    if step == "torch" or (step == "requirements" and request["torch"]):
        describe_torch()
    if step == "requirements":
        hook = getattr(load_backend(), "get_requires_for_build_wheel", None)
        answer["requirements"] = list(hook(settings)) if hook else []
    elif step == "build":
        load_backend().build_wheel(request["out"], settings)


if __name__ == "__main__":
    try:
        os.chdir(request["project"])
        main(sys.argv.pop())
    finally:
        with open(os.path.join(here, "answer.json"), "w", encoding="utf-8") as file:
            json.dump(answer, file)
