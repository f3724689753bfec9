# One image for every part of a pool. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t muster .
#
# BUILD_IMAGE needs cargo and a C compiler. BASE_IMAGE is what units run in: any Debian or Ubuntu
# that has nats-server among its packages, and a glibc at least as new as BUILD_IMAGE's.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY src src
COPY proto proto
COPY engine engine
COPY coordinator coordinator
COPY worker worker
COPY cli cli
RUN cargo build --release --locked && mv target/release/muster /muster && rm -r target

FROM ${BASE_IMAGE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates git nats-server python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner of the folder on which it is mounted.
RUN useradd --uid 10001 --create-home --home-dir /var/lib/muster muster \
    && cd /run && install -d -o muster muster/nats muster/coordinator muster/worker muster/metrics muster/grafana
COPY --from=build /muster /usr/local/bin/muster
COPY deploy/make-credentials deploy/run-worker /usr/local/bin/
COPY deploy/nats /etc/muster/nats
RUN chmod -R a+rX /etc/muster /usr/local/bin
USER muster
WORKDIR /var/lib/muster
ENV MUSTER_HOME=/var/lib/muster
VOLUME /var/lib/muster
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["muster", "health"]
ENTRYPOINT ["tini", "--"]
CMD ["muster", "--help"]
