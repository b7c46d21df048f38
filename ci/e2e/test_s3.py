"""The remote cache in a real S3 bucket. test_remote.py has the servers that are slow or lie."""

import contextlib
import http.server
import shutil
import threading

import garage
import pytest
from caching import EVERY_UNIT, Cached
from support import free_port

TOKEN = "session/t0ken"


@pytest.fixture(scope="module")
def filled(sid, tmp_path_factory):
    """The variables for the bucket, and the project and the build that filled it."""
    folder = tmp_path_factory.mktemp("s3")
    with garage.bucket(folder / "garage") as env:
        project, env = Cached(folder / "project"), env | {"AWS_SESSION_TOKEN": TOKEN}
        yield env, project, project.build(env=env)


def elsewhere(filled, tmp_path, *arguments, **changes):
    """Builds on a machine with an empty cache. Gives the build and its warnings."""
    build = Cached(tmp_path / "project").build(*arguments, env=filled[0] | changes)
    assert "t0ken" not in build.stderr
    assert garage.SECRET not in build.stderr
    assert arguments or build.digests == filled[2].digests
    return build, [line for line in build.stderr.splitlines() if line.startswith("warning")]


def test_another_machine_downloads_every_unit(filled, tmp_path):
    assert (filled[2].compiled, "warning" in filled[2].stderr) == (EVERY_UNIT, False)
    build, warnings = elsewhere(filled, tmp_path)
    assert (set(build.reasons("downloaded")), warnings) == (EVERY_UNIT, [])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "check AWS_ACCESS_KEY_ID"),
        ({"AWS_REGION": "elsewhere-1"}, "check AWS_REGION"),
        ({"HIPWHEEL_REMOTE_CACHE": "s3://absent"}, "no such bucket"),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "refused"),
    ],
)
def test_a_wrong_setting_costs_one_warning(filled, tmp_path, changes, cause):
    build, (warning,) = elsewhere(filled, tmp_path, **changes)
    assert (cause in warning, build.compiled) == (True, EVERY_UNIT), warning


@contextlib.contextmanager
def like_amazon(cache, expires_after=None):
    """Serves a local cache's files as Amazon would to someone who may not list them, which garage cannot."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = list(cache.glob("v1/*/" + self.path.split("?")[0].rsplit("/v1-")[-1]))
            status, content = (
                (200, found[0].read_bytes()) if found else (403, b"<Error><Code>AccessDenied</Code></Error>")
            )
            if expires_after is not None and len(requests) > expires_after:
                status, content = (
                    400,
                    f"<Error><Code>ExpiredToken</Code><Token-0>{TOKEN}</Token-0></Error>".encode(),
                )
            self.wfile.write(
                b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(content), content)
            )

        do_PUT = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_without_keys_it_only_reads_and_takes_a_403_for_a_miss(filled, tmp_path):
    anonymous = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"])
    with like_amazon(filled[1].cache) as (address, requests):
        build, warnings = elsewhere(
            filled, tmp_path, "--arch", "gfx90a,gfx942", AWS_ENDPOINT_URL=address, **anonymous
        )
    assert (build.compiled, warnings) == ({"scale.hip gfx942", "scale.hip host"}, [])
    assert all(it.startswith("GET /cache/a%20prefix/v1-") and "?" not in it for it in requests), requests


def test_keys_that_expire_in_mid_build_cost_one_warning_and_no_result(filled, tmp_path):
    with like_amazon(filled[1].cache, expires_after=4) as (address, requests):
        build, (warning,) = elsewhere(filled, tmp_path, AWS_ENDPOINT_URL=address)
    assert "the keys have expired" in warning
    assert build.compiled
    assert "X-Amz-Security-Token=session%2Ft0ken" in requests[0]
    shutil.rmtree(tmp_path / "project")
    assert Cached(tmp_path / "project").build().reused == EVERY_UNIT
