apiVersion: 1
providers:
  - name: muster
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
