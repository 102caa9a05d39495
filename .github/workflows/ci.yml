name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      CHROMIUM: google-chrome
      LEVEL: ${{ (github.event_name == 'push' || github.event_name == 'pull_request') && 'ci' || 'release' }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ env.LEVEL }}
      # The test of a full disk mounts a small one in a namespace of its own.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run "$LEVEL"

  systems:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      # These machines have no drivers, so a missing one is a reported skip.
      - run: CI=false cargo xtask portable
        shell: bash
