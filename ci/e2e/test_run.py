"""`hipwheel run` gives any build the split and the cache, and changes nothing else about it."""

import json
import os
import signal
import subprocess

import pytest
from caching import EVERY_UNIT, Cached
from support import BINARY, environment, executable, run, start_hipwheel, wait_until

GPUS = "gfx90a,gfx1100"
HIP_UNITS = EVERY_UNIT - {"answer.cpp host"}
MAKEFILE = """\
libtiny.so: scale.o answer.o ; hipcc -shared $^ -o $@
scale.o: scale.hip ; hipcc -nogpuinc -Ilate -fPIC -MMD -c $< -o $@
answer.o: answer.cpp ; g++ -fPIC -MMD -c $< -o $@
-include *.d
"""


class Tree(Cached):
    """The tiny project on a machine with HIP, with no matrix."""

    def __init__(self, root, path, cache=None):
        super().__init__(path, cache)
        self.root = root
        self.write("Makefile", MAKEFILE)

    def shell(self, *command, check=True):
        env = self.variables({"HIPWHEEL_HOME": self.cache.with_name("home")})
        return self.root.run(command, cwd=self.path, env=env, check=check)

    def run(self, *arguments):
        """Gives the units that ran a compiler."""
        report = self.path.with_name("report.json")
        self.done = self.shell(BINARY, "run", "--report", report, *arguments)
        self.summary = json.loads(report.read_text())
        self.seen = {
            f"{it['file']} {it['architecture'] or 'host'}": it["outcome"] for it in self.summary["units"]
        }
        return {unit for unit, outcome in self.seen.items() if outcome in ("compiled", "unsplit")}

    def take(self, pattern):
        """Removes the files, and gives what they held."""
        files = {path.name: path.read_bytes() for path in self.path.glob(pattern)}
        for path in list(self.path.glob(pattern)):
            path.unlink()
        assert files
        return files


@pytest.fixture
def tree(sid, tmp_path):
    return Tree(sid, tmp_path / "project")


def test_make_gets_the_objects_of_a_plain_run_and_rebuilds_what_it_should(tree):
    make = ["--arch", GPUS, "--", "make", "-j2"]
    assert tree.run(*make) == EVERY_UNIT
    assert "warning" not in tree.done.stderr
    split = tree.take("*.o")
    tree.run("--plain", *make)
    assert tree.take("*.o") == split
    assert (tree.run(*make), set(tree.seen)) == (set(), EVERY_UNIT)

    assert (tree.run(*make), tree.seen) == (set(), {})
    assert "no HIP compile came through hipwheel" in tree.done.stderr
    tree.write("rdna.h", "#define BIAS 5\n")
    assert (tree.run(*make), set(tree.seen)) == ({"scale.hip gfx1100", "scale.hip host"}, HIP_UNITS)
    assert tree.run("--arch", "gfx90a,gfx942", "--", "make") == {"scale.hip gfx942", "scale.hip host"}
    assert "answer.cpp host" not in tree.seen
    elsewhere = tree.shell("env", "-C", "late", BINARY, "run", "--arch", "gfx1030", "--", "make", "-C", "..")
    assert "scale.hip" in elsewhere.stdout
    assert "/usr/" not in (tree.path / "scale.d").read_text()
    assert not (tree.path / ".hipwheel").exists()


def test_a_cmake_tree_works_across_runs_and_without_hipwheel(tree):
    options = [
        "-DBACKEND=hip",
        "-DCMAKE_HIP_ARCHITECTURES=gfx90a;gfx1100",
        "-DCMAKE_CXX_COMPILER=/usr/bin/g++",
    ]
    tree.run(
        "--", "cmake", "-GNinja", "-Bbuild", "-DCMAKE_HIP_COMPILER=/usr/lib/llvm-21/bin/clang++", *options
    )
    build = ["--", "cmake", "--build", "build"]
    assert tree.run(*build) == EVERY_UNIT
    assert (tree.run(*build), tree.seen) == (set(), {})
    tree.append("scale.hip", "int edited_alone;")
    assert "scale.hip.o" in tree.shell("cmake", "--build", "build").stdout
    assert b"edited_alone" in next(tree.path.glob("build/*.so")).read_bytes()


def test_another_checkout_hits_unless_its_path_shows_in_the_result(sid, tree, tmp_path):
    script = 'hipcc -nogpuinc -I"$PWD/late" -c "$PWD/scale.hip" && g++ -c "$PWD/answer.cpp" "$PWD/named.cpp"'
    other = Tree(sid, tmp_path / "a longer name", tree.cache)
    for each in (tree, other):
        each.write("answer.cpp", "#include <string>\nstd::string text;")
        each.write("named.cpp", "unsigned long length = sizeof __FILE__;")
        compiled = each.run("--arch", GPUS, "--", "sh", "-c", script)
    assert compiled == {"named.cpp host"}
    cached = other.take("*.o")
    other.run("--plain", "--arch", GPUS, "--", "sh", "-c", script)
    assert other.take("*.o") == cached


def test_a_compiler_that_is_out_of_reach_is_reported(tree):
    command = [
        "/usr/lib/llvm-21/bin/clang++",
        "-nogpuinc",
        "-Ilate",
        "--offload-arch=gfx90a",
        "-c",
        "scale.hip",
    ]
    assert tree.run("--", *command) == set()
    assert "warning: no HIP compile came through hipwheel" in tree.done.stderr


def test_a_compiler_that_is_killed_runs_again_alone(tree):
    executable(
        tree.path / "bin/gcc",
        """case "$*" in *-###*) exit 1 ;; *hungry*) [ -e tried ] || { touch tried; kill -KILL $$; } ;; esac
touch live.$$; sleep 0.3; case "$*" in *hungry*) ls live.* >beside ;; esac
rm live.$$; exec /usr/bin/gcc "$@\"""",
    )
    names = ["a.c", "hungry.c", "b.c", "c.c", "d.c", "e.c"]
    for name in names:
        tree.write(name, "int a;")
    command = [BINARY, "run", "--jobs", "3", "--", "gcc", "-c", *names]
    done = tree.shell("env", f"PATH={tree.path}/bin:/usr/bin", *command)
    assert "was run again alone" in done.stderr
    assert len((tree.path / "beside").read_text().split()) == 1
    assert len(tree.take("*.o")) == len(names)


def test_any_number_of_commands_stays_within_few_open_files(tmp_path):
    for number in range(150):
        (tmp_path / f"{number}.c").write_text(f"int a{number};")
    script = "ulimit -n 160; exec \"$0\" run --jobs 8 -- sh -c 'for f in *.c; do gcc -c $f & done; wait'"
    assert "Units 150 compiled" in run(["sh", "-c", script, BINARY], cwd=tmp_path).stderr
    assert len(list(tmp_path.glob("*.o"))) == 150


def test_stdin_stdout_and_the_exit_code_are_the_commands(hipwheel, tmp_path):
    done = hipwheel(
        "run", "--", "sh", "-c", 'cat; echo "$0"; exit 7', "$HOME; --jobs", cwd=tmp_path, input="in\n", code=7
    )
    assert done.stdout == "in\n$HOME; --jobs\n"
    hipwheel("run", "--", "sh", "-c", "kill -TERM $$", cwd=tmp_path, code=-signal.SIGTERM)
    hipwheel("run", "--", BINARY, "run", "--", "sh", "-c", "gcc --version; exit 3", cwd=tmp_path, code=3)
    assert (
        "cannot run `no-such-program`"
        in hipwheel("run", "--", "no-such-program", cwd=tmp_path, code=1).stderr
    )
    hipwheel("run", "--", BINARY, "run", "--plain", "--", "true", cwd=tmp_path, code=2)
    assert "gfx9x" in hipwheel("run", "--arch", "gfx9x", "--", "true", cwd=tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_command(tmp_path, sent):
    script = f"trap 'exit 9' {sent.value}; touch ready; while :; do sleep 0.05; done"
    with start_hipwheel("run", "--", "sh", "-c", script, cwd=tmp_path) as process:
        wait_until((tmp_path / "ready").exists, "the command")
        process.send_signal(sent)
        assert process.wait(timeout=30) == 9


def test_killing_hipwheel_stops_its_compilers_and_spares_the_callers_group(tmp_path):
    env = executable(
        tmp_path / "bin/gcc", 'case "$*" in *-###*) exit 1 ;; esac; echo $$ >pid; exec sleep 600'
    )
    script = '"$0" run -- sh -c "gcc -c a.c; :" & until [ -s pid ]; do sleep 0.05; done'
    script += "; kill -KILL $!; sleep 1; echo alive"
    command = ["sh", "-c", script, BINARY]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(env), capture_output=True, start_new_session=True, timeout=60
    )
    assert done.stdout == b"alive\n"
    wait_until(
        lambda: not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text().strip()}/cwd"),
        "the compiler's end",
    )


def test_the_time_limit_stops_the_command_and_keeps_what_is_finished(hipwheel, tmp_path):
    (tmp_path / "a.c").write_text(f'char a[] = "{tmp_path}";')
    command = ["--", "sh", "-c", "gcc -c a.c && sleep $0"]
    stopped = hipwheel("run", "--time-limit", "8s", *command, 600, cwd=tmp_path, code=75, timeout=60)
    assert "Units 1 compiled" in stopped.stderr
    assert (
        "Units 0 compiled, 1 reused"
        in hipwheel("run", "--time-limit", "1h", *command, 0, cwd=tmp_path).stderr
    )
    assert "with its unit" in hipwheel("run", "--time-limit", "5", "--", "true", cwd=tmp_path, code=2).stderr


@pytest.mark.full
def test_a_long_step_reports_each_minute_when_piped(hipwheel, tmp_path):
    env = executable(tmp_path / "bin/gcc", 'case "$*" in *-###*) exit 1 ;; esac; sleep 65')
    printed = hipwheel("run", "--", "gcc", "-c", "slow.c", cwd=tmp_path, env=env).stderr
    assert "Compiling 0 units done; the slowest one running is slow.c, for " in printed


@pytest.mark.full
@pytest.mark.parametrize("verb", [["wheel", "--no-deps", "."], ["install", "--editable", "."]])
def test_pip_builds_twice_and_compiles_device_code_once(sid, tmp_path, verb):
    tree = Tree(sid, tmp_path / "project")
    tree.write(
        "pyproject.toml", '[project]\nname = "tiny"\nversion = "1"\n[tool.setuptools]\npackages = []\n'
    )
    tree.write(
        "setup.py",
        """import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
class Build(build_ext):
    def build_extension(self, extension):
        os.makedirs(self.build_temp, exist_ok=True)
        made = os.path.join(self.build_temp, "scale.o")
        subprocess.run([*"/usr/bin/hipcc -nogpuinc -Ilate -fPIC -c scale.hip -o".split(), made], check=True)
        subprocess.run(["g++", "-shared", made, "-o", self.get_ext_fullpath(extension.name)], check=True)
    def run(self):
        os.makedirs(self.build_lib, exist_ok=True)
        super().run()
setup(ext_modules=[Extension("tiny", [])], cmdclass={"build_ext": Build})
""",
    )
    tools = tmp_path / "tools"
    run(["pip", "install", "--quiet", "--target", tools, "pip", "setuptools"])
    tree.shell("python3", "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [
        "env",
        f"PYTHONPATH={tools}",
        tmp_path / "venv/bin/python",
        "-m",
        "pip",
        *verb,
        "--no-build-isolation",
    ]
    assert tree.run("--arch", GPUS, "--", *pip) == HIP_UNITS
    assert (tree.run("--arch", GPUS, "--", *pip), set(tree.seen)) == (set(), HIP_UNITS)
