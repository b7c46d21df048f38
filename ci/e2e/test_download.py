"""A pip toolchain's `files`, from a server that drops, stalls, redirects and corrupts."""

import gzip
import hashlib
import io
import itertools
import random
import time
import zipfile

import pytest
import trustme
from fileserver import FileServer, corrupt, drop_after, stall_after, status
from support import wait_until

NAME = "sdk-1.0-py3-none-any.whl"
NO_PROXY = dict.fromkeys(
    spell(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for spell in (str.lower, str.upper)
)


def archive(seed):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        wheel.writestr(zipfile.ZipInfo("sdk/data"), random.Random(seed).randbytes(100_000))
    return packed.getvalue()


CONTENT = archive(0)
PIN = f"#sha256={hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def server():
    with FileServer({NAME: CONTENT}) as server:
        yield server


class Downloader:
    """Builds with a second file that does not exist, which ends the run as soon as the first is there."""

    def __init__(self, project, home):
        self.project, self.home = project, home

    def prepare(self, url, env):
        files = [url, (self.home / "absent.whl").as_uri()]
        target = {"os": "Linux", "backend": "cpu", "default": True, "disk": "1 MB", "pip": {"files": files}}
        self.project.matrix["targets"] = [target]
        return {"HIPWHEEL_HOME": self.home, **NO_PROXY, **env}

    def start(self, url):
        return self.project.start("build", env=self.prepare(url, {}))

    def fails(self, url, *flags, code=1, **env):
        printed = self.project("build", *flags, env=self.prepare(url, env), code=code).stderr
        assert "absent.whl" not in printed
        return printed

    def gets(self, url, *flags, **env):
        printed = self.project("build", *flags, env=self.prepare(url, env), code=1).stderr
        assert "absent.whl" in printed, printed
        return printed

    def cached(self, pattern="*"):
        """The files in the download cache that are not empty. During a run, temporary ones come and go."""
        found = {path.name: path.read_bytes() for path in self.home.glob(f"downloads/*/{pattern}")}
        return {name: content for name, content in found.items() if content and name != ".validator"}


@pytest.fixture
def download(project, tmp_path):
    return Downloader(project, tmp_path / "home")


def offsets(server):
    return [request.offset for request in server.requests]


def test_a_file_is_downloaded_once_and_then_serves_offline(download, server):
    assert "run once without --offline" in download.fails(server.url(NAME), "--offline")
    assert not server.requests
    for flags in [(), (), ("--offline",)]:
        download.gets(server.url(NAME), *flags)
    download.gets(server.url(NAME) + PIN, "--offline")
    assert download.cached() == {NAME: CONTENT}
    assert len(server.requests) == 1


def test_drops_are_resumed_and_use_up_no_retries_while_they_get_further(download, server):
    server.faults = [drop_after(20_000)] * 3
    download.gets(server.url(NAME), HIPWHEEL_DOWNLOAD_RETRIES=1)
    assert offsets(server) == [0, 20_000, 40_000, 60_000]
    assert download.cached() == {NAME: CONTENT}


def test_a_stall_is_resumed(download, server):
    server.faults = [stall_after(30_000)]
    assert "timed out" in download.gets(server.url(NAME), HIPWHEEL_DOWNLOAD_TIMEOUT=1)
    assert offsets(server)[-1] == 30_000
    assert download.cached() == {NAME: CONTENT}


def test_the_timeout_is_for_silence_not_for_the_whole_file(download, server):
    def drip(handler):
        def send(body):
            for start in range(0, len(body), 4000):
                handler.wfile.write(body[start : start + 4000])
                time.sleep(0.1)

        handler.serve(send)

    server.faults = [drip]
    download.gets(server.url(NAME), HIPWHEEL_DOWNLOAD_TIMEOUT=2)
    assert offsets(server) == [0]


def test_a_killed_run_is_resumed_by_the_next(download, server):
    server.faults = [stall_after(30_000)]
    with download.start(server.url(NAME)) as killed:
        wait_until(lambda: download.cached(".partial") == {".partial": CONTENT[:30_000]}, "the first bytes")
        killed.kill()
    assert download.cached() == {".partial": CONTENT[:30_000]}
    download.gets(server.url(NAME))
    assert offsets(server) == [0, 30_000]
    assert download.cached() == {NAME: CONTENT}


def test_a_file_that_changes_on_the_server_is_not_spliced(download, server):
    server.faults = [drop_after(30_000)]
    download.fails(server.url(NAME), HIPWHEEL_DOWNLOAD_RETRIES=0)
    server.files[NAME] = archive(1)
    assert "afresh" not in download.gets(server.url(NAME))
    assert download.cached() == {NAME: archive(1)}


@pytest.mark.parametrize(
    ("second", "asked"),
    [
        pytest.param(lambda handler: handler.serve(ranges=False), [0, 30_000], id="the whole file"),
        pytest.param(status(206, {"Content-Range": "bytes 5-9/10"}), [0, 30_000, 0], id="another part"),
        pytest.param(status(416), [0, 30_000, 0], id="nothing"),
        pytest.param(
            lambda handler: handler.reply(
                206, CONTENT[30_000:40_000], {"Content-Range": f"bytes 30000-39999/{len(CONTENT)}"}
            ),
            [0, 30_000, 40_000],
            id="a short part",
        ),
    ],
)
def test_odd_answers_to_a_resume(download, server, second, asked):
    server.faults = [drop_after(30_000), second]
    download.gets(server.url(NAME))
    assert offsets(server) == asked
    assert download.cached() == {NAME: CONTENT}


def test_a_server_that_always_starts_over_and_drops_is_given_up(download, server):
    server.faults = [drop_after(30_000, ranges=False)] * 10
    assert "check the network" in download.fails(server.url(NAME), HIPWHEEL_DOWNLOAD_RETRIES=1)
    assert len(server.requests) == 2


def test_pauses_double_and_follow_the_servers_wish(download, server):
    server.faults = [status(429, {"Retry-After": 1}), status(503), status(500), status(502)]
    printed = download.fails(server.url(NAME), HIPWHEEL_DOWNLOAD_RETRIES=3)
    assert "the server answered 502" in printed
    pauses = [later.time - earlier.time for earlier, later in itertools.pairwise(server.requests)]
    assert all(pause >= least for pause, least in zip(pauses, [1, 1, 2], strict=True))


@pytest.mark.parametrize(("code", "hint"), [(404, "check the URL"), (403, "check the user and password")])
def test_a_refusal_is_not_retried(download, server, code, hint):
    server.faults = [status(code)]
    assert hint in download.fails(server.url(NAME))
    assert len(server.requests) == 1


@pytest.mark.parametrize("pin", ["", PIN], ids=["no pin", "pinned"])
def test_corruption_is_downloaded_again_and_never_cached(download, server, pin):
    server.faults = [corrupt, corrupt]
    printed = download.fails(server.url(NAME) + pin)
    assert ("the pin is" if pin else "it is damaged") in printed
    assert download.cached() == {}

    server.faults = [corrupt]
    download.gets(server.url(NAME) + pin)
    assert download.cached() == {NAME: CONTENT}

    (stored,) = download.home.glob(f"downloads/*/{NAME}")
    stored.write_bytes(CONTENT[:-40])
    assert "not using the cached" in download.fails(server.url(NAME) + pin, "--offline")
    download.gets(server.url(NAME) + pin)
    assert download.cached() == {NAME: CONTENT}


def test_a_cut_source_archive_of_no_stated_length_is_noticed(download, server):
    whole = server.files["rocm-1.tar.gz"] = gzip.compress(CONTENT)
    server.faults = [lambda handler: handler.reply(200, whole[:-100], {"Content-Length": None})]
    download.gets(server.url("rocm-1.tar.gz"))
    assert download.cached() == {"rocm-1.tar.gz": whole}


def test_credentials_reach_their_own_server_and_nothing_else(download, server):
    with FileServer({NAME: b""}, login="me:hunter2") as private:
        moved = status(302, {"Location": server.url(f"{NAME}?signature=hunter3")})
        private.faults = [moved, moved]
        server.faults = [drop_after(30_000)]
        printed = download.gets(private.url(f"{NAME}?key=hunter4"))
    printed += download.project("plan", "--json").stdout + download.project("plan").stdout
    assert "hunter" not in printed
    assert offsets(server) == [0, 30_000]
    assert not any("authorization" in request.headers for request in server.requests)
    assert not any("hunter4" in str(request.headers) for request in server.requests)
    assert download.cached() == {NAME: CONTENT}


@pytest.mark.parametrize(
    "entry",
    [
        "machine localhost login me password hunter2\n",
        "\ufeff# The mirror.\r\nmachine LocalHost\r\n\tlogin me\r\n\tpassword hunter2\r\n",
    ],
    ids=["plain", "as Notepad saves it"],
)
def test_a_password_from_netrc_reaches_its_own_server_alone(download, server, tmp_path, entry):
    (tmp_path / ".netrc").write_bytes(f"{entry}default login any password hunter3\n".encode())
    with FileServer({NAME: b""}, login="me:hunter2") as private:
        private.faults = [status(302, {"Location": server.url(NAME)})]
        url = private.url(NAME).replace("me:hunter2@127.0.0.1", "localhost")
        assert "hunter" not in download.gets(url, HOME=tmp_path, NETRC=None)
    download.gets(server.url(NAME), HOME=tmp_path, NETRC=None)
    assert ["authorization" in request.headers for request in server.requests] == [False, False]


def test_the_urls_own_password_comes_before_netrc(download, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password outdated\n")
    with FileServer({NAME: CONTENT}, login="me:hunter2") as private:
        bare = private.url(NAME).replace("me:hunter2@", "")
        assert "~/.netrc" in download.fails(bare, NETRC=tmp_path / "netrc")
        download.gets(private.url(NAME), NETRC=tmp_path / "netrc")


def test_a_malformed_netrc_is_named_and_not_quoted(download, server, tmp_path):
    (tmp_path / "netrc").write_text("machine other.example login me password two hunter2\n")
    printed = download.gets(server.url(NAME), NETRC=tmp_path / "netrc")
    assert f"without a password: {tmp_path / 'netrc'} is not made of" in printed
    assert "hunter2" not in printed


def test_a_redirect_loop_ends(download, server):
    server.faults = [status(302, {"Location": f"/{NAME}?key=hunter2"})] * 30
    printed = download.fails(server.url(NAME))
    assert "too many redirects" in printed
    assert "hunter2" not in printed


def test_the_proxy_is_used_unless_no_proxy_says_otherwise(download, server):
    with FileServer({NAME: CONTENT}) as proxy:
        download.gets(server.url(NAME), http_proxy=proxy.url())
        assert not server.requests
        download.gets(server.url(f"{NAME}?again"), http_proxy=proxy.url(), no_proxy="127.0.0.1")
    assert [request.path for request in proxy.requests] == [server.url(NAME)]
    assert len(server.requests) == 1


@pytest.fixture
def authority(tmp_path):
    """A certificate authority, and the variables that make it the only trusted one."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    return authority, {"SSL_CERT_FILE": tmp_path / "authority.pem", "SSL_CERT_DIR": None}


def test_https_is_resumed_through_a_proxy(download, authority):
    issuer, trusting = authority
    with (
        FileServer({NAME: CONTENT}, certificate=issuer.issue_cert("127.0.0.1")) as secure,
        FileServer() as proxy,
    ):
        secure.faults = [drop_after(30_000)]
        download.gets(secure.url(NAME), https_proxy=proxy.url(), **trusting)
    assert offsets(secure) == [0, 30_000]
    assert [request.path for request in proxy.requests] == [f"127.0.0.1:{secure.server_port}"] * 2
    assert download.cached() == {NAME: CONTENT}


@pytest.mark.parametrize("wrong", ["issuer", "name"])
def test_a_certificate_that_is_not_trusted_is_not_retried(download, authority, wrong):
    issuer, trusting = authority
    certificate = (
        trustme.CA().issue_cert("127.0.0.1") if wrong == "issuer" else issuer.issue_cert("a.example")
    )
    with FileServer({NAME: CONTENT}, certificate=certificate) as secure:
        printed = download.fails(secure.url(NAME), **trusting)
    assert "SSL_CERT_FILE" in printed
    assert "trying again" not in printed
    assert not secure.requests


def test_https_is_never_redirected_to_http(download, server, authority):
    issuer, trusting = authority
    with FileServer({NAME: b""}, certificate=issuer.issue_cert("127.0.0.1")) as secure:
        secure.faults = [status(302, {"Location": server.url(f"{NAME}?key=hunter2")})]
        printed = download.fails(secure.url(NAME), **trusting)
    assert "from https to http" in printed
    assert "hunter2" not in printed
    assert (len(secure.requests), server.requests) == (1, [])


def test_a_file_larger_than_the_disk_is_refused_at_once(download, server):
    server.faults = [status(200, {"Content-Length": 10**16})]
    assert "not enough disk space" in download.fails(server.url(NAME))


def test_a_local_file_is_checked_where_it_lies(download, tmp_path):
    (tmp_path / NAME).write_bytes(archive(1))
    download.gets((tmp_path / NAME).as_uri(), "--offline")
    assert "the pin is" in download.fails((tmp_path / NAME).as_uri() + PIN)


def test_a_wrong_setting_is_a_wrong_call(download, server):
    printed = download.fails(server.url(NAME), code=2, HIPWHEEL_DOWNLOAD_TIMEOUT="0")
    assert "HIPWHEEL_DOWNLOAD_TIMEOUT is `0`" in printed
