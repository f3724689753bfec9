# A whole pool on one machine. docs/deploy.md explains it.
#
#   docker compose up -d --scale worker=4
#   docker compose exec coordinator muster dashboard

x-muster: &muster
  image: ${MUSTER_IMAGE:-muster}
  pull_policy: never
  restart: unless-stopped

x-environment: &environment
  # No name under .invalid resolves elsewhere, so without the observability profile spans go nowhere.
  OTEL_EXPORTER_OTLP_ENDPOINT: ${MUSTER_OTLP_ENDPOINT-http://jaeger.invalid:4318}
  MUSTER_LOG_FORMAT: ${MUSTER_LOG_FORMAT:-text}

x-worker: &worker
  <<: *muster
  environment:
    <<: *environment
    MUSTER_NATS: "@/run/muster/worker/url"
    # A link that run-worker makes, to this container's home in the volume.
    MUSTER_HOME: /tmp/muster-home
  volumes:
    - workers:/var/lib/muster
    - worker-credentials:/run/muster/worker:ro
  depends_on:
    coordinator:
      condition: service_healthy
  # Time to hand units back with their checkpoints.
  stop_grace_period: 1m
  # PyTorch's data loaders need more than Docker's 64 MB.
  shm_size: 2gb

services:
  credentials:
    image: ${MUSTER_IMAGE:-muster}
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BUILD_IMAGE: ${BUILD_IMAGE:-rust:1.95-bookworm}
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    command: make-credentials
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - nats-credentials:/run/muster/nats
      - coordinator-credentials:/run/muster/coordinator
      - worker-credentials:/run/muster/worker
      - metrics-credentials:/run/muster/metrics
      - grafana-credentials:/run/muster/grafana

  nats:
    <<: *muster
    command:
      - sh
      - -c
      - >-
        COORDINATOR_PASSWORD=$$(cat /run/muster/nats/coordinator) WORKER_PASSWORD=$$(cat /run/muster/nats/worker)
        exec nats-server -c /etc/muster/nats/single.conf
    volumes:
      - nats:/var/lib/muster
      - nats-credentials:/run/muster/nats:ro
    ports:
      - 127.0.0.1:${MUSTER_NATS_PORT:-4222}:4222
    depends_on:
      credentials:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8222/healthz')"]
      interval: 5s

  coordinator:
    <<: *muster
    command: >-
      muster coordinator --listen 0.0.0.0:7420 --lease ${MUSTER_LEASE:-30s}
      --metrics-token-file /run/muster/metrics/token
    environment:
      <<: *environment
      MUSTER_NATS: "@/run/muster/coordinator/url"
    volumes:
      - pool:/var/lib/muster
      - coordinator-credentials:/run/muster/coordinator:ro
      - metrics-credentials:/run/muster/metrics:ro
    ports:
      - 127.0.0.1:${MUSTER_API_PORT:-7420}:7420
    depends_on:
      nats:
        condition: service_healthy

  worker:
    <<: *worker
    command: run-worker worker --types run --slots ${MUSTER_WORKER_SLOTS:-2}
    deploy:
      replicas: 2

  other-worker:
    <<: *worker
    command: run-worker other-worker --except-types run --slots 4

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: run-worker gpu-worker --types run
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}

  jaeger:
    profiles: [observability]
    image: ${JAEGER_IMAGE:-jaegertracing/jaeger:2.15.0}
    restart: unless-stopped
    networks:
      default:
        aliases: [jaeger.invalid]
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4318:4318

  prometheus:
    profiles: [observability]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics-credentials:/run/muster/metrics:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    depends_on:
      credentials:
        condition: service_completed_successfully

  grafana:
    profiles: [observability]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/muster/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/muster.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana-credentials:/run/muster/grafana:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      credentials:
        condition: service_completed_successfully

volumes:
  pool:
  nats:
  workers:
  prometheus:
  grafana:
  nats-credentials:
  coordinator-credentials:
  worker-credentials:
  metrics-credentials:
  grafana-credentials:
