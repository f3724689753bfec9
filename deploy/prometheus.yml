global:
  scrape_interval: 5s

scrape_configs:
  - job_name: muster
    authorization:
      credentials_file: /run/muster/metrics/token
    static_configs:
      - targets: ["coordinator:7420"]
