# From the repository's root: docker build -f deploy/Dockerfile -t bloomgauge .
FROM debian:bookworm-slim AS build
WORKDIR /src
# The compiler and libraries get a layer of their own, which a change to the source keeps.
COPY scripts/setup.sh scripts/
RUN bash -ec 'source scripts/setup.sh; install_packages "${build_packages[@]}" "${deb_packages[@]}"'
COPY . .
RUN scripts/package

FROM debian:bookworm-slim
# The package names the libraries that it needs, so they are listed nowhere else.
RUN --mount=from=build,source=/src/build,target=/mnt \
    apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive \
       apt-get install -y -qq --no-install-recommends /mnt/bloomgauge_*.deb ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/bloomgauge
USER 65532:65532
# The API is off loopback, so it starts only with BLOOMGAUGE_TOKEN_FILE or BLOOMGAUGE_NO_AUTH.
ENV BLOOMGAUGE_LISTEN=0.0.0.0:9470 \
    BLOOMGAUGE_METRICS_LISTEN=0.0.0.0:9471 \
    BLOOMGAUGE_DATA_DIR=/var/lib/bloomgauge/data
VOLUME /var/lib/bloomgauge
EXPOSE 9470 9471
# Healthy means serving. A saturated filter is for the alerts: a restart would not cure it.
HEALTHCHECK --start-period=5m CMD ["bloomgauge", "status", "--fail-on", "unreachable"]
ENTRYPOINT ["bloomgauge"]
