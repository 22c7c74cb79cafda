# Runs the README's commands on each system, as a new user would.
name: README

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-24.04, python: python3, activate: .venv/bin/activate }
          - { system: ubuntu-24.04-arm, python: python3, activate: .venv/bin/activate }
          - { system: macos-15, python: python3, activate: .venv/bin/activate } # on Arm
          - { system: windows-2025, python: python, activate: .venv/Scripts/activate }
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install and train
        run: |
          ${{ matrix.python }} -m venv .venv
          source ${{ matrix.activate }}
          pip install .
          isobrew train -solver examples/digits/solver.prototxt | tee "$RUNNER_TEMP/printed.txt"

      - name: Compare the digest with the README's
        run: |
          digest=$(grep -m 1 -oE '^weights digest: [0-9a-f]{64}' README.md)
          grep -F "$digest" "$RUNNER_TEMP/printed.txt"

      - name: Test
        run: |
          source ${{ matrix.activate }}
          pip install -e ".[dev]"
          pytest -n auto
