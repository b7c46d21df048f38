"""The rule `python-tag`, on really built extension modules."""

import pytest
import wheels
from wheels import compile_c, link, only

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

    only(audit(calling("_PyObject_GetDictPtr"), python="cp39-abi3"), "python-tag")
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
