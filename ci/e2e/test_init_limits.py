"""Small CMake files that would take a naive reader for ever, or all memory."""

import resource

import pytest
from support import BINARY, run

START = "project(x HIP)\nadd_library(x_rocm SHARED x.hip)\n"
LONG = "set(a aaaaaaaa)\n" + "set(a ${a}${a})\n" * 9
MANY = "set(m a)\n" + 'set(m "${m};${m}")\n' * 11


def each(line, count):
    return "".join(line.replace("@", str(number)) + "\n" for number in range(count))


def often(body):
    return LONG + MANY + "foreach(i ${m})\nforeach(j ${m})\n" + body + "\nendforeach()\nendforeach()\n"


HOSTILE = {
    "a doubled cache variable": often('set(F "${F} ${F}x" CACHE INTERNAL "")'),
    "a replacement": often('string(REPLACE a "${a}" b ' + "${a} " * 16 + ")"),
    "long words": LONG + "set(b " + "${a}" * 200_000 + ")",
    "many words": MANY + "set(b " + "${m} " * 150_000 + ")",
    "dollars": "set(b " + "$" * 900_000 + ")",
    "open references": "set(b " + "${" * 400_000 + "}" * 100_000 + ")",
    "comments": "#[[]]" * 190_000,
    "short calls": "a(b)" * 240_000,
    "long names": often("string(APPEND n x)\nset(${n}${i} ${a})\nset(z ${${n}y})"),
    "options": each('option(HIP_GPU_@ "")\nif(BACKEND_@)\nendif()', 15_000),
    "patterns": often('if(a MATCHES "((a{99}){99}){99}(a*)*(a|aa)*b")\nendif()'),
    "packages": each("find_package(p@ REQUIRED)", 10_000) + often("if(unset)\nendif()"),
    "libraries": LONG + each("add_library(" + "l*" * 50 + "@ SHARED)", 7000),
    "properties": often("set_target_properties(" + "x_rocm " * 500 + "PROPERTIES " + "p ${a} " * 500 + ")"),
    "destinations": often("install(TARGETS " + "x_rocm " * 500 + "DESTINATION ${a})"),
    "modules": often("set(CMAKE_MODULE_PATH ${m})\nstring(APPEND n x)\ninclude(${n})"),
    "itself": "#" * 500_000
    + "\nstring(APPEND n ./)\ninclude(${n}CMakeLists.txt)\ninclude(${n}CMakeLists.txt)",
    "definitions": often("function(f)\nset(" + "a " * 300_000 + ")\nendfunction()"),
    "skipped blocks": often("if(0)\n" + "a()\n" * 200_000 + "endif()"),
    "its own folder": "add_subdirectory(.)",
    "a macro that doubles": "set(a a)\nmacro(m)\nset(a ${a}${a})\nm()\nm()\nendmacro()\nm()",
    "parentheses": "if(" + "( NOT " * 50_000 + "x)",
    "open conditions": "if(CMAKE_X)\n" * 500,
    "recursion": each("set(v@ 1)", 3000)
    + "function(f)\nif(CMAKE_X)\nf()\nelse()\nf()\nendif()\nendfunction()\nf()",
}


def init(folder, cmake):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200_000_000,) * 2)
        # Against a hang. It is far above what even a build without optimisation needs.
        resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)

    (folder / "x").mkdir()
    files = {"x/__init__.py": "", "pyproject.toml": "", "CMakeLists.txt": cmake}
    for name, text in files.items():
        (folder / name).write_text(text)
    return run([BINARY, "init"], cwd=folder, preexec_fn=limit).stderr


@pytest.mark.parametrize("name", HOSTILE)
def test_it_answers_in_200_mb_and_keeps_what_it_has_found(tmp_path, name):
    printed = init(tmp_path, START + HOSTILE[name])
    assert "turn HIP on" not in printed and "no shared library" not in printed


def test_it_says_when_it_gave_up(tmp_path):
    assert "too intricate to follow" in init(tmp_path, often("set(b ${i})") + START)


def test_what_follows_an_endless_vendored_folder_is_still_read(tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/CMakeLists.txt").write_text(often("set(b ${i})"))
    init(tmp_path, "add_subdirectory(vendor)\nif(USE_HIP)\n" + START + "endif()")
    assert 'USE_HIP: "ON"' in (tmp_path / "matrix.yaml").read_text()


def test_thousands_of_variables_and_unknown_conditions_are_followed_to_their_end(tmp_path):
    cmake = each("set(v@ value@)", 5000) + "if(CMAKE_FOO)\nset(z 1)\nendif()\n" * 5000
    assert "warning" not in init(tmp_path, cmake + START)
