"""Installs packages of conda-forge with py-rattler, on a machine that has no micromamba."""

import asyncio
import sys
from pathlib import Path

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError


async def install(cache: Path, folder: str, relocated: str, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    await rattler.install(
        records,
        folder,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=relocated,
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]))
    except (InvalidMatchSpecError, SolverError) as error:
        # The words that micromamba uses, which hipwheel looks for.
        sys.exit(f"Could not solve for environment specs\n{error}")
