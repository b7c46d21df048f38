"""Repair keeps what a wheel does, or refuses. Each test runs the same code before and after."""

import shutil
import struct
import sys
import zipfile

import pytest
import wheels
from support import run

RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"
OPENS = """
#include <dlfcn.h>
int NAME(void) {
    void* library = dlopen("FILE", RTLD_NOW);
    return library ? ((int (*)(void))dlsym(library, "SYMBOL"))() : -1;
}
"""
COUNTER = "int count(void) { static int calls; return ++calls; }"


def opens(name, file, symbol):
    return OPENS.replace("NAME", name).replace("FILE", file).replace("SYMBOL", symbol)


class Tree:
    """Files under demo/ go into the wheel. vendor/ is on LD_LIBRARY_PATH only until the wheel is repaired."""

    def __init__(self, path, hipwheel):
        self.path, self.hipwheel = path / "tree", hipwheel
        self.installed = path / "installed"

    def link(self, name, source, *flags, shared=True):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        kind = ["-shared", "-fPIC", f"-Wl,-soname,{name.split('/')[-1]}"] if shared else []
        command = ["gcc", *kind, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *flags, "-o", name]
        run(command, input=source, cwd=self.path)

    def repair(self, *flags, requires=(), code=0):
        own = (it for it in self.path.glob("demo/**/*") if it.is_file())
        files = {str(it.relative_to(self.path)): it.read_bytes() for it in own}
        wheel = wheels.pack(self.path / "dist", files, tag="linux_x86_64", requires=requires)
        search = {"LD_LIBRARY_PATH": self.path / "vendor"}
        done = self.hipwheel("repair", wheel, *flags, cwd=self.path, env=search, code=code)
        if not code:
            self.wheel = self.path / done.stdout.strip()
            with zipfile.ZipFile(self.wheel) as archive:
                archive.extractall(self.installed)
        return done.stderr

    def assert_kept(self, expression, expected, **options):
        """`expression` is Python, in which `CDLL` is known."""
        command = [sys.executable, "-c", f"from ctypes import CDLL; print({expression})"]
        before = run(command, cwd=self.path, env={"LD_LIBRARY_PATH": self.path / "vendor"}).stdout
        self.repair(**options)
        shutil.rmtree(self.path / "demo")
        shutil.rmtree(self.path / "vendor", ignore_errors=True)
        after = run(command, cwd=self.installed, env={"LD_LIBRARY_PATH": None}).stdout
        assert (before.strip(), after.strip()) == (str(expected), str(expected))

    def bundled(self):
        return sorted(it.name for it in self.installed.glob("demo.libs/*"))


@pytest.fixture
def tree(tmp_path, hipwheel):
    return Tree(tmp_path, hipwheel)


def variants(tree):
    for folder, value in {"a": 1, "deep/b": 2}.items():
        tree.link(f"demo/{folder}/libv.so", f"int value(void) {{ return {value}; }}")


ANSWER = "int value(void); int answer(void) { return value(); }"
MAIN = "CDLL('demo/libmain.so').answer()"


@pytest.mark.parametrize("runpath", ["$ORIGIN/deep/b:$ORIGIN/a", "{tree}/demo/deep/b:$ORIGIN/a"])
def test_of_two_siblings_with_one_name_the_same_is_loaded(tree, runpath):
    variants(tree)
    tree.link("demo/libmain.so", ANSWER, "demo/a/libv.so", RUNPATH + runpath.format(tree=tree.path))
    tree.assert_kept(MAIN, 2)


def test_the_package_may_choose_between_two_siblings(tree):
    variants(tree)
    tree.link("demo/libmain.so", ANSWER, "demo/a/libv.so")
    tree.assert_kept(f"CDLL('demo/deep/b/libv.so') and {MAIN}", 2)


def test_a_choice_that_only_a_build_folder_made_is_refused(tree):
    variants(tree)
    tree.link("demo/libmain.so", ANSWER, "demo/a/libv.so", RUNPATH + "/tmp/build/out")
    assert "demo/a/libv.so or demo/deep/b/libv.so" in tree.repair(code=1)


def test_an_rpath_is_still_inherited(tree):
    variants(tree)
    tree.link("demo/deep/b/libplugin.so", "int plugin(void) { return 40; }")
    tree.link("vendor/libcount.so.1", COUNTER)
    middle = (
        opens("opened", "libplugin.so", "plugin")
        + "int value(void); int both(void) { return opened() + value(); }"
    )
    tree.link("demo/libmiddle.so", middle, "demo/a/libv.so", "vendor/libcount.so.1")
    main = "int both(void); int answer(void) { return both(); }"
    tree.link("demo/libmain.so", main, "demo/libmiddle.so", RPATH + "$ORIGIN:$ORIGIN/deep/b")
    tree.assert_kept(MAIN, 42)


@pytest.mark.parametrize("name", ["libcount.so.1", "libcount.so"])
def test_a_bundled_library_that_is_also_opened_by_name_stays_one(tree, name):
    tree.link("vendor/libcount.so.1", COUNTER)
    (tree.path / "vendor/libcount.so").symlink_to("libcount.so.1")
    main = opens("again", name, "count") + "int count(void); int answer(void) { count(); return again(); }"
    tree.link("demo/libmain.so", main, "vendor/libcount.so.1")
    tree.assert_kept(MAIN, 2)


def test_python_code_finds_a_bundled_library_by_its_old_name(tree):
    tree.link("vendor/libcount.so.1", COUNTER)
    tree.link(
        "demo/libmain.so", "int count(void); int answer(void) { return count(); }", "vendor/libcount.so.1"
    )
    again = "CDLL('libcount.so.1').count()"
    (tree.path / "demo/again.py").write_text(again)
    tree.assert_kept(f"{MAIN} + {again}", 3)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("$ORIGIN/plugins/libplugin.so", []), ("libplugin.so", [RUNPATH + "$ORIGIN/plugins"])],
)
def test_a_library_that_would_lose_its_plugin_is_not_bundled(tree, name, flags):
    tree.link("vendor/plugins/libplugin.so", "int plugin(void) { return 7; }")
    tree.link("vendor/libv.so", opens("value", name, "plugin"), *flags)
    tree.link("demo/libmain.so", ANSWER, "vendor/libv.so")
    assert "vendor/plugins/libplugin.so" in tree.repair(code=1)
    tree.repair("--provided=libplugin.so")
    assert len(tree.bundled()) == 1


def test_the_library_that_the_loader_takes_is_bundled(tree):
    # A RUNPATH comes after LD_LIBRARY_PATH, and does not reach the needs of a need.
    tree.link("other/libv.so", "int value(void) { return 1; }")
    tree.link("vendor/libv.so", "int value(void) { return 2; }")
    tree.link("other/libmiddle.so", ANSWER, "other/libv.so")
    tree.link("demo/libmain.so", "", "other/libmiddle.so", RUNPATH + f"{tree.path}/other")
    tree.assert_kept(MAIN, 2)


PROGRAM = """
#include <elf.h>
#include <stdio.h>
int count(void);
int main(int, char** argv) {
    FILE* self = fopen(argv[0], "rb");
    Elf64_Ehdr header;
    char first[8] = {0}, last[8] = {0};
    fread(&header, sizeof header, 1, self);
    fseek(self, header.e_shoff + header.e_shnum * header.e_shentsize, SEEK_SET);
    fread(first, 5, 1, self);
    fseek(self, -4, SEEK_END);
    fread(last, 4, 1, self);
    printf("%s %s %d", first, last, count());
}
"""


@pytest.mark.parametrize(
    "flags", [["-pie", "vendor/libcount.so.1"], ["-no-pie", "vendor/libcount.so.1"], ["count.c"]]
)
def test_a_program_keeps_its_appended_data(tree, flags):
    tree.link("vendor/libcount.so.1", COUNTER)
    (tree.path / "count.c").write_text(COUNTER)
    tree.link("demo/tool", PROGRAM.replace("(int,", "(int argc,"), "-g", *flags, shared=False)
    image = (tree.path / "demo/tool").read_bytes()
    (tree.path / "demo/tool").write_bytes(image + b"first ... last")
    tree.repair("--strip")
    (tree.installed / "demo/tool").chmod(0o755)
    assert run([tree.installed / "demo/tool"]).stdout == "first last 1"

    if flags != ["count.c"]:
        (tree.path / "demo/tool").write_bytes(image + b"data" + struct.pack("<Q", len(image)))
        assert "holds its own position" in tree.repair(code=1)


def test_no_second_openmp_runtime_joins_pytorchs(tree):
    tree.link("demo/libhelper.so", "", "-lgomp")
    tree.repair(requires=["torch"])
    assert tree.bundled() == ["libgomp.so.1"]

    shutil.rmtree(tree.installed)
    tree.link("vendor/libtorch_cpu.so", "", "-lgomp")
    tree.link("demo/libops.so", "", "vendor/libtorch_cpu.so", "-lgomp")
    tree.repair()
    assert tree.bundled() == []
    assert "$ORIGIN/../torch/lib" in run(["readelf", "-d", tree.installed / "demo/libhelper.so"]).stdout
    assert wheels.audit(tree.hipwheel, tree.wheel, "--no-matrix") == []


@pytest.mark.parametrize(("folder", "count"), [("vendor", 1), ("env/site-packages/count/lib", 0)])
def test_a_requirement_provides_only_what_lies_in_a_package(tree, folder, count):
    tree.link(f"{folder}/libcount.so.1", COUNTER)
    tree.link("demo/libmain.so", "", f"{folder}/libcount.so.1", RUNPATH + f"{tree.path}/{folder}")
    tree.repair(requires=["count"])
    assert len(tree.bundled()) == count
