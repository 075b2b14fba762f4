# The compiled form needs a runtime from the internet, which .ci/run does without.
name: compiled
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  release:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64, runner: ubuntu-24.04 }
          - { target: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: denoland/setup-deno@v2
        with:
          deno-version: 2.9.6
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends nftables iproute2 rpm buildah
      # As root, since Ubuntu lets no other user make the namespace for the build's trial packet.
      - name: Build and try the release
        run: sudo env "PATH=$PATH" deno task release --require-compiled --image --target "$TARGET"
      - name: Check that a second build is the same
        run: |
          sudo env "PATH=$PATH" deno task release --require-compiled --target "$TARGET" \
            --out "$RUNNER_TEMP/again"
          cmp dist/*-compiled.tar.gz "$RUNNER_TEMP"/again/*-compiled.tar.gz
      - name: Run the packet tests on it
        run: |
          mkdir "$RUNNER_TEMP/release"
          tar -xzf dist/*-compiled.tar.gz --strip-components=1 -C "$RUNNER_TEMP/release"
          sudo env "PATH=$PATH" "EDGEPROXY_BIN=$RUNNER_TEMP/release/edgeproxy" \
            deno task test tests/dataplane/packets
      - uses: actions/upload-artifact@v4
        with:
          name: edgeproxy-${{ matrix.target }}
          path: dist/edgeproxy*
          if-no-files-found: error
