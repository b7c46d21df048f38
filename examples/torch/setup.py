from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    ext_modules=[CUDAExtension("scaler._core", ["csrc/core.cpp", "csrc/scale.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
