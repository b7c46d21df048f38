# What hipwheel builds. docs/matrix.md describes every key.
version: 1

project:
  source: kernels
  package: nibble
  build-type: MinSizeRel
  hip-flags: [--offload-compress]
  cmake: {COMPUTE_BACKEND: "{backend}"}
  test:
    run: pytest -q {source}/tests
    requires: [pytest, numpy, ml_dtypes]

# `cargo xtask workflow` writes .github/workflows/wheels.yml; see docs/github-actions.md.
workflow:
  install: cargo install --locked --path xtask

minimum-rocm: 6.4

# Every rule that matches adds to the list.
architectures:
  - {os: Linux, add: [gfx90a, gfx942, gfx1100, gfx1101, gfx1102, gfx1103]}
  - {os: Linux, rocm: ">=6.4", add: [gfx1150, gfx1151, gfx1152, gfx1153, gfx1200, gfx1201]}
  - {os: Linux, rocm: ">=7.0", add: [gfx950]}
  - os: Linux
    rocm: ">=7.14"
    add: [gfx908, gfx1030, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036, gfx1250]
  - {os: Windows, add: [gfx1100, gfx1101, gfx1102, gfx1150, gfx1151, gfx1200, gfx1201]}
  - os: Windows
    rocm: ">=7.14"
    add: [gfx1030, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036, gfx1152, gfx1153]

# The first rule that matches gives the container or the SDK.
toolchains:
  - os: Linux
    rocm: "<7.14"
    image: rocm/dev-ubuntu-22.04:{rocm}-complete
    setup: &tools [pip install cmake==3.31.6 ninja virtualenv]
    disk: 30 GB
  - os: Linux
    image: rocm/dev-ubuntu-22.04:{rocm}-full
    setup: *tools
    disk: 30 GB
  - os: Windows
    rocm: "<7.14"
    pip:
      files:
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_core-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_devel-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm_sdk_libraries_custom-{rocm}-py3-none-win_amd64.whl
        - https://repo.radeon.com/rocm/windows/rocm-rel-{rocm}/rocm-{rocm}.tar.gz
  - os: Windows
    pip:
      index: https://repo.amd.com/rocm/whl-multi-arch/
      packages: ["rocm[libraries,devel]=={rocm}"]

targets:
  - {os: Linux, rocm: 6.4.4}
  - {os: Linux, rocm: 7.0.2}
  - {os: Linux, rocm: 7.1.1}
  - {os: Linux, rocm: 7.2.4}
  - {os: Linux, rocm: 7.14.0}
  - name: linux-cpu
    os: Linux
    backend: cpu
    image: quay.io/pypa/manylinux_2_28_x86_64
    setup:
      - /opt/python/cp312-cp312/bin/pip install ninja
      - ln -sf /opt/python/cp312-cp312/bin/ninja /opt/python/cp312-cp312/bin/python3 /usr/local/bin/
  - {os: Windows, rocm: 7.2.1}
  - {os: Windows, rocm: 7.14.0}
  - {name: windows-cpu, os: Windows, backend: cpu}

  # Real compilers that need neither a container image nor AMD's hosts. They are never released.
  - name: debian-sid
    os: Linux
    rocm: 6.4
    debian: &sid {suite: sid, packages: [hipcc, libhipblas-dev, librocblas-dev, libhipblaslt-dev]}
    default: true
    release: false
  - {name: cpu, os: Linux, backend: cpu, debian: *sid, default: true, release: false}
  - name: debian-experimental
    os: Linux
    rocm: 7.2
    debian: {suite: experimental, packages: [hipcc, libhipblas-dev, librocblas-dev, libhipblaslt-dev]}
    release: false
  - name: debian-trixie
    os: Linux
    rocm: 5.7
    minimum-rocm: 5.5
    debian: {suite: trixie, packages: [hipcc, libhipblas-dev, librocblas-dev]}
    architectures: [gfx90a, gfx1030, gfx1100]
    cmake: {NIBBLE_LEGACY_HIP: "ON"}
    hip-flags: [] # clang 17 has no --offload-compress
    release: false
