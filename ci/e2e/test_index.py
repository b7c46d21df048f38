"""`hipwheel index`, with the real pip, uv and browser against a server on loopback."""

import hashlib
import json
import re
import shutil
import signal
import time
import zipfile

import pytest
import wheels
from static_site import commands_on, install, served
from support import members, run, run_hipwheel, sha256, start_hipwheel

INSTALLERS = ["pip", "uv"]


class Site:
    def __init__(self, folder):
        self.folder, self.top = folder, folder / "site"

    def wheel(self, version, *, name="demo", tags="py3-none-any", fields="", code="", edit=None, **record):
        """Any further argument is a field of a library's record."""
        info, package = f"{name}-{version}.dist-info", name.split("_")[0]
        files = {
            f"{package}/__init__.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{fields}",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tags}\n",
        }
        if record:
            (content,) = wheels.record("libdemo.so", b"", **record).values()
            files[f"{info}/hipwheel/libdemo.so.hipwheel.json"] = content.decode()
        data = {path: text.encode() for path, text in files.items()}
        rows = [wheels.record_row(path, hashlib.sha256(it).digest(), len(it)) for path, it in data.items()]
        files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
        if edit:
            edit(files)
        path = self.folder / "dist" / f"{name}-{version}-{tags}.whl"
        path.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in files.items():
                archive.writestr(zipfile.ZipInfo(member), text)
        return path

    def add(self, *arguments, code=0):
        return run_hipwheel("index", *arguments, "--out", self.top, cwd=self.folder, code=code)

    def refuses(self, *arguments, code=1):
        before = self.files()
        said = self.add(*arguments, code=code).stderr
        assert self.files() == before
        return said

    def files(self):
        return {path: path.read_bytes() for path in self.top.rglob("*") if path.is_file()}

    def page(self, folder="."):
        return (self.top / folder / "index.html").read_text()

    def versions(self, channel="simple"):
        return re.findall(r">demo-([^-<]+)-[^<]*</a>", self.page(f"{channel}/demo"))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def public(tmp_path_factory):
    """The usual index has a dependency, and the same name in the same and a later version."""
    other = Site(tmp_path_factory.mktemp("public"))
    other.add(*(other.wheel(it, code="cuda") for it in ("1.0", "9.0")), other.wheel("1", name="needed"))
    with served(other.top) as server:
        yield f"{server.url}simple/"


@pytest.mark.parametrize("installer", INSTALLERS)
def test_installers_choose_by_the_pages_and_the_metadata_and_check_the_hash(site, installer, public):
    site.add(site.wheel("1.0+rocm7.2"), site.wheel("3.0+rocm6.4"))
    unmet = site.wheel("1.5+rocm7.2", fields="Requires-Dist: absent\n")
    site.add(unmet, site.wheel("2.0+rocm7.2", fields="Requires-Python: >=3.99\n"))
    with served(site.top) as server:
        command = f"pip install --index-url {server.url}rocm7.2/ demo!=1.5"
        assert install(installer, command, site.folder / "a", public=public) == ["demo-1.0+rocm7.2"]
        assert (
            install(installer, command.replace("!=1.5", "==1.5"), site.folder / "b", public=public, code=1)
            == []
        )
        assert "/rocm7.2/demo/demo-1.5%2Brocm7.2-py3-none-any.whl.metadata" in server.paths
        assert not [it for it in server.paths if it.endswith(".whl") and "demo-1.0" not in it]
        shutil.copy(site.wheel("1.0+rocm7.2", code="swapped"), site.top / "rocm7.2/demo")
        assert install(installer, command, site.folder / "c", public=public, code=1) == []
    beside = site.top / f"rocm7.2/demo/{unmet.name}.metadata"
    assert beside.read_bytes() == members(unmet)["demo-1.5+rocm7.2.dist-info/METADATA"]
    assert f'data-core-metadata="sha256={sha256(beside)}"' in site.page("rocm7.2/demo")
    assert '<a href="demo/">demo</a>' in site.page("rocm7.2")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_the_front_pages_command_never_takes_the_public_wheel(site, installer, public):
    with served(site.top) as server:
        site.add(site.wheel("1.0", fields="Requires-Dist: needed\n", code="rocm"), "--url", server.url)
        site.add(site.wheel("1.0", tags="cp38-cp38-linux_x86_64"))
        fitting, for_another_python = commands_on(site.page())
        assert install(installer, fitting, site.folder / "a", public=public) == ["demo-1.0", "needed-1"]
        assert (site.folder / "a/demo/__init__.py").read_text() == "rocm"
        assert install(installer, for_another_python, site.folder / "b", public=public, code=None) == []


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("metadata", [[], ["--metadata-out", "dist"]])
def test_the_wheels_can_lie_elsewhere(site, installer, metadata, public):
    with served(site.folder) as server:
        site.add(site.wheel("1.0+rocm7.2"), "--base-url", f"{server.url}dist", *metadata)
        assert not list(site.top.rglob("*.whl*"))
        command = f"pip install --index-url {server.url}site/rocm7.2/ demo"
        assert install(installer, command, site.folder / "a", public=public) == ["demo-1.0+rocm7.2"]
        assert any(path.endswith(".metadata") for path in server.paths) == bool(metadata)


def test_it_needs_only_the_pages_and_never_changes_what_a_name_means(site):
    first = site.wheel("1.0")
    site.add(first)
    for path in site.files():
        if path.suffix != ".html":
            path.unlink()
    assert site.add(site.wheel("1.1")).stdout == "added simple/demo/demo-1.1-py3-none-any.whl\n"
    assert json.loads(site.add(first, "--json").stdout)["unchanged"] == [f"simple/demo/{first.name}"]
    assert site.versions() == ["1.0", "1.1"]
    for other in (site.wheel("1.0", code="other"), site.wheel("1.0.0", name="Demo")):
        assert "already lists this name" in site.refuses(site.wheel("1.2"), other)
    # Two channels may use one name, unless that is one address.
    elsewhere = ["--base-url", "https://files.example/"]
    site.add(site.wheel("2.0"), "--channel", "a", *elsewhere)
    assert "already lists" in site.refuses(site.wheel("2.0", code="other"), "--channel", "b", *elsewhere)
    site.add(site.wheel("2.0", code="other"), "--channel", "b")


def test_what_another_tool_wrote_is_kept(site):
    link = "<A HREF='../../x/demo-0.9.tar.gz#md5=00' data-yanked=\"a &amp; b\">demo-0.9.tar.gz</A>"
    pages = {
        ".": "<h1>Our docs</h1>",
        "simple": "<a href=../>Up</a><a href=gone/>gone</a>",
        "simple/demo": f"\ufeff{link}\r\n",
    }
    for folder, text in pages.items():
        (site.top / folder).mkdir(exist_ok=True)
        (site.top / folder / "index.html").write_text(text)
    assert "is not hipwheel's front page" in site.add(site.wheel("1.0")).stderr
    assert '<a href="../../x/demo-0.9.tar.gz#md5=00" data-yanked="a &amp; b">' in site.page("simple/demo")
    assert site.versions() == ["1.0"] and "gone/" in site.page("simple") and site.page() == pages["."]


def test_a_yanked_wheel_stays_yanked_and_leaves_the_front_page(site):
    site.add(site.wheel("1.0"), site.wheel("1.1"))
    (site.top / "simple/demo/index.html").write_text(
        site.page("simple/demo").replace(">demo-1.1", " data-yanked>demo-1.1")
    )
    site.add(site.wheel("1.1"))
    assert site.page("simple/demo").count("data-yanked") == 1 and "demo-1.1" not in site.page()


def test_a_page_from_which_entries_would_be_lost_is_refused(site):
    site.add(site.wheel("1.0"), site.wheel("1.1"))
    page, text, new = site.top / "simple/demo/index.html", site.page("simple/demo"), site.wheel("1.2")
    for damaged, said in [
        (text[:-80], "cut short"),
        ("", "cut short"),
        (text.replace('"1"', '"2"'), "later format"),
    ]:
        page.write_text(damaged)
        assert said in site.refuses(new)
    shutil.rmtree(page.parent)
    assert "would lose its entries" in site.refuses(new)


def test_a_damaged_or_misnamed_wheel_or_another_projects_is_refused(site):
    site.add(site.wheel("1.0"))

    def changed(change):
        wheel = site.wheel("2.0", code="abcdef")
        wheel.write_bytes(change(wheel.read_bytes()))
        return wheel

    def named(file, **options):
        return site.wheel("2.0", **options).rename(site.folder / file)

    for make, said in [
        (lambda: changed(lambda data: data[:-30]), "truncated"),
        (lambda: changed(lambda data: b""), "truncated"),
        (lambda: changed(lambda data: data.replace(b"abcdef", b"abXdef")), "cannot unpack demo/__init__.py"),
        (
            lambda: site.wheel("2.0", edit=lambda it: it.update({"demo/__init__.py": "x"})),
            "not the file that",
        ),
        (lambda: site.wheel("2.0", edit=lambda it: it.pop("demo/__init__.py")), "it is missing"),
        (lambda: site.wheel("2.0", edit=lambda it: it.pop("demo-2.0.dist-info/METADATA")), "has no demo-2.0"),
        (lambda: site.wheel("2.0", fields='Requires-Python: "><script>\n'), "no list of versions"),
        (lambda: named("demo.whl"), "not named like a wheel"),
        (lambda: named("demo-2.0-py3-none-any (1).whl"), "installers would pass over"),
        (lambda: named("demo-2.0+rocm7.2-py3-none-any.whl"), "its METADATA is that of demo 2.0"),
        (lambda: named("demo-2.0-py3-none-win_amd64.whl"), "its WHEEL file has py3-none-any"),
        (lambda: named("demo-2.0-py3-none-any.whl", name="other"), "its METADATA is that of other 2.0"),
        (lambda: site.wheel("2.0", name="other"), "of another project, other"),
    ]:
        wheel = make()
        printed = site.refuses(site.wheel("1.1"), wheel)
        assert said in printed and wheel.name in printed
    site.add(site.wheel("2.0", name="demo_cdna"))
    site.add(site.wheel("2.0", name="other"), "--new-project")
    assert re.findall('href="(.*)/"', site.page("simple")) == ["demo", "demo-cdna", "other"]


def test_a_wrong_call_changes_nothing_and_shows_no_password(site):
    wheel = site.wheel("1.0")
    for flags in (
        ["--channel", "../up"],
        ["--channel", "index.html"],
        ["--keep", "0"],
        ["--url", "javascript:x"],
    ):
        site.refuses(wheel, *flags, code=2)
    assert "hunter2" not in site.refuses(wheel, "--base-url", "https://me:hunter2@files.example/", code=2)


def test_a_channel_holds_one_rocm_and_one_pytorch(site):
    pin = "Requires-Dist: torch=={}.*\n".format
    site.add(site.wheel("1.0", rocm="7.2.1", fields=pin("2.12")), site.wheel("1.0+rocm7.2", name="demo_b"))
    site.add(site.wheel("1.1", rocm="7.2.4", fields=pin("2.12")))
    assert "it is for ROCm 6.4" in site.refuses(site.wheel("1.2", rocm="6.4"))
    assert "it is for CPU" in site.refuses(site.wheel("1.2", backend="cpu", rocm=None))
    assert "it is for PyTorch 2.13" in site.refuses(site.wheel("1.2", rocm="7.2", fields=pin("2.13")))
    assert "it is for rocm6.4" in site.refuses(
        site.wheel("1.0+rocm6.4", name="demo_b"), "--channel", "rocm7.2"
    )


def test_only_the_newest_nightlies_are_kept(site):
    site.add(site.wheel("0.9+rocm7.2"), site.wheel("1.0.dev1+rocm6.4"), site.wheel("1.0rc1+rocm7.2"))
    nights = ["1.0.dev9+rocm7.2.gfffffff", "1.0.dev10+rocm7.2.gbbbbbbb", "1.0.dev10+rocm7.2.gaaaaaaa"]
    for night in nights:
        site.add(site.wheel(night), site.wheel(night, tags="py3-none-win_amd64"), "--keep", 2)
    assert sorted(set(site.versions("rocm7.2"))) == ["0.9+rocm7.2", nights[2], nights[1], "1.0rc1+rocm7.2"]
    assert not list(site.top.rglob("*dev9*")) and site.versions("rocm6.4") == ["1.0.dev1+rocm6.4"]
    site.add(site.wheel(nights[2]), "--keep", 1)
    assert set(site.versions("rocm7.2")) & set(nights) == {nights[2]}

    for number in ("1", "10"):
        site.add(site.wheel(f"2.0.dev{number}"), "--base-url", f"https://files.example/{number}")
    assert site.add("--forget", "https://files.example/1").stdout.count("removed") == 1
    assert site.versions() == ["2.0.dev10"]
    assert "links to no wheel" in site.add("--forget", "https://files.example/1").stderr


def test_a_killed_run_loses_nothing_and_runs_at_once_take_turns(site):
    site.add(site.wheel("1.0"))
    many = [site.wheel(f"2.{number}") for number in range(60)]
    for count in (2, 30, 61):
        with start_hipwheel("index", *many, "--out", site.top, cwd=site.folder) as process:
            while process.poll() is None and len(list(site.top.glob("simple/demo/*.whl"))) < count:
                time.sleep(0.001)
            process.send_signal(signal.SIGKILL)
        links = re.findall(r'href="(.*?)#sha256=(\w+)"', site.page("simple/demo"))
        assert "1.0" in site.versions()
        assert all(sha256(site.top / "simple/demo" / name) == digest for name, digest in links)
    runs = [start_hipwheel("index", *many[at::6], "--out", site.top, cwd=site.folder) for at in range(6)]
    assert [process.communicate() and process.returncode for process in runs] == [0] * 6
    assert len(site.versions()) == 61 and not list(site.top.rglob(".partial*"))


def fill(site):
    summary = "Summary: <script>document.title = 'owned'</script> & <b>\"bold\"</b>\n"
    for rocm, torch, gpus in [("7.2.4", "2.13", ["gfx1100", "gfx942"]), ("10.0", "2.99", ["gfx1250"])]:
        fields = f"{summary}Requires-Dist: torch=={torch}.*\n"
        for version in ("0.9", "1.0", "1.0.dev1", "1.1.dev2"):
            local, tags = (
                f"{version}+rocm{rocm[:4].strip('.')}.torch{torch}",
                "cp312-cp312-manylinux_2_28_x86_64",
            )
            site.add(site.wheel(local, tags=tags, fields=fields, rocm=rocm, architectures=gpus))


def test_the_front_page_shows_what_the_newest_wheels_fit(site, tmp_path):
    fill(site)
    site.add(wheels.pack(tmp_path / "other", {"libdemo.so": wheels.hip_library("gfx90a gfx1201")}))
    rows = [re.findall("<td>([^<]*)</td>", row) for row in site.page().split("<tr>") if "<td>" in row]
    system = "Linux, glibc &gt;=2.28"
    assert rows == [
        *([it, "10.0", "2.99", "3.12", system, "gfx1250"] for it in ("1.0", "1.1.dev2")),
        *([it, "7.2", "2.13", "3.12", system, "gfx942 gfx1100"] for it in ("1.0", "1.1.dev2")),
        ["1.0", "–", "–", "any", system, "gfx90a gfx1201"],
    ]
    unknown, _, known, *_ = (command.splitlines()[0] for command in commands_on(site.page()))
    assert known == 'pip install --index-url https://download.pytorch.org/whl/rocm7.2 "torch==2.13.*"'
    assert unknown.startswith("# Install that PyTorch")
    assert not [path for path in site.top.rglob("*.html") if "<b>" in path.read_text()]


@pytest.mark.full
def test_a_browser_completes_the_commands_and_shows_a_wheels_text_as_text(site, tmp_path, public):
    fill(site)
    site.add(site.wheel("1.0", code="rocm"))
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--disable-component-update"]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path}/profile",
    ]
    with served(site.folder) as server:
        shown = run(["chromium", *flags, "--dump-dom", f"{server.url}site/index.html?a=/b"])
        assert "<title>Wheels of demo</title>" in shown.stdout and "&lt;b&gt;" in shown.stdout
        assert install("pip", commands_on(shown.stdout)[-1], tmp_path / "a", public=public) == ["demo-1.0"]
    assert (tmp_path / "a/demo/__init__.py").read_text() == "rocm"
