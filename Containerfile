# The context holds ca-certificates.crt and a static binary, amd64/pullkey or arm64/pullkey.
# `./dev image` prepares it and builds.
FROM scratch
ARG TARGETARCH
LABEL org.opencontainers.image.title="pullkey" \
      org.opencontainers.image.description="Label a namespace, and everything in it can pull from Azure Container Registry" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY ${TARGETARCH}/pullkey /pullkey
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/pullkey"]
