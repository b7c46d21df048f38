"""The rule `unoptimised`, on the code of real compilers."""

import pytest
import wheels
from wheels import DOUBLE, compile_hip, link, only

GPUS = "gfx90a gfx942 gfx1030 gfx1100 gfx1201"
# Optimised, it still has a stack that grows, and it takes a flat address on it.
INDIRECT = "KERNEL indirect(void (**f)(int *), int *x) { int own[4] = {1, 2}; f[0](own); *x = own[1]; }"


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


def test_only_code_without_optimisation_is_reported(audit):
    def compiled(level):
        return {"libk.so": link(compile_hip(DOUBLE + INDIRECT, GPUS, level))}

    finding = only(audit(compiled("-O0")), "unoptimised", "warning")
    assert f"for {GPUS}," in finding["message"] and len(finding["sites"]) == 10
    for level in ("-O1", "-Os", "-O3"):
        assert audit(compiled(level)) == []


def test_it_fails_a_release_unless_the_matrix_asks_for_it(project):
    def findings(*arguments):
        project("build", "--target=hip")
        project("wheel", "--target=hip", "--no-isolation")
        return wheels.audit(project, project.wheel(), *arguments)

    del project.matrix["targets"][1]
    project.append("CMakeLists.txt", "set(CMAKE_HIP_FLAGS_RELEASE -DNDEBUG)")
    assert "-O3 to `hip-flags`" in only(findings("--all"), "unoptimised")["fix"]
    only(wheels.audit(project, project.wheel()), "unoptimised", "warning")
    for key, value in [("hip-flags", ["-O3"]), ("hip-flags", ["-O0"]), ("build-type", "Debug")]:
        project.matrix["project"].pop("hip-flags", None)
        project.matrix["project"][key] = value
        assert findings("--all") == [] and wheels.audit(project, project.wheel(), "--no-matrix") == []
