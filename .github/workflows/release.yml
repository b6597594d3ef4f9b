# Untested: this workflow has never run.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  linux:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 20}
      - run: rustup update stable && pipx install maturin
      - run: cargo install --locked --path cli --root built
      - run: test -f server/ui/dist/index.html && built/bin/veilflow demo "$RUNNER_TEMP/demo"
      - run: mkdir release && tar -czf release/veilflow-linux-x86_64.tar.gz LICENSE -C built/bin veilflow
      - run: maturin build --release --locked --manifest-path python/Cargo.toml --out release
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md release/*
        env: {GH_TOKEN: "${{ github.token }}"}
