"""GPUs share work only where that gives the bytes and the messages of a plain build."""

import json
import re

import pytest
from caching import Cached
from support import debian, executable

TWINS = ["--arch", "gfx1030,gfx1031,gfx1036"]
MANY = ["--arch", "gfx90a,gfx1030,gfx1031,gfx1036,gfx1100,gfx1101,gfx1102"]
KERNEL = (
    '#include "prelude.h"\n{before}\nextern "C" __attribute__((global)) void {name}(int* x) {{ {body} }}\n'
)


def add_kernel(project, name, body, before=""):
    project.write(f"{name}.hip", KERNEL.format(name=name, body=body, before=before))
    project.append("CMakeLists.txt", f"target_sources(tiny PRIVATE {name}.hip)")


def objects(project):
    return {
        path.name: path.read_bytes() for path in project.path.glob(".hipwheel/targets/*/build/**/*.hip.o")
    }


def as_plain(project, *arguments):
    """Builds, and holds every object to a plain build's."""
    build, made = project.rebuild(*arguments), objects(project)
    assert project.build("--plain", *arguments).digests == build.digests
    assert made and objects(project) == made
    return build


def ran(build):
    return build.summary["front_ends"], build.summary["code_generations"]


def messages(printed):
    return sorted(set(re.findall(r"\w+\.(?:hip|h|cpp):\d+:\d+: (?:warning|error): .*", printed)))


@pytest.mark.parametrize(
    "toolchain",
    [
        "debian-sid",
        "debian-trixie",
        pytest.param("debian-experimental", marks=pytest.mark.full),
        pytest.param("clang-23", marks=pytest.mark.full),
    ],
)
def test_each_distinct_thing_is_compiled_once_and_every_report_shows_it(tmp_path, toolchain):
    project = Cached(tmp_path / "project")
    if toolchain == "clang-23":
        project.use_new_driver()
    else:
        project.target.update(debian=debian(toolchain), rocm="7.2" if "experimental" in toolchain else "6.4")
    build = as_plain(project, *MANY, "--with-deps", "--explain", "--timings", tmp_path / "trace.json")

    # gfx1100 has a header of its own, and one twin is also compiled for real.
    assert ran(build) == (4 + 1, 5 + 1)
    assert set(build.reasons("shared")) == {"scale.hip gfx1031", "scale.hip gfx1036"}
    assert "Shared scale.hip (gfx1031 gfx1036): the code of gfx1030" in build.stderr
    assert "Shared scale.hip (gfx1102): the front end of gfx1101" in build.stderr
    assert re.search(
        "Units 7 compiled, 2 shared, 0 reused; .*; 5 front ends, 6 code generations", build.stderr
    )

    project.cache = tmp_path / "other-cache"
    project.build(*MANY, "--timings")
    events = json.loads((project.path / ".hipwheel/timings.json").read_text())["traceEvents"]
    shared = {event["name"]: event["args"].get("shared_with") for event in events}
    assert shared["scale.hip (gfx1030): code generation"] == ["gfx1031", "gfx1036"]
    assert shared["scale.hip (gfx1101): front end"] == ["gfx1102"]


def test_hips_own_headers_keep_nothing_from_being_shared(tmp_path):
    project = Cached(tmp_path / "project", bare=False)
    project.append("scale.hip", "#include <functional>\n#include <hip/hip_fp16.h>")
    project.append("scale.hip", "__global__ void wave(float* x) { *x = sinf(*x) + __shfl_xor(*x, 1); }")
    assert ran(as_plain(project, "--arch", "gfx1030,gfx1036,gfx1101,gfx1102")) == (2 + 1, 3 + 1)


def test_a_bundle_carries_the_halves_so_an_added_relative_costs_little(tmp_path):
    project = Cached(tmp_path / "project")
    project.build(*MANY)
    project("cache", "export", tmp_path / "bundle.tar.gz", "--last-build")
    project.cache = tmp_path / "other-cache"
    project("cache", "import", tmp_path / "bundle.tar.gz")
    build = as_plain(project, "--arch", f"{MANY[1]},gfx1034,gfx1103")
    assert (ran(build), set(build.reasons("shared"))) == ((0, 1), {"scale.hip gfx1034"})


def test_source_that_tells_gpus_apart_is_not_shared_between_them(tmp_path):
    project = Cached(tmp_path / "project")
    odd = "#ifdef __gfx1036__\n#define N 4\n#else\n#define N 2\n#endif"
    telling = {
        "macro": ("*x = N;", odd),
        "pasted": ("\n#if GLUE(__gfx10, 36__)\n*x = 1;\n#endif\n", "#define GLUE(a, b) a##b"),
        "name": (
            "*x = __amdgcn_processor__[6];",
            '#ifndef __amdgcn_processor__\n#define __amdgcn_processor__ "0000000"\n#endif',
        ),
        "pragma": ("\n#pragma unroll N\nfor (int i = 0; i < *x; ++i) x[i + 1] += i;", odd),
        "assembly": ('asm volatile("s_nop .amdgcn.gfx_generation_stepping");', ""),
        "version": (
            "*x = __oclc_ISA_version;",
            'extern "C" __attribute__((constant)) const int __oclc_ISA_version;',
        ),
        "target": (
            "*x = f();",
            '[[gnu::target("arch=gfx" "1030"), gnu::used]] __attribute__((device)) int f() { return 1; }',
        ),
    }
    for name, (body, before) in telling.items():
        add_kernel(project, name, body, before)
    add_kernel(
        project,
        "harmless",
        'asm volatile("s_nop 1"); *x = __ocml_exp_f32(*x);',
        'extern "C" __attribute__((device)) float __ocml_exp_f32(float);',
    )
    units = as_plain(project, *TWINS).summary["units"]
    shared = {it["file"] for it in units if (it["architecture"], it["code_of"]) == ("gfx1036", "gfx1030")}
    assert shared == {"scale.hip", "harmless.hip"}


@pytest.mark.parametrize("new_driver", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_built_in_that_one_gpu_lacks_is_an_error_there(tmp_path, new_driver):
    project = Cached(tmp_path / "project")
    if new_driver:
        project.use_new_driver()
    add_kernel(project, "dot", "*x = __builtin_amdgcn_sdot4(x[1], x[2], x[3], false);")
    failed = project("build", "--with-deps", "--arch", "gfx1012,gfx1010,gfx1011", code=1)
    assert re.search(r"dot.hip:3:\d+: error: .* needs target feature .*\(only for gfx1010\)", failed.stderr)


@pytest.mark.parametrize(
    ("flags", "is_shared"),
    [
        (["-g"], True),
        (["-ffast-math"], True),
        pytest.param(["-O0"], False, marks=pytest.mark.full),
        pytest.param(["-fgpu-rdc"], False, marks=pytest.mark.full),
        pytest.param(
            ["-fsanitize=undefined", "-fsanitize-trap=all", "-Wno-option-ignored"],
            None,
            marks=pytest.mark.full,
        ),
        pytest.param(["-mwavefrontsize64", "-mcumode", "-Os"], True, marks=pytest.mark.full),
        pytest.param(["-Xarch_gfx1031", "-O1", "-Xarch_gfx1036", "-O2"], False, marks=pytest.mark.full),
    ],
)
def test_flags_give_the_same_bytes_shared_or_not(tmp_path, flags, is_shared):
    project = Cached(tmp_path / "project")
    project.matrix["project"]["hip-flags"] = flags
    assert is_shared in (None, bool(as_plain(project, *TWINS).reasons("shared")))


def test_an_edit_costs_only_what_it_changes(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("scale.hip", 'extern "C" __attribute__((global)) void idle() { asm volatile("s_nop 0"); }')
    project.write("answer.cpp", "#include <factor.h>\n" + (project.path / "answer.cpp").read_text())
    first = project.build(*MANY)

    project.append("late/factor.h", "// This moves nothing.")
    project.append("scale.hip", "/* Nor does this. */")
    comment = project.build(*MANY)
    assert (len(comment.reused), comment.summary["seconds_compiling"], comment.digests) == (
        9,
        0,
        first.digests,
    )

    project.write(
        "late/factor.h", "// This moves a line.\n#define UNUSED\n#if 0\nint a;\n#endif\n#define FACTOR 2\n"
    )
    project.write("scale.hip", "\n// So does this.\n" + (project.path / "scale.hip").read_text())
    removed = project.build(*MANY)
    # gfx90a has no relative, and so no preprocessed text.
    assert (removed.compiled, ran(removed), removed.digests) == ({"scale.hip gfx90a"}, (1, 0), first.digests)

    project.write("scale.hip", "int on_host() { return 1; }\n" + (project.path / "scale.hip").read_text())
    host = as_plain(project, *MANY)
    assert ran(host) == (4, 0)
    assert host.digests != first.digests


@pytest.mark.parametrize("compiler", ["g++", "clang++-21"])
def test_what_shows_a_position_or_a_comment_is_never_stale(tmp_path, compiler):
    project = Cached(tmp_path / "project")
    sources = {
        "line": ("int line = __LINE__;", ""),
        "builtin": ("int line = __builtin_LINE();", ""),
        "lambda": ("template <class T> auto f(T) { return __PRETTY_FUNCTION__; }\nauto name = f([] {});", ""),
        "copy": ("int value() { return 1; }", ""),
        "original": ("int value() { return 1; }", ""),
        "debug": ("int value() { return 1; }", "-g"),
        "warns": ("static int unused; // first", "-Wall"),
        "packed": ("#define N 1\n#pragma pack(N)\nstruct S { char a; int b; };\nint size = sizeof(S);", ""),
        "raw": ('const char* text = R"(\n#define N 1\n// first\n)";', ""),
    }
    project.run_commands(*(f"{compiler} {it[1]} -c SRC/{name}.cpp" for name, it in sources.items()))

    def results(*arguments):
        printed = project.build("--target", "cpu", *arguments).stderr
        quoted = re.findall("static int unused.*", printed)
        return [project.made(f"{name}.o").read_bytes() for name in sources], messages(printed), quoted

    edits = [
        str,
        lambda it: it.replace("first", "other") + "\n// more",
        lambda it: "\n" + it.replace("N 1", "N 2"),
    ]
    for edit in edits:
        for name, (text, _) in sources.items():
            project.write(f"{name}.cpp", edit(text) + "\n")
        assert results() == results("--plain")


def test_the_code_generators_messages_are_those_of_a_plain_build(tmp_path):
    project = Cached(tmp_path / "project")
    loop = '\n#pragma clang loop vectorize(enable)\nwhile (x[1] != 7) asm volatile("s_nop 0");'
    add_kernel(project, "loud", loop)
    add_kernel(project, "hushed", loop, '#pragma clang diagnostic ignored "-Wpass-failed"')
    add_kernel(
        project,
        "marked",
        "old();",
        '__attribute__((device, noinline, warning("old"))) void old() { asm volatile(""); }',
    )
    cold, warm, plain = project.build(*TWINS), project.rebuild(*TWINS), project.build(*TWINS, "--plain")
    assert {message.split(".")[0] for message in messages(plain.stderr)} == {"loud", "marked"}
    assert messages(cold.stderr) == messages(warm.stderr) == messages(plain.stderr)
    assert "<unknown>" not in cold.stderr
    assert cold.digests == plain.digests
    assert {"loud.hip gfx1036", "hushed.hip gfx1036"} <= set(cold.reasons("shared"))

    add_kernel(project, "wrong", 'asm volatile("no_such_instruction");')
    assert "wrong.hip:3:" in project("build", *TWINS, code=1).stderr


def with_faulty_linker(project, condition):
    """Gives the compiler a linker that adds a byte to gfx1031's code objects, where `condition` holds."""
    real = "/usr/lib/llvm-21/bin"
    executable(
        project.path / "lld",
        f"""{real}/lld "$@" || exit
for word; do [ "$last" = -o ] && made=$word; last=$word; done
case "$*" in *gfx1031*) {condition} && printf x >>"$made" ;; esac; exit 0""",
    )
    executable(project.path / "clang++", f'exec {real}/clang++ -B /hipwheel/src "$@"')
    project.target["env"] = {"HIPCXX": "/hipwheel/src/clang++"}


def test_gpus_that_differ_in_the_probe_are_no_twins(tmp_path):
    project = Cached(tmp_path / "project")
    with_faulty_linker(project, "true")
    build = as_plain(project, *TWINS)
    assert (set(build.reasons("shared")), build.summary["warnings"]) == ({"scale.hip gfx1036"}, [])


def test_a_difference_in_the_check_turns_sharing_off_and_spoils_nothing(tmp_path):
    project = Cached(tmp_path / "project")
    with_faulty_linker(project, 'grep -q scale "$made"')
    add_kernel(project, "scale2", "*x = 2;")
    build = as_plain(project, *TWINS)
    assert not build.reasons("shared")
    assert "warning: GPUs share no work under this compiler" in build.stderr

    add_kernel(project, "later", "*x = 3;")
    assert ran(as_plain(project, *TWINS)) == (3, 3)

    # A machine that has not seen the difference gets nothing to relabel from this one.
    project("cache", "export", tmp_path / "bundle.tar.gz")
    project.cache = tmp_path / "other-cache"
    project("cache", "import", tmp_path / "bundle.tar.gz")
    project.append("scale.hip", "int on_host;")
    assert not as_plain(project, *TWINS).reasons("shared")
