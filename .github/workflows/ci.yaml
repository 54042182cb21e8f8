name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  dev:
    name: ${{ matrix.command }} ${{ matrix.kubernetes }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {command: lint}
          - {command: test, kubernetes: "1.30"}
          - {command: test, kubernetes: "1.34"}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/rust
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.command }}
      - uses: mamba-org/setup-micromamba@v2
      # The lab's kubelet needs root, and so does installing Debian packages.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" ./dev "$COMMAND"
        env:
          COMMAND: ${{ matrix.command }}
          LAB_K8S: ${{ matrix.kubernetes }}
      - name: Give the build back to the cache step
        if: always()
        run: sudo chown -R "$USER" . ~/.cargo
