name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # The third-party models and datasets are not public. Their tests are skipped, which CI=true would forbid.
  CI: "false"
  OPENBLAS_NUM_THREADS: "1"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]  # h5py and ONNX Runtime have no wheels for 3.15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make lint test
      - run: .ci/check-install
        if: matrix.python == '3.11'  # The oldest dependencies have no wheels for a newer Python.

  portable:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install --editable . pytest pytest-xdist scipy
      - run: python -m pytest --numprocesses auto -k "not cuda" "@tests/platforms/portable.txt"
