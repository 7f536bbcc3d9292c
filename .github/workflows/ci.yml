name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # The script installs Debian's Chromium and PostgreSQL, as root.
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2 # for the newest Python
      - run: .ci/run
