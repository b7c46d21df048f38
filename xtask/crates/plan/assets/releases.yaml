# What each ROCm release has.

# `init` writes these targets. `torch` lists the series on PyTorch's own index for that release, which has none for
# Windows. Source: the build matrices in github.com/pytorch/test-infra.
known:
  - {os: Linux, rocm: 6.4.4, torch: [2.8, 2.9]}
  - {os: Linux, rocm: 7.0.2, torch: [2.10]}
  - {os: Linux, rocm: 7.1.1, torch: [2.10, 2.11, 2.12, 2.13]}
  - {os: Linux, rocm: 7.2.4, torch: [2.11, 2.12, 2.13, 2.14]}
  - {os: Linux, rocm: 7.14.0, torch: [2.14, 2.15]}
  - {os: Linux, rocm: 10.0.0, torch: [2.15]}
  - {os: Windows, rocm: 7.2.1}
  - {os: Windows, rocm: 7.14.0}
  - {os: Windows, rocm: 10.0.0}
emulator: ">=10.0"
# Below each lie `cpu` and one folder for each release, such as `rocm7.2`.
torch-index: https://download.pytorch.org/whl
torch-nightly-index: https://download.pytorch.org/whl/nightly
# For these releases PyTorch carries no HIP runtime of its own, and uses that of pip's ROCm packages.
torch-uses-pip-sdk: ">=7.14"
# The least room that one ROCm build of PyTorch takes, unpacked and without kernels for a GPU.
torch-disk: 5 GB

# The rest is what `preset: amd` adds to a matrix. A rule may be added for a later release. What these give for a
# known release never changes, and tests/cli/preset.rs holds them to that.
minimum-rocm: "6.4"

# Source of every list: the GPUs that bitsandbytes ships for each release, in .github/scripts/build-rocm.sh of
# github.com/bitsandbytes-foundation/bitsandbytes. That script gives 10.0 the lists of 7.14.
architectures:
  # CDNA 2 and 3, and RDNA 3.
  - {os: Linux, add: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1103]}
  # RDNA 3.5 and 4.
  - {os: Linux, rocm: ">=6.4", add: [gfx1150, gfx1151, gfx1152, gfx1153, gfx1200, gfx1201]}
  # CDNA 4.
  - {os: Linux, rocm: ">=7.0", add: [gfx950]}
  # CDNA 1, RDNA 2 and CDNA 5.
  - {os: Linux, rocm: ">=7.14", add: [gfx908, gfx1030, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036, gfx1250]}
  # RDNA 3, 3.5 and 4.
  - {os: Windows, add: [gfx1100, gfx1101, gfx1102, gfx1150, gfx1151, gfx1200, gfx1201]}
  # RDNA 2, and the rest of RDNA 3.5.
  - {os: Windows, rocm: ">=7.14", add: [gfx1030, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036, gfx1152, gfx1153]}

toolchains:
  # Source: AMD's images, as the same script names them. In 7.14 `-complete` became `-full`, and every tag got
  # three parts.
  - os: Linux
    rocm: "<7.14"
    image: rocm/dev-ubuntu-22.04:{rocm}-complete
    setup: [pip install cmake==3.31.6 ninja]
    disk: 30 GB
  - os: Linux
    image: rocm/dev-ubuntu-22.04:{rocm-patch}-full
    setup: [pip install cmake==3.31.6 ninja]
    disk: 30 GB
  # Source: the same script. Before 7.14 these files are on no index.
  - os: Windows
    rocm: "<7.14"
    pip:
      files:
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_core-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_devel-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_libraries_custom-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm-{rocm}.tar.gz
  # Source: the same script. From 7.14 the libraries' GPU kernels come only with a `device-` extra, and a test
  # on a GPU needs them.
  - os: Windows
    rocm: "<10.0"
    pip: {index: "https://repo.amd.com/rocm/whl-multi-arch/", packages: ["rocm[libraries,devel,device-all]=={rocm}"]}
  # Source: pull request 2061 of bitsandbytes, which adds ROCm 10.0.
  - os: Windows
    pip: {index: "https://stable.repo.amd.com/rocm/whl-next/", packages: ["rocm[libraries,devel,device-all]=={rocm}"]}
  # The Python Packaging Authority's image for glibc 2.28.
  - os: Linux
    backend: cpu
    image: quay.io/pypa/manylinux_2_28_x86_64
    setup:
      - /opt/python/cp312-cp312/bin/pip install ninja
      - ln -sf /opt/python/cp312-cp312/bin/ninja /opt/python/cp312-cp312/bin/python3 /usr/local/bin/
