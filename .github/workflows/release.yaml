# A tag such as v0.1.0 publishes the image and the chart to this repository's container registry,
# and the binaries as a GitHub release. Signatures are keyless: they name this workflow.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag, the crate and the chart agree
        run: |
          crate=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "pullkey").version')
          for version in "$crate" $(yq '.version, .appVersion' charts/pullkey/Chart.yaml); do
            [[ v$version == "$GITHUB_REF_NAME" ]] || { echo "::error::$GITHUB_REF_NAME does not match $version"; exit 1; }
          done
      - id: name
        run: echo "image=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/pullkey" >>"$GITHUB_OUTPUT"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  binary:
    needs: version
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: windows-2025, target: x86_64-pc-windows-msvc}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/rust
      - name: Build
        shell: bash
        env:
          PROGRAM: pullkey${{ runner.os == 'Windows' && '.exe' || '' }}
          # Windows has no assembler for aws-lc otherwise.
          AWS_LC_SYS_PREBUILT_NASM: "1"
          # So that `pullkey install` builds no image of its own.
          PULLKEY_PUBLISHED_IMAGE: ${{ needs.version.outputs.image }}
          TARGET: ${{ matrix.target }}
          # Static but on macOS: the image then needs no base, and Windows no C runtime.
          RUSTFLAGS: ${{ runner.os != 'macOS' && '-C target-feature=+crt-static' || '' }}
        run: |
          cargo build --release --locked --bin pullkey --target "$TARGET"
          cp "target/$TARGET/release/$PROGRAM" .
          "./$PROGRAM" --version
          tar -czf "pullkey-${GITHUB_REF_NAME#v}-$TARGET.tar.gz" "$PROGRAM" LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: pullkey-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [version, ci, binary]
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: dist
          merge-multiple: true
      - name: Name things
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "CHARTS=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"
      - name: List the dependencies
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: dist/pullkey.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Publish the image
        run: |
          for pair in amd64:x86_64 arm64:aarch64; do
            architecture=${pair%:*}
            mkdir -p "$architecture/out/bin"
            tar -xzf "dist/pullkey-$VERSION-${pair#*:}-unknown-linux-gnu.tar.gz" -C "$architecture/out/bin" pullkey
            awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$architecture/out/ca-certificates.crt"
            docker buildx build . --build-context "build=$architecture" --platform "linux/$architecture" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.version=$VERSION" --tag "$IMAGE:$VERSION-$architecture" --push
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes "$IMAGE@$digest"
          cosign attest --yes --type spdxjson --predicate dist/pullkey.spdx.json "$IMAGE@$digest"
      - name: Publish the chart, with that image as its default
        run: |
          yq --inplace '.image.repository = strenv(IMAGE)' charts/pullkey/values.yaml
          helm package charts/pullkey --destination dist
          helm push "dist/pullkey-$VERSION.tgz" "oci://$CHARTS" 2>&1 | tee push.log
          cosign sign --yes "$CHARTS/pullkey@$(sed -n 's/^Digest: //p' push.log)"
      - name: Publish the binaries
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum pullkey* >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
          flags=(--verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*
