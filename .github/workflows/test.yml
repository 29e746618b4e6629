name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, extras: "gpu,test" }
          - { os: windows-latest, extras: "gpu,test" }
          # NVIDIA has no toolkit for macOS, so the tests that need ptxas or libdevice are left out.
          - os: macos-latest
            extras: test
            pytest: tests/cpu tests/runtime tests/frontend tests/passes tests/test_system.py
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e ".[${{ matrix.extras }}]"
      - run: anytile demo
      - run: >-
          python -m pytest -n auto --without-torch --ignore=tests/acceptance
          --ignore=tests/benchmarks --ignore=tests/conformance --ignore=tests/judge
          ${{ matrix.pytest }}
      - run: python -m fuzz --count 200 --workers 3
