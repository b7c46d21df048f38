"""The remote cache, against nginx with WebDAV and against servers that misbehave, all on loopback."""

import contextlib
import http.server
import shutil
import threading
import time

import pytest
import trustme
from caching import EVERY_UNIT, Cached
from support import free_port, serving

TOKEN = "s3cret-t0ken"

NGINX = """
daemon off;
master_process off;
pid {folder}/pid;
events {{}}
http {{
  log_format short '$request_method';
  access_log {folder}/access.log short;
  client_body_temp_path {folder}/body;
  fastcgi_temp_path {folder}/body;
  proxy_temp_path {folder}/body;
  scgi_temp_path {folder}/body;
  uwsgi_temp_path {folder}/body;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {folder}/server.pem;
    ssl_certificate_key {folder}/server.pem;
    root {folder};
    client_max_body_size 0;
    dav_methods PUT;
    if ($http_authorization != "Bearer {token}") {{ return 401; }}
  }}
}}
"""


class Remote:
    """nginx over TLS, filled by one build."""

    def __init__(self, folder, port):
        self.folder, self.files = folder, folder / "cache"
        self.project = Cached(folder / "project")
        self.env = {
            "HIPWHEEL_REMOTE_CACHE": f"https://127.0.0.1:{port}/cache",
            "SSL_CERT_FILE": folder / "authority.pem",
            "HIPWHEEL_REMOTE_CACHE_TOKEN": TOKEN,
        }
        self.first = self.project.build(env=self.env)

    def build(self, *arguments, more=None, **variables):
        """As a machine with an empty cache."""
        for entry in self.project.entries("unit") + self.project.entries("object"):
            entry.unlink()
        (self.folder / "access.log").write_text("")
        env = self.env | {f"HIPWHEEL_REMOTE_CACHE{name}": value for name, value in variables.items()}
        return self.project.rebuild(*arguments, env=env | (more or {}))

    def used(self, kind):
        """One of the server's files that the last build has fetched."""
        return self.files / f"v1-{self.project.entries(kind)[0].name}"

    def methods(self):
        return set((self.folder / "access.log").read_text().split())

    def assert_one_warning_and_a_local_compile(self, build, cause):
        (warning,) = [line for line in build.stderr.splitlines() if line.startswith("warning")]
        assert "remote cache" in warning
        assert cause in warning
        assert (build.compiled, build.digests) == (EVERY_UNIT, self.first.digests)


@pytest.fixture(scope="module")
def remote(sid, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    (folder / "cache").mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, token=TOKEN))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    with serving([nginx, "-e", folder / "error.log", "-c", folder / "nginx.conf"], port):
        yield Remote(folder, port)


def test_a_laptop_reuses_what_ci_compiled_and_keeps_it(remote, tmp_path):
    assert remote.first.compiled == EVERY_UNIT
    assert "warning" not in remote.first.stderr
    laptop = Cached(tmp_path / "laptop")
    build = laptop.build(env=remote.env)
    assert (set(build.reasons("downloaded")), build.digests) == (EVERY_UNIT, remote.first.digests)
    assert "4 from the remote cache" in build.stderr
    assert set(laptop.rebuild().reasons("reused")) == EVERY_UNIT


def test_what_the_server_lacks_is_uploaded_from_the_local_cache(remote):
    remote.build()
    whole = {path.name for path in remote.files.iterdir()}
    for kind in ("unit", "object"):
        remote.used(kind).unlink()
    assert set(remote.project.rebuild(env=remote.env).reasons("reused")) == EVERY_UNIT
    assert {path.name for path in remote.files.iterdir()} == whole
    (remote.folder / "access.log").write_text("")
    remote.project.rebuild(env=remote.env)
    assert remote.methods() == {"GET"}


@pytest.mark.parametrize("kind", ["unit", "object"])
def test_a_damaged_file_costs_one_compile_and_is_replaced(remote, kind):
    remote.build()
    damaged = remote.used(kind)
    damaged.write_bytes(b"")
    build = remote.build()
    assert (build.stderr.count("warning"), build.digests) == (1, remote.first.digests)
    assert len(build.compiled) <= 1
    assert damaged.read_bytes()
    assert not remote.build().compiled


def test_read_only_uploads_nothing_and_offline_asks_nothing(remote):
    build = remote.build("--arch", "gfx90a,gfx942", _READ_ONLY="True")
    assert build.compiled == {"scale.hip gfx942", "scale.hip host"}
    assert remote.methods() == {"GET"}
    assert remote.build("--offline").compiled == EVERY_UNIT
    assert remote.methods() == set()


def test_the_token_reaches_neither_the_build_nor_a_file(sid, remote, tmp_path):
    project = Cached(tmp_path / "project")
    project.target = project.matrix["targets"][1]
    project.wrap("CXX", "g++", before="env >>/hipwheel/build/seen")
    build = project.build("--target", "cpu", env=remote.env)
    assert "PATH=" in (project.path / ".hipwheel/targets/cpu/build/seen").read_text()
    assert TOKEN not in build.stderr
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]


def test_a_wrong_token(remote):
    build = remote.build(_TOKEN="wrong-t0ken")
    remote.assert_one_warning_and_a_local_compile(build, "401")
    assert "wrong-t0ken" not in build.stderr


def test_a_server_whose_certificate_is_not_trusted_never_sees_the_token(remote):
    address = remote.env["HIPWHEEL_REMOTE_CACHE"].replace("127.0.0.1", "localhost")
    remote.assert_one_warning_and_a_local_compile(remote.build(**{"": address}), "certificate")
    assert remote.methods() == set()


def test_a_dead_server(remote):
    build = remote.build(**{"": f"http://me:hunter2@127.0.0.1:{free_port()}"})
    remote.assert_one_warning_and_a_local_compile(build, "refused")
    assert "hunter2" not in build.stderr


def stall(handler, _files):
    time.sleep(3)


def dawdle(handler, _files):
    """Within the timeout, every time."""
    time.sleep(2.4)
    handler.send_error(404)


def drip(handler, _files):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")
    while True:
        handler.wfile.write(b"x")
        time.sleep(0.1)


def reply(handler, content):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))


def login_page(handler, _files):
    reply(handler, b"<html>Please sign in</html>")


def swapping(kind):
    """Answers for one kind of file with another sound file of that kind."""

    def answer(handler, files):
        path = files / handler.path.split("?")[0].rsplit("/")[-1]
        if path.suffix == kind:
            path = next(other for other in files.glob(f"*{kind}") if other != path)
        reply(handler, path.read_bytes())

    return answer


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (stall, "did not answer in time"),
        (dawdle, "too slowly"),
        (drip, "timed out"),
        (login_page, "damaged"),
        (swapping(".unit"), "does not match its name"),
        (swapping(".object"), "does not match its name"),
    ],
)
@pytest.mark.parametrize("is_s3", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_slow_or_lying_server(remote, answer, cause, is_s3):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                answer(self, remote.files)

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(2.4 if answer is dawdle else 0)
            reply(self, b"")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        keys = {"AWS_ENDPOINT_URL": address, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
        timeout = {stall: "1", drip: "1", dawdle: "3"}.get(answer, "30")
        build = remote.build(more=keys, **{"": "s3://cache" if is_s3 else address, "_TIMEOUT": timeout})
        server.shutdown()
    remote.assert_one_warning_and_a_local_compile(build, cause)
