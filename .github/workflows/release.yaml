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

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  binary:
    needs: version
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal
      - name: Build
        env:
          PLATFORM: ${{ matrix.platform }}
          TARGET: ${{ matrix.target }}
          # Static on Linux, so that the image needs no base.
          RUSTFLAGS: ${{ startsWith(matrix.platform, 'linux') && '-C target-feature=+crt-static' || '' }}
        run: |
          cargo build --release --locked --bin pullkey --target "$TARGET"
          cp "target/$TARGET/release/pullkey" .
          ./pullkey --version
          tar -czf "pullkey-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" pullkey LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: pullkey-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [ci, binary]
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
          pattern: "{linux,darwin}-*"
          path: dist
          merge-multiple: true
      - name: Name things
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/pullkey"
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
          for architecture in amd64 arm64; do
            mkdir -p "context/$architecture"
            tar -xzf "dist/pullkey-$VERSION-linux-$architecture.tar.gz" -C "context/$architecture" pullkey
          done
          awk 1 /usr/share/ca-certificates/mozilla/*.crt >context/ca-certificates.crt
          docker buildx build context --file Containerfile --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.version=$VERSION" --metadata-file image.json --push
          digest=$(jq -r '."containerimage.digest"' image.json)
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
