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
COPY python python
COPY net net
COPY client client
COPY role role
COPY cli cli
COPY docs docs
RUN cargo build --release --locked && mv target/release/muster /muster && rm -r target

FROM ${BASE_IMAGE}
# torch.compile builds C and C++ against Python's headers while a unit runs.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ gcc git libc6-dev nats-server python3 python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/*
# Debian has no package of uv, which a plan's `setup` may call. It is one program that needs no Python.
ARG UV_VERSION=0.13.15
RUN python3 -m venv /tmp/uv \
    && /tmp/uv/bin/pip install --no-cache-dir --only-binary :all: "uv==${UV_VERSION}" \
    && install /tmp/uv/bin/uv /tmp/uv/bin/uvx /usr/local/bin/ \
    && rm -r /tmp/uv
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
