"""The wheel is what `python -m build --wheel` gives for a clean checkout in the same toolchain.

docs/extensions.md names the changes that hipwheel makes. LIKE_BUILD_SEEDS=50 generates more projects.
"""

import fnmatch
import json
import os
import random
import shutil
import zipfile

import pytest
from example_projects import Example, tags_of
from support import run, run_hipwheel, shared_library

full = pytest.mark.full
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
# What hipwheel adds to a wheel, or writes anew.
OURS = ["*.dist-info/hipwheel/*", "*.dist-info/sboms/*", "*.dist-info/RECORD", "*.dist-info/WHEEL"]
# What someone who builds by hand would set for the same GPU.
BY_HAND = {
    "GPU_ARCHS": "gfx90a",
    "HCC_AMDGPU_TARGET": "gfx90a",
    "CMAKE_ARGS": "-DCMAKE_HIP_ARCHITECTURES=gfx90a",
    "HIPFLAGS": "-nogpuinc",
    "HIPCC_COMPILE_FLAGS_APPEND": "-nogpuinc",
}


@pytest.fixture(scope="module")
def build(sid, tmp_path_factory):
    """Runs the real `build` in the sid root on a clone of a project, and gives its wheel."""
    folder = tmp_path_factory.mktemp("build")
    uv = shutil.copy(shutil.which("uv"), folder)
    trusted = shutil.copy(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"), folder)
    variables = {"PATH": f"{folder}:/usr/bin", "SSL_CERT_FILE": trusted, "UV_CACHE_DIR": folder / "cache"}
    if "PIP_INDEX_URL" in os.environ:
        variables["UV_DEFAULT_INDEX"] = os.environ["PIP_INDEX_URL"]
    sid.run(
        [uv, "pip", "install", "--python=/usr/bin/python3", "--target", folder / "tool", "build"],
        env=variables,
    )

    def wheel_of(project):
        # The root's own Python has no headers, so hipwheel has fetched one of the same version.
        version = sid.run(
            ["python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
        ).stdout.strip()
        fetched = [it.parents[2] for it in sid.home.glob(f"conda/python-*/include/python{version}/Python.h")]
        clone = project.path.with_name("clone")
        run(["git", "clone", "--quiet", project.path, clone])
        command = [f"{[*fetched, '/usr'][0]}/bin/python3", "-m", "build", "--wheel", "--installer=uv"]
        sid.run(command, cwd=clone, env=variables | BY_HAND | {"PYTHONPATH": folder / "tool"})
        (wheel,) = clone.glob("dist/*.whl")
        return wheel

    return wheel_of


def commit(project, *forced):
    project.save()
    run([*GIT, "init", "--quiet"], cwd=project.path)
    run([*GIT, "add", "."], cwd=project.path)
    for name in forced:
        run([*GIT, "add", "--force", name], cwd=project.path)
    run([*GIT, "commit", "--quiet", "--message=All"], cwd=project.path)


def described(wheel, folder):
    """Gives each member's bytes and mode. Of a library it gives only what no path can affect."""
    found = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name, content = member.filename, archive.read(member)
            if member.is_dir() or any(fnmatch.fnmatch(name, pattern) for pattern in OURS):
                continue
            if not content.startswith(b"\x7fELF"):
                found[name] = content, bool(member.external_attr >> 16 & 0o100)
                continue
            path = archive.extract(member, folder)
            (library,) = json.loads(run_hipwheel("inspect", "--json", path).stdout)["libraries"]
            sized = run(["nm", "--dynamic", "--format=posix", path]).stdout.splitlines()
            symbols = {(it.split()[0], *it.split()[3:]) for it in sized if not it.startswith("__hip_")}
            found[name] = library["architectures"], library["needed"], symbols
    return found


def assert_like_build(project, build, added=()):
    project("build")
    project("wheel")
    theirs = build(project)
    ours, expected = (described(it, project.path.with_name("unpacked")) for it in (project.wheel(), theirs))
    assert {name: it for name, it in ours.items() if name not in added} == expected
    assert project.wheel().name.split("-")[:2] == theirs.name.split("-")[:2]
    assert tags_of(project.wheel()) == tags_of(theirs)


@pytest.mark.parametrize(
    "kind", ["meson", *(pytest.param(it, marks=full) for it in ["setuptools", "nanobind", "ctypes"])]
)
def test_an_example(kind, build, tmp_path):
    project = Example(kind, tmp_path / "project").without_hip_headers()
    if kind == "ctypes":
        project.settings |= {"driver": "cmake", "libraries": {"hip": "libscaler.so"}}
    commit(project)
    assert_like_build(project, build, added=["scaler/libscaler.so"])


COMPILE = "hipcc -fPIC -shared csrc/scale.hip -o {package}/libscale.so"
BACKENDS = {
    "setuptools": {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n'
        'build-backend = "setuptools.build_meta"\n',
        "MANIFEST.in": "graft {package}\nglobal-exclude *.tmp\n",
        "setup.py": f"import os, setuptools\nassert not os.system('{COMPILE}')\n"
        "setuptools.setup(distclass=type('Binary', (setuptools.Distribution,), "
        "dict(has_ext_modules=lambda _: True)), packages=['scaler'], package_dir=dict(scaler='{package}'))\n",
    },
    "hatchling": {
        "pyproject.toml": '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[tool.hatch.build.targets.wheel]\npackages = ["{package}"]\nartifacts = ["libscale.so"]\n'
        "hooks.custom.path = 'hook.py'\n",
        "hook.py": "import os\nfrom hatchling.builders.hooks.plugin.interface import BuildHookInterface\n"
        "class Hook(BuildHookInterface):\n def initialize(self, version, data):\n"
        f"  assert not os.system('{COMPILE}')\n  data.update(pure_python=False, infer_tag=True)\n",
    },
    "scikit-build-core": {
        "pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]\n'
        'build-backend = "scikit_build_core.build"\n[tool.scikit-build]\nwheel.py-api = "py3"\n',
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(scaler HIP)\n"
        "add_library(scale SHARED csrc/scale.hip)\ninstall(TARGETS scale DESTINATION scaler)\n",
    },
}
# Many look like something that a build leaves behind, and yet a project may ship them.
FOLDERS = ["", "data/", "build/", "build/lib/", "dist/", "output/", "venv/", "__pycache__/", "a b/é/"]
FILES = ["mod.py", "table.csv", "run.sh", "k.o", "x.tmp", "old.whl", "src.tar.gz", "fast.abi3.so", ".hidden"]
RULES = ["*.tmp", "*.o", "*.so", "build/", "data/*", "!data/table.csv", "mod.py", "/dist", "*.whl"]


def generate(project, chance, backend):
    package = chance.choice(["scaler", "src/scaler"])
    shutil.rmtree(project.path / "src")
    (project.path / "setup.py").unlink()
    for name, text in BACKENDS[backend].items():
        project.write(name, text.replace("{package}", package))
    project.append(
        "pyproject.toml", '[project]\nname = "scaler"\nversion = "1.0"\nscripts.scale = "scaler:main"'
    )
    project.write(f"{package}/__init__.py", "")
    names = {f"{package}/{chance.choice(FOLDERS)}{chance.choice(FILES)}" for _ in range(30)}
    for name in sorted(names):
        project.write(name, f"# {chance.random()}\n")
        (project.path / name).chmod(chance.choice([0o644, 0o755]))
        if name.endswith(".so"):
            shared_library(project.path / name, 'extern "C" int PyInit_fast() { return 0; }')
    run([*GIT, "init", "--quiet"], cwd=project.path)
    for place in (".gitignore", f"{package}/.gitignore", ".git/info/exclude"):
        project.write(place, "\n".join(chance.sample(RULES, 2)) + "\n")
    commit(project, *chance.sample(sorted(names), 6))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(it, marks=[full] * (it > 1)) for it in range(int(os.environ.get("LIKE_BUILD_SEEDS", "6")))],
)
def test_a_generated_project(seed, build, tmp_path):
    project = Example("setuptools", tmp_path / "project").without_hip_headers()
    generate(project, random.Random(seed), list(BACKENDS)[seed % len(BACKENDS)])
    assert_like_build(project, build)
