name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          # From an sdist, a wheel and a git URL, with a CMake and a pkg-config consumer.
          - ./dev test --only install
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      # The tests of containers make namespaces, which Ubuntu otherwise keeps from plain users.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.command }}
      - name: The tests that need root, for a second user and for network namespaces
        if: matrix.command == '.ci/run'
        run: >-
          sudo env PYTHONPATH="$PWD/build/python" .venv/bin/python -m pytest
          tests/python/test_containers.py tests/python/test_hosts_groups.py

  full:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ./dev test --full
