"""What the end-to-end tests share. The fixtures that hand these out are in conftest.py."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "debug" / "hipwheel"
FIXTURES = Path(__file__).parent / "fixtures"
UV = re.search('VERSION: &str = "(.*)"', next(REPO.glob("xtask/**/uv_program.rs")).read_text())[1]

# GitHub's runners set these, and they would steer the tool under test.
STEERING = ("RUNNER_", "ROCM_", "GITHUB_", "HIPWHEEL_REMOTE", "AWS_", "SOURCE_DATE_EPOCH")


def environment(extra=None):
    """This process's environment with `extra` on top; a value of None unsets."""
    merged = {name: value for name, value in os.environ.items() if not name.startswith(STEERING)}
    merged.update(extra or {})
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(argv, *, cwd=None, env=None, code=0, **options):
    """Runs a command and asserts its exit code, unless `code` is None."""
    argv = [str(argument) for argument in argv]
    done = subprocess.run(argv, cwd=cwd, env=environment(env), capture_output=True, text=True, **options)
    assert code in (None, done.returncode), f"{argv} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_hipwheel(*arguments, cwd=REPO, **options):
    return run([BINARY, *arguments], cwd=cwd, **options)


class Process(subprocess.Popen):
    """A test that fails inside `with` kills the process, where Popen would wait for it without end."""

    def __exit__(self, failure, *details):
        if failure:
            self.kill()
        super().__exit__(failure, *details)


def start_hipwheel(*arguments, cwd, env=None):
    """For a test that interrupts it. Both streams go to `.stdout`."""
    # Under nohup or in the background, the tests would hand down signals that are ignored.
    argv = ["/usr/bin/env", "--default-signal", BINARY, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return Process(argv, cwd=cwd, env=environment(env), **pipes)


def peak_megabytes(*arguments, cwd):
    """Of a hipwheel command. GNU time starts it, because pytest's child would inherit pytest's peak."""
    printed = run(["/usr/bin/time", "--format=%M", BINARY, *arguments], cwd=cwd).stderr
    return int(printed.split()[-1]) * 1024 / 1e6


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(argv, port):
    """Runs a server until the block ends, entering it once its loopback port answers."""

    def answers():
        assert server.poll() is None, f"{argv[0]} ended with {server.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([str(argument) for argument in argv], **quiet) as server:
        try:
            wait_until(answers, argv[0])
            yield
        finally:
            server.terminate()


def sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    return run(
        ["git", *(word for it in settings for word in ("-c", it)), *arguments], cwd=folder
    ).stdout.strip()


def commit(folder, tag=None):
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet")
        (folder / ".gitignore").write_text(".hipwheel/\noutput/\ndist/\nmatrix.yaml\n")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "A change")
    if tag:
        git(folder, "tag", "--annotate", "--message", tag, tag)


def checkout(folder):
    """A copy of the repository's own matrix and kernels, so that tests leave its output/ and dist/ alone."""
    shutil.copytree(
        REPO / "kernels", folder / "kernels", ignore=shutil.ignore_patterns("__pycache__", "build")
    )
    shutil.copy(REPO / "matrix.yaml", folder)
    return folder


@functools.cache
def debian(target):
    """The `debian:` value of one of the repository's targets, so that tests share its root."""
    (planned,) = json.loads(run_hipwheel("plan", "--json", "--target", target).stdout)["targets"]
    return {key: planned["toolchain"][key] for key in ("suite", "packages")}


class Project:
    """A copy of fixtures/tiny. Edit `.matrix`, a dict; each call writes it out first."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(FIXTURES / "tiny", path, dirs_exist_ok=True)
        sid = {"os": "Linux", "debian": debian("debian-sid")}
        self.matrix = {
            "version": 1,
            "project": {"package": "tiny", "cmake": {"BACKEND": "{backend}"}},
            "architectures": [{"add": ["gfx90a"]}],
            "targets": [
                {"name": "hip", "rocm": "6.4", "default": True, **sid},
                {"name": "cpu", "backend": "cpu", **sid},
            ],
        }
        self.output = path / "output" / "Linux" / "X64"
        self.dist = path / "dist"

    def save(self):
        (self.path / "matrix.yaml").write_text(json.dumps(self.matrix, indent=2, ensure_ascii=False))

    def __call__(self, *arguments, **options):
        self.save()
        return run_hipwheel(*arguments, cwd=self.path, **options)

    def start(self, *arguments, **options):
        self.save()
        return start_hipwheel(*arguments, cwd=self.path, **options)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def append(self, name, text):
        self.write(name, (self.path / name).read_text() + text + "\n")

    def library(self, pattern="*_rocm*.so"):
        (found,) = self.output.glob(pattern)
        return found

    def record(self, pattern="*_rocm*.so"):
        return json.loads(Path(f"{self.library(pattern)}.hipwheel.json").read_text())

    def wheel(self):
        (found,) = self.dist.iterdir()
        return found

    def containers(self, engine="docker"):
        """Those that have one of this project's folders mounted."""
        listed = run([engine, "ps", "--all", "--quiet", "--filter", "label=hipwheel"]).stdout.split()
        mounts = {name: run([engine, "inspect", name], code=None).stdout for name in listed}
        return [name for name, described in mounts.items() if str(self.path) in described]


class Root:
    """One of the Debian roots that hipwheel makes for the repository's targets."""

    def __init__(self, target, temporary):
        self.temporary = temporary
        project = Project(temporary / f"make-{target}-{os.getpid()}")
        project.matrix["targets"] = [
            {"os": "Linux", "backend": "cpu", "debian": debian(target), "default": True}
        ]
        built = project("build", "--with-deps", "--json")
        digest = json.loads(built.stdout)["targets"][0]["libraries"][0]["toolchain"]["digest"]
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        self.home = Path(os.environ.get("HIPWHEEL_HOME", cache / "hipwheel"))
        roots = self.home / "roots"
        self.root = next(
            mark.parent for mark in roots.glob("*/.hipwheel-digest") if mark.read_text() == digest
        )
        self.uv = roots.parent / f"downloads/uv-{UV}"
        if not self.uv.exists():
            Project(temporary / f"fetch-uv-{os.getpid()}")("ci", "--with-deps")

    def command(self, argv, *, cwd=None, env=None):
        """The host command that runs `argv` in the root, with the repository and the temporary folders."""
        command = ["bwrap", "--die-with-parent", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for name in ("bin", "etc", "lib", "lib64", "opt", "sbin", "usr", "var"):
            command += ["--ro-bind", self.root / name, f"/{name}"]
        for name in ("/etc/resolv.conf", "/etc/hosts"):
            command += ["--ro-bind", name, name]
        # hipwheel finds it there, and so can test offline.
        command += ["--ro-bind", self.uv, f"/tmp/.cache/hipwheel/downloads/{self.uv.name}"]
        command += ["--ro-bind-try", self.home / "conda", self.home / "conda"]
        command += ["--ro-bind", REPO, REPO, "--bind", self.temporary, self.temporary, "--clearenv"]
        for name, value in {"PATH": "/usr/bin:/usr/sbin:/bin", "HOME": "/tmp", **(env or {})}.items():
            command += ["--setenv", name, value]
        return [*command, "--chdir", cwd or "/", "--", *argv]

    def run(self, argv, *, cwd=None, env=None, check=True):
        return run(self.command(argv, cwd=cwd, env=env), code=0 if check else None)


def executable(path, script):
    """A shell script that stands in for a faulty program. Gives the variables that put it first on PATH."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


def shared_library(path, source="int answer(void) { return 42; }", *flags):
    """Compiles a small library with the host's compiler."""
    path.parent.mkdir(parents=True, exist_ok=True)
    run(["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", path, *flags], input=source)
    return path


def processes_with(marker):
    """The ids of the processes whose command line holds `marker`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def assert_auditwheel_agrees(wheel):
    """auditwheel, told that users have the GPU runtime and PyTorch, finds the wheel's own tag."""
    script = """
import pathlib, sys
from auditwheel.wheel_abi import analyze_wheel_abi
provided = frozenset(["libamdhip64*", "libhip*", "libroc*", "libtorch*", "libc10*"])
options = {"disable_isa_ext_check": False, "allow_graft": False}
found = analyze_wheel_abi(None, None, pathlib.Path(sys.argv[1]), provided, **options)
print(found.overall_policy.name)
"""
    tag = run([sys.executable, "-c", script, wheel], env={"LD_LIBRARY_PATH": None}).stdout.strip()
    assert tag == Path(wheel).stem.rsplit("-", 1)[1]
