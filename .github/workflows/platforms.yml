# The checks that take too long for .ci/run, and the tests on the platforms that it cannot reach.
name: Platforms

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [test-arm, test-lowest, test-newest, test-installs]
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: >
          apt-get update -qq && apt-get install -qq --no-install-recommends
          bzip2 ca-certificates g++ g++-aarch64-linux-gnu git liblinear-tools libsvm-tools make
          python3-dev python3-venv qemu-user
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - if: matrix.target == 'test-newest'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }}

  native:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test
