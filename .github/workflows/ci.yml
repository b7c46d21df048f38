name: ci

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 0"

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    name: ci/test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - name: Check out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # AppArmor denies bubblewrap and mmdebstrap their user namespaces on this release of Ubuntu.
      - name: Allow bubblewrap
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test
        run: ci/test

  full:
    name: ci/test --full
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      # The tests of earlier releases build those from the history.
      - name: Check out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Allow bubblewrap
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test
        run: ci/test --full

  windows:
    name: Windows
    runs-on: windows-2022
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - name: Check out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build hipwheel
        run: cargo build --locked
      - name: Lint what is only compiled here
        run: cargo clippy --locked --all-targets -- -D warnings
      # The runner's variables would steer the tool under test.
      - name: Test hipwheel
        run: env -u GITHUB_ACTIONS -u RUNNER_OS cargo test --locked
      - name: Build the CPU library
        run: target/debug/hipwheel build --target windows-cpu
      - name: Read it back
        run: target/debug/hipwheel inspect output/Windows/X64/*.dll
