"""Builds real projects from their untouched source distributions, and prints how far each one came.

The table holds the latest result of every project, also from earlier runs. Results and logs are kept in
target/ci/census. The exit code is 1 if a project of this run fell short of its goal.
"""

from __future__ import annotations

import argparse
import hashlib
import html
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import urljoin

import yaml
from pip._internal.commands.download import DownloadCommand

CI = Path(__file__).resolve().parent
KEPT = CI.parent / "target/ci/census"
# The stand-in for ROCm's PyTorch exists only in these versions.
STAND_IN = ["--python", "3.12", "--torch", "2.13"]
# A large project is stopped once it has made this many object files with device code.
ENOUGH_OBJECTS = 2
TESTED, COMPILES = "tested wheel", "HIP files compile (stopped there)"
# Where hipwheel fails, the last of these words that it printed tells how far it came.
STAGES = {"Building": "the build starts", "Built": "built", "Testing": "audited wheel"}


@dataclass
class Project:
    """One table of census.toml, which explains the fields."""

    name: str
    version: str
    sha256: str
    gpu: str = "gfx1030"
    torch: bool = False
    large: bool = False
    lines: list[str] = field(default_factory=list)
    shortcuts: list[str] = field(default_factory=list)

    def result_file(self) -> Path:
        """The name depends on every field, so a result is never shown beside lines that it did not use."""
        return KEPT / f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}.json"


def read_projects() -> dict[str, Project]:
    tables = tomllib.loads((CI / "census.toml").read_text())
    return {name: Project(name, **table) for name, table in tables.items()}


def download(project: Project) -> Path:
    """Fetches the archive with pip's own index and settings. `pip download` would also run its setup.py."""
    archive = KEPT / f"{project.sha256}.tar.gz"
    if archive.exists():
        return archive
    pip = DownloadCommand("download", "")
    options, _ = pip.parse_args([])
    with pip.main_context():
        session = pip.get_default_session(options)
        page = session.get(
            f"{options.index_url.rstrip('/')}/{project.name}/", headers={"Accept": "text/html"}
        )
        link = re.search(rf'href="([^"]*-{re.escape(project.version)}\.tar\.gz)[#"]', page.text)
        if not link:
            sys.exit(f"your Python index has no source distribution of {project.name} {project.version}")
        content = session.get(urljoin(page.url, html.unescape(link[1]))).content
    if hashlib.sha256(content).hexdigest() != project.sha256:
        sys.exit(f"the archive of {project.name} {project.version} does not have the pinned sha256")
    KEPT.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(content)
    return archive


def child(mapping: yaml.Node, name: str) -> yaml.Node | None:
    return next((value for key, value in mapping.value if key.value == name), None)


def merge(mapping: yaml.Node, more: yaml.Node) -> None:
    """Joins maps, and replaces any other value. It works on nodes, so that 3.10 does not become 3.1."""
    for key, value in more.value:
        old = child(mapping, key.value)
        if isinstance(old, yaml.MappingNode):
            merge(old, value)
        else:
            mapping.value = [pair for pair in mapping.value if pair[1] is not old] + [(key, value)]


def add_lines(path: Path, lines: list[str]) -> None:
    matrix = yaml.compose(path.read_text())
    for line in lines:
        merge(matrix, yaml.compose(line if line.startswith("audit:") else f"project:\n  {line}"))
    path.write_text(yaml.serialize(matrix))


def device_objects(folder: Path) -> int:
    """Counts the object files with device code, apart from those of CMake's own checks."""
    count = 0
    for parent, _, names in os.walk(folder):
        if re.search("CompilerId|CMakeScratch|CMakeTmp", parent):
            continue
        for name in names:
            if name.endswith(".o"):
                try:
                    count += b".hip_fatbin" in Path(parent, name).read_bytes()
                except FileNotFoundError:
                    continue
    return count


def stop_when_hip_compiles(process: subprocess.Popen[bytes], source: Path) -> bool:
    """Gives false if the process ended before that."""
    while device_objects(source / ".hipwheel") < ENOUGH_OBJECTS:
        try:
            process.wait(timeout=5)
            return False
        except subprocess.TimeoutExpired:
            continue
    process.terminate()
    return True


def build(hipwheel: Path, project: Project, source: Path, log: IO[str]) -> str:
    """Gives the furthest stage."""
    if subprocess.run([hipwheel, "init"], cwd=source, stdout=log, stderr=log, check=False).returncode:
        return "init refuses"
    command = [str(hipwheel), "ci", "--with-deps", "--verbose", "--arch", project.gpu]
    lines = project.lines + project.shortcuts
    if project.torch:
        index = subprocess.check_output([sys.executable, CI / "e2e/torch_stand_in.py"], text=True).strip()
        lines.append(f"torch-index: {Path(index).as_uri()}")
        command += STAND_IN
    add_lines(source / "matrix.yaml", lines)
    print((source / "matrix.yaml").read_text(), file=log, flush=True)

    with subprocess.Popen(command, cwd=source, stdout=log, stderr=log) as process:
        if project.large and stop_when_hip_compiles(process, source):
            return COMPILES
    if process.returncode == 0:
        return TESTED
    words = re.findall(rf"^ +({'|'.join(STAGES)}) ", Path(log.name).read_text(errors="replace"), re.MULTILINE)
    return f"{STAGES[words[-1]] if words else 'a matrix'}, then fails"


def count_kernels(hipwheel: Path, source: Path) -> int:
    (wheel,) = source.glob("dist/*.whl")
    report = json.loads(subprocess.check_output([hipwheel, "inspect", "--kernels", "--json", wheel]))
    return sum(len(library["kernels"]) for library in report["libraries"])


def run(hipwheel: Path, project: Project) -> bool:
    """Builds the project and keeps its result. Gives true if it reached its goal."""
    log_file = KEPT / f"{project.name}.log"
    print(f"{project.name} {project.version}: see {log_file}", file=sys.stderr)
    project.result_file().unlink(missing_ok=True)
    # The folder is outside this checkout, whose git history and matrix the project must not see.
    with tempfile.TemporaryDirectory(prefix="hipwheel-census-") as folder, log_file.open("w") as log:
        with tarfile.open(download(project)) as archive:
            archive.extractall(folder, filter="data")
        (source,) = Path(folder).iterdir()
        stage = build(hipwheel, project, source, log)
        kernels = count_kernels(hipwheel, source) if stage == TESTED else None
    project.result_file().write_text(json.dumps({"stage": stage, "kernels": kernels}))
    print(f"{project.name} {project.version}: {stage}", file=sys.stderr)
    return stage in (TESTED, COMPILES)


def row(project: Project) -> str:
    kept = project.result_file()
    result = json.loads(kept.read_text()) if kept.exists() else {}
    lines = [f"`{line}`" for line in project.lines] or ["none"]
    if project.shortcuts:
        lines += ["only to save time:", *(f"`{line}`" for line in project.shortcuts)]
    cells = [
        f"{project.name} {project.version}",
        "yes" if project.torch else "no",
        project.gpu,
        result.get("stage", "not run"),
        str(result.get("kernels") or ""),
        "<br>".join(lines),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    projects = read_projects()
    parser = argparse.ArgumentParser(usage="ci/census [--table | NAME ...]", description=__doc__)
    parser.add_argument("hipwheel", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(projects)} (default: all)")
    parser.add_argument("--table", action="store_true", help="build nothing, and print the kept results")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in projects]:
        parser.error(f"no project is named {unknown[0]}; choose from {', '.join(projects)}")

    KEPT.mkdir(parents=True, exist_ok=True)
    chosen = [] if arguments.table else arguments.names or projects
    reached = [run(arguments.hipwheel.resolve(), projects[name]) for name in chosen]
    print("| project | PyTorch | GPU | furthest stage | kernels | lines beyond `init`'s |")
    print("| --- | --- | --- | --- | --- | --- |")
    for project in projects.values():
        print(row(project))
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
