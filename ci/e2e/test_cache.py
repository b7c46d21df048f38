"""What hits, what misses, and what a fault in the cache or the machine can and cannot do."""

import json
import os
import shutil
from pathlib import Path

import pytest
from caching import EVERY_UNIT, Build, Cached
from support import BINARY, executable, run, sha256, wait_until

HIP_UNITS = EVERY_UNIT - {"answer.cpp host"}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Cached(tmp_path_factory.mktemp("first") / "project")
    build = project.build()
    assert build.compiled == EVERY_UNIT
    return project, build.digests


@pytest.fixture
def digests(first):
    return first[1]


@pytest.fixture
def warm(first, tmp_path):
    """A copy of a built checkout and of its cache."""
    shutil.copytree(first[0].path, tmp_path / "project", ignore=shutil.ignore_patterns("launcher"))
    shutil.copytree(first[0].cache, tmp_path / "project-cache")
    return Cached(tmp_path / "project")


def test_it_hits_in_another_checkout_under_every_engine(sid, warm, digests, tmp_path):
    other = Cached(tmp_path / ("a long, é: path " + "x" * 100) / "project", warm.cache)
    for build in (other.build("--engine", "docker"), other.build_inside(sid)):
        assert (build.reused, build.digests) == (EVERY_UNIT, digests)
        assert build.summary["seconds_saved"] > 0


def test_what_the_host_engine_compiles_serves_a_container(sid, warm, digests, tmp_path):
    other = Cached(tmp_path / "other place")
    assert other.build_inside(sid).digests == digests
    warm.cache = other.cache
    build = warm.rebuild()
    assert (build.reused, build.digests) == (EVERY_UNIT, digests)


def test_a_checkouts_path_in_a_macro_never_reaches_another_checkout(sid, tmp_path):
    for name in ("one", "two"):
        project = Cached(tmp_path / name, tmp_path / "cache")
        project.append("CMakeLists.txt", 'target_compile_definitions(tiny PRIVATE AT="${CMAKE_SOURCE_DIR}")')
        project.append("answer.cpp", "const char* tiny_place = AT;")
        assert project.build_inside(sid, "--target", "cpu").compiled == {"answer.cpp host"}
        assert str(project.path).encode() in project.library("*.so").read_bytes()


def test_a_change_of_the_list_compiles_only_what_is_new(warm, digests):
    reordered = warm.rebuild("--arch", "gfx90a,gfx1100")
    assert (reordered.compiled, reordered.digests) == (set(), digests)
    assert warm.build("--arch", "gfx942,gfx1100,gfx90a").reasons("compiled") == {
        "scale.hip gfx942": "this cache has not seen the file compiled for gfx942",
        "scale.hip host": "the device code that it embeds changed",
    }
    subset = warm.build("--arch", "gfx942")
    assert (subset.compiled, subset.summary["device_compiled"]) == ({"scale.hip host"}, 0)
    assert warm.build("--arch", "gfx942", "--plain").digests == subset.digests


def test_an_edit_misses_and_undoing_it_hits(warm, digests):
    warm.write("late/factor.h", "#define FACTOR 3\n")
    warm.append("answer.cpp", "int tiny_more;")
    reasons = warm.build().reasons("compiled")
    assert reasons["scale.hip gfx90a"] == "late/factor.h changed"
    assert reasons["answer.cpp host"] == "answer.cpp changed"
    warm.write("late/factor.h", "#define FACTOR 2\n")
    warm.write("answer.cpp", (warm.path / "answer.cpp").read_text().replace("int tiny_more;\n", ""))
    undone = warm.build()
    assert (undone.reused, undone.digests) == (EVERY_UNIT, digests)


def test_a_header_that_shadows_another_misses_and_an_unrelated_one_does_not(warm, digests):
    warm.write("early/unrelated.h", "#error never read\n")
    assert warm.build().reused == EVERY_UNIT
    warm.write("early/factor.h", "#define FACTOR 7\n")
    shadowed = warm.build()
    assert shadowed.compiled == HIP_UNITS
    assert shadowed.reasons("compiled")["scale.hip gfx90a"].startswith("early/factor.h is new")
    assert shadowed.digests != digests


def test_gcc_misses_on_a_shadowed_system_header_and_on_one_that_was_only_asked_for(tmp_path):
    project = Cached(tmp_path / "project")
    project.append(
        "answer.cpp", '#include <cstddef>\n#if __has_include("optional.h")\nint tiny_found;\n#endif'
    )
    seen = project.build("--target", "cpu").digests
    for name, text in [("optional.h", ""), ("early/cstddef", "int tiny_shadowed;\n")]:
        project.write(name, text)
        build = project.build("--target", "cpu")
        assert "is new" in build.reasons("compiled")["answer.cpp host"]
        assert build.digests[0] not in seen
        seen += build.digests


def test_a_changed_flag_misses(warm):
    warm.matrix["project"]["hip-flags"] = ["-ffast-math"]
    assert warm.build().reasons("compiled") == dict.fromkeys(
        HIP_UNITS, "the flags changed: added -ffast-math"
    )


def test_a_changed_compiler_or_device_library_misses(sid, tmp_path):
    project = Cached(tmp_path / "project")
    (bitcode,) = {path.parent for path in sid.root.glob("usr/lib/llvm-*/**/bitcode/ocml.bc")}
    shutil.copytree(bitcode, project.path / "bitcode")
    project.wrap_clang()
    project.target["env"]["HIP_DEVICE_LIB_PATH"] = "/hipwheel/src/bitcode"
    assert set(project.build().reasons("compiled")) == EVERY_UNIT

    project.append("compiler.sh", "# another build of the same version")
    assert project.build().reasons("compiled") == dict.fromkeys(HIP_UNITS, "the compiler changed")

    shutil.copy(bitcode / "oclc_isa_version_1101.bc", project.path / "bitcode/oclc_isa_version_1100.bc")
    reasons = project.build().reasons("compiled")
    assert reasons["scale.hip gfx1100"].startswith("a device library")
    assert "scale.hip gfx90a" not in reasons


def test_a_host_compiler_replaced_by_one_with_an_old_date_misses(sid, tmp_path):
    project, compiler = Cached(tmp_path / "project"), tmp_path / "g++"
    project.matrix["targets"][1]["env"] = {"CXX": str(compiler)}
    for flag in ("-O0", "-O2"):
        compiler.write_text(f'#!/bin/sh\nexec g++ "$@" {flag}\n')
        compiler.chmod(0o755)
        os.utime(compiler, (1, 1))
        build = project.build_inside(sid, "--target", "cpu")
    assert build.reasons("compiled") == {"answer.cpp host": "the compiler changed"}
    assert project.build_inside(sid, "--target", "cpu").reused == {"answer.cpp host"}


def test_the_date_is_never_served_stale(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("answer.cpp", "const char* tiny_date = __DATE__;")
    for epoch, date in [(86400, b"Jan  2 1970"), (2 * 86400, b"Jan  3 1970")]:
        project.build("--target", "cpu", env={"SOURCE_DATE_EPOCH": epoch})
        assert date in project.library("*.so").read_bytes()
    project.build("--target", "cpu")
    assert "uses the date" in project.rebuild("--target", "cpu").reasons("compiled")["answer.cpp host"]


@pytest.mark.parametrize("compiler", ["g++", pytest.param("hipcc -x c++", marks=pytest.mark.full)])
def test_inputs_that_no_include_names_are_never_served_stale(tmp_path, compiler):
    sources = {
        "flag": ("const char* date = STAMP;", "-DSTAMP=__DATE__"),
        "pasted": ("#define GLUE(a, b) a##b\nconst char* date = GLUE(__DA, TE__);", ""),
        "incbin": ('asm(".data; .incbin \\"/hipwheel/src/value.s\\"");', ""),
        "include": ('asm(".include \\"/hipwheel/src/value.s\\"");', ""),
        "macro": ('asm(".data; " READ " \\"/hipwheel/src/value.s\\"");', '[[-DREAD=".incbin"]]'),
        "pieces": ('asm(".data; .inc" "bin \\"/hipwheel/src/value.s\\"");', ""),
        "joined": ('#define READ(end) ".inc" #end\nasm(READ(lude) " \\"/hipwheel/src/value.s\\"");', ""),
        "silent": ("#define GLUE(a, b) a##b\nconst char* date = GLUE(__DA, TE__);", "-w"),
        "forced": ("const char* text = VALUE;", "-MMD -isystem SRC/late -imacros value.h"),
    }
    project = Cached(tmp_path / "project")
    for name, (text, _) in sources.items():
        project.write(f"{name}.cpp", text)
    project.run_commands(*(f"{compiler} {it[1]} -c SRC/{name}.cpp" for name, it in sources.items()))
    for day in (2, 3):
        project.write("value.s", f'.data\n.ascii "Jan  {day} 1970"\n')
        project.write("late/value.h", f'#define VALUE "Jan  {day} 1970"\n')
        build = project.build(env={"SOURCE_DATE_EPOCH": (day - 1) * 86400})
        for name in sources:
            assert f"Jan  {day} 1970".encode() in project.made(f"{name}.o").read_bytes(), name
    assert "warning: incbin.cpp is not cached: incbin.cpp uses .incbin" in build.stderr


def test_an_optional_header_is_never_missed_and_turns_off_the_cache_only_if_its_name_is_made_up(tmp_path):
    project = Cached(tmp_path / "project")
    project.write("late/ask.h", '#define ASK(x) __has_include(x)\n#define FOUND __has_include("tuning.h")\n')
    conditions = {"pasted": "__has_include(NAME(tuning))", "passed": 'ASK("tuning.h")', "afar": "FOUND"}
    start = "#include <ask.h>\n#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\nasm(TEXT(.text));\n"
    for name, condition in conditions.items():
        project.write(f"{name}.cpp", f'{start}#if {condition}\nconst char* text = "was found";\n#endif\n')
    project.write("usual.hip", f"#include <hip/hip_runtime.h>\n#include <memory>\n{start}")
    sources = " ".join(f"SRC/{name}.cpp" for name in conditions)
    project.run_commands(f"g++ -I SRC/late -c {sources}", "hipcc -I SRC/late -c SRC/usual.hip")
    project.build("--arch", "gfx90a")
    again = project.rebuild("--arch", "gfx90a")
    assert again.compiled == {"pasted.cpp host"}
    assert "pasted.cpp gives `__has_include` a name that macros put together" in again.stderr
    project.write("tuning.h", "")
    project.build("--arch", "gfx90a")
    for name in conditions:
        assert b"was found" in project.made(f"{name}.o").read_bytes(), name


def test_an_object_that_holds_its_own_name_or_a_precompiled_header_serves_no_other(tmp_path):
    project = Cached(tmp_path / "project")
    project.write("user.cpp", '#include "h.h"\nconst char* text = VALUE;')
    project.run_commands(
        *(f"g++ -fprofile-generate -c SRC/answer.cpp -o {name}.o" for name in ("one", "two")),
        "g++ -x c++-header SRC/value.h -o h.h.gch",
        "g++ -I. -c SRC/user.cpp",
        "g++ -Winvalid-pch -include ${CMAKE_BINARY_DIR}/h.h -c SRC/forced.cpp",
    )
    project.write("forced.cpp", "const char* text = VALUE;")
    for value in ("first", "second"):
        project.write("value.h", f'#define VALUE "{value}"\n')
        project.build("--target", "cpu")
        for name in ("user.o", "forced.o"):
            assert value.encode() in project.made(name).read_bytes()
    assert b"two.gcda" in project.made("two.o").read_bytes()


def test_a_secret_is_neither_shown_nor_kept(tmp_path):
    project = Cached(tmp_path / "project")
    project.matrix["project"]["pass-env"] = ["WORD", "INDEX"]
    project.write("warns.cpp", "#pragma message WORD")
    project.write("holds.cpp", "const char* word = WORD;")
    project.run_commands(
        r"g++ -DWORD=\"$ENV{WORD}\" -c SRC/warns.cpp SRC/holds.cpp",
        "g++ -DINDEX=$ENV{INDEX} -fdump-tree-original=$ENV{WORD} -c SRC/answer.cpp",
    )
    for number in (1, 2):
        env = {"WORD": f"hunter{number}hunter", "INDEX": f"https://me:hunter{number}@example.invalid"}
        build = project.build("--target", "cpu", "--explain", "--timings", env=env)
    assert "holds.cpp, warns.cpp are not cached: it was given the value of a `pass-env`" in build.stderr

    kept = [run(["zstd", "-dcf", path], errors="replace").stdout for path in project.cache.glob("v1/*/*")]
    state = project.path / ".hipwheel"
    written = [state / "timings.json", *state.glob("logs/*"), *project.output.glob("*.json")]
    assert any("answer.cpp" in text for text in kept)
    for text in [build.stderr, json.dumps(build.target), *kept, *(path.read_text() for path in written)]:
        assert "hunter" not in text


def test_a_unit_that_was_given_a_secret_is_not_kept_in_any_form(tmp_path):
    project = Cached(tmp_path / "project")
    env = {"API_TOKEN": "hunter2", "MACHINE": "x86_64", "FAST": "1", "KIND": "RelWithDebInfo"}
    project.matrix["project"]["pass-env"] = list(env)
    for name in ("flag", "header", "listed"):
        project.write(f"{name}.hip", '__attribute__((device)) char32_t word[] = U"" WORD;')
    project.write("harmless.hip", "__attribute__((device)) int fast = FAST;")
    project.append(
        "CMakeLists.txt",
        r"""file(WRITE ${CMAKE_BINARY_DIR}/word.h "#define WORD \"$ENV{API_TOKEN}\"")
file(WRITE ${CMAKE_BINARY_DIR}/word.rsp "-x hip '-DWORD=\"$ENV{API_TOKEN}\"'")""",
    )
    executable(project.path / "tools/clang++", 'echo "$@" >>seen; exec /usr/lib/llvm-21/bin/clang++ "$@"')
    project.target["env"] = {"PATH": "/hipwheel/src/tools:/usr/bin"}
    hipcc = "hipcc -nogpuinc -fgpu-rdc -c"
    project.run_commands(
        rf"{hipcc} -DWORD=\"$ENV{{API_TOKEN}}\" SRC/flag.hip",
        f"{hipcc} -include word.h SRC/header.hip",
        "clang++ -nogpuinc -nogpulib -c @word.rsp SRC/listed.hip -o listed.o",
        f"{hipcc} -DFAST=$ENV{{FAST}} -DON=$ENV{{MACHINE}} -DAS=$ENV{{KIND}} SRC/harmless.hip",
    )
    project.build("--arch", "gfx90a", env=env)
    again = project.rebuild("--arch", "gfx90a", env=env)
    assert {unit.split()[0] for unit in again.compiled} == {"flag.hip", "header.hip", "listed.hip"}
    assert not {unit.split()[0] for unit in again.reused} & {"flag.hip", "header.hip"}
    assert "harmless.hip gfx90a" in again.reused
    seen = project.made("seen").read_text()
    assert "listed.hip" in seen and "hunter2" not in seen


def test_a_new_date_alone_is_no_miss(warm):
    assert warm.build(env={"SOURCE_DATE_EPOCH": 86400}).reused == EVERY_UNIT


@pytest.mark.parametrize("kind", ["object", "unit"])
def test_damaged_entries_are_rebuilt(warm, digests, kind):
    entries = warm.entries(kind)
    contents = [entry.read_bytes() for entry in entries]
    for number, (entry, content) in enumerate(zip(entries, contents, strict=True)):
        flipped = bytearray(content)
        flipped[len(content) // 2] ^= 0xFF
        entry.write_bytes([contents[number - 1], content[:-9], b"", flipped][number % 4])
    for note in warm.entries("note"):
        note.write_bytes(b"rubbish")
    build = warm.rebuild()
    assert build.reasons("compiled") == dict.fromkeys(EVERY_UNIT, "its cache entry was damaged")
    assert build.digests == digests
    assert warm.rebuild().reused == EVERY_UNIT


def test_the_limit_drops_the_least_recently_used(warm):
    def size():
        return json.loads(warm("cache", "stats", "--json").stdout)["bytes"]

    warm.build("--arch", "gfx942")
    for path in warm.cache.glob("v1/*/*"):
        os.utime(path, (1, 1))
    warm.rebuild()
    limit = sum(path.stat().st_size for path in warm.cache.glob("v1/*/*") if path.stat().st_mtime > 1)
    pruned = json.loads(warm("cache", "prune", "--max-size", limit, "--json").stdout)
    assert pruned["removed_files"] > 0
    assert pruned["bytes"] == size() == limit
    assert warm.rebuild().reused == EVERY_UNIT
    assert "scale.hip gfx942" in warm.build("--arch", "gfx942").compiled

    warm.rebuild(env={"HIPWHEEL_CACHE_SIZE": "2 kB"})
    assert size() <= 2000
    assert "HIPWHEEL_CACHE_SIZE: `lots`" in warm("build", env={"HIPWHEEL_CACHE_SIZE": "lots"}, code=2).stderr


def test_two_builds_at_once_share_a_cache_that_is_being_emptied(warm, digests, tmp_path):
    other = Cached(tmp_path / "other", warm.cache)
    shutil.rmtree(warm.path / ".hipwheel")
    builds = [warm.start("build"), other.start("build")]
    while any(build.poll() is None for build in builds):
        run([BINARY, "cache", "prune", "--max-size", "0"], env=warm.variables(None))
    assert [build.returncode for build in builds] == [0, 0], [build.stdout.read() for build in builds]
    assert [sha256(warm.library())] == [sha256(other.library())] == digests


def on_small_disk(project, folder, size):
    """Builds where `folder` is a file system of `size` bytes."""
    project.save()
    folder.mkdir(parents=True, exist_ok=True)
    outer = ["bwrap", "--dev-bind", "/", "/", "--size", size, "--tmpfs", folder]
    return run([*outer, BINARY, "build", "--json"], cwd=project.path, env=project.variables(None), code=None)


def test_a_full_cache_disk_costs_one_warning(warm, digests):
    shutil.rmtree(warm.path / ".hipwheel")
    done = on_small_disk(warm, warm.cache, 8192)
    assert Build(done).digests == digests
    assert done.stderr.count("cannot write to the compile cache") == 1


@pytest.mark.full
def test_a_full_build_disk_fails_or_is_right_and_spoils_nothing(warm, digests):
    tree = warm.path / ".hipwheel/targets/hip/build"
    needed = sum(-(-path.stat().st_size // 4096) * 4096 for path in tree.rglob("*") if path.is_file())
    codes = set()
    for size in [needed + pages * 4096 for pages in (-16, -8, 0, 8)] + [needed * 10]:
        shutil.rmtree(warm.cache, ignore_errors=True)
        shutil.rmtree(warm.path / ".hipwheel")
        done = on_small_disk(warm, tree, size)
        codes.add(done.returncode)
        assert [sha256(path) for path in warm.output.glob("*.so")] == ([] if done.returncode else digests)
        assert warm.build().digests == digests
    assert codes == {0, 1}


def compilers(project):
    """The processes that work in the project's build tree."""
    tree = project.path / ".hipwheel/targets/hip/build"
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").samefile(tree):
                found.append((process / "cmdline").read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("engine", ["bwrap", pytest.param("docker", marks=pytest.mark.full)])
def test_kill_9_stops_every_compiler_and_spoils_nothing(warm, digests, engine):
    source = (warm.path / "scale.hip").read_text()
    endless = "constexpr bool spin() { for (;;) for (int i = 0; i < 9;) {} }\nstatic_assert(spin());"
    warm.append("scale.hip", endless)
    warm.append(
        "CMakeLists.txt",
        "set_property(SOURCE scale.hip PROPERTY COMPILE_OPTIONS -fconstexpr-steps=2000000000)",
    )
    with warm.start("build", "--engine", engine) as build:
        wait_until(lambda: any(b"-cc1\0" in it and b"scale.hip" in it for it in compilers(warm)), "a compile")
        build.kill()
    wait_until(lambda: not compilers(warm), "the compilers to stop", seconds=20)
    assert not list(warm.output.glob("*.so"))
    warm.write("scale.hip", source)
    assert warm.build().digests == digests


@pytest.mark.full
@pytest.mark.parametrize("written", [1, 3, 5])
def test_kill_9_while_the_cache_fills_never_gives_a_wrong_library(warm, digests, written):
    shutil.rmtree(warm.cache)
    shutil.rmtree(warm.path / "output")
    shutil.rmtree(warm.path / ".hipwheel")
    with warm.start("build") as build:
        wait_until(lambda: len(warm.entries("object") + warm.entries("unit")) >= written, "cache entries")
        build.kill()
    assert warm.build().digests == digests
