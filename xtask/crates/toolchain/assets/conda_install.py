"""Installs packages of conda-forge with py-rattler."""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InvalidMatchSpecError, SolverError


def is_whole(package: Path) -> bool:
    """Holds an unpacked package to its own list of hashes, which rattler does not do."""
    try:
        for entry in json.loads((package / "info/paths.json").read_bytes())["paths"]:
            path = package / entry["_path"]
            is_file = entry["path_type"] == "hardlink" and "sha256" in entry
            if is_file and hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
                return False
            if not os.path.lexists(path):
                return False
    except (OSError, ValueError, KeyError):
        return False
    return True


async def install(options: argparse.Namespace) -> None:
    platform = rattler.Platform(options.platform) if options.platform else rattler.Platform.current()
    virtual = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    index, packages = (options.cache and options.cache / name for name in ("index", "packages"))

    async def solve() -> list[rattler.RepoDataRecord]:
        return await rattler.solve(
            ["conda-forge"],
            options.specs,
            gateway=rattler.Gateway(cache_dir=index),
            platforms=[platform, "noarch"],
            virtual_packages=[] if options.platform else virtual,
        )

    try:
        records = await solve()
    except GatewayError:
        # The stored index may be damaged.
        if index:
            shutil.rmtree(index, ignore_errors=True)
        records = await solve()
    for record in records if packages else []:
        for unpacked in packages.glob(f"{record.name.normalized}-{record.version}-{record.build}*/"):
            if unpacked.is_dir() and not is_whole(unpacked):
                shutil.rmtree(unpacked)
    await rattler.install(
        records,
        options.folder,
        cache_dir=packages,
        platform=platform,
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=options.relocated,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--platform", help="another system's, such as win-64")
    parser.add_argument("--cache", type=Path, help="where to keep the index and the packages")
    parser.add_argument("--relocated", help="the path at which the packages will be used")
    try:
        asyncio.run(install(parser.parse_args()))
    except (InvalidMatchSpecError, SolverError) as error:
        # hipwheel looks for these words.
        print(f"Could not solve for environment specs\n{error}", file=sys.stderr, flush=True)
        os._exit(1)
    # rattler's threads may still call into Python, which aborts it if it is shutting down.
    os._exit(0)
