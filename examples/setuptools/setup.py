import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithHipcc(build_ext):
    def build_extension(self, extension: Extension) -> None:
        gpus = [f"--offload-arch={gpu}" for gpu in os.environ.get("GPU_ARCHS", "native").split(";")]
        kernel = os.path.join(self.build_temp, "scale.o")
        os.makedirs(self.build_temp, exist_ok=True)
        subprocess.run(["hipcc", "-O2", "-fPIC", *gpus, "-c", "csrc/scale.hip", "-o", kernel], check=True)
        extension.extra_objects.append(kernel)
        super().build_extension(extension)


setup(
    ext_modules=[Extension("scaler._core", ["csrc/core.c"], libraries=["amdhip64"])],
    cmdclass={"build_ext": BuildWithHipcc},
)
