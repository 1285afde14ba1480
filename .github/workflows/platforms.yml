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
        target: [test-lowest, test-newest, test-installs, build-macos]
        include:
          - target: test-arm
            packages: g++-aarch64-linux-gnu qemu-user
          - target: test-clang
            packages: clang-19 libc++-19-dev libc++abi-19-dev
          - target: test-windows
            packages: clang-19 lld-19 g++-mingw-w64-x86-64-posix wine wine64
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: >
          apt-get update -qq && apt-get install -qq --no-install-recommends
          bzip2 ca-certificates g++ git liblinear-tools libsvm-tools make
          python3-dev python3-venv ${{ matrix.packages }}
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2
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

  # As a user builds it: Visual Studio is there, and nothing names a compiler.
  windows:
    runs-on: windows-2022
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[test]"
      - run: python -m pytest -n auto --dist worksteal
