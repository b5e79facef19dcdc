# A tag vX.Y.Z publishes the image for amd64 and arm64, and drafts a release with the command for
# Linux and macOS, the chart and the manifest.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
          - {runner: macos-15-intel, os: darwin, arch: amd64}
          - {runner: macos-15, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the code's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$version"
          rustup default "$version"
          cargo fetch --locked
      - name: Build the static binary
        if: matrix.os == 'linux'
        run: cp "$(tools/build image)" lodestone
      - name: Build the command, without the daemons
        if: matrix.os == 'darwin'
        run: cargo build --release --package lodestone && cp target/release/lodestone .
      - name: Try it and pack it
        env:
          PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
        run: |
          ./lodestone check -f manifests/examples
          ln -s lodestone kubectl-lodestone
          tar -czf "lodestone-$PLATFORM.tar.gz" lodestone kubectl-lodestone LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: lodestone-*.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Name the image
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      # The Dockerfile runs nothing, so building for another architecture needs no emulator.
      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            mkdir "$arch"
            tar -C "$arch" -xzf "dist/lodestone-linux-$arch.tar.gz" lodestone
            buildah build --platform "linux/$arch" --manifest release --file Dockerfile "$arch"
          done
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          buildah manifest push --all release "docker://$IMAGE:$VERSION"
      - name: Point the chart and the manifest at it
        run: |
          sed -i "s|^  repository: lodestone$|  repository: $IMAGE|" manifests/chart/values.yaml
          manifests/generate --print >dist/lodestone.yaml
          grep -F "image: $IMAGE:$VERSION" dist/lodestone.yaml
          helm package manifests/chart --destination dist
      - name: Draft the release
        working-directory: dist
        run: |
          sha256sum lodestone* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
