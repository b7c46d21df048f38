"""Copies of the projects in examples/, and what tests ask of the wheels that they give."""

import json
import os
import shutil
import textwrap

from support import BINARY, REPO, Project, members, run_hipwheel


class Example(Project):
    """A copy of one example, with a pep517 matrix for gfx90a in the sid root."""

    def __init__(self, kind, path):
        super().__init__(path)
        shutil.rmtree(path)
        shutil.copytree(REPO / "examples" / kind, path)
        self.matrix["project"] = {"package": "scaler", "driver": "pep517"}
        del self.matrix["targets"][1:]
        self.settings, (self.target,) = self.matrix["project"], self.matrix["targets"]

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def without_hip_headers(self):
        """Makes the kernel compile twenty times faster."""
        self.settings["hip-flags"] = ["-nogpuinc"]
        self.write("csrc/scale.hip", BARE_KERNEL)
        return self

    def build(self, *arguments, **options):
        return json.loads(self("build", "--json", *arguments, **options).stdout)["targets"]

    def index_settings(self):
        """Gives a root this machine's index settings and certificates."""
        own = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        trusted = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")
        own["PIP_CERT"] = own["SSL_CERT_FILE"] = shutil.copy(trusted, self.path.parent)
        return own

    def run_inside(self, root, *arguments):
        """Runs hipwheel on a machine that is `root`."""
        return root.run([BINARY, *arguments], cwd=self.path, env=self.index_settings())

    def wheels(self):
        return sorted(self.dist.glob("*.whl"))


BARE_KERNEL = """\
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, decltype(sizeof 0), struct ihipStream_t*);
static __attribute__((global)) void multiply(float* values) { *values *= 2; }
void* kernel = (void*)multiply;
extern "C" const char* scale_on_gpu(float*, int, float) { return nullptr; }
"""


OWN_BACKEND = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'


def own_backend(code):
    """Gives the text of own.py, a backend that runs `code` and then packs the folder tiny."""
    return f"""\
import os, pathlib, subprocess, zipfile
def sh(command):
    subprocess.run(command, shell=True, check=True)
def build_wheel(folder, config_settings=None, metadata_directory=None):
{textwrap.indent(code, "    ")}
    texts = {{str(it): it.read_bytes() for it in sorted(pathlib.Path("tiny").rglob("*")) if it.is_file()}}
    texts["tiny-1.0.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n"
    texts["tiny-1.0.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nTag: py3-none-linux_x86_64\\n"
    with zipfile.ZipFile(folder + "/tiny-1.0-py3-none-linux_x86_64.whl", "w") as wheel:
        for name, text in texts.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
"""


class Scripted(Project):
    """A project whose backend runs the lines that a test gives it."""

    KERNEL = 'sh("hipcc -nogpuinc -fPIC -shared device.hip -o tiny/libdevice.so")'

    def __init__(self, path):
        super().__init__(path)
        self.settings = self.matrix["project"] = {"package": "tiny", "driver": "pep517"}
        del self.matrix["targets"][1:]
        self.write("pyproject.toml", OWN_BACKEND)
        self.write("tiny/__init__.py", "")
        self.write("device.hip", "__attribute__((device)) int value = 1;")

    def build(self, *lines, code=0, arguments=()):
        self.write("own.py", own_backend("\n".join(lines)))
        return self("build", *arguments, code=code).stderr

    def packed(self, name):
        (wheel,) = self.output.rglob("*.whl")
        return members(wheel)[f"tiny/{name}"].decode()


def gpus_in(wheel):
    """The GPUs that its files have code for."""
    libraries = json.loads(run_hipwheel("inspect", "--json", wheel).stdout)["libraries"]
    return sorted({gpu for library in libraries for gpu in library["architectures"]})


def tags_of(wheel):
    return "-".join(wheel.stem.split("-")[2:4])


def metadata_of(wheel):
    (text,) = [text for name, text in members(wheel).items() if name.endswith(".dist-info/METADATA")]
    return text.decode().splitlines()


def device_units(built, *outcomes):
    """The GPU of each piece of device code that one build got in one of these ways."""
    units = built["compile"]["units"]
    return sorted(it["architecture"] for it in units if it["architecture"] and it["outcome"] in outcomes)
