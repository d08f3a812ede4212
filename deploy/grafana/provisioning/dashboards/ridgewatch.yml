apiVersion: 1
providers:
  - name: ridgewatch
    folder: ridgewatch
    type: file
    options:
      path: /etc/grafana/dashboards
