name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: make ${{ matrix.target }} on Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: test, python: "3.12"}
          - {target: test, python: "3.13"}
          - {target: test, python: "3.14"}
          - {target: wheel, python: "3.12"}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: ${{ matrix.python }}
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make "$TARGET"
        env:
          PYTHON: python
          TARGET: ${{ matrix.target }}

  macos:
    name: The demo, the wheel and the portable tests on macOS
    runs-on: macos-15
    timeout-minutes: 40
    env:
      PYTHON: python
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: make demo wheel
      - run: make test TESTS="tests/sandbox/test_portable.py tests/spec tests/policy tests/gateway tests/transcript tests/plan"
