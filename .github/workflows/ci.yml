name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu  # torch without CUDA

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run
      - run: .venv/bin/playwright install --with-deps chromium
      - run: make test-site

  elsewhere:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, pins: "torch==2.10.0 gymnasium==1.4.0"}
          - {os: macos-latest}
          - {os: windows-latest}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --editable ".[lab,test]" ${{ matrix.pins }}
      - run: pytest -q -n 2 tests rnnrl_lessons
