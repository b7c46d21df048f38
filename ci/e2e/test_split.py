"""One unit for each file and architecture gives what one compiler run gives, or steps aside."""

import itertools
import json
import re

import pytest
from caching import EVERY_UNIT, Cached
from support import debian


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        ("debian-sid", ["--offload-compress"]),
        ("debian-trixie", []),
        pytest.param("debian-sid", ["-g"], marks=pytest.mark.full),
    ],
)
def test_plain_split_cached_and_imported_builds_give_the_same_bytes(tmp_path, toolchain, flags):
    project = Cached(tmp_path / "project", bare=False)
    project.target.update(debian=debian(toolchain))
    project.matrix["project"]["hip-flags"] = flags
    plain = project.build("--plain", "--with-deps")
    assert set(plain.reasons("unsplit")) == {"answer.cpp host", "scale.hip host"}
    assert not project.cache.exists()

    split = project.build()
    assert set(split.reasons("compiled")) == EVERY_UNIT
    cached = project.rebuild()
    project("cache", "export", tmp_path / "bundle.tar.gz")
    project.cache = tmp_path / "other-cache"
    project("cache", "import", tmp_path / "bundle.tar.gz")
    imported = project.rebuild()

    assert cached.reused == imported.reused == EVERY_UNIT
    assert plain.digests == split.digests == cached.digests == imported.digests


def test_a_header_of_one_architecture_rebuilds_that_architecture_split_or_plain(tmp_path):
    project = Cached(tmp_path / "project")
    first = project.build()
    project.write("rdna.h", "#define BIAS 5\n")
    second = project.build("--explain")
    assert second.reasons("compiled") == {
        "scale.hip gfx1100": "rdna.h changed",
        "scale.hip host": "the device code that it embeds changed",
    }
    assert "scale.hip (gfx1100): rdna.h changed" in second.stderr
    assert second.digests != first.digests

    assert project.build("--plain").digests == second.digests
    project.write("rdna.h", "#define BIAS 1\n")
    assert project.build("--plain").digests == first.digests


def test_a_warning_appears_once_and_again_on_a_hit_and_an_error_once(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("scale.hip", "#warning everywhere")
    project.append("rdna.h", "#warning only here")
    project.append("answer.cpp", "#warning in C++")
    cold, warm = project.build(), project.rebuild()
    assert warm.reused == EVERY_UNIT
    for printed in (cold.stderr, warm.stderr):
        for warning in ("warning: everywhere", "warning: only here", "warning: #warning in C++"):
            assert printed.count(warning) == 1, printed

    project.append("scale.hip", "int broken = nonsense;")
    failed = project("build", code=1)
    assert f"{project.path}/scale.hip:11:14: error: use of undeclared identifier" in failed.stderr
    assert (project.path / ".hipwheel/logs/hip.log").read_text().count("undeclared identifier") == 1
    assert not list(project.output.glob("*.so"))


def test_jobs_bounds_the_pool_and_the_trace_shows_it(tmp_path):
    project = Cached(tmp_path / "project")
    for jobs in (1, 3):
        project.cache = tmp_path / f"cache-{jobs}"
        build = project.rebuild("--jobs", jobs, "--timings", "--arch", "gfx90a,gfx942,gfx1030,gfx1100")
        trace = json.loads((project.path / ".hipwheel/timings.json").read_text())["traceEvents"]
        spans = [event for event in trace if event["ph"] == "X"]
        assert len({span["name"].split(":")[0] for span in spans}) == build.summary["compiled"] == 6
        steps = sorted([(it["ts"], 1) for it in spans] + [(it["ts"] + it["dur"], -1) for it in spans])
        overlap = max(itertools.accumulate(step for _, step in steps))
        assert min(jobs, 2) <= overlap <= jobs
        assert re.search(r"Units 6 compiled, 0 reused; [\d.]+ s of compiling, 0.0 s saved", build.stderr)
        assert re.search(r"Slowest .*scale\.hip [\d.]+ s", build.stderr)


@pytest.mark.parametrize(
    ("new_driver", "flags"),
    [
        (False, ["-fgpu-rdc"]),
        pytest.param(True, [], marks=pytest.mark.full),
        pytest.param(True, ["--offload-compress", "-g"], marks=pytest.mark.full),
        pytest.param(True, ["-fgpu-rdc"], marks=pytest.mark.full),
    ],
)
def test_relocatable_code_and_the_new_driver_compile_only_an_added_gpu(tmp_path, new_driver, flags):
    project = Cached(tmp_path / "project")
    project.append(
        "CMakeLists.txt", f"set_property(SOURCE scale.hip PROPERTY COMPILE_OPTIONS {' '.join(flags)})"
    )
    if "-fgpu-rdc" in flags:
        project.append("CMakeLists.txt", "target_link_options(tiny PRIVATE -fgpu-rdc)")
    if new_driver:
        project.use_new_driver()
    first = project.build("--with-deps")
    assert (set(first.reasons("compiled")), first.summary["warnings"]) == (EVERY_UNIT, [])
    more = ["--arch", "gfx90a,gfx1030,gfx1100,gfx942:xnack-"]
    added = project.build(*more)
    assert added.compiled == {"scale.hip gfx1030", "scale.hip gfx942:xnack-", "scale.hip host"}
    made = project.made("scale.hip.o").read_bytes()
    assert project.build("--plain", *more).digests == added.digests
    assert project.made("scale.hip.o").read_bytes() == made


@pytest.mark.parametrize("new_driver", [False, pytest.param(True, marks=pytest.mark.full)])
def test_an_error_for_some_gpus_names_them_once(tmp_path, new_driver):
    project = Cached(tmp_path / "project")
    if new_driver:
        project.use_new_driver()
    project.append("scale.hip", "#ifdef __GFX9__\n#error no such instruction\n#endif")
    failed = project("build", "--with-deps", "--jobs", 1, "--arch", "gfx90a,gfx942,gfx1100", code=1)
    error = "error: no such instruction (only for gfx90a, gfx942)"
    assert f"{project.path}/scale.hip:11:2: {error}" in failed.stderr
    assert (project.path / ".hipwheel/logs/hip.log").read_text().count("error: no such instruction") == 1


def test_what_is_neither_split_nor_cached_is_a_warning_and_in_the_job_summary(tmp_path):
    project, page = Cached(tmp_path / "project"), tmp_path / "summary.md"
    project.append("CMakeLists.txt", "set_property(SOURCE scale.hip PROPERTY COMPILE_OPTIONS -save-temps)")
    cause = "`-save-temps` writes files beside the object"
    build = project.build("--arch", "gfx90a", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": page})
    assert build.reasons("unsplit") == {"scale.hip host": cause}
    assert f"::warning::scale.hip is not split by GPU and not cached: {cause}" in build.stderr
    assert "writes files beside the object" in page.read_text()
    shard = project("build", "--shard", "1/2").stderr
    assert f"warning: scale.hip is not shared by the shards, but left to the last job: {cause}" in shard


def test_files_beside_the_object_are_cached_with_it(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("CMakeLists.txt", "target_compile_options(tiny PRIVATE -g -gsplit-dwarf -fstack-usage)")
    names = ["scale.hip.dwo", "scale.hip_gfx90a.dwo", "scale.hip.su", "answer.cpp.dwo", "answer.cpp.su"]
    first = project.build("--arch", "gfx90a")
    assert first.reasons("unsplit") == {"scale.hip host": "`-gsplit-dwarf` writes files beside the object"}
    written = [project.made(name).read_bytes() for name in names]
    again = project.rebuild("--arch", "gfx90a")
    assert (again.compiled, again.digests) == (set(), first.digests)
    assert [project.made(name).read_bytes() for name in names] == written


def test_a_launcher_of_the_projects_own_is_a_warning(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("CMakeLists.txt", "set_property(TARGET tiny PROPERTY HIP_COMPILER_LAUNCHER env)")
    assert "warning: no HIP file is split by GPU" in project.build("--arch", "gfx90a").stderr


@pytest.mark.parametrize("new_driver", [False, pytest.param(True, marks=pytest.mark.full)])
def test_files_with_the_same_flags_each_get_their_own_code(tmp_path, new_driver):
    """From the third on, their steps come from a template and not from the driver."""
    project = Cached(tmp_path / "project")
    if new_driver:
        project.use_new_driver()
    for number in range(4):
        project.write(f"{number}/part{number}.hip", f"__attribute__((device)) int part{number} = {number};")
        project.append("CMakeLists.txt", f"target_sources(tiny PRIVATE {number}/part{number}.hip)")
    split = project.build("--with-deps", "--arch", "gfx90a")
    assert project.rebuild("--arch", "gfx90a", "--jobs", 1).reused == split.compiled
    assert project.build("--arch", "gfx90a", "--plain").digests == split.digests


def test_a_compiler_that_fails_the_probe_is_cached_as_a_whole(tmp_path):
    project = Cached(tmp_path / "project")
    stamp = 'for word; do [ "$last" = -o ] && [ -f "$word" ] && printf vendor >>"$word"; last=$word; done'
    project.wrap_clang(after=stamp)
    cause = "the compiler failed the probe: a small file gives other bytes when it is split"
    build = project.build()
    assert build.reasons("unsplit") == {"scale.hip host": cause}
    again = project.rebuild()
    assert (again.compiled, again.digests) == (set(), build.digests)
    assert f"warning: scale.hip is not split by GPU: {cause}" in again.stderr
    assert project.made("scale.hip.o").read_bytes().endswith(b"vendor")

    project.write("rdna.h", "#define BIAS 5\n")
    assert project.build().digests != build.digests


@pytest.mark.parametrize("engine", ["bwrap", "docker", pytest.param("podman", marks=pytest.mark.full)])
def test_the_launcher_loads_no_library_of_the_container(tmp_path, engine):
    """That is what lets it start where glibc is older than this machine's."""
    project = Cached(tmp_path / "project")
    project.target = project.matrix["targets"][1]
    project.wrap("CXX", "g++", before='[ "$mine" ] && cat /proc/$PPID/maps >/hipwheel/build/maps')
    assert project.build("--target", "cpu", "--engine", engine).compiled == {"answer.cpp host"}
    maps = (project.path / ".hipwheel/targets/cpu/build/maps").read_text()
    files = set(re.findall(r" (/.*)", maps))
    assert "/hipwheel/launcher/libc.so.6" in files
    assert all(path.startswith("/hipwheel/launcher/") for path in files), files
