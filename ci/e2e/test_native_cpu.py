"""Code for the build machine's own CPU."""

import pytest
from portable import DRIVERS, use_driver

TOOL = """
add_executable(tool tool.cpp)
target_compile_options(tool PRIVATE -march=native)
set_source_files_properties(answer.cpp PROPERTIES COMPILE_OPTIONS ${CPU})
"""


@pytest.fixture(params=DRIVERS)
def tuned(request, project):
    """Its option CPU is the flag for answer.cpp. A program that is not shipped is always built natively."""
    use_driver(project, request.param)
    project.write("tool.cpp", "int main() {}")
    project.append("CMakeLists.txt", TOOL)
    return project


def test_it_is_an_error_that_can_be_waived(tuned):
    cause = "answer.cpp was compiled with -march=native"
    tuned.matrix["project"]["cmake"]["CPU"] = "-march=native"
    printed = tuned("build").stderr
    assert cause in printed
    assert "tool.cpp was compiled" not in printed
    held = tuned("ci", code=1).stderr
    assert "Fresh" in held
    assert held.count(cause) == 2
    assert not tuned.dist.exists()

    tuned("wheel")
    assert cause in tuned("audit", tuned.wheel(), code=1).stdout
    tuned("audit", tuned.wheel(), "--waive=native-cpu=it is for this cluster")

    tuned.matrix["project"]["cmake"]["CPU"] = "-march=x86-64-v3"
    assert "native-cpu" not in tuned("build").stderr
