# What hipwheel builds. docs/matrix.md describes every key.
version: 1
preset: amd # the GPUs and the toolchain of each release; `cargo xtask plan --preset` shows its rules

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
  publish: false # on PyPI, the name nibble is someone else's

targets:
  - {os: Linux, rocm: 6.4.4}
  - {os: Linux, rocm: 7.0.2}
  - {os: Linux, rocm: 7.1.1}
  - {os: Linux, rocm: 7.2.4}
  - {os: Linux, rocm: 7.14.0}
  - {os: Linux, rocm: 10.0.0}
  - {name: linux-cpu, os: Linux, backend: cpu}
  - {os: Windows, rocm: 7.2.1}
  - {os: Windows, rocm: 7.14.0}
  - {os: Windows, rocm: 10.0.0}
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
  - name: cuda
    os: Linux
    backend: cuda
    architectures: [90]
    pip: {packages: ["cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,cublas]==13.0.2"]}
    disk: 3 GB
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
