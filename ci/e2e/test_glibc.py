"""`glibc`: wheels from Debian sid that install and load on Debian 11, whose glibc is 2.31."""

import itertools
import json
import sys

import pytest
from portable import DRIVERS, bundled, glibc_floor, use_driver, use_openmp
from support import assert_auditwheel_agrees, members, run, shared_library

# No HIP runtime for Debian 11 is in a registry, so one that does nothing stands in for it.
RUNTIME = """
set -e
library=$(echo "$VIRTUAL_ENV"/lib/*/site-packages/tiny/*_rocm*.so)
for symbol in $(nm -Du "$library" | grep -o '[^ ]*@hip_.*'); do
    echo "void ${symbol%@*}() {}" >> runtime.c
    echo "${symbol#*@} ${symbol%@*}"
done | sort | awk '{all[$1] = all[$1] $2 ";"} END {for (v in all) print v "{global:" all[v] "};"}' > versions
name=$(readelf -d "$library" | grep -o 'libamdhip64[.so0-9]*')
gcc -shared -fPIC runtime.c -Wl,--version-script=versions -o "$name"
test "$(getconf GNU_LIBC_VERSION)" = "glibc 2.31"
"""
# It uses many functions that the libstdc++ of manylinux_2_28 lacks.
NEWER_CXX = """
#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <format>
#include <fstream>
#include <iostream>
#include <memory_resource>
#include <random>
#include <regex>
#include <sstream>
#include <thread>
#include <vector>
std::error_code missing();
std::string describe();
void greet(std::ostream&);
std::terminate_handler handler();
extern "C" void tiny_answer() {
    std::error_code absent;
    (void)std::filesystem::file_size("absent", absent);
    std::set_terminate(std::abort);
    std::cout << std::format("{} {} ", missing() == absent, handler() == std::abort);
    std::jthread(greet, std::ref(std::cout)).join();
    char digits[9] = {};
    std::to_chars(digits, digits + 8, 1.5);
    std::ofstream(std::filesystem::current_path() / "a.txt") << std::random_device()();
    std::ostringstream text;
    text << digits << ' ' << std::filesystem::canonical("a.txt").filename().string();
    std::pmr::monotonic_buffer_resource pool;
    text << ' ' << std::pmr::vector<int>(3, &pool).size();
    text << std::regex_replace(std::string("ab").replace(0, 1, digits), std::regex("[0-9.]+"), " ");
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable().wait(lock, [] { return true; });
    try {
        std::rethrow_exception(std::make_exception_ptr(std::runtime_error("thrown")));
    } catch (...) {
        std::cout << text.str() << ' ' << describe() << std::endl;
    }
}
"""
# A second library. Each answer is right only if the two share the C++ library's state.
OTHER_CXX = """
#include <iostream>
#include <sstream>
#include <system_error>
std::error_code missing() { return std::make_error_code(std::errc::no_such_file_or_directory); }
std::string describe() { try { throw; } catch (const std::exception& error) { return error.what(); } }
void greet(std::ostream& to) { to << 2.5 << ' '; }
std::terminate_handler handler() { return std::get_terminate(); }
"""
ONLY_STREAMS = """
#include <iostream>
#include <future>
#include <sstream>
extern "C" void tiny_answer() {
    std::stringstream text;
    std::async(std::launch::async, [&] { text << 1.5 << std::to_string(2); }).get();
    try { throw std::runtime_error(text.str()); } catch (const std::exception& it) { std::cout << it.what(); }
}
"""


@pytest.mark.full
@pytest.mark.parametrize(("driver", "glibc"), list(itertools.product(DRIVERS, ["2.28", "2.17"])))
def test_exceptions_threads_and_openmp_work_on_an_older_distribution(project, driver, glibc):
    use_driver(project, driver)
    use_openmp(project)
    project.write("runtime.sh", RUNTIME)
    test = "sh {source}/runtime.sh && LD_LIBRARY_PATH=. python {source}/check.py"
    project.matrix["project"].update(glibc=glibc, test={"run": test, "toolchain": "old"})
    old = {"name": "old", "os": "Linux", "backend": "cpu", "debian": {"suite": "bullseye"}, "release": False}
    project.matrix["targets"].append(old)
    project("ci", "--with-deps")
    wheel = project.wheel()
    assert glibc_floor(wheel) <= int(glibc[2:])
    assert bundled(wheel) == ["libgomp"]
    assert any("/licenses/bundled/libgomp" in name for name in members(wheel))
    assert_auditwheel_agrees(wheel)


@pytest.mark.full
def test_the_sysroot_is_part_of_the_toolchain_and_serves_clangs_openmp(project):
    use_openmp(project)
    clang = project("shell", "--", "printenv", "HIPCXX").stdout.strip()
    project.matrix["project"].update(glibc="2.28", env={"CXX": clang, "LD_LIBRARY_PATH": "{source}"})
    project("ci")
    assert bundled(project.wheel()) == ["libomp"]
    assert glibc_floor(project.wheel()) <= 28
    assert_auditwheel_agrees(project.wheel())
    assert project.record()["toolchain"]["sysroot"].startswith("2.28@sha256:")
    split = project.library().read_bytes()
    project("build", "--plain")
    assert project.library().read_bytes() == split

    project.matrix["targets"][0]["glibc"] = 2.17
    assert "has changed glibc" in project("wheel", code=1).stderr
    assert "Fresh" not in project("build").stderr
    assert project.record()["toolchain"]["sysroot"].startswith("2.17@sha256:")


@pytest.mark.full
def test_a_function_that_the_old_glibc_lacks_fails_the_build(project):
    project.matrix["project"]["glibc"] = "2.17"
    project.append("answer.cpp", 'extern "C" int gettid(); int own_id() { return gettid(); }')
    refused = project("build", "--target=cpu", code=1).stderr
    assert "libtiny_cpu.so uses gettid, which a system with glibc 2.17 lacks" in refused


def printed_by(library):
    script = f"import ctypes; ctypes.CDLL('{library}').tiny_answer()"
    return run([sys.executable, "-c", script], cwd=library.parent).stdout


@pytest.mark.full
@pytest.mark.parametrize(("compiler", "glibc"), [("g++", "2.28"), ("HIP", "2.28"), ("g++", "2.17")])
def test_two_libraries_share_one_cxx_library(project, compiler, glibc):
    project.matrix["project"]["glibc"] = glibc
    if compiler == "HIP":
        project.matrix["project"]["env"] = {
            "CXX": project("shell", "--", "printenv", "HIPCXX").stdout.strip()
        }
    project.write("answer.cpp", NEWER_CXX)
    project.write("other.cpp", OTHER_CXX)
    project.append("CMakeLists.txt", "add_library(other SHARED other.cpp)\ntarget_link_libraries(tiny other)")
    project.append("CMakeLists.txt", "target_compile_features(tiny PRIVATE cxx_std_20)")
    printed = project("build", "--target=cpu").stderr
    assert "needs manylinux_2_24" in printed if glibc == "2.17" else "warning" not in printed
    assert printed_by(project.library("*_cpu.so")) == "true true 2.5 1.5 a.txt 3 b thrown\n"


@pytest.mark.full
@pytest.mark.parametrize("flag", ["", "-static-libstdc++"])
def test_strings_streams_and_threads_need_nothing_newer_than_the_oldest_glibc(project, flag):
    project.matrix["project"] |= {"glibc": "2.17", "env": {"LDFLAGS": flag}}
    project.write("answer.cpp", ONLY_STREAMS)
    assert "warning" not in project("build", "--target=cpu", "--engine=host").stderr
    library = project.library("*_cpu.so")
    assert ("libstdc++.so.6" in run(["readelf", "--dynamic", library]).stdout) == (not flag)
    assert printed_by(library) == "1.52"


@pytest.mark.full
def test_a_newer_function_may_come_from_a_library_that_users_have(project):
    theirs = 'extern "C" int gettid() { return 1; }'
    shared_library(project.path / "theirs/libc10.so", theirs, "-nostdlib", "-Wl,-soname,libc10.so")
    project.matrix["project"] |= {"glibc": "2.17", "env": {"LD_LIBRARY_PATH": "{source}/theirs"}}
    project.append("answer.cpp", 'extern "C" int gettid(); int own_id() { return gettid(); }')
    project.append("CMakeLists.txt", "target_link_libraries(tiny ${CMAKE_SOURCE_DIR}/theirs/libc10.so)")
    project("build", "--target=cpu")
    assert "U gettid\n" in run(["nm", "--dynamic", project.library("*_cpu.so")]).stdout


def test_glibc_is_checked_and_only_for_linux(project):
    project.matrix["project"]["glibc"] = 2.31
    assert "write 2.28 or 2.17" in project("plan", code=None).stderr
    project.matrix["project"]["glibc"] = 2.28
    project.matrix["targets"].append({"name": "windows", "os": "Windows", "backend": "cpu"})
    planned = json.loads(project("plan", "--json", "--target=hip", "--target=windows").stdout)["targets"]
    assert [target.get("glibc") for target in planned] == ["2.28", None]
