"""Runs hipwheel's Windows build under Wine."""

import contextlib
import shutil
import subprocess
import zipfile
from pathlib import Path

from support import FIXTURES, REPO, Process, Project, environment, run
from wheels import bitsandbytes

EXE = REPO / "target/windows/x86_64-pc-windows-gnu/debug/hipwheel.exe"
PYTHON = REPO / "target/ci/windows-python"
ZIG = REPO / "target/ci/windows-zig/ziglang/zig.exe"
GCC = "x86_64-w64-mingw32-gcc"
ROCM_72 = ["gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200", "gfx1201"]
# The first is the default, and HIP does not work with it.
TOOLSETS = ["14.51.1", "14.38.2", "14.44.1"]


def dos(path):
    """What Windows programs call `path`."""
    return "Z:" + str(path).replace("/", "\\")


def unix(path):
    """The reverse, for either kind of slash."""
    assert path.startswith("Z:"), path
    return Path(path[2:].replace("\\", "/"))


class Wine:
    """A Windows 10 with Python, and neither CMake nor Visual Studio."""

    def __init__(self, prefix):
        self.drive = prefix / "drive_c"
        self.env = {
            "WINEPREFIX": prefix,
            "WINEDEBUG": "-all",
            # Wine would offer to download the first two, add menu entries, and debug a crash for ever.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
            "WINEPATH": dos(PYTHON),
            "DISPLAY": None,
            "LC_ALL": "C.UTF-8",
        }

    @contextlib.contextmanager
    def running(self):
        assert PYTHON.is_dir(), "run `ci/setup --full`"
        run([REPO / "ci/cargo-windows", "build"])
        # Wine's services outlive the command that starts them, and must not hold a test's pipes.
        quiet = {"env": environment(self.env), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["wineserver", "--persistent"], check=True, **quiet)
        try:
            subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quiet)
            random = self.drive / "windows/system32/bcryptprimitives.dll"
            if not random.exists():
                run([GCC, "-shared", FIXTURES / "wine/bcryptprimitives.c", "-o", random])
            run([GCC, "-s", FIXTURES / "wine/say.c", "-o", self.drive / "say.exe"])
            yield self
        finally:
            subprocess.run(["wineserver", "--kill"], **quiet)

    def run(self, *argv, env=None, **options):
        return run(["wine", *argv], env=self.env | (env or {}), input="", **options)

    def hipwheel(self, *arguments, **options):
        return self.run(EXE, *arguments, **options)

    def stand_in(self, name, answer):
        """The files of a program that prints `answer`."""
        return {name: (self.drive / "say.exe").read_bytes(), f"{name}.txt": answer.encode()}

    def install_visual_studio(self, toolsets):
        """Its folders, registry key and vswhere, with the first toolset as the default."""
        studio, kits = "Program Files/Microsoft Visual Studio/2022", "Program Files (x86)/Windows Kits/10"
        found = f"installationName: VS\ninstallationPath: C:/{studio}\ninstallationVersion: 17.14.0\n"
        files = {
            **self.stand_in("Program Files (x86)/Microsoft Visual Studio/Installer/vswhere.exe", found),
            **self.stand_in(f"{kits}/bin/10.0.1.0/x64/rc.exe", ""),
            f"{kits}/lib/10.0.1.0/ucrt/x64/ucrt.lib": b"",
            f"{studio}/VC/Auxiliary/Build/Microsoft.VCToolsVersion.default.txt": toolsets[0].encode(),
        }
        for version in toolsets:
            banner = f"Microsoft (R) C/C++ Optimizing Compiler Version {version} for x64\n"
            files |= self.stand_in(f"{studio}/VC/Tools/MSVC/{version}/bin/HostX64/x64/cl.exe", banner)
        for name, content in files.items():
            (self.drive / name).parent.mkdir(parents=True, exist_ok=True)
            (self.drive / name).write_bytes(content)
        for software in (r"HKLM\SOFTWARE", r"HKLM\SOFTWARE\Wow6432Node"):
            key = rf"{software}\Microsoft\Windows Kits\Installed Roots"
            self.run("reg", "add", key, "/v", "KitsRoot10", "/d", f"C:/{kits}", "/f")


def dll(suffix):
    with zipfile.ZipFile(bitsandbytes("Windows")) as wheel:
        return wheel.read(f"bitsandbytes/libbitsandbytes_{suffix}.dll")


class WindowsProject(Project):
    def __init__(self, folder, wine, public):
        super().__init__(folder / "my projé")
        shutil.copy(FIXTURES / "wine/CMakeLists.txt", self.path)
        self.wine, self.home = wine, folder / "my homé"
        self.output = self.path / "output/Windows/X64"
        self.env = {"HIPWHEEL_HOME": dos(self.home) + "\\", "PIP_INDEX_URL": public.url("simple/")}
        self.matrix["project"] = {"package": "tiny"}
        self.matrix["architectures"] = [{"add": ROCM_72}]

    def __call__(self, *arguments, env=None, **options):
        self.save()
        return self.wine.hipwheel(*arguments, cwd=self.path, env=self.env | (env or {}), **options)

    def start(self, *arguments):
        self.save()
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        env = environment(self.wine.env | self.env)
        return Process(["wine", EXE, *arguments], cwd=self.path, env=env, **quiet)

    def put(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)

    def given(self):
        (noted,) = self.path.glob(".hipwheel/targets/*/build/given.txt")
        return dict(line.split("=", 1) for line in noted.read_text().splitlines())
