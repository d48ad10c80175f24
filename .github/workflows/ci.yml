name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          # The install check clones this checkout.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      # Slurm listens on the address of the machine's name, and its test allows only loopback.
      - run: sudo sed -i "1i 127.0.0.1 $(hostname)" /etc/hosts
      - run: bash .ci/run

  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-latest, node: 22 }
          - { os: windows-latest, node: 22 }
          - { os: ubuntu-latest, node: "20.12" }
          - { os: ubuntu-latest, node: 24 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - run: npm test
