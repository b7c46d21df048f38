"""Measures the time and the memory of a command. Every benchmark goes through here."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# GitHub's runners and the user's own settings would steer the tool.
STEERING = ("RUNNER_", "ROCM_", "GITHUB_", "HIPWHEEL_REMOTE", "HIPWHEEL_CACHE", "AWS_")

Command = Sequence[str | Path]


class VoidError(Exception):
    """A case did other work than it is meant to measure."""


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise VoidError(fault)


@dataclass(frozen=True)
class Cost:
    seconds: float
    # This is the whole machine's, since a sandbox's processes do not count as children.
    cpu_seconds: float
    # This is the peak of the largest process outside a sandbox.
    megabytes: float
    stdout: str = ""

    def __add__(self, later: "Cost") -> "Cost":
        seconds, cpu_seconds = self.seconds + later.seconds, self.cpu_seconds + later.cpu_seconds
        return Cost(seconds, cpu_seconds, max(self.megabytes, later.megabytes), later.stdout)


def cpu_seconds_so_far() -> float:
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def measure(command: Command, cwd: Path, variables: Mapping[str, str] | None = None, code: int = 0) -> Cost:
    """Runs a command that must end with `code`."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(STEERING)}
    with tempfile.NamedTemporaryFile("r") as peak:
        # A direct child would inherit this process's peak, so GNU time starts the command.
        timed: Command = ["/usr/bin/time", "--format=%M", f"--output={peak.name}", *command]
        started, spent = time.perf_counter(), cpu_seconds_so_far()
        done = subprocess.run(
            timed, cwd=cwd, env={**own, **(variables or {})}, capture_output=True, text=True, check=False
        )
        seconds, cpu_seconds = time.perf_counter() - started, cpu_seconds_so_far() - spent
        words = " ".join(map(str, command))
        require(done.returncode == code, f"{words} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        return Cost(seconds, cpu_seconds, int(peak.read().split()[-1]) * 1024 / 1e6, done.stdout)


def in_turns(rounds: int, *sides: Callable[[], Cost]) -> list[Cost]:
    """Gives each side's median times and highest peak. Turns spread a change in the load over all sides."""
    runs = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [
        Cost(
            median(it.seconds for it in costs),
            median(it.cpu_seconds for it in costs),
            max(it.megabytes for it in costs),
            costs[-1].stdout,
        )
        for costs in runs
    ]
