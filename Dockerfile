# Builds pullkey's image from source, in syntax that `az acr build` takes too.
# A binary that is built already stands in for the first stage: see lab/image.

# Any Debian image with rustup, a C compiler and ca-certificates.
ARG BASE=mcr.microsoft.com/devcontainers/rust:2-1-trixie

FROM ${BASE} AS build
WORKDIR /source
COPY . .
# Static, so that the image needs no base. Mozilla's roots alone, since a mirror's bundle may hold private ones.
RUN version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml) \
    && { rustc --version | grep -qF " $version " || rustup default "$version"; } \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo install --locked --path . --root /out --target "$(rustc --print host-tuple)" \
    && awk 1 /usr/share/ca-certificates/mozilla/*.crt >/out/ca-certificates.crt

FROM scratch
# A COPY comes first: after any other instruction, ACR's builder cannot make an arm64 image.
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/pullkey /pullkey
LABEL org.opencontainers.image.title="pullkey" \
      org.opencontainers.image.description="Label a namespace, and everything in it can pull from Azure Container Registry" \
      org.opencontainers.image.licenses="Apache-2.0"
# The allocator's cache of freed blocks fragments the heap, which costs 8 MiB at 10,000 namespaces.
ENV GLIBC_TUNABLES=glibc.malloc.tcache_count=0
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/pullkey"]
