name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13"]
        resolution: [highest]
        include:
          - { python: "3.12", resolution: lowest-direct }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.resolution == 'highest'
        run: bash .ci/run
      - if: matrix.resolution != 'highest'
        run: uv run --resolution ${{ matrix.resolution }} pytest
