"""The rules `python-tag` and `abi3`, on really built extension modules."""

import json
import sys

import pytest
import wheels
from support import REPO, run
from wheels import compile_c, link, only, stand_in

INIT = "void *PyModule_Create2(void); void *PyInit__core(void) { return PyModule_Create2(); }"


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


def named(version):
    return f"_core.cpython-{version}-x86_64-linux-gnu.so"


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        (named("314"), "py3-none", "cp314-cp314"),
        (named("312"), "cp312-abi3", "cp312-cp312"),
        (named("314"), "cp314-cp314t", "cp314-cp314"),
        (named("314t"), "cp314-cp314", "cp314-cp314t"),
        ("_core.abi3.so", "cp314-cp314t", "cp39-abi3"),
        ("_core.so", "py3-none", "cp312-cp312"),
    ],
)
def test_a_tag_that_promises_more_than_the_module_can_do(audit, name, wrong, right):
    files = {name: link(compile_c(INIT))}
    finding = only(audit(files, python=wrong), "python-tag")
    assert finding["library"] == f"demo/{name}" and wrong in finding["message"]
    assert audit(files, python=right) == []


def test_a_library_for_ctypes_suits_every_python(audit):
    assert audit({"_core.so": link(compile_c())}) == []
    assert audit({"libhelper.so": link(compile_c(INIT))}) == []
    only(audit({named("312"): link(compile_c())}), "python-tag", "warning")


def test_a_library_that_calls_a_private_function_suits_one_python_whatever_its_name(audit):
    files = {"libhelper.so": link(compile_c(INIT.replace("PyModule_Create2", "_PyObject_GetDictPtr")))}
    only(audit(files), "python-tag")
    assert audit(files, python="cp312-cp312") == []


def test_an_untagged_module_that_calls_a_private_function_is_not_abi3(audit):
    def calling(function):
        return {"_core.so": link(compile_c(INIT.replace("PyModule_Create2", function)))}

    only(audit(calling("_PyObject_GetDictPtr"), python="cp39-abi3"), "abi3")
    assert audit(calling("_Py_Dealloc"), python="cp39-abi3") == []


@pytest.mark.parametrize("folder", ["demo/", "demo/py{}/"])
def test_one_module_for_each_of_several_pythons(audit, folder):
    files = {folder.format(n) + named(n): link(compile_c(f"{INIT} int v{n};")) for n in (312, 313)}
    assert audit(files, python="cp312.cp313-cp312.cp313") == []
    finding = only(audit(files, python="cp312.cp313.cp314-cp312.cp313.cp314"), "python-tag")
    assert "tag cp314-cp314 invites" in finding["message"]


def test_a_pyd_is_judged_by_the_dll_that_it_needs(audit):
    def on_windows(name, dll, python):
        code = compile_c(INIT, "--target=x86_64-pc-windows-msvc")
        files = {name: wheels.link_dll(code, dll, "/export:PyInit__core")}
        return audit(files, tag="win_amd64", python=python)

    assert (
        "CPython 3.12"
        in only(on_windows("_core.pyd", "python312.dll", "cp312-abi3"), "python-tag")["message"]
    )
    assert on_windows("_core.pyd", "python312.dll", "cp312-cp312") == []
    assert on_windows("_core.pyd", "python3.dll", "cp312-abi3") == []
    only(on_windows("_core.cp312-win_amd64.pyd", "python313.dll", "cp312-cp312"), "python-tag")


def test_a_module_that_imports_no_python_symbol_is_tied_only_by_its_name(audit):
    module = link(compile_c("void *dlsym(void); void *PyInit__core(void) { return dlsym(); }"))
    assert audit({"_core.so": module}) == [] and audit({"_core.abi3.so": module}) == []
    assert "without a Python's tag" in only(audit({named("312"): module}), "python-tag")["fix"]


def test_a_module_that_leaves_its_python_calls_to_a_library_is_still_tied(audit):
    module = link(
        compile_c("void *init(void); void *PyInit__core(void) { return init(); }"), stand_in("libi.so")
    )
    files = {"_core.so": module, "libi.so": link(compile_c(INIT.replace("PyInit__core", "init")))}
    assert only(audit(files), "python-tag")["library"] == "demo/_core.so"


@pytest.mark.parametrize("os", ["Linux", "Windows"])
@pytest.mark.parametrize(
    ("function", "python", "fault"),
    [
        ("PyUnicode_New", "cp39", "lacks PyUnicode_New"),
        ("_PyLong_NumBits", "cp313", "lacks _PyLong_NumBits"),
        ("PyList_GetItemRef", "cp312", "PyList_GetItemRef (3.13)"),
        ("PyList_GetItemRef", "cp313", None),
        ("_Py_Dealloc", "cp39", None),
    ],
)
def test_abi3_agrees_with_abi3audit(hipwheel, tmp_path, os, function, python, fault):
    source = INIT.replace("PyModule_Create2", function)
    files = {"_core.abi3.so": link(compile_c(source))}
    if os == "Windows":
        code = compile_c(source, "--target=x86_64-pc-windows-msvc")
        files = {
            "_core.pyd": wheels.link_dll(code, "python3.dll", "/export:PyInit__core", functions=[function])
        }
    wheel = wheels.pack(tmp_path, files, python=f"{python}-abi3", tag=wheels.PLATFORMS[os])
    findings = wheels.audit(hipwheel, wheel, "--no-matrix")
    assert fault in only(findings, "abi3")["message"] if fault else findings == []
    report = run([sys.executable, "-m", "abi3audit", "--report", wheel], code=int(bool(fault))).stdout
    assert (function in json.dumps(json.loads(report))) == bool(fault)


def test_abi3_holds_a_helper_library_too_and_spares_the_wheels_own_names(audit):
    def defining(name, calls):
        return link(compile_c(f"void {calls}(void); void {name}(void) {{ {calls}(); }}"))

    files = {"_core.abi3.so": defining("PyInit__core", "PyMine_New")}
    assert audit({**files, "libmine.so": defining("PyMine_New", "PyLong_FromLong")}, python="cp39-abi3") == []
    files["libmine.so"] = defining("PyMine_New", "PyUnicode_New")
    assert only(audit(files, python="cp39-abi3"), "abi3")["library"] == "demo/libmine.so"
    assert audit(files, python="cp39-cp39") == []


def test_the_list_of_the_stable_abi_is_abi3infos():
    def parsed(text):
        return {
            (name, int(minor)) for name, minor in (it.split() for it in text.splitlines() if it[0] != "#")
        }

    ours = parsed((REPO / "xtask/crates/formats/assets/stable_abi.txt").read_text())
    theirs = parsed(run([sys.executable, REPO / "ci/stable_abi.py"]).stdout)
    # The two newest versions may still be in development, and gain or lose symbols.
    settled = max(minor for _, minor in ours) - 2
    assert {it for it in ours ^ theirs if it[1] <= settled} == set() and len(ours) > 900


def test_the_fix_for_libpython_works(audit, tmp_path):
    module = tmp_path / named("312")
    module.write_bytes(link(compile_c(INIT), stand_in("libpython3.12.so.1.0")))
    fix = only(audit({module.name: module.read_bytes()}, python="cp312-cp312"), "platform-tag")["fix"]
    assert "patchelf --remove-needed" in fix and "repair" not in fix
    run(["patchelf", "--remove-needed", "libpython3.12.so.1.0", module])
    assert audit({module.name: module.read_bytes()}, python="cp312-cp312") == []
