"""Choose and load the native library that fits this machine's GPU runtime.

This file needs only the standard library of Python 3.9 and knows no project, so it can
be copied into any package that ships ``lib<name>_rocm<tag>``, ``lib<name>_cuda<tag>`` and
``lib<name>_cpu`` libraries::

    loader = Loader("example", "EXAMPLE", Path(__file__).parent)
    library = loader.load_gpu()  # obeys EXAMPLE_ROCM_VERSION and EXAMPLE_CUDA_VERSION
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import struct
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

BACKENDS = ("rocm", "cuda")

# A ROCm library is named after HIP, never after the ROCm release: the two numbers differ.
_RUNTIME_NAMES = {"rocm": "HIP", "cuda": "CUDA"}
_EXAMPLES = {"rocm": "dotted (7.14) or compact (714)", "cuda": "dotted (12.8) or compact (128)"}
_MAJOR_MINOR = r"([1-9][0-9]?)\.([0-9]{1,3})"
_ROCM_LIBRARY = "lib(amd|hip|hsa|roc|rccl|MIOpen)"
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29

# How long a HIP runtime may take to count its GPUs.
_PROBE_SECONDS = 60
_SOURCES = {
    "process": "already loaded",
    "pip": "from pip's ROCm packages",
    "system": "from the system",
}

# Patterns in the system loader's message, each with the cause and the fix.
_LOAD_FAILURES = (
    (
        r"version [`']((?:GLIBC|GLIBCXX|CXXABI|GCC)_[0-9.]+)' not found",
        "the system's C or C++ runtime is too old to provide {0}",
        "Use a newer system, or build the library on this one.",
    ),
    (
        r"([^\s:]+): cannot open shared object file",
        "it needs {0}, which was not found",
        "Install the package that provides it (for a GPU library, the PyTorch build or the "
        "runtime that the file is named after), or add its folder to LD_LIBRARY_PATH.",
    ),
    (
        r"undefined symbol: (\S+)|version [`'](\S+)' not found",
        "the installed runtime does not provide {0}",
        "Install the runtime version that the file is named after, or build the library here.",
    ),
    (
        r"Could not find module|WinError 126",
        "a DLL that it needs was not found",
        "Install the GPU runtime that the file is named after, and set ROCM_PATH or CUDA_PATH.",
    ),
    (
        r"invalid ELF header|file too short|wrong ELF class|WinError 193",
        "the file is damaged, or is for another platform",
        "Reinstall the package.",
    ),
)


class LibraryWarning(UserWarning):
    """The chosen library is not an exact match, or a variable was ignored."""


class LibraryError(RuntimeError):
    """No library could be chosen, or the chosen one does not load."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


class Version(NamedTuple):
    """A HIP or CUDA version, ordered as numbers."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def tag(self) -> str:
        """The digits in a file name: major and minor joined as text."""
        return f"{self.major}{self.minor}"


def parse_tag(tag: str) -> Version | None:
    """Read the digits of a file name back: 64 is 6.4, 714 is 7.14, 1014 is 10.14."""
    if not re.fullmatch(r"[1-9][0-9]{1,4}", tag):
        return None
    split = 2 if len(tag) >= 3 and tag[0] <= "5" else 1
    version = Version(int(tag[:split]), int(tag[split:]))
    # No version is written 702, and reading it as 7.2 would give two names to one version.
    return version if version.tag == tag and version.minor <= 999 else None


def parse_override(text: str) -> Version | None:
    """Read a version that a user typed, dotted (7.14, 7.14.0a1) or compact (714)."""
    text = text.strip()
    dotted = re.fullmatch(_MAJOR_MINOR + r"(?:\.[0-9][0-9A-Za-z.+-]*)?", text)
    return Version(int(dotted[1]), int(dotted[2])) if dotted else parse_tag(text)


def parse_reported(text: str) -> Version | None:
    """Read a version that a tool reports, of which only major and minor can be trusted."""
    found = re.match(_MAJOR_MINOR + r"(?![0-9])", text.strip())
    return Version(int(found[1]), int(found[2])) if found else None


@dataclass(frozen=True)
class Runtime:
    """The versions that PyTorch was built for. ``rocm`` is only ever reported."""

    hip: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    note: str = "PyTorch was built for neither ROCm nor CUDA"
    # Only then may another HIP runtime be loaded. Even a broken PyTorch may have loaded its own.
    torch_missing: bool = field(default=False, compare=False)

    @classmethod
    def detect(cls) -> Runtime:
        """Import PyTorch, which also loads the GPU runtime that it brings."""
        try:
            version = importlib.import_module("torch").version
        except Exception as error:  # A broken install can raise anything.
            if isinstance(error, ModuleNotFoundError) and error.name == "torch":
                return cls(note="PyTorch is not installed", torch_missing=True)
            return cls(note=f"PyTorch could not be imported ({error})")
        hip, cuda, rocm = (getattr(version, key, None) for key in ("hip", "cuda", "rocm"))
        return cls(hip, cuda, rocm)


@dataclass(frozen=True)
class HipRuntime:
    """A HIP runtime that was found without PyTorch.

    ``source`` is process, pip, system, or the name of the variable that led to it.
    """

    source: str
    path: str
    hip: Version
    gpus: int

    def __str__(self) -> str:
        source = _SOURCES.get(self.source, f"found through {self.source}")
        return f"HIP {self.hip} at {self.path} ({source})"


class Notice(NamedTuple):
    """A warning, with a kind that programs can match."""

    kind: str
    message: str


@dataclass(frozen=True)
class Selection:
    """The GPU library chosen, or none, and why.

    With a file, ``match`` is exact, older-minor, newer-minor, older-major, newer-major or
    override. Without one it is cpu, no-library, unreadable-version, override-missing,
    invalid-override or conflicting-overrides. ``runtime`` is set only without PyTorch.
    """

    file: str | None
    match: str
    reason: str
    fix: str = ""
    warnings: tuple[Notice, ...] = ()
    runtime: HipRuntime | None = None


# The ROCm libraries that were chosen without PyTorch, each with the runtime to load before it.
_WITHOUT_TORCH: dict[Path, HipRuntime | None] = {}


@dataclass(frozen=True)
class Loader:
    """The libraries called ``lib<name>_*`` in ``folder``, steered by ``<prefix>_*`` variables."""

    name: str
    prefix: str
    folder: Path
    extension: str = ".dll" if sys.platform == "win32" else ".so"

    @property
    def cpu_file(self) -> str:
        return f"lib{self.name}_cpu{self.extension}"

    def variable(self, backend: str) -> str:
        return f"{self.prefix}_{backend.upper()}_VERSION"

    def parse_file(self, file: str) -> tuple[str, Version] | None:
        """The back end and version of a GPU library's name; None for any other name."""
        pattern = f"lib{re.escape(self.name)}_(rocm|cuda)([0-9]+){re.escape(self.extension)}"
        found = re.fullmatch(pattern, file)
        version = parse_tag(found[2]) if found else None
        return (found[1], version) if found and version else None

    def files(self) -> list[str]:
        """The libraries that are present, the CPU's included."""
        names = (path.name for path in self.folder.glob("lib*") if path.is_file())
        return sorted(name for name in names if name == self.cpu_file or self.parse_file(name))

    def select(
        self,
        runtime: Runtime | None = None,
        environ: Mapping[str, str] | None = None,
        files: Iterable[str] | None = None,
    ) -> Selection:
        """Choose without loading. What is left out is read from this process and folder."""
        runtime = Runtime.detect() if runtime is None else runtime
        environ = os.environ if environ is None else environ
        files = self.files() if files is None else list(files)
        overrides = {
            backend: value
            for backend in BACKENDS
            if (value := environ.get(self.variable(backend), "").strip())
        }
        reported = runtime.hip or runtime.cuda
        if not reported:
            selection = self._select_without_runtime(runtime, overrides, files)
            if runtime.torch_missing and not overrides:
                selection = self._select_without_torch(selection, files, environ)
            if runtime.torch_missing and selection.file and "cuda" not in overrides:
                _WITHOUT_TORCH[(self.folder / selection.file).absolute()] = selection.runtime
            return selection

        backend, other = ("rocm", "cuda") if runtime.hip else ("cuda", "rocm")
        if backend in overrides:
            selection = self._select_override(backend, overrides[backend], files)
        else:
            selection = self._select_nearest(backend, reported, files)
        if other not in overrides:
            return selection
        ignored = Notice(
            "other-backend-override",
            f"{self.variable(other)} is ignored, because PyTorch was built for "
            f"{_RUNTIME_NAMES[backend]}. Unset it, or use {self.variable(backend)}.",
        )
        return replace(selection, warnings=(ignored, *selection.warnings))

    def load_gpu(self, selection: Selection | None = None) -> ctypes.CDLL:
        """Load the chosen GPU library, after issuing the choice's warnings."""
        selection = selection or self.select()
        for notice in selection.warnings:
            warnings.warn(notice.message, LibraryWarning, stacklevel=2)
        if selection.file is None:
            raise LibraryError(selection.reason, selection.fix)
        return self.load(selection.file)

    def load_cpu(self) -> ctypes.CDLL:
        return self.load(self.cpu_file)

    def load(self, file: str) -> ctypes.CDLL:
        """Load one file of the folder, or raise LibraryError with the cause and the fix."""
        path = (self.folder / file).absolute()
        if not path.is_file():
            raise LibraryError(
                f"{file} is not in {self.folder}", "Install a wheel that holds it, or build it."
            )
        if sys.platform == "win32":
            # Python does not search PATH for the DLLs that a DLL needs.
            for root in filter(None, map(os.environ.get, ("ROCM_PATH", "HIP_PATH", "CUDA_PATH"))):
                for folder in (Path(root, "bin"), Path(root, "bin", "x64")):
                    if folder.is_dir():
                        os.add_dll_directory(str(folder.absolute()))
        runtime = _WITHOUT_TORCH.get(path)
        try:
            return _open(path, runtime)
        except OSError as error:
            failure = error
        # An override chooses no runtime, so one is looked for only if the system knows none.
        if path in _WITHOUT_TORCH and runtime is None and (parsed := self.parse_file(file)):
            runtime, _ = _find_hip([parsed[1].major], os.environ)
            if runtime:
                try:
                    return _open(path, runtime)
                except OSError as error:
                    failure = error
        raise explain_load_failure(file, str(failure), _from_library_path(path)) from failure

    def _select_without_runtime(
        self, runtime: Runtime, overrides: Mapping[str, str], files: list[str]
    ) -> Selection:
        rocm, cuda = map(self.variable, BACKENDS)
        if not overrides:
            reason = f"{runtime.note} and neither {rocm} nor {cuda} is set, so the CPU is used"
            fix = "To use a GPU, install PyTorch for it or set one of the two variables."
            return Selection(None, "cpu", reason, fix)
        if len(overrides) > 1:
            reason = f"{rocm} and {cuda} are both set, and {runtime.note}"
            return Selection(None, "conflicting-overrides", reason, "Unset one of the two.")
        ((backend, value),) = overrides.items()
        return self._select_override(backend, value, files)

    def _select_without_torch(
        self, cpu: Selection, files: list[str], environ: Mapping[str, str]
    ) -> Selection:
        majors = sorted({found.major for found in self._candidates("rocm", files)}, reverse=True)
        if not majors:
            return cpu
        runtime, why = _find_hip(majors, environ)
        if runtime and runtime.hip.major not in majors:
            why = f"no installed library fits {runtime}"
        elif runtime and not runtime.gpus:
            why = f"{runtime} reports no GPU"
        elif runtime:
            nearest = self._select_nearest("rocm", str(runtime.hip), files)
            reason = f"PyTorch is not installed, and the runtime is {runtime}"
            if nearest.match != "exact":
                reason += f"; {nearest.reason}"
            return replace(nearest, reason=reason, runtime=runtime)
        fix = "To use a GPU, install ROCm or PyTorch for it, or set one of the two variables."
        return replace(cpu, reason=f"{cpu.reason}: {why}", fix=fix, runtime=runtime)

    def _select_override(self, backend: str, value: str, files: list[str]) -> Selection:
        variable = self.variable(backend)
        version = parse_override(value)
        if version is None:
            reason = f"{variable}={value!r} is not a {_RUNTIME_NAMES[backend]} version"
            return Selection(None, "invalid-override", reason, f"Write it {_EXAMPLES[backend]}.")
        file = f"lib{self.name}_{backend}{version.tag}{self.extension}"
        if file in files:
            return Selection(file, "override", f"{variable}={value} asks for it")
        reason = f"{variable}={value} asks for {file}, which is not installed"
        fix = f"Unset it, or name an installed version ({self._installed(backend, files)})."
        return Selection(None, "override-missing", reason, fix)

    def _select_nearest(self, backend: str, reported: str, files: list[str]) -> Selection:
        name = _RUNTIME_NAMES[backend]
        choose = f"{self.variable(backend)} to choose one ({self._installed(backend, files)})"
        wanted = parse_reported(reported)
        if wanted is None:
            reason = f"PyTorch reports the {name} version {reported!r}, which is not a version"
            return Selection(None, "unreadable-version", reason, f"Set {choose}.")

        candidates = self._candidates(backend, files)
        nearest = _nearest(wanted, candidates, cross_major=backend == "rocm")
        if nearest is None:
            reason = f"no installed library fits {name} {wanted}"
            fix = f"Install or build a library for {name} {wanted}, or set {choose}."
            return Selection(None, "no-library", reason, fix)

        match, version = nearest
        file = candidates[version]
        if match == "exact":
            return Selection(file, match, f"PyTorch was built for {name} {wanted}")
        reason = f"no library was built for {name} {wanted}, and the nearest is for {version}"
        if version.major == wanted.major:
            notice = Notice("fallback", f"Using {file}: {reason}.")
        else:
            notice = Notice(
                "cross-major",
                f"Using {file}: {reason}, another major version. Neither ABI compatibility nor "
                f"GPU coverage is promised. Install or build a library for {name} {wanted}.",
            )
        return Selection(file, match, reason, warnings=(notice,))

    def _candidates(self, backend: str, files: list[str]) -> dict[Version, str]:
        parsed = ((self.parse_file(file), file) for file in files)
        return {found[1]: file for found, file in parsed if found and found[0] == backend}

    def _installed(self, backend: str, files: list[str]) -> str:
        versions = sorted(self._candidates(backend, files))
        return "installed: " + (", ".join(map(str, versions)) or "none")


def _nearest(
    wanted: Version, versions: Iterable[Version], *, cross_major: bool
) -> tuple[str, Version] | None:
    ascending = sorted(versions)
    if wanted in ascending:
        return "exact", wanted
    older = [version for version in ascending if version < wanted]
    newer = [version for version in ascending if version > wanted]
    if older and older[-1].major == wanted.major:
        return "older-minor", older[-1]
    if newer and newer[0].major == wanted.major:
        return "newer-minor", newer[0]
    if cross_major and older:
        return "older-major", older[-1]
    if cross_major and newer:
        return "newer-major", newer[0]
    return None


def explain_load_failure(file: str, message: str, steered: Sequence[str] = ()) -> LibraryError:
    """Turn the system loader's message into a cause and a fix.

    ``steered`` has the paths of the ROCm libraries that LD_LIBRARY_PATH chose for the file.
    """
    for pattern, cause, fix in _LOAD_FAILURES:
        if found := re.search(pattern, message):
            blames_runtime = cause.startswith("the installed runtime")
            cause = cause.format(*filter(None, found.groups()))
            if steered and (blames_runtime or any(path in message for path in steered)):
                cause += f", and LD_LIBRARY_PATH chose {', '.join(steered)}"
                folders = " and ".join(dict.fromkeys(map(os.path.dirname, steered)))
                fix = f"Take {folders} out of LD_LIBRARY_PATH. Or else: {fix}"
            return LibraryError(f"{file} does not load: {cause} ({message})", fix)
    return LibraryError(f"{file} does not load: {message}", "Reinstall the package.")


def _pip_folders() -> list[Path]:
    """Where pip's ROCm packages keep their libraries, the runtime's folder first."""
    folders = []
    with suppress(Exception):  # The package may be absent or broken.
        found = importlib.import_module("rocm_sdk").find_libraries("amdhip64")
        folders += [Path(path).parent for path in found]
    for pattern in ("_rocm_sdk_core*", "_rocm_sdk_libraries*"):
        for entry in sys.path:
            with suppress(OSError):
                for package in sorted(Path(entry).absolute().glob(pattern)):
                    libraries = package / ("bin" if sys.platform == "win32" else "lib")
                    folders += [libraries, libraries / "rocm_sysdeps" / "lib"]
    return list(filter(os.path.isdir, dict.fromkeys(folders)))


def _hip_folders(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each place to look for the runtime, with its source. "" leaves the search to the system."""
    yield from (("pip", str(folder)) for folder in _pip_folders())
    for folder in filter(None, environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        yield "LD_LIBRARY_PATH", folder
    for variable in filter(environ.get, ("ROCM_PATH", "HIP_PATH")):
        yield variable, os.path.join(environ[variable], "bin" if sys.platform == "win32" else "lib")
    yield "system", ""
    # AMD's packages need not tell the system where they are.
    for pattern in ("rocm/lib", "rocm/core/lib", "rocm/core-*/lib", "rocm-*/lib"):
        found = map(str, Path("/opt").glob(pattern))
        for folder in sorted(found, key=lambda it: [-int(n) for n in re.findall("[0-9]+", it)]):
            yield "system", folder


def _find_hip(majors: list[int], environ: Mapping[str, str]) -> tuple[HipRuntime | None, str]:
    """The first HIP runtime of one of these majors that loads, or else why there is none."""
    pattern = "amdhip64_{}.dll" if sys.platform == "win32" else "libamdhip64.so.{}"
    names = [pattern.format(major) for major in majors]
    # Another package may have loaded one, of any major, and a process can hold only one.
    places = [("process", name) for name in map(pattern.format, range(5, 20)) if _is_loaded(name)]
    loaded = bool(places)
    for source, folder in () if loaded else _hip_folders(environ):
        paths = (os.path.abspath(os.path.join(folder, name)) for name in names)
        places += [(source, path) for path in (filter(os.path.isfile, paths) if folder else names)]
    candidates = [path for _, path in places]
    try:
        answer = _ask_runtime(candidates) if loaded else _ask_in_child(candidates)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None, "the HIP runtime crashed or hung when it was asked for its GPUs"
    if isinstance(answer, str):
        return None, answer or f"no HIP {' or '.join(map(str, majors))} runtime was found"
    index, path, version, gpus = answer
    hip = Version(version // 10_000_000, version // 100_000 % 100)
    return HipRuntime(places[index][0], path, hip, gpus), ""


def _is_loaded(name: str) -> bool:
    if sys.platform == "win32":
        return bool(ctypes.WinDLL("kernel32").GetModuleHandleW(name))
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _ask_in_child(candidates: list[str]) -> tuple[int, str, int, int] | str:
    """Ask in a process of its own, so that a runtime that is not chosen leaves no trace here."""
    is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    if not is_python or getattr(sys, "frozen", False):
        return _ask_runtime(candidates)
    command = [sys.executable, "-I", "-S", __file__, *candidates]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS, check=True
    )
    answer = json.loads(done.stdout.rsplit(b"\n", 1)[-1])
    return answer if isinstance(answer, str) else tuple(answer)


def _ask_runtime(candidates: list[str]) -> tuple[int, str, int, int] | str:
    """The index, path, version and GPU count of the first that loads, or the first fault."""
    fault = ""
    for index, path in enumerate(candidates):
        version, gpus = ctypes.c_int(), ctypes.c_int()
        try:
            library = ctypes.CDLL(path)
            library.hipRuntimeGetVersion(ctypes.byref(version))
            counted = library.hipGetDeviceCount(ctypes.byref(gpus)) == 0
        except (OSError, AttributeError) as error:
            if os.path.isabs(path):
                fault = fault or f"the HIP runtime {path} does not load ({error})"
            continue
        if sys.platform != "win32" and not os.path.isabs(path):
            found = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the file's path.
            ctypes.CDLL(None).dladdr(library.hipRuntimeGetVersion, found)
            path = os.fsdecode(found[0] or path)
        return index, path, version.value, gpus.value if counted else 0
    return fault


def _open(path: Path, runtime: HipRuntime | None) -> ctypes.CDLL:
    """Load a library, after the runtime and whatever else it needs of the same ROCm."""
    if runtime and os.path.isabs(runtime.path):
        home, pip = Path(runtime.path).parent, _pip_folders()
        folders = pip if home in pip else [home]
        if sys.platform == "win32":
            for folder in folders:
                os.add_dll_directory(str(folder))
        ctypes.CDLL(runtime.path)
        for name in _dynamic(path, _DT_NEEDED):
            beside = next((folder / name for folder in folders if (folder / name).is_file()), None)
            if beside and re.match(_ROCM_LIBRARY, name):
                ctypes.CDLL(str(beside))
    return ctypes.CDLL(str(path))


def _from_library_path(path: Path) -> list[str]:
    """The paths of the ROCm libraries that a library gets because of LD_LIBRARY_PATH."""

    def first(name: str, lists: Iterable[str]) -> str | None:
        paths = (os.path.join(folder, name) for it in lists if it for folder in it.split(":"))
        return next(filter(os.path.isfile, paths), None)

    # The loader searches DT_RPATH before the variable, and DT_RUNPATH after it.
    rpaths = [] if _dynamic(path, _DT_RUNPATH) else _dynamic(path, _DT_RPATH)
    rpaths = [re.sub(r"\$ORIGIN|\${ORIGIN}", lambda _: str(path.parent), it) for it in rpaths]
    chosen = []
    for name in filter(re.compile(_ROCM_LIBRARY).match, _dynamic(path, _DT_NEEDED)):
        offered = first(name, [os.environ.get("LD_LIBRARY_PATH", "")])
        if offered and _is_loaded(name):
            with suppress(OSError):
                if os.path.realpath(offered) in Path("/proc/self/maps").read_text("utf-8", "replace"):
                    chosen.append(offered)
        elif offered and not first(name, rpaths):
            chosen.append(offered)
    return chosen


def _dynamic(path: Path, wanted: int) -> list[str]:
    """The texts under one tag of a 64-bit ELF library's dynamic section. Any other file has none."""
    with suppress(OSError, ValueError, IndexError, struct.error), path.open("rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(min(size, 1 << 22))

        magic, table, count = struct.unpack("<5s35xQ12xH", read(0, 62))
        headers = read(table, count * 64) if magic == b"\x7fELF\x02" else b""
        sections = list(struct.iter_unpack("<4xI16xQQI20x", headers))
        for kind, offset, size, link in sections:
            if kind == 6:  # SHT_DYNAMIC
                entries = struct.iter_unpack("<qQ", read(offset, size))
                names = (read(sections[link][1] + at, 4096) for tag, at in entries if tag == wanted)
                return [os.fsdecode(name.partition(b"\0")[0]) for name in names]
    return []


if __name__ == "__main__":
    # On a line of its own, since a runtime may print too. Leaving at once skips its shutdown.
    print("\n" + json.dumps(_ask_runtime(sys.argv[1:])), end="", flush=True)
    os._exit(0)
