# Builds hipwheel's own wheels. A tag such as hipwheel-v0.1.0 attaches them to its release, and to no index.
name: tool

on:
  push:
    tags: [hipwheel-v*]
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.run_id }}

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: wheel ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      matrix:
        runner: [ubuntu-24.04, windows-2022]
    permissions:
      contents: read
    steps:
      - name: Check out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build
        run: ci/tool-wheel dist
      - name: Install the wheel, and run it
        run: |
          python -m pip install --no-index --target installed dist/*.whl
          installed/bin/hipwheel plan --all
      - name: Check the tag
        if: github.ref_type == 'tag'
        run: installed/bin/hipwheel check-tag "$GITHUB_REF_NAME" dist/*.whl
      - name: Upload the wheel
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: hipwheel-${{ matrix.runner }}
          path: dist
          if-no-files-found: error
          overwrite: true

  release:
    name: release
    needs: [wheel]
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - name: Download the wheels
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: hipwheel-*
          merge-multiple: true
      # Users pin the hashes, so a file that is there already is never replaced.
      - name: Attach the wheels and their hashes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl > SHA256SUMS
          if gh release view "$GITHUB_REF_NAME" > /dev/null 2>&1; then
            gh release upload "$GITHUB_REF_NAME" ./*.whl SHA256SUMS
          else
            gh release create "$GITHUB_REF_NAME" ./*.whl SHA256SUMS --verify-tag --generate-notes
          fi
