"""`hipwheel shell`, and what else depends on the user's shell: completions and colour."""

import signal
import uuid

import pytest
from support import BINARY, processes_with, run, sha256, wait_until
from terminal import on_terminal


def test_its_build_gives_the_targets_own_bytes_and_leaves_the_real_build_alone(project):
    project.matrix["project"]["hip-flags"] = ["--offload-compress", "-DSPACED=a b"]
    project("build")
    printed = project("shell", "--", "sh", "-c", "build >&2 && sha256sum libtiny_rocm*.so").stdout
    assert printed.split()[0] == sha256(project.library())
    assert "no work to do" in project("shell", "--", "build").stdout

    project("shell", "--", "sh", "-c", 'echo broken > "$HIPWHEEL_SOURCE/scale.hip"')
    assert "error" in project("shell", "--", "build", "-v", code=1).stdout
    assert "broken" not in (project.path / "scale.hip").read_text()
    assert "Fresh" in project("build").stderr
    project.append("scale.hip", "// edited")
    assert project("shell", "--", "tail", "-1", "../src/scale.hip").stdout == "// edited\n"


@pytest.mark.parametrize("engine", ["bwrap", "docker", "podman", "host"])
def test_a_command_gets_its_arguments_stdin_variables_and_exit_code(project, engine):
    project.matrix["project"] |= {"env": {"FIXED": "{backend} $x"}, "pass-env": ["NAMED"]}
    script = 'cat; echo "$1|$FIXED|$NAMED|$OTHER|$HIPWHEEL_TARGET"; command -v configure >/dev/null && exit 7'
    command = ["shell", "--target", "cpu", "--engine", engine, "--", "sh", "-c", script, "sh", "a 'b' $c"]
    done = project(*command, input="piped\n", env={"NAMED": "1", "OTHER": "1"}, code=7)
    assert done.stdout == "piped\na 'b' $c|cpu $x|1||cpu\n"


@pytest.mark.parametrize("engine", ["bwrap", "docker"])
def test_a_terminal_gets_a_prompt(project, engine):
    project.save()
    typed = "test -t 0 && echo $((6 * 7)) $HIP_PLATFORM\nexit 3\n"
    shown = on_terminal("shell", "--engine", engine, typed=typed, cwd=project.path, code=3)
    assert "(hip) /hipwheel/src" in shown and "42 amd" in shown


@pytest.mark.parametrize("engine", ["bwrap", "docker"])
def test_nothing_outlives_a_stopped_shell(project, engine):
    seconds = f"999.{uuid.uuid4().int}"
    with project.start(
        "shell", "--engine", engine, "--", "sh", "-c", f"echo in; exec sleep {seconds}"
    ) as shell:
        assert "in\n" in shell.stdout
        shell.send_signal(signal.SIGTERM)
        assert shell.wait() == 130
    wait_until(lambda: not processes_with(seconds), "the command to end")


def test_it_opens_in_a_toolchain_that_cannot_build(project):
    done = project("shell", "--arch", "gfx1999", "--", "hipconfig", "--version")
    assert "a build would stop here" in done.stderr and done.stdout[0].isdigit()
    assert "no-such-program" in project("shell", "--", "no-such-program", code=127).stderr


def test_several_targets_are_a_wrong_call(project):
    assert "selects hip, cpu" in project("shell", "--all", code=2).stderr


@pytest.mark.parametrize(
    ("line", "offered"), [("hipwheel doc", "doctor"), ("hipwheel shell --engine po", "podman")]
)
def test_bash_completes_commands_and_values(line, offered):
    script = (
        'source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
        '_hipwheel hipwheel "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
    )
    assert run(["bash", "-c", script, BINARY, *line.split()]).stdout.split() == [offered]


@pytest.mark.parametrize("arguments", [["--help"], ["plan", "--rocm", "714"]])
def test_a_terminal_gets_colour_unless_no_color_is_set(arguments):
    terminal = {"TERM": "xterm", "CLICOLOR": None, "CLICOLOR_FORCE": None}
    assert "\x1b[" in on_terminal(*arguments, env=terminal | {"NO_COLOR": None}, code=None)
    assert "\x1b[" not in on_terminal(*arguments, env=terminal | {"NO_COLOR": "1"}, code=None)
