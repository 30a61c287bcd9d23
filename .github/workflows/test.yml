name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        python: ["3.12", "3.13", "3.14"]
        resolution: [highest]
        include:
          - { os: ubuntu-latest, python: "3.12", resolution: lowest-direct }
          - { os: macos-latest, python: "3.12", resolution: highest }
          - { os: windows-latest, python: "3.12", resolution: highest }
    env:
      PYTHONUTF8: "1" # the tests write their tables as UTF-8
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux' && matrix.resolution == 'highest'
        run: bash .ci/run
      - if: runner.os != 'Linux' || matrix.resolution != 'highest'
        run: uv run --resolution ${{ matrix.resolution }} pytest
